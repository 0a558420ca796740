//! Living with `fork`, with other processes, and with the program's own signal handlers.

#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::{env, ptr, thread};

use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use pmfs::Pmfs;

use crate::bad_input::assert_refused;
use crate::scratch::{MIB, POOL_SIZE, Scratch, errno, noise, shm_dir};

/// Runs `body` in a new process that runs no other test, and returns how that ended.
pub fn alone(body: impl FnOnce()) -> ExitStatus {
    const MARK: &str = "PMFS_TEST_ALONE";
    if env::var_os(MARK).is_some() {
        body();
        std::process::exit(FINISHED);
    }
    let test = thread::current().name().unwrap().to_owned();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", &test, "--nocapture"])
        .env(MARK, "1")
        .output()
        .unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    output.status
}

/// Not 0, which is also how a run that matched no test ends.
pub const FINISHED: i32 = 42;

fn in_child(body: impl FnOnce()) -> Pid {
    // SAFETY: the tests that come here run alone, and the child leaves by `_exit`.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            let failed = catch_unwind(AssertUnwindSafe(body)).is_err();
            // SAFETY: ends the process.
            unsafe { libc::_exit(failed.into()) }
        }
    }
}

#[track_caller]
fn assert_succeeds(child: Pid) {
    assert_eq!(waitpid(child, None).unwrap(), WaitStatus::Exited(child, 0));
}

#[test]
fn a_forked_child_can_neither_use_nor_close_the_pool() {
    let status = alone(|| {
        let fs = Scratch::new();
        fs.create_dir("/dir").unwrap();
        let mut file = Some(fs.create_file("/dir/f").unwrap());
        file.as_ref().unwrap().write_all_at(&noise(1, 5000), 0).unwrap();
        assert_succeeds(in_child(|| {
            let file = file.take().unwrap();
            assert!(file.write_at(b"child", 0).is_err() && file.read_at(&mut [0], 0).is_err());
            assert!(fs.remove_file("/dir/f").is_err() && fs.create_snapshot("s").is_err());
            assert!(fs.transaction(|tx| tx.write("/g", "")).is_err());
            drop(file);
            let _ = fs.clone().close();
        }));
        assert_eq!(Pmfs::open(&fs.path).unwrap_err().kind(), std::io::ErrorKind::ResourceBusy);
        fs.write("/dir/g", "parent").unwrap();
        let fs = fs.crash();
        assert!(fs.info().recovered && fs.read("/dir/f").unwrap() == noise(1, 5000));
    });
    assert_eq!(status.code(), Some(FINISHED));
}

#[test]
fn a_forked_child_waits_for_no_lock_that_its_parent_held() {
    let status = alone(|| {
        let fs = Scratch::new();
        let file = fs.create_file("/f").unwrap();
        let is_over = std::sync::atomic::AtomicBool::new(false);
        thread::scope(|threads| {
            threads.spawn(|| {
                while !is_over.load(Relaxed) {
                    file.write_all_at(&[1; 1 << 20], 0).unwrap();
                }
            });
            let ask = || {
                // SAFETY: a child that hangs is ended by the signal.
                unsafe { libc::alarm(20) };
                assert_eq!(fs.space().total_bytes, 0);
                assert!(
                    fs.info().read_only_reason.unwrap().contains("forked") && fs.usage().is_err()
                );
            };
            let ends: Vec<_> = (0..10).map(|_| waitpid(in_child(ask), None).unwrap()).collect();
            is_over.store(true, Relaxed);
            assert!(ends.iter().all(|end| matches!(end, WaitStatus::Exited(_, 0))), "{ends:?}");
        });
    });
    assert_eq!(status.code(), Some(FINISHED));
}

#[test]
fn a_forked_child_does_not_keep_a_closed_pool_locked() {
    let status = alone(|| {
        let fs = Scratch::new();
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        let child = in_child(|| theirs.read_exact(&mut [0]).unwrap());
        fs.clone().close().unwrap();
        let reopened = Pmfs::open(&fs.path);
        ours.write_all(&[0]).unwrap();
        assert_succeeds(child);
        reopened.unwrap();
    });
    assert_eq!(status.code(), Some(FINISHED));
}

#[test]
fn a_pool_open_in_another_process_is_refused() {
    let status = alone(|| {
        let dir = shm_dir();
        let path = dir.path().join("pool");
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        let child = in_child(move || {
            let _fs = Pmfs::create(&path, POOL_SIZE).unwrap();
            theirs.write_all(&[0]).unwrap();
            theirs.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
            theirs.read_exact(&mut [0]).unwrap();
        });
        let path = dir.path().join("pool");
        ours.read_exact(&mut [0]).unwrap();
        assert_refused(&path, &["another process"], || Pmfs::open(&path));
        assert_refused(&path, &["another process"], || {
            pmfs::FormatOptions::new().force(true).format([&path])
        });
        ours.write_all(&[0]).unwrap();
        Pmfs::options().wait(std::time::Duration::from_secs(120)).open(&path).unwrap();
        assert_succeeds(child);
    });
    assert_eq!(status.code(), Some(FINISHED));
}

/// Opens a pool that leaves no file behind, and then faults on a mapping of the program's own.
fn fault_beside_a_pool() {
    let dir = shm_dir();
    let _fs = Pmfs::create(dir.path().join("pool"), POOL_SIZE).unwrap();
    drop(dir);
    let empty = tempfile::tempfile().unwrap();
    let no_core_file = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: a new mapping, read past the end of its file in order to raise SIGBUS.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &no_core_file);
        let page = libc::mmap(
            ptr::null_mut(),
            4096,
            libc::PROT_READ,
            libc::MAP_SHARED,
            empty.as_raw_fd(),
            0,
        );
        page.cast::<u8>().read_volatile();
    }
}

const HANDLED: i32 = 43;

fn handle_sigbus() {
    extern "C" fn handler(_: i32) {
        // SAFETY: ends the process.
        unsafe { libc::_exit(HANDLED) }
    }
    // SAFETY: the handler is async-signal-safe.
    unsafe { signal(Signal::SIGBUS, SigHandler::Handler(handler)) }.unwrap();
}

#[test]
fn the_programs_own_sigbus_reaches_its_own_handler() {
    let status = alone(|| {
        handle_sigbus();
        fault_beside_a_pool();
    });
    assert_eq!(status.code(), Some(HANDLED));
}

#[test]
fn the_programs_own_sigbus_still_kills_it_if_it_has_no_handler() {
    assert_eq!(alone(fault_beside_a_pool).signal(), Some(libc::SIGBUS));
}

#[test]
fn a_sigbus_in_the_pool_is_eio_and_not_the_programs_concern() {
    let status = alone(|| {
        handle_sigbus();
        let fs = Scratch::new();
        fs.write("/f", noise(1, 8 * MIB)).unwrap();
        let file = fs.open_file("/f").unwrap();
        let extents = fs.core().extents(file.node()).unwrap();
        let last = extents.iter().max_by_key(|extent| extent.member_offset).unwrap();
        let device = std::fs::File::options().write(true).open(&fs.path).unwrap();
        device.set_len(last.member_offset + last.len - 4096).unwrap();
        assert_eq!(
            errno(file.read_at(&mut [0; 4096], last.file_offset + last.len - 4096)),
            libc::EIO
        );
    });
    assert_eq!(status.code(), Some(FINISHED));
}
