//! A mirror that lacks a member.

use std::path::{Path, PathBuf};

use pmfs::{FormatOptions, GrowOptions, Pmfs, Protection, ReplaceOptions};

use crate::bad_input::assert_refused;
use crate::devices::{pair, under_load};
use crate::scratch::{MIB, POOL_SIZE, errno, noise, shm_dir};

fn alone(half: &Path) -> Pmfs {
    Pmfs::options().degraded(true).open(half).unwrap()
}

fn paths(fs: &Pmfs) -> Vec<Option<PathBuf>> {
    fs.info().devices.into_iter().map(|device| device.path).collect()
}

fn unplug(device: &Path) {
    std::fs::File::options().write(true).open(device).unwrap().set_len(0).unwrap();
}

#[test]
fn either_half_is_written_on_request_and_the_other_is_never_trusted_again() {
    for lost in [0, 1] {
        let (_dir, a, b) = pair(Protection::Mirror);
        let (gone, left) = if lost == 0 { (&a, &b) } else { (&b, &a) };
        assert_refused(left, &["missing", "degraded"], || Pmfs::open(left));
        let fs = alone(left);
        let check = under_load(&fs, |_| fs.remove_file("/f").unwrap());
        fs.core().abandon();

        assert_refused(gone, &["stale"], || Pmfs::options().open_devices([&a, &b]));
        let fs = Pmfs::options().degraded(true).open_devices([&a, &b]).unwrap();
        assert_eq!(paths(&fs)[lost], None);
        check(&fs);
        let report = fs.replace(&ReplaceOptions::device(gone, gone)).unwrap();
        assert!(report.kept_bytes > 0 && report.scrub.repaired == 0, "{report:?}");
        fs.close().unwrap();

        check(&Pmfs::options().open_devices([&a, &b]).unwrap());
        let fs = alone(gone);
        check(&fs);
        assert!(!fs.exists("/f").unwrap());
    }
}

#[test]
fn the_pool_goes_on_when_a_member_fails_under_it() {
    for lost in [0, 1] {
        let (dir, a, b) = pair(Protection::Mirror);
        let (gone, left) = if lost == 0 { (&a, &b) } else { (&b, &a) };
        let (fs, new) = (Pmfs::options().open_devices([&a, &b]).unwrap(), dir.path().join("new"));
        let check = under_load(&fs, |progress| {
            unplug(gone);
            progress();
            assert_eq!(paths(&fs)[lost], None);
            fs.replace(&ReplaceOptions::member(lost + 1, &new)).unwrap();
            progress();
            unplug(left);
        });
        fs.core().abandon();
        let fs = alone(&new);
        check(&fs);
        assert!(fs.read("/f").unwrap() == noise(1, 5 * MIB));
    }
}

#[test]
fn a_member_is_stale_before_the_first_write_without_it_returns() {
    let (_dir, a, b) = pair(Protection::Mirror);
    let fs = Pmfs::options().open_devices([&a, &b]).unwrap();
    let last_seen = std::fs::read(&b).unwrap();
    unplug(&b);
    fs.write("/one", "write").unwrap();
    fs.core().abandon();
    std::fs::write(&b, last_seen).unwrap();
    assert_refused(&b, &["stale"], || Pmfs::options().open_devices([&a, &b]));
    assert_eq!(alone(&a).read("/one").unwrap(), b"write");
}

#[test]
fn halves_that_were_each_written_alone_are_refused_together() {
    // However often each has been opened, and whether or not one has got a new partner since.
    for (opens_of_b, has_partner) in [(1, false), (4, false), (1, true), (9, true)] {
        let (dir, a, b) = pair(Protection::Mirror);
        let fs = alone(&a);
        fs.write("/a", "a").unwrap();
        if has_partner {
            fs.replace(&ReplaceOptions::member(2, dir.path().join("c"))).unwrap();
        }
        fs.close().unwrap();
        (0..opens_of_b).for_each(|_| alone(&b).write("/b", "b").unwrap());

        for degraded in [false, true] {
            let error = Pmfs::options().degraded(degraded).open_devices([&a, &b]).unwrap_err();
            assert!(error.to_string().contains("each been written without"), "{error}");
        }
        let fs = alone(&b);
        let mut options = ReplaceOptions::member(1, &a);
        assert_refused(&a, &["--force"], || fs.replace(&options));
        fs.replace(options.force(true)).unwrap();
        fs.close().unwrap();
        let fs = Pmfs::options().open_devices([&a, &b]).unwrap();
        assert!(fs.exists("/b").unwrap() && !fs.exists("/a").unwrap());
    }
}

#[test]
fn stores_through_a_map_that_only_the_lost_member_had_are_reported_lost() {
    let (dir, a, b) = pair(Protection::Mirror);
    let fs = Pmfs::options().open_devices([&a, &b]).unwrap();
    let open = |fs: &Pmfs| pmfs::OpenOptions::new().read(true).write(true).open(fs, "/f").unwrap();
    let mut map = open(&fs).map_mut(0, 4096).unwrap();
    map.write_persist(0, b"only on the first member").unwrap();
    fs.core().abandon();

    let read = |fs: &Pmfs| errno(fs.read("/f"));
    assert_eq!(read(&Pmfs::options().degraded(true).read_only(true).open(&b).unwrap()), libc::EIO);
    let fs = alone(&b);
    assert_eq!(read(&fs), libc::EIO);
    assert_eq!(errno(open(&fs).map_mut(MIB, 4096)), libc::EBUSY);
    assert!(*open(&fs).map(MIB, MIB).unwrap() == noise(1, 5 * MIB)[MIB as usize..][..MIB as usize]);
    let report = fs.replace(&ReplaceOptions::member(1, dir.path().join("c"))).unwrap();
    assert_eq!(report.scrub.damaged.len(), 1);
    assert_eq!(read(&fs), libc::EIO);
}

#[test]
fn a_member_that_has_both_copies_of_something_cannot_be_done_without() {
    let dir = shm_dir();
    let (a, b) = (dir.path().join("a"), dir.path().join("b"));
    FormatOptions::new().size(POOL_SIZE).protection(Protection::Mirror).format([&a]).unwrap();
    GrowOptions::new().size(POOL_SIZE).add_device(&b).grow(&a).unwrap();
    assert_refused(&b, &["only copy"], || Pmfs::options().degraded(true).open(&b));
}

#[test]
fn a_label_finds_the_device_that_has_replaced_a_member() {
    let [a, b, c] = [(); 3].map(|()| tempfile::NamedTempFile::new_in("/dev/shm").unwrap());
    let label = format!("test-{}", fastrand::u32(..));
    let mut format = FormatOptions::new();
    format.size(POOL_SIZE).protection(Protection::Mirror).label(&label).format([&a, &b]).unwrap();
    alone(a.path()).replace(&ReplaceOptions::member(2, &c)).unwrap();
    let found = paths(&Pmfs::open(format!("LABEL={label}")).unwrap());
    assert_eq!(found, [&a, &c].map(|file| Some(file.path().to_owned())));
}
