//! A pool in a temporary directory, and the daemon that serves it.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pmfs::Pmfs;
use pmfs_core::{Device, FormatOptions, OpenOptions, Pool};
use pmfs_fuse::control::{Control, ServerStatus};
use tempfile::TempDir;

pub const DAEMON: &str = env!("CARGO_BIN_EXE_pmfs-fuse");
pub const NOBODY: u32 = 65534;
/// Only ever reached by a test that has failed.
pub const PATIENCE: Duration = Duration::from_secs(120);
const POOL_SIZE: u64 = 64 << 20;

/// Ends the test, loudly, unless the machine offers what it needs.
macro_rules! require {
    (fuse) => {
        require!(crate::rig::can_open_fuse(), "access to /dev/fuse")
    };
    (root) => {
        require!(fuse);
        require!(nix::unistd::geteuid().is_root(), "root")
    };
    ($condition:expr, $what:expr) => {
        if !$condition {
            return crate::rig::report_skip($what);
        }
    };
}

pub fn can_open_fuse() -> bool {
    File::options().read(true).write(true).open("/dev/fuse").is_ok()
}

pub fn can_unshare_mounts() -> bool {
    Command::new("unshare").args(["--mount", "true"]).output().is_ok_and(|ran| ran.status.success())
}

/// Not `eprintln!`, which the test harness would swallow.
pub fn report_skip(what: &str) {
    let test = thread::current();
    let _ = writeln!(io::stderr(), "SKIPPED {}: it needs {what}", test.name().unwrap());
}

pub struct Rig {
    pub dir: TempDir,
    pub pool: PathBuf,
    pub root: PathBuf,
    daemon: Option<Child>,
}

impl Rig {
    /// A mount point, and no pool yet.
    pub fn empty() -> Self {
        let dir = tempfile::Builder::new().prefix("pmfs-test-").tempdir_in("/dev/shm").unwrap();
        chmod(dir.path(), 0o755);
        let (pool, root) = (dir.path().join("pool"), dir.path().join("mnt"));
        fs::create_dir(&root).unwrap();
        Self { dir, pool, root, daemon: None }
    }

    pub fn formatted() -> Self {
        let rig = Self::empty();
        let options = FormatOptions { size: Some(POOL_SIZE), ..Default::default() };
        Pool::format(&rig.devices(), &options).unwrap();
        rig
    }

    pub fn mounted() -> Self {
        Self::mounted_with("defaults")
    }

    pub fn mounted_with(options: &str) -> Self {
        let mut rig = Self::formatted();
        rig.mount(options);
        rig
    }

    pub fn devices(&self) -> [Device; 1] {
        [Device::Path(self.pool.clone())]
    }

    /// Opens the pool in this process.
    pub fn embed(&self, options: OpenOptions) -> Pmfs {
        let options = OpenOptions { wait: PATIENCE, ..options };
        Pmfs::from_core(Pool::open(&self.devices(), &options).unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    pub fn mount(&mut self, options: &str) {
        self.mount_by(DAEMON.as_ref(), options);
    }

    pub fn mount_by(&mut self, program: &Path, options: &str) {
        let mut command = Command::new(program);
        command.args([&self.pool, &self.root]).args(["-f", "-o", "wait=120", "-o", options]);
        let log = self.dir.path().join("log");
        let daemon =
            self.daemon.insert(command.stderr(File::create(&log).unwrap()).spawn().unwrap());
        wait_until("the mount is ready", || {
            let ended = daemon.try_wait().unwrap();
            let log = fs::read_to_string(&log).unwrap();
            assert_eq!(ended, None, "{log}");
            log.contains("mounted ")
        });
    }

    pub fn control(&self) -> Control {
        Control::open(&self.root).unwrap()
    }

    pub fn server(&self) -> ServerStatus {
        self.control().server().unwrap()
    }

    pub fn server_pid(&self) -> Pid {
        Pid::from_raw(self.server().pid as i32)
    }

    /// Returns once a successor serves.
    pub fn kill_server(&self) {
        let control = self.control();
        let old = control.server().unwrap();
        kill(Pid::from_raw(old.pid as i32), Signal::SIGKILL).unwrap();
        wait_until("a successor serves", || control.server().unwrap().restarts > old.restarts);
    }

    pub fn restart(&self) {
        self.control().restart().unwrap();
    }

    /// Waits for the daemon to end by itself.
    pub fn exit_status(&mut self) -> ExitStatus {
        self.daemon.take().unwrap().wait().unwrap()
    }

    /// That of the keeper.
    pub fn daemon_pid(&self) -> Pid {
        Pid::from_raw(self.daemon.as_ref().unwrap().id() as i32)
    }

    /// Leaves a dead mount behind.
    pub fn kill(&mut self) {
        let mut daemon = self.daemon.take().unwrap();
        daemon.kill().unwrap();
        daemon.wait().unwrap();
    }

    pub fn stop(&mut self) {
        kill(self.daemon_pid(), Signal::SIGTERM).unwrap();
        self.expect_clean_exit();
    }

    /// Stops the daemon, however that ends.
    pub fn terminate(&mut self) -> ExitStatus {
        kill(self.daemon_pid(), Signal::SIGTERM).unwrap();
        self.daemon.take().unwrap().wait().unwrap()
    }

    pub fn expect_clean_exit(&mut self) {
        let daemon = self.daemon.as_mut().unwrap();
        wait_until("the daemon exits", || daemon.try_wait().unwrap().is_some());
        let (status, log) = (self.daemon.take().unwrap().wait().unwrap(), self.log());
        assert!(status.success() && !log.contains("panicked"), "{status}: {log}");
        assert!(!self.is_mounted());
    }

    pub fn remount(&mut self) {
        self.stop();
        self.mount("defaults");
    }

    /// Unmounts, and expects fsck to find nothing.
    pub fn finish(mut self) {
        if self.daemon.is_some() {
            self.stop();
        }
        let options = pmfs_fsck::Options { wait: PATIENCE, ..Default::default() };
        let report = pmfs_fsck::check(&self.devices(), &options, &mut |_, _| ()).unwrap();
        assert!(report.problems.is_empty(), "{:#?}", report.problems);
    }

    pub fn is_mounted(&self) -> bool {
        let table = fs::read("/proc/self/mountinfo").unwrap();
        String::from_utf8_lossy(&table).contains(&format!(" {} ", self.root.display()))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    /// Runs a script beside `pool` and `mnt`, with the daemon in `$DAEMON`, and returns its output.
    pub fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-euc", script]).current_dir(&self.dir).env("DAEMON", DAEMON);
        let output = shell.env("LC_ALL", "C").output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}\n{stdout}{stderr}");
        stdout
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if self.daemon.is_some() {
            self.kill();
        }
        if self.is_mounted() {
            let _ =
                nix::mount::umount2(&self.root, nix::mount::MntFlags::MNT_DETACH).or_else(|_| {
                    Command::new("fusermount3").arg("-uz").arg(&self.root).status().map(drop)
                });
        }
        if thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        }
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Runs `action` on a thread that is the user `nobody`, with these further groups.
pub fn as_nobody<T: Send>(groups: &[u32], action: impl FnOnce() -> T + Send) -> T {
    use rustix::thread::{Gid, Uid, set_thread_gid, set_thread_groups, set_thread_uid};
    let groups: Vec<_> = groups.iter().map(|&gid| Gid::from_raw(gid)).collect();
    let demoted = || {
        set_thread_groups(&groups).unwrap();
        set_thread_gid(Gid::from_raw(NOBODY)).unwrap();
        set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
        action()
    };
    thread::scope(|scope| scope.spawn(demoted).join().unwrap())
}

pub fn has_program(name: &str) -> bool {
    Command::new("sh").args(["-c", "command -v $0", name]).output().unwrap().status.success()
}

pub fn linux_is_at_least(major: u32, minor: u32) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap()) >= (major, minor)
}

pub fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub fn open_rw(path: impl AsRef<Path>) -> File {
    File::options().read(true).write(true).create(true).truncate(false).open(path).unwrap()
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[track_caller]
pub fn errno<T>(result: Result<T, impl Into<io::Error>>) -> i32 {
    let error = result.err().expect("it should have failed").into();
    error.raw_os_error().unwrap_or_else(|| panic!("no errno in {error}"))
}
