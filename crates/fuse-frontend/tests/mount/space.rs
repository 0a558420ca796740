//! Full pools, and where the space goes.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use pmfs_fuse::control::Control;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::rig::{Rig, errno, noise, open_rw, wait_until};

fn free_bytes(rig: &Rig) -> u64 {
    let space = statvfs(&rig.root).unwrap();
    space.f_bfree * space.f_frsize
}

/// Writes files of many sizes under `fill`, until not even a page fits.
fn fill(rig: &Rig) {
    fs::create_dir(rig.path("fill")).unwrap();
    let data = noise(8, 1 << 20);
    let mixed = [100, 5000, 0, 70_000, 300, 4096, 20_000, 1 << 19].into_iter().cycle();
    let write = |name: String, len: usize| fs::write(rig.path("fill").join(name), &data[..len]);
    let full: io::Result<()> =
        mixed.enumerate().try_for_each(|(n, len)| write(format!("{n}"), len));
    assert_eq!(errno(full), libc::ENOSPC);
    assert_eq!(errno((0..).try_for_each(|n| write(format!("last-{n}"), 4096))), libc::ENOSPC);
}

fn daemon_heap_kib(rig: &Rig) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", rig.server_pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with("RssAnon:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn ten_rounds_of_filling_and_deleting_leak_neither_space_nor_memory() {
    require!(fuse);
    // Each further thread would add its buffers in whichever round first needs it.
    let rig = Rig::mounted_with("threads=1");
    let empty = free_bytes(&rig);
    let heaps = [(); 10].map(|()| {
        fill(&rig);
        // A listing adds to the kernel's lookup counts, all of which must come back.
        rig.sh("ls -lR mnt >/dev/null; rm -r mnt/fill");
        wait_until("all space is back", || free_bytes(&rig) == empty);
        daemon_heap_kib(&rig)
    });
    assert!(heaps[9] <= heaps[1] + 256, "KiB of heap after each round: {heaps:?}");
    rig.finish();
}

#[test]
fn a_full_pool_keeps_old_contents_and_its_promises_and_can_be_emptied() {
    require!(fuse);
    for options in ["defaults", "buffer=4M"] {
        let mut rig = Rig::mounted_with(options);
        fs::write(rig.path("old"), noise(9, 100_000)).unwrap();
        let promised = open_rw(rig.path("promised"));
        fallocate(&promised, FallocateFlags::empty(), 0, 8 << 20).unwrap();
        fill(&rig);

        let old = open_rw(rig.path("old"));
        assert_eq!(errno(old.write_all_at(&noise(1, 1 << 20), 1 << 20)), libc::ENOSPC);
        promised.write_all_at(&noise(10, 8 << 20), 0).unwrap();
        rig.remount();
        assert!(fs::read(rig.path("old")).unwrap() == noise(9, 100_000));
        assert!(fs::read(rig.path("promised")).unwrap() == noise(10, 8 << 20));

        open_rw(rig.path("promised")).set_len(0).unwrap();
        fs::remove_dir_all(rig.path("fill")).unwrap();
        wait_until("a large file fits", || fs::write(rig.path("new"), noise(1, 20 << 20)).is_ok());
        rig.finish();
    }
}

#[test]
fn a_copy_takes_no_space_and_statfs_says_the_same_after_a_remount() {
    require!(fuse);
    let mut rig = Rig::mounted();
    let empty = free_bytes(&rig);
    fs::write(rig.path("original"), noise(11, 32 << 20)).unwrap();
    let used = empty - free_bytes(&rig);
    assert!((32 << 20..33 << 20).contains(&used), "{used}");

    // Four copies of the bytes would not fit.
    for copy in ["a", "b", "c"] {
        io::copy(&mut File::open(rig.path("original")).unwrap(), &mut open_rw(rig.path(copy)))
            .unwrap();
    }
    open_rw(rig.path("original")).write_all_at(b"changed", 5000).unwrap();
    let before = free_bytes(&rig);
    assert_eq!(Control::open(&rig.root).unwrap().space().unwrap().free_bytes, before);
    rig.remount();
    assert_eq!(free_bytes(&rig), before);
    assert!(fs::read(rig.path("c")).unwrap() == noise(11, 32 << 20));
    rig.finish();
}

#[test]
fn what_df_calls_available_can_be_allocated() {
    require!(fuse);
    for used in [0, 5000, 20 << 20] {
        let rig = Rig::mounted();
        fs::write(rig.path("used"), noise(1, used)).unwrap();
        let space = statvfs(&rig.root).unwrap();
        let file = open_rw(rig.path("file"));
        fallocate(file, FallocateFlags::empty(), 0, space.f_bavail * space.f_frsize).unwrap();
        rig.finish();
    }
}
