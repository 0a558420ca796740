//! Moving a member to another device.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::Path;

use pmfs::{FormatOptions, Pmfs, Protection, ReplaceOptions};
use pmfs_core::{Device, OpenOptions, Pool};

use crate::bad_input::assert_refused;
use crate::devices::{pair, under_load};
use crate::scratch::{MIB, POOL_SIZE, Scratch, errno, noise, shm_dir};

fn is_open_here(path: &Path) -> bool {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    descriptors.filter_map(|it| it.path().read_link().ok()).any(|target| target == path)
        || std::fs::read_to_string("/proc/self/maps").unwrap().contains(path.to_str().unwrap())
}

#[test]
fn each_member_moves_while_the_pool_is_written_and_nothing_else_changes() {
    for protection in [Protection::Checksums, Protection::Parity, Protection::Mirror] {
        let (dir, a, b) = pair(protection);
        let (c, d) = (dir.path().join("c"), dir.path().join("d"));
        let fs = Pmfs::options().open_devices([&a, &b]).unwrap();
        fs.create_snapshot("before").unwrap();
        let identity = |fs: &Pmfs| (fs.info().uuid, fs.open_file("/f").unwrap().node());
        let before = identity(&fs);
        let check = under_load(&fs, |progress| {
            for options in [ReplaceOptions::device(&a, &c), ReplaceOptions::member(2, &d)] {
                let report = fs.replace_with(&options, |done, all| {
                    assert!(done <= all);
                    if done % (8 * MIB) == 0 {
                        progress();
                    }
                    ControlFlow::Continue(())
                });
                let scrub = report.unwrap().scrub;
                assert_eq!((scrub.repaired, scrub.damaged), (0, vec![]));
            }
        });
        assert!(!is_open_here(&a) && !is_open_here(&b));
        fs.core().abandon();

        assert!(Pmfs::options().open_devices([&a, &d]).is_err());
        let fs = Pmfs::options().open_devices([&c, &d]).unwrap();
        check(&fs);
        assert_eq!(identity(&fs), before);
        assert!(fs.read("/.snapshots/before/f").unwrap() == noise(1, 5 * MIB));
    }
}

#[test]
fn an_interrupted_replacement_goes_on_and_its_target_is_never_a_pool() {
    let fs = Scratch::new();
    fs.write("/f", noise(1, 16 * MIB)).unwrap();
    let new = fs.path.with_file_name("new");
    let options = ReplaceOptions::member(1, &new);
    let at_the_half =
        |done, _| if done < 20 * MIB { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    fs.replace_with(&options, at_the_half).unwrap_err();
    assert!(!is_open_here(&new));
    assert_refused(&new, &["stale", "pmfs replace"], || Pmfs::open(&new));

    fs.write("/later", noise(2, MIB)).unwrap();
    let fs = fs.crash();
    let report = fs.replace(&options).unwrap();
    assert!((MIB..6 * MIB).contains(&report.copied_bytes), "{report:?}");
    fs.clone().close().unwrap();
    assert!(Pmfs::open(&new).unwrap().read("/later").unwrap() == noise(2, MIB));
    assert!(Pmfs::open(&fs.path).is_err());
}

#[test]
fn a_target_that_holds_anything_else_is_left_alone() {
    let ((dir, a, b), other) = (pair(Protection::Mirror), Scratch::new());
    let fs = Pmfs::options().open_devices([&a, &b]).unwrap();
    let (data, backup) = (dir.path().join("data"), dir.path().join("backup"));
    std::fs::write(&data, "precious").unwrap();
    std::fs::copy(&a, &backup).unwrap();
    let replace = |new: &Path| fs.replace(&ReplaceOptions::device(&a, new));
    assert_refused(&data, &["other data"], || replace(&data));
    assert_refused(&other.path, &["in use"], || replace(&other.path));
    other.clone().close().unwrap();
    assert_refused(&other.path, &["already holds"], || replace(&other.path));
    assert_refused(&backup, &["copy"], || replace(&backup));
    assert_refused(&b, &["member"], || replace(&b));
    assert_refused(&data, &["no member"], || fs.replace(&ReplaceOptions::device(&data, &b)));
    let error = fs.replace(&ReplaceOptions::member(3, &data)).unwrap_err();
    assert!(error.to_string().contains("from 1 to 2"), "{error}");
    fs.replace(ReplaceOptions::device(&a, &data).force(true)).unwrap();
}

#[test]
fn a_device_that_is_too_small_is_refused() {
    let fs = Scratch::new();
    let new = Device::Memory(pmfs_core::Memory::new((POOL_SIZE - 2 * MIB) as usize));
    let replacement =
        pmfs_core::Replacement { old: pmfs_core::MemberName::Number(1), new, force: true };
    let error = fs.core().replace_member(&replacement, &mut |_, _| true).unwrap_err();
    assert!(error.to_string().contains("too small"), "{error}");
}

#[test]
fn no_page_of_a_member_is_mapped_directly_while_it_moves() {
    let fs = Scratch::new();
    fs.write("/f", noise(1, MIB)).unwrap();
    let file = pmfs::OpenOptions::new().read(true).write(true).open(&fs, "/f").unwrap();
    let options = ReplaceOptions::member(1, fs.path.with_file_name("new"));
    let is_refused = || fs.replace(&options).unwrap_err().kind() == ErrorKind::ResourceBusy;
    assert!(file.map(0, MIB).map(|_map| is_refused()).unwrap());
    assert!(file.map_mut(0, MIB).map(|_map| is_refused()).unwrap());
    assert!(file.borrow_at(0, MIB).map(|_bytes| is_refused()).unwrap());

    let mut copy = None;
    let meanwhile = |_, _| {
        if copy.is_none() {
            assert_eq!(errno(file.map_mut(0, MIB)), libc::EBUSY);
            copy = Some(file.map(0, MIB).unwrap());
        }
        ControlFlow::Continue(())
    };
    fs.replace_with(&options, meanwhile).unwrap();
    std::fs::write(&fs.path, "").unwrap();
    assert!(*copy.unwrap() == noise(1, MIB));
    file.map_mut(0, MIB).unwrap();
}

#[test]
fn what_cannot_be_read_comes_from_the_mirror_or_is_listed() {
    for (protection, lost) in [(Protection::Checksums, 2), (Protection::Mirror, 0)] {
        let dir = shm_dir();
        let (old, new) = (dir.path().join("old"), dir.path().join("new"));
        FormatOptions::new().size(POOL_SIZE).protection(protection).format([&old]).unwrap();
        let fs = Pmfs::open(&old).unwrap();
        let [unreadable, rotten, _] = ["/unreadable", "/rotten", "/sound"].map(|path| {
            fs.write(path, noise(1, MIB)).unwrap();
            fs.core().extents(fs.open_file(path).unwrap().node()).unwrap()[0].member_offset
        });
        fs.close().unwrap();
        std::fs::File::options()
            .write(true)
            .open(&old)
            .unwrap()
            .write_all_at(b"rot", rotten)
            .unwrap();
        let bad = OpenOptions {
            bad_blocks: vec![(0, unreadable..unreadable + 512)],
            ..Default::default()
        };
        let fs = Pmfs::from_core(Pool::open(&[Device::Path(old.clone())], &bad).unwrap());

        let damaged = fs.replace(&ReplaceOptions::device(&old, &new)).unwrap().scrub.damaged;
        assert_eq!((damaged.len(), fs.info().devices[0].errors), (lost, 0));
        assert!(damaged.iter().all(|file| file.ranges.len() == 1 && file.ranges[0] == (0..4096)));
        fs.close().unwrap();
        let fs = Pmfs::open(&new).unwrap();
        let is_right = |path: &&str| fs.read(path).is_ok_and(|bytes| bytes == noise(1, MIB));
        assert_eq!(
            ["/unreadable", "/rotten", "/sound"].into_iter().filter(is_right).count(),
            3 - lost
        );
    }
}
