//! Pools over several devices, finding pools, and growing them.

use std::path::PathBuf;

use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use pmfs::{FormatOptions, GrowOptions, Pmfs, Protection};
use tempfile::TempDir;

use crate::bad_input::assert_refused;
use crate::scratch::{MIB, POOL_SIZE, Scratch, noise, shm_dir};

pub fn pair(protection: Protection) -> (TempDir, PathBuf, PathBuf) {
    let dir = shm_dir();
    let (a, b) = (dir.path().join("a"), dir.path().join("b"));
    FormatOptions::new().size(POOL_SIZE).protection(protection).format([&a, &b]).unwrap();
    Pmfs::options().open_devices([&a, &b]).unwrap().write("/f", noise(1, 5 * MIB)).unwrap();
    (dir, a, b)
}

/// Runs `work` while two threads write and check files, and then checks what they wrote last.
/// `work` can wait until they have made progress.
pub fn under_load(fs: &Pmfs, work: impl FnOnce(&dyn Fn())) -> Box<dyn Fn(&Pmfs)> {
    let (is_over, rounds) = (AtomicBool::new(false), AtomicU64::new(0));
    let write = |number: u64| {
        let (mut random, mut expected) = (fastrand::Rng::with_seed(number), noise(number, MIB));
        let path = format!("/load{number}");
        fs.write(&path, &expected).unwrap();
        let file = pmfs::OpenOptions::new().read(true).write(true).open(fs, &path).unwrap();
        while !is_over.load(Relaxed) {
            let bytes = noise(random.u64(..), [100, 4096, 9000][random.usize(..3)]);
            let at = random.usize(..200) * 4096;
            file.write_all_at(&bytes, at as u64).unwrap();
            expected[at..][..bytes.len()].copy_from_slice(&bytes);
            let (mut found, at) = ([0; 4096], random.usize(..256) * 4096);
            file.read_exact_at(&mut found, at as u64).unwrap();
            assert!(found == expected[at..][..4096]);
            fs.write(format!("{path}.new"), &bytes).unwrap();
            fs.rename(format!("{path}.new"), format!("{path}.last")).unwrap();
            rounds.fetch_add(1, Relaxed);
        }
        (path, expected)
    };
    let files = thread::scope(|scope| {
        let writers = [1, 2].map(|number| scope.spawn(move || write(number)));
        let progress = || {
            let goal = rounds.load(Relaxed) + 300;
            while rounds.load(Relaxed) < goal && !writers.iter().any(|it| it.is_finished()) {
                thread::yield_now();
            }
        };
        progress();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&progress)));
        progress();
        is_over.store(true, Relaxed);
        outcome.unwrap();
        writers.map(|writer| writer.join().unwrap())
    });
    Box::new(move |fs| {
        files.iter().for_each(|(path, bytes)| assert!(fs.read(path).unwrap() == *bytes));
        let report = fs.scrub().unwrap();
        assert_eq!((report.repaired, report.damaged), (0, vec![]));
    })
}

#[test]
fn a_pool_grows_while_it_is_written() {
    for protection in [Protection::Checksums, Protection::Parity, Protection::Mirror] {
        let (dir, a, b) = pair(protection);
        let (fs, added) = (Pmfs::options().open_devices([&a, &b]).unwrap(), dir.path().join("c"));
        let map = fs.open_file("/f").unwrap().map(0, 5 * MIB).unwrap();
        let before = fs.space().total_bytes;
        let check = under_load(&fs, |progress| {
            fs.grow(GrowOptions::new().size(2 * POOL_SIZE)).unwrap();
            progress();
            let mut growth = GrowOptions::new();
            growth.size(POOL_SIZE).add_device(&added).add_device(dir.path().join("d"));
            fs.grow(&growth).unwrap();
            fs.write("/large", noise(3, before)).unwrap();
        });
        assert!(*map == noise(1, 5 * MIB));
        drop(map);
        fs.core().abandon();
        let fs = Pmfs::options().open_devices([a, b, added, dir.path().join("d")]).unwrap();
        assert!(fs.read("/large").unwrap() == noise(3, before));
        check(&fs);
    }
}

#[test]
fn a_mirror_that_began_on_one_device_is_made_whole_while_it_is_written() {
    let dir = shm_dir();
    let (a, b) = (dir.path().join("a"), dir.path().join("b"));
    FormatOptions::new().size(2 * POOL_SIZE).protection(Protection::Mirror).format([&a]).unwrap();
    let fs = Pmfs::open(&a).unwrap();
    let before = fs.space().total_bytes;
    let check = under_load(&fs, |_| {
        fs.grow(GrowOptions::new().size(2 * POOL_SIZE).add_device(&b)).unwrap();
        assert!(fs.info().devices[0].holds_both_copies);
        let stop_while_moving = |done, all| match 2 * done > all {
            true => std::ops::ControlFlow::Break(()),
            false => std::ops::ControlFlow::Continue(()),
        };
        fs.remirror_with(stop_while_moving).unwrap_err();
        assert!(fs.info().devices.iter().any(|device| device.holds_both_copies));
        assert_eq!(fs.remirror().unwrap().unmirrored_bytes, 0);
    });
    assert_eq!(fs.space().total_bytes, 2 * before);
    fs.close().unwrap();
    for half in [a, b] {
        check(&Pmfs::options().degraded(true).read_only(true).open(half).unwrap());
    }
}

#[test]
fn members_open_in_any_order_and_under_any_name() {
    let (dir, a, b) = pair(Protection::Checksums);
    let renamed = dir.path().join("c");
    std::fs::rename(a, &renamed).unwrap();
    let fs = Pmfs::open(format!("{},{}", b.display(), renamed.display())).unwrap();
    assert_eq!(fs.info().devices.len(), 2);
    assert!(fs.read("/f").unwrap() == noise(1, 5 * MIB));
}

#[test]
fn a_missing_repeated_foreign_or_stale_member_is_refused_by_name() {
    let ((dir, a, b), (_other, _, foreign)) =
        (pair(Protection::Checksums), pair(Protection::Checksums));
    let open = |paths: &[&PathBuf]| Pmfs::options().open_devices(paths);
    assert_refused(&a, &["missing"], || open(&[&a]));
    assert_refused(&a, &[], || open(&[&a, &a]));
    assert_refused(&foreign, &["foreign"], || open(&[&a, &foreign]));

    let stale = dir.path().join("stale");
    std::fs::copy(&b, &stale).unwrap();
    open(&[&a, &b]).unwrap().write("/newer", "").unwrap();
    assert_refused(&stale, &["stale"], || open(&[&a, &stale]));
}

#[test]
fn either_half_of_a_mirror_can_be_read_on_request() {
    let (_dir, a, b) = pair(Protection::Mirror);
    for half in [a, b] {
        assert_refused(&half, &["missing"], || Pmfs::options().read_only(true).open(&half));
        let fs = Pmfs::options().read_only(true).degraded(true).open(&half).unwrap();
        assert!(fs.info().devices.iter().any(|device| device.path.is_none()));
        assert!(fs.read("/f").unwrap() == noise(1, 5 * MIB));
    }
}

#[test]
fn a_pool_in_shared_memory_is_found_by_label_and_by_uuid() {
    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let label = format!("test-{}", fastrand::u32(..));
    FormatOptions::new().size(POOL_SIZE).label(&label).format([file.path()]).unwrap();
    let uuid = Pmfs::open(format!("LABEL={label}")).unwrap().info().uuid;
    assert_eq!(Pmfs::open(format!("UUID={uuid}")).unwrap().info().label, label);
    file.close().unwrap();
    assert!(Pmfs::open(format!("LABEL={label}")).unwrap_err().to_string().contains(&label));
}

#[test]
fn a_pool_grows_by_its_file_and_by_another_device() {
    let fs = Scratch::new();
    fs.write("/f", noise(1, MIB)).unwrap();
    fs.clone().close().unwrap();
    let added = fs.path.with_file_name("added");
    GrowOptions::new().size(POOL_SIZE + 8 * MIB).grow(&fs.path).unwrap();
    GrowOptions::new().size(POOL_SIZE).add_device(&added).grow(&fs.path).unwrap();

    let grown = Pmfs::options().open_devices([&added, &fs.path]).unwrap();
    let sizes: Vec<_> = grown.info().devices.iter().map(|device| device.size).collect();
    assert_eq!(sizes, [POOL_SIZE + 8 * MIB, POOL_SIZE]);
    grown.create_file("/large").unwrap().allocate(0, POOL_SIZE + 10 * MIB).unwrap();
    assert!(grown.read("/f").unwrap() == noise(1, MIB));
}
