//! Leaves the caller's terminal, but only once the mount is ready.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::process::ExitCode;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};

pub enum Forked {
    /// The daemon is ready, or has printed why not and exited with this status.
    Caller(ExitCode),
    Daemon(Starting),
}

/// The daemon's line to the process that waits for it.
pub struct Starting(PipeWriter);

/// Must come before the first thread, and before the pool is opened: a child cannot use it.
#[allow(unsafe_code)]
pub fn fork() -> io::Result<Forked> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: the process has one thread, so the child inherits no held lock.
    match unsafe { unistd::fork() }? {
        ForkResult::Child => {
            drop(reader);
            close_inherited_files(&writer)?;
            Ok(Forked::Daemon(Starting(writer)))
        }
        ForkResult::Parent { child } => {
            drop(writer);
            if reader.read_exact(&mut [0]).is_ok() {
                return Ok(Forked::Caller(ExitCode::SUCCESS));
            }
            match waitpid(child, None)? {
                WaitStatus::Exited(_, code @ 1..) => Ok(Forked::Caller(ExitCode::from(code as u8))),
                status => Err(io::Error::other(format!("the daemon died: {status:?}"))),
            }
        }
    }
}

impl Starting {
    /// Lets go of the caller's terminal, pipes and directory, and then lets it return.
    pub fn ready(mut self) -> io::Result<()> {
        detach()?;
        // The mount stands even if the caller has stopped waiting.
        let _ = self.0.write_all(&[1]);
        Ok(())
    }
}

/// Lets go of the caller's terminal, pipes and directory.
pub fn detach() -> io::Result<()> {
    unistd::setsid()?;
    std::env::set_current_dir("/")?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    Ok(unistd::dup2_stderr(&null)?)
}

/// A pipe or a lock that the caller left open would otherwise be held until the unmount.
pub fn close_inherited_files(keep: &impl AsRawFd) -> io::Result<()> {
    let open: Vec<i32> = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open.into_iter().filter(|&fd| fd > 2 && fd != keep.as_raw_fd()) {
        // One of them was the listing's own, and is closed already.
        let _ = unistd::close(fd);
    }
    Ok(())
}
