//! Snapshots, rollback and scrubbing.

use std::ops::ControlFlow;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use libc::{ECANCELED, EEXIST, EIO, ENOENT, EROFS};
use pmfs::{FormatOptions, OpenOptions, Pmfs, Protection};

use crate::bad_input::assert_refused;
use crate::full_pool::fill;
use crate::scratch::{MIB, POOL_SIZE, Scratch, errno, names, noise, shm_dir};

#[test]
fn a_snapshot_is_a_read_only_past_that_the_root_does_not_list() {
    let fs = Scratch::new();
    fs.write("/f", "old").unwrap();
    fs.create_snapshot("monday").unwrap();
    fs.write("/f", "new").unwrap();
    assert_eq!(errno(fs.create_snapshot("monday")), EEXIST);

    let fs = fs.crash();
    let past = fs.snapshots()[0].path().join("f");
    assert_eq!(fs.read(&past).unwrap(), b"old");
    assert_ne!(fs.metadata(&past).unwrap().ino(), fs.metadata("/f").unwrap().ino());
    assert_eq!(
        (names(&fs, "/"), names(&fs, "/.snapshots")),
        (vec!["f".into()], vec!["monday".into()])
    );
    assert_eq!(errno(OpenOptions::new().write(true).open(&fs, &past)), EROFS);
    assert_eq!(errno(fs.write(past.with_file_name("g"), "")), EROFS);
    assert_eq!(errno(fs.remove_file(&past)), EROFS);

    fs.copy(&past, "/f").unwrap();
    fs.delete_snapshot("monday").unwrap();
    assert_eq!(errno(fs.read(&past)), ENOENT);
    assert_eq!(errno(fs.delete_snapshot("monday")), ENOENT);
    assert_eq!(fs.read("/f").unwrap(), b"old");
}

#[test]
fn deleting_a_snapshot_on_a_full_pool_gives_back_what_only_it_held() {
    let fs = Scratch::new();
    fs.write("/f", noise(1, 2 * MIB)).unwrap();
    fs.create_snapshot("s").unwrap();
    fs.remove_file("/f").unwrap();
    fill(&fs);
    let (held, free) = (fs.snapshots()[0].exclusive_bytes, fs.settled_free_bytes());
    assert!((2 * MIB..2 * MIB + MIB / 8).contains(&held), "{held}");
    fs.delete_snapshot("s").unwrap();
    assert!(fs.settled_free_bytes() - free >= held);
}

#[test]
fn rollback_needs_a_closed_pool_and_no_newer_snapshot() {
    let fs = Scratch::new();
    fs.write("/f", "old").unwrap();
    fs.create_snapshot("first").unwrap();
    fs.rename("/f", "/g").unwrap();
    fs.create_snapshot("second").unwrap();
    assert!(Pmfs::rollback(&fs.path, "second").is_err());
    fs.clone().close().unwrap();
    assert!(Pmfs::rollback(&fs.path, "first").unwrap_err().to_string().contains("second"));
    assert_refused(&fs.path, &["third"], || Pmfs::rollback(&fs.path, "third"));

    Pmfs::open(&fs.path).unwrap().delete_snapshot("second").unwrap();
    Pmfs::rollback(&fs.path, "first").unwrap();
    let fs = fs.reopen();
    assert_eq!((names(&fs, "/"), fs.snapshots().len()), (vec!["f".into()], 1));
}

/// A pool in which a sector of the second page of `/f` has been overwritten behind its back.
fn damaged_pool(path: &Path, protection: Protection, contents: &[u8]) -> Pmfs {
    FormatOptions::new().size(2 * POOL_SIZE).protection(protection).format([path]).unwrap();
    let fs = Pmfs::open(path).unwrap();
    fs.write("/f", contents).unwrap();
    let extents = fs.core().extents(fs.open_file("/f").unwrap().node()).unwrap();
    let extent = extents.iter().find(|extent| extent.file_offset + extent.len > 4096).unwrap();
    let device = std::fs::File::options().write(true).open(path).unwrap();
    device.write_all_at(&[0; 512], extent.member_offset + 4096 - extent.file_offset).unwrap();
    fs
}

#[test]
fn scrub_repairs_data_from_parity_or_a_mirror() {
    for protection in [Protection::Parity, Protection::Mirror] {
        let (dir, contents) = (shm_dir(), noise(1, 20_000));
        let fs = damaged_pool(&dir.path().join("pool"), protection, &contents);
        let report = fs.scrub().unwrap();
        assert_eq!((report.repaired, report.damaged.len()), (1, 0));
        assert_eq!((fs.info().protection, fs.info().counters.data_repairs), (protection, 1));
        assert!(fs.read("/f").unwrap() == contents);
    }
}

#[test]
fn damage_beyond_repair_is_eio_for_that_range_until_it_is_overwritten() {
    let (dir, contents) = (shm_dir(), noise(1, 20_000));
    let fs = damaged_pool(&dir.path().join("pool"), Protection::Checksums, &contents);
    let file = OpenOptions::new().read(true).write(true).open(&fs, "/f").unwrap();
    assert_eq!(errno(file.read_at(&mut [0], 5000)), EIO);
    assert_eq!((errno(file.borrow_at(0, 20_000)), errno(file.map(0, 20_000))), (EIO, EIO));
    file.read_exact_at(&mut [0; 4096], 8192).unwrap();
    let damaged = fs.scrub().unwrap().damaged.remove(0);
    assert_eq!((damaged.path.to_str(), damaged.ranges.first()), (Some("/f"), Some(&(4096..8192))));
    assert_eq!(errno(fs.scrub_with(|_, _| ControlFlow::Break(()))), ECANCELED);

    file.write_all_at(&contents[4096..8192], 4096).unwrap();
    assert_eq!(fs.scrub().unwrap().damaged, []);
    assert!(fs.read("/f").unwrap() == contents);
}
