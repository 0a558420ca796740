//! A scratch directory, and commands that run in it.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use pmfs::Pmfs;
use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_pmfs");
pub const NOBODY: u32 = 65534;

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("pmfs-cli-").tempdir().unwrap())
    }

    /// Where a pool needs no `msync`.
    pub fn in_memory() -> Self {
        Self(tempfile::Builder::new().prefix("pmfs-cli-").tempdir_in("/dev/shm").unwrap())
    }

    /// A scratch directory that holds a new pool called `pool`.
    pub fn with_pool(options: &str) -> Self {
        let scratch = Self::new();
        scratch.ok(&format!("pmfs mkfs --size 64M {options} pool"));
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn open(&self) -> Pmfs {
        Pmfs::open(self.path("pool")).unwrap()
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// A shell that runs `script` here, with `pmfs` on its path.
    pub fn shell(&self, script: &str) -> Command {
        let programs = PathBuf::from(PROGRAM).with_file_name("");
        let (own, programs) = (self.path("bin"), programs.display());
        let mut shell = Command::new("bash");
        shell.args(["-eo", "pipefail", "-c", script]).current_dir(self.0.path()).env("LC_ALL", "C");
        shell.env("XDG_CACHE_HOME", self.path("cache"));
        shell.env("PATH", format!("{}:{programs}:/usr/bin:/bin:/usr/sbin:/sbin", own.display()));
        shell
    }

    /// Runs a script that must exit with `status`.
    #[track_caller]
    pub fn exits(&self, status: i32, script: &str) -> Printed {
        Printed::by(self.shell(script), status)
    }

    #[track_caller]
    pub fn ok(&self, script: &str) -> Printed {
        self.exits(0, script)
    }

    /// Like `exits`, as an ordinary user. The caller must be root.
    #[track_caller]
    pub fn exits_as_nobody(&self, status: i32, script: &str) -> Printed {
        // The build directory may be closed to others.
        self.ok(&format!("[ -e bin/pmfs ] || install -D '{PROGRAM}' bin/pmfs"));
        fs::set_permissions(self.0.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let mut shell = self.shell(script);
        shell.uid(NOBODY).gid(NOBODY);
        Printed::by(shell, status)
    }

    /// Flips a bit in the first place where `pool` holds `bytes` at the start of a sector.
    pub fn damage(&self, bytes: &[u8]) {
        let sector = self.read("pool").chunks(512).position(|sector| sector == &bytes[..512]);
        let pool = fs::File::options().write(true).open(self.path("pool")).unwrap();
        pool.write_all_at(&[bytes[0] ^ 1], sector.unwrap() as u64 * 512).unwrap();
    }
}

pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Printed {
    #[track_caller]
    fn by(mut command: Command, status: i32) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (out, err) = (text(&output.stdout), text(&output.stderr));
        let script = command.get_args().last();
        assert_eq!(output.status.code(), Some(status), "{script:?} printed:\n{out}{err}");
        Self { out, err }
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        let Self { out, err } = self;
        assert!(out.contains(text) || err.contains(text), "{text:?} is not in:\n{out}{err}");
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

pub fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Whether we are root; if not, says what goes untested.
pub fn is_root(needed_for: &str) -> bool {
    have(rustix::process::geteuid().is_root(), "root", needed_for)
}

/// Whether scripts can run `program`; if not, says what goes untested.
pub fn is_installed(program: &str, needed_for: &str) -> bool {
    let search = Scratch::new().shell(&format!("command -v {program}")).output().unwrap();
    have(search.status.success(), program, needed_for)
}

fn have(is_there: bool, need: &str, needed_for: &str) -> bool {
    if !is_there {
        // The test harness would capture eprintln.
        let notice = format!("NOT TESTED, as it needs {need}: {needed_for}\n");
        std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap();
    }
    is_there
}
