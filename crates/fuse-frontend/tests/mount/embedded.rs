//! A pool that this process has open and mounted at once.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use pmfs_core::{OpenOptions, Tap};
use pmfs_fuse::{MountOptions, mount};

use crate::rig::{Rig, errno, noise, open_rw, wait_until};

#[test]
fn the_library_and_the_mount_see_each_other_at_once() {
    require!(fuse);
    let rig = Rig::formatted();
    let fs = rig.embed(OpenOptions::default());
    let mount = mount(&fs, &rig.root).unwrap();
    for round in 0..200 {
        fs::write(rig.path("old"), noise(round, 9000)).unwrap();
        assert!(fs.read("/old").unwrap() == noise(round, 9000));
        // Fill the kernel's caches of pages, attributes and absent names.
        let held = File::open(rig.path("old")).unwrap();
        assert!(fs::read(rig.path("old")).is_ok() && !rig.path("new").exists());

        let data = noise(!round, round as usize * 60);
        fs.write("/old", &data).unwrap();
        fs.rename("/old", "/new").unwrap();
        assert_eq!(held.metadata().unwrap().len(), data.len() as u64);
        assert!(fs::read(rig.path("new")).unwrap() == data && !rig.path("old").exists());

        fs.remove_file("/new").unwrap();
        assert_eq!(held.metadata().unwrap().nlink(), 0);
    }
    mount.unmount().unwrap();
    assert!(!rig.is_mounted());
    drop(fs);
    rig.finish();
}

#[test]
fn cached_pages_are_dropped_without_a_barrier() {
    require!(fuse);
    let rig = Rig::formatted();
    let fs = rig.embed(OpenOptions::default());
    let file = fs.create_file("/file").unwrap();
    file.write_all_at(b"old", 0).unwrap();
    let _mount = MountOptions::new().read_only(true).mount(&fs, &rig.root).unwrap();
    assert_eq!(fs::read(rig.path("file")).unwrap(), b"old");
    assert_eq!(errno(fs::write(rig.path("file"), b"")), libc::EROFS);
    file.write_all_at(b"new", 0).unwrap();
    wait_until("the mount shows the write", || fs::read(rig.path("file")).unwrap() == b"new");
}

#[test]
fn the_mount_keeps_up_with_a_flood_of_changes() {
    require!(fuse);
    let rig = Rig::empty();
    let fs = pmfs::Pmfs::create(&rig.pool, 256 << 20).unwrap();
    fs.write("/0", b"").unwrap();
    fs.write("/file", b"old").unwrap();
    let _mount = mount(&fs, &rig.root).unwrap();
    assert!(fs::read(rig.path("file")).is_ok() && !rig.path("last").exists());
    fs.transaction(|tx| {
        // More than the pool keeps a list of.
        (0..140_000).try_for_each(|n| tx.rename(format!("/{n}"), format!("/{}", n + 1)))?;
        tx.write("/file", b"new")?;
        tx.write("/last", b"")
    })
    .unwrap();
    assert!(fs::read(rig.path("file")).unwrap() == b"new" && rig.path("last").exists());
}

#[test]
fn both_sides_work_on_the_same_files_without_deadlock_or_lost_appends() {
    require!(fuse);
    let rig = Rig::formatted();
    let fs = rig.embed(OpenOptions::default());
    fs.write("/log", b"").unwrap();
    let mount = mount(&fs, &rig.root).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut log = File::options().append(true).open(rig.path("log")).unwrap();
            for _ in 0..500 {
                log.write_all(&[1; 64]).unwrap();
                let _ = (fs::read(rig.path("shared")), fs::remove_file(rig.path("shared")));
                assert!(fs::read_dir(&rig.root).unwrap().count() > 0);
            }
        });
        let mut log = pmfs::OpenOptions::new().append(true).open(&fs, "/log").unwrap();
        for round in 0..500 {
            log.write_all(&[2; 64]).unwrap();
            fs.transaction(|tx| tx.write("/shared", noise(round, 20_000))).unwrap();
            mount.barrier().unwrap();
        }
    });
    mount.barrier().unwrap();
    let log = fs.read("/log").unwrap();
    assert_eq!(log.iter().map(|&byte| byte as usize).sum::<usize>(), 500 * 64 * 3);
    assert!(fs::read(rig.path("log")).unwrap() == log);
}

#[test]
fn a_barrier_inside_a_transaction_and_a_second_mount_are_refused() {
    require!(fuse);
    let rig = Rig::formatted();
    let fs = rig.embed(OpenOptions::default());
    let first = mount(&fs, &rig.root).unwrap();
    assert_eq!(errno(fs.transaction(|_| first.barrier())), libc::EDEADLK);
    rig.sh("mkdir other");
    let other = rig.dir.path().join("other");
    assert_eq!(mount(&fs, &other).unwrap_err().kind(), ErrorKind::ResourceBusy);
    drop(first);
    mount(&fs, &other).unwrap().unmount().unwrap();
}

#[test]
fn unmounting_frees_what_only_the_kernel_held() {
    require!(root);
    let rig = Rig::formatted();
    let fs = rig.embed(OpenOptions::default());
    let mount = mount(&fs, &rig.root).unwrap();
    let held = open_rw(rig.path("file"));
    held.write_all_at(&noise(1, 32 << 20), 0).unwrap();
    fs.remove_file("/file").unwrap();
    mount.unmount().unwrap();
    fs.write("/next", noise(2, 32 << 20)).unwrap();
}

#[derive(Debug, Default)]
struct Fault(AtomicBool);

impl Tap for Fault {
    fn load(&self, _: usize, _: u64, _: usize) {
        assert!(!self.0.load(SeqCst), "a fault that the test injected");
    }
}

#[test]
fn a_panic_in_a_request_answers_eio_and_the_mount_goes_on() {
    require!(fuse);
    let rig = Rig::formatted();
    let fault = Arc::new(Fault::default());
    let fs =
        rig.embed(OpenOptions { tap: Some(fault.clone()), no_threads: true, ..Default::default() });
    fs.write("/file", noise(1, 8192)).unwrap();
    let _mount = mount(&fs, &rig.root).unwrap();
    fault.0.store(true, SeqCst);
    // More faults than there are threads.
    for _ in 0..20 {
        assert_eq!(errno(fs::read(rig.path("file"))), libc::EIO);
    }
    fault.0.store(false, SeqCst);
    assert!(fs::read(rig.path("file")).unwrap() == noise(1, 8192));
}

#[test]
fn the_mount_shows_stores_through_a_map_of_the_library() {
    require!(fuse);
    let rig = Rig::formatted();
    let fs = rig.embed(OpenOptions::default());
    fs.write("/file", [0; 8192]).unwrap();
    let mount = mount(&fs, &rig.root).unwrap();
    let file = pmfs::OpenOptions::new().read(true).write(true).open(&fs, "/file").unwrap();
    let mut map = file.map_mut(4096, 4096).unwrap();
    let shown = || fs::read(rig.path("file")).unwrap()[4096];
    for value in 1..=50 {
        map[0] = value;
        mount.barrier().unwrap();
        assert_eq!(shown(), value);
    }
    map[0] = 100;
    wait_until("the mount shows the store", || shown() == 100);
    map[0] = 101;
    drop(map);
    mount.barrier().unwrap();
    assert_eq!(shown(), 101);
}
