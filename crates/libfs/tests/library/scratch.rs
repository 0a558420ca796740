//! Pools that last as long as a test.

use std::fmt::Debug;
use std::io;
use std::ops::Deref;
use std::path::PathBuf;

use pmfs::{Pmfs, PoolOptions};
use tempfile::TempDir;

pub const MIB: u64 = 1 << 20;
pub const POOL_SIZE: u64 = 32 * MIB;

pub struct Scratch {
    fs: Pmfs,
    pub path: PathBuf,
    _dir: TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        let dir = shm_dir();
        let path = dir.path().join("pool");
        Self { fs: Pmfs::create(&path, POOL_SIZE).unwrap(), path, _dir: dir }
    }

    pub fn with(options: &PoolOptions) -> Self {
        Self::new().reopen_with(options)
    }

    pub fn reopen(self) -> Self {
        self.reopen_with(&PoolOptions::new())
    }

    pub fn reopen_with(self, options: &PoolOptions) -> Self {
        self.fs.close().unwrap();
        Self { fs: options.open(&self.path).unwrap(), ..self }
    }

    /// Opens the pool as the next process would after this one was killed.
    pub fn crash(self) -> Self {
        self.fs.core().abandon();
        Self { fs: Pmfs::open(&self.path).unwrap(), ..self }
    }

    /// The free space once the background has nothing left to do.
    pub fn settled_free_bytes(&self) -> u64 {
        self.core().settle().unwrap();
        self.space().free_bytes
    }
}

impl Deref for Scratch {
    type Target = Pmfs;

    fn deref(&self) -> &Pmfs {
        &self.fs
    }
}

pub fn shm_dir() -> TempDir {
    tempfile::Builder::new().prefix("pmfs-test-").tempdir_in("/dev/shm").unwrap()
}

/// Moves this thread into a mount namespace of its own; or says, past the harness's capture, that
/// only root can.
pub fn has_own_mounts() -> bool {
    let private = nix::mount::MsFlags::MS_REC | nix::mount::MsFlags::MS_PRIVATE;
    let entered = nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS)
        .and_then(|()| nix::mount::mount(None::<&str>, "/", None::<&str>, private, None::<&str>));
    if let Err(error) = entered {
        let test = std::thread::current();
        let notice = format!("NOT TESTED, as it needs root ({error}): {:?}\n", test.name());
        io::Write::write_all(&mut io::stderr(), notice.as_bytes()).unwrap();
    }
    entered.is_ok()
}

#[track_caller]
pub fn shell(dir: &TempDir, script: &str) {
    let mut shell = std::process::Command::new("sh");
    assert!(shell.args(["-ec", script]).current_dir(dir).status().unwrap().success(), "{script}");
}

#[track_caller]
pub fn errno<T: Debug>(outcome: io::Result<T>) -> i32 {
    let error = outcome.unwrap_err();
    error.raw_os_error().unwrap_or_else(|| panic!("no errno in {error:?}"))
}

pub fn noise(seed: u64, len: u64) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn names(fs: &Pmfs, dir: &str) -> Vec<String> {
    let entries = fs.read_dir(dir).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}
