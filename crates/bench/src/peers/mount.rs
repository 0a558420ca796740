//! A FUSE daemon that this process starts, watches and stops.

use crate::harness::interrupt;
use crate::run::{Unavailable, spawn_tool};
use anyhow::{Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use pmfs_fuse::control::Control;
use std::fs::OpenOptions;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

/// Run under this name, the benchmark is the pmfs daemon, so it never measures a stale build.
pub const DAEMON_NAME: &str = "pmfs-fuse";
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(2);

pub struct Mount {
    daemon: Child,
    point: PathBuf,
    /// What the daemon has printed, shown only if it fails.
    log: NamedTempFile,
}

impl Mount {
    pub fn pmfs(pool: &Path, point: &Path, options: &[String]) -> Result<Mount> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0(DAEMON_NAME).arg(pool).arg(point).arg("-f");
        command.args(options.iter().flat_map(|option| ["-o", option]));
        Mount::start(command, point)
    }

    pub fn bindfs(source: &Path, point: &Path) -> Result<Mount> {
        let mut command = Command::new("bindfs");
        command.args(["-f", "--no-allow-other"]).arg(source).arg(point);
        Mount::start(command, point)
    }

    fn start(mut command: Command, point: &Path) -> Result<Mount> {
        if let Err(error) = OpenOptions::new().read(true).write(true).open("/dev/fuse") {
            bail!(Unavailable(format!("it needs /dev/fuse: {error}")));
        }
        std::fs::create_dir(point)?;
        let unmounted = point.metadata()?.dev();
        // In a group of its own, Ctrl-C does not take it away from under a request.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null());
        let log = NamedTempFile::new()?;
        let daemon = spawn_tool(command.stderr(log.reopen()?))?;
        let mut mount = Mount { daemon, point: point.to_owned(), log };
        let start = Instant::now();
        while point.metadata()?.dev() == unmounted {
            if let Some(status) = mount.daemon.try_wait()? {
                bail!("{command:?} ended before it mounted, with {status}");
            }
            ensure!(start.elapsed() < PATIENCE, "{command:?} did not mount");
            interrupt::check()?;
            sleep(POLL);
        }
        mount.wait_until_idle()?;
        Ok(mount)
    }

    /// Outwaits the daemon's background prefault.
    pub fn wait_until_idle(&self) -> Result<()> {
        let start = Instant::now();
        while self.load(Duration::from_millis(50))? > 0.05 {
            ensure!(start.elapsed() < PATIENCE, "the daemon stays busy with nothing to do");
        }
        Ok(())
    }

    /// The share of a core that the daemon uses while this thread sleeps for `period`.
    pub fn load(&self, period: Duration) -> Result<f64> {
        interrupt::check()?;
        // That of pmfs is a keeper and its server.
        let server = Control::open(&self.point).and_then(|control| control.server()).ok();
        let server = server.map(|server| Pid::from_raw(server.pid as i32));
        let used = || -> Result<Duration> {
            let by = |pid| Ok(Duration::from(clock_getcpuclockid(pid)?.now()?));
            server.into_iter().chain([self.pid()]).map(by).sum()
        };
        let (start, before) = (Instant::now(), used()?);
        sleep(period);
        Ok((used()? - before).div_duration_f64(start.elapsed()))
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.daemon.id() as i32)
    }

    /// Both daemons unmount on SIGTERM. Returns whether this one did.
    fn stop(&mut self) -> Result<bool> {
        if self.daemon.try_wait()?.is_some() {
            return Ok(false);
        }
        kill(self.pid(), Signal::SIGTERM)?;
        let start = Instant::now();
        while self.daemon.try_wait()?.is_none() {
            if start.elapsed() > PATIENCE {
                self.daemon.kill()?;
            }
            sleep(POLL);
        }
        Ok(std::fs::remove_dir(&self.point).is_ok())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if !self.stop().unwrap_or(false) {
            eprint!("\n{}", std::fs::read_to_string(&self.log).unwrap_or_default());
            let mut detach = Command::new("fusermount3");
            _ = detach.arg("-uzq").arg(&self.point).status();
        }
    }
}
