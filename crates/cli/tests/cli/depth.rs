//! Trees far deeper than a path can name.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{self as sys, AtFlags, Mode, OFlags, Timespec, Timestamps, XattrFlags};
use tempfile::TempDir;

use crate::scratch::Scratch;

/// Too few descriptors or stack frames for one a level, and too little memory for a path a level.
const LIMITS: &str = "ulimit -n 64 -s 1024 -d 150000";

/// A chain of directories. Each has an attribute and a time of its own. Every hundredth also has
/// a file, a symbolic link, and a hard link to the file a hundred levels up.
struct Chain {
    scratch: Scratch,
    /// Linked to as `memory`, for the pools: on a disk, each of their many commits would wait.
    _memory: TempDir,
    depth: usize,
    name: String,
}

impl Chain {
    fn plant(depth: usize, name_len: usize) -> Self {
        let (scratch, memory) = (Scratch::new(), tempfile::tempdir_in("/dev/shm").unwrap());
        std::os::unix::fs::symlink(memory.path(), scratch.path("memory")).unwrap();
        scratch.ok("mkdir in; pmfs mkfs --size 128M memory/pool");
        let chain = Self { scratch, _memory: memory, depth, name: "n".repeat(name_len) };
        let mut directory = File::open(chain.scratch.path("in")).unwrap();
        let mut last_with_file: Option<File> = None;
        for level in 0..depth {
            let text = level.to_string();
            sys::mkdirat(&directory, &chain.name, Mode::RWXU).unwrap();
            sys::fsetxattr(&directory, "user.level", text.as_bytes(), XattrFlags::empty()).unwrap();
            if level % 100 == 0 {
                let flags = OFlags::WRONLY | OFlags::CREATE;
                let file = sys::openat(&directory, "z-file", flags, Mode::RWXU).unwrap();
                File::from(file).write_all(text.as_bytes()).unwrap();
                sys::symlinkat(&text, &directory, "symlink").unwrap();
                if let Some(above) = last_with_file.replace(directory.try_clone().unwrap()) {
                    sys::linkat(above, "z-file", &directory, "link", AtFlags::empty()).unwrap();
                }
            }
            let time = Timespec { tv_sec: level as i64, tv_nsec: 0 };
            let times = Timestamps { last_access: time, last_modification: time };
            sys::futimens(&directory, &times).unwrap();
            directory = open(&directory, &chain.name);
        }
        chain
    }

    fn assert_copied_to(&self, top: &str) {
        let mut directory = File::open(self.scratch.path(top)).unwrap();
        let mut last_file = None;
        for level in 0..self.depth {
            let text = level.to_string();
            let mut value = [0; 8];
            let len = sys::fgetxattr(&directory, "user.level", &mut value[..]).unwrap();
            assert_eq!(&value[..len], text.as_bytes());
            assert_eq!(directory.metadata().unwrap().mtime(), level as i64);
            if level % 100 == 0 {
                let ino = |name| open(&directory, name).metadata().unwrap().ino();
                assert_eq!(std::io::read_to_string(open(&directory, "z-file")).unwrap(), text);
                let target = sys::readlinkat(&directory, "symlink", Vec::new()).unwrap();
                assert_eq!(target.as_bytes(), text.as_bytes());
                if let Some(above) = last_file.replace(ino("z-file")) {
                    assert_eq!(ino("link"), above);
                }
            }
            directory = open(&directory, &self.name);
        }
    }
}

/// The standard library's removal needs a descriptor and a stack frame for each level.
impl Drop for Chain {
    fn drop(&mut self) {
        let _ = self.scratch.shell("rm -rf in out").status();
    }
}

fn open(directory: &File, name: &str) -> File {
    sys::openat(directory, name, OFlags::NOFOLLOW, Mode::empty()).unwrap().into()
}

#[test]
fn a_tree_of_any_depth_comes_out_as_it_went_in() {
    let chain = Chain::plant(20_000, 20);
    chain.scratch.ok(&format!("{LIMITS}; pmfs import memory/pool in; pmfs export memory/pool out"));
    chain.assert_copied_to("out");
}

#[test]
fn a_deep_tree_passes_through_an_archive_in_less_memory_than_its_paths_take() {
    let chain = Chain::plant(1500, 255);
    chain.scratch.ok(&format!(
        "pmfs mkfs --size 32M memory/second; {LIMITS}; pmfs import memory/pool in
         pmfs export memory/pool - | pmfs import memory/second -; pmfs export memory/second out"
    ));
    chain.assert_copied_to("out");
}

#[test]
fn a_hard_link_finds_its_file_in_a_directory_that_was_replaced() {
    let scratch = Scratch::with_pool("");
    // The first link fails, as its file is left out of the archive.
    scratch.ok("mkdir d; echo x >d/file; ln d/file early; ln d/file late; touch plain
                tar -cf in.tar --no-recursion d d/file early; tar --delete -f in.tar d/file
                tar -rf in.tar --transform s/plain/d/ plain
                tar -rf in.tar --no-recursion d d/file late");
    scratch.exits(1, "pmfs import pool in.tar").says("early: cannot link");
    assert_eq!(scratch.ok("pmfs cat pool late").out, "x\n");
}
