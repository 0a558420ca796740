//! Pools over several devices, finding pools, and growing them.

use std::path::PathBuf;

use pmfs::{FormatOptions, GrowOptions, Pmfs, Protection};
use tempfile::TempDir;

use crate::bad_input::assert_refused;
use crate::scratch::{MIB, POOL_SIZE, Scratch, noise, shm_dir};

fn pair(protection: Protection) -> (TempDir, PathBuf, PathBuf) {
    let dir = shm_dir();
    let (a, b) = (dir.path().join("a"), dir.path().join("b"));
    FormatOptions::new().size(POOL_SIZE).protection(protection).format([&a, &b]).unwrap();
    Pmfs::options().open_devices([&a, &b]).unwrap().write("/f", noise(1, 5 * MIB)).unwrap();
    (dir, a, b)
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
