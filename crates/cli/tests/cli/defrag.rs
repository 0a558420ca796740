//! `pmfs defrag`, on a pool and on a mount.

use std::os::unix::fs::FileExt;

use crate::scratch::{Scratch, is_root, noise};

const SIZE: usize = 8 << 20;

/// Every other page that "/d/file" lies between is free.
fn aged_pool() -> Scratch {
    let scratch = Scratch::with_pool("");
    let fs = scratch.open();
    fs.create_dir("/d").unwrap();
    let files = ["/d/file", "/other"].map(|path| fs.create_file(path).unwrap());
    for (index, page) in noise(SIZE, 1).chunks(4096).enumerate().rev() {
        files.iter().for_each(|file| file.write_all_at(page, index as u64 * 4096).unwrap());
    }
    fs.remove_file("/other").unwrap();
    scratch
}

#[test]
fn an_unmounted_pool_gets_whole_regions_back() {
    let scratch = aged_pool();
    let report = scratch.ok("pmfs defrag --json pool").json();
    let bytes = |key: &str| report[key].as_u64().unwrap();
    assert!(bytes("whole_bytes") >= bytes("whole_bytes_before") + (4 << 20), "{report}");
    scratch.ok("pmfs defrag pool d").says("moved 8");
    scratch.ok("pmfs defrag pool /d/file").says("moved 0");
    scratch.exits(1, "pmfs defrag pool nothing").says("nothing: No such file");
    scratch.ok("pmfs fsck pool");
    assert!(scratch.open().read("/d/file").unwrap() == noise(SIZE, 1));
}

#[test]
fn a_path_on_a_mount_is_found_either_way() {
    if !is_root("defragmenting a mount") {
        return;
    }
    let scratch = aged_pool();
    scratch.ok("mkdir mnt");
    let mount = pmfs_fuse::mount(&scratch.open(), scratch.path("mnt")).unwrap();
    scratch.exits_as_nobody(1, "pmfs defrag mnt").says("only root");
    assert_eq!(scratch.ok("pmfs defrag --json mnt mnt/d/file").json()["moved_bytes"], SIZE);
    scratch.ok("pmfs defrag mnt /d").says("moved 0");
    scratch.ok("pmfs defrag mnt");
    scratch.exits(1, "pmfs defrag mnt pool").says("pool: No such file");
    assert!(scratch.read("mnt/d/file") == noise(SIZE, 1));
    mount.unmount().unwrap();
    scratch.ok("pmfs fsck pool");
}
