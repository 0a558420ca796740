//! What a database relies on when it turns its doublewrite buffer off.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use pmfs_core::{OpenOptions, Tap};
use pmfs_fuse::control::Control;
use rustix::fs::{OFlags, fcntl_setfl};

use crate::rig::{Rig, linux_is_at_least, open_rw, wait_until};

#[repr(align(4096))]
struct DatabasePage([u8; 16 << 10]);

fn open_direct(rig: &Rig, name: &str) -> File {
    File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_DIRECT)
        .open(rig.path(name))
        .unwrap()
}

/// Each write request is one atomic operation on the pool.
fn operations_in(rig: &Rig, action: impl FnOnce()) -> u64 {
    let control = Control::open(&rig.root).unwrap();
    let before = control.info().unwrap().counters.operations;
    action();
    control.info().unwrap().counters.operations - before
}

#[test]
fn an_aligned_16_kib_direct_write_is_one_request() {
    require!(fuse);
    let rig = Rig::mounted();
    // Some versions of MariaDB set the flag after opening.
    let flagged_later = open_rw(rig.path("table"));
    fcntl_setfl(&flagged_later, OFlags::DIRECT).unwrap();
    let page = Box::new(DatabasePage([7; 16 << 10]));
    for file in [flagged_later, open_direct(&rig, "table")] {
        // Extending, filling a hole, on both sides of 1 MiB, and overwriting.
        for n in [0, 100, 50, 63, 64, 0] {
            let write = || file.write_all_at(&page.0, n << 14).unwrap();
            assert_eq!(operations_in(&rig, write), 1);
        }
    }
    rig.finish();
}

/// Dawdles in each copy of a page of `MARK`, and notes when two are under way at once.
#[derive(Debug, Default)]
struct Overlap {
    copying: AtomicUsize,
    seen: AtomicBool,
}

const MARK: u8 = 0xa5;

impl Tap for Overlap {
    fn store(&self, _: usize, _: u64, bytes: &[u8], _: bool) {
        if bytes.starts_with(&[MARK; 64]) {
            self.seen.fetch_or(self.copying.fetch_add(1, SeqCst) > 0, SeqCst);
            thread::sleep(Duration::from_millis(5));
            self.copying.fetch_sub(1, SeqCst);
        }
    }
}

#[test]
fn direct_writes_to_one_file_run_in_parallel() {
    require!(fuse);
    require!(linux_is_at_least(6, 6), "Linux 6.6");
    let rig = Rig::formatted();
    let overlap = Arc::new(Overlap::default());
    let fs = rig.embed(OpenOptions { tap: Some(overlap.clone()), ..Default::default() });
    fs.write("/table", vec![0; 1 << 20]).unwrap();
    let _mount = pmfs_fuse::mount(&fs, &rig.root).unwrap();

    let (file, page) = (&open_direct(&rig, "table"), &DatabasePage([MARK; 16 << 10]));
    wait_until("two writes are copied at once", || {
        thread::scope(|scope| {
            for n in [3, 9] {
                scope.spawn(move || file.write_all_at(&page.0, n << 14).unwrap());
            }
        });
        overlap.seen.load(SeqCst)
    });
}
