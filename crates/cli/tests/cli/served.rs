//! A pool that this process has open and serves on `mnt`, and programs that run beside it.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Stdio};

use pmfs::Pmfs;

use crate::scratch::{Scratch, is_root};

/// Compiles `programs/NAME.c`, and returns where to.
pub fn program(scratch: &Scratch, name: &str) -> PathBuf {
    let built = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let (source, to) = (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs"), built.display());
    scratch.ok(&format!(
        "cc -O1 -Wall -pthread '{source}/{name}.c' -o '{to}'.$$; mv '{to}'.$$ '{to}'"
    ));
    built
}

pub fn with_served_pool(test: impl FnOnce(&Scratch, &Pmfs)) {
    if !is_root("programs that go round the kernel") {
        return;
    }
    let scratch = Scratch::in_memory();
    scratch.ok("chmod 755 .; mkdir mnt; pmfs mkfs --size 128M pool");
    let fs = scratch.open();
    let mount = pmfs_fuse::mount(&fs, scratch.path("mnt")).unwrap();
    test(&scratch, &fs);
    mount.unmount().unwrap();
    fs.close().unwrap();
    scratch.ok("pmfs fsck -n pool");
}

/// A program that answers each line with a line. It is killed on drop.
pub struct Puppet {
    pub child: Child,
    answers: BufReader<ChildStdout>,
}

impl Puppet {
    pub fn start(scratch: &Scratch, command: &str) -> Self {
        let mut shell = scratch.shell(&format!("exec {command}"));
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn ask(&mut self, line: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.line().unwrap_or_else(|| panic!("no answer to {line}"))
    }

    pub fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line.strip_suffix('\n').map(String::from)
    }
}

impl Drop for Puppet {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
