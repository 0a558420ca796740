//! Pools with nothing wrong.

use crate::contents::Contents;
use crate::image::{Image, quiet};
use crate::sample::*;
use pmfs_core::*;
use pmfs_fsck::{Options, Status};

#[test]
fn a_sound_pool_is_clean_and_even_a_repair_changes_no_byte() {
    for shape in Shape::all() {
        let Sample { image, contents } = shape.sample();
        for report in [image.check(), image.repair()] {
            assert_eq!(report.status, Status::Clean, "{shape:?}: {report}");
            assert_eq!(report.needs_recovery, shape.crashed);
            // One file has two names.
            let names = contents.0.keys().filter(|path| !path.starts_with("/.snapshots")).count();
            assert_eq!(
                (report.inodes, report.directories, report.snapshots),
                (names as u64 - 1, 5, 1)
            );
        }
        assert!(image.is_unchanged());
    }
}

#[test]
fn the_space_in_use_is_what_the_pool_itself_counts() {
    for shape in Shape::all() {
        let image = shape.sample().image;
        let (report, space) = (image.check(), image.open().unwrap().space());
        assert_eq!(report.total_bytes, space.total_bytes);
        assert_eq!(report.total_bytes - report.used_bytes, space.free_bytes, "{shape:?}");
    }
}

#[test]
fn an_empty_pool_is_clean() {
    let members = vec![Memory::new(32 << 20)];
    Pool::format(&crate::image::devices(&members), &FormatOptions::default()).unwrap();
    let report = Image::of(members).check();
    assert!(report.is_clean() && report.inodes == 1 && report.used_bytes == 0, "{report}");
}

#[test]
fn a_thousand_snapshots_of_a_deleted_file_are_checked_in_little_memory() {
    let shape = Shape { chunk_size: 2 << 20, ..Shape::closed(Protection::Checksums) };
    let image = shape.with(|pool| _ = file(pool, "/file", 4 << 20)).image;
    let pool = image.open().unwrap();
    (0..1000).for_each(|number| pool.create_snapshot(number.to_string().as_bytes()).unwrap());
    pool.unlink(Node::ROOT, b"file").unwrap();
    drop(pool);
    crate::heap::within(2 << 20, || image.assert_clean());
}

#[test]
fn a_rollback_leaves_a_clean_pool() {
    let image = Shape::closed(Protection::Checksums).sample().image;
    Pool::rollback(&image.devices(), b"before", &quiet()).unwrap();
    let report = image.check();
    assert!(report.is_clean() && report.directories == 4, "{report}");
}

#[test]
fn a_crash_with_an_open_unlinked_file_and_a_writable_map_is_clean() {
    let image = Shape::closed(Protection::Parity).sample().image;
    let pool = image.open().unwrap();
    let open = file(&pool, "/open", 3 * PAGE_SIZE);
    pool.pin(open).unwrap();
    pool.unlink(Node::ROOT, b"open").unwrap();
    let mut map = pool.map_mut(file(&pool, "/mapped", PAGE_SIZE), 0, PAGE_SIZE as u64).unwrap();
    map.fill(7);
    pool.abandon();
    drop((map, pool));
    image.assert_clean();
}

#[test]
fn a_write_that_lost_its_data_in_a_power_cut_is_no_damage() {
    let sample = Shape { crashed: true, ..Shape::closed(Protection::Checksums) }.with(|pool| {
        write(pool, file(pool, "/file", 0), 0, PAGE_SIZE);
    });
    let image = &sample.image;
    image.garble(crate::anatomy::Anatomy::of(image).page(sample.ino("/file"), 0).address(), 64);
    assert_eq!(image.check().status, Status::Damaged, "the write is known to have finished");

    image.write(format::finished_mark_address(format::Address(0), 0), &[0; PAGE_SIZE]);
    image.assert_clean();
    assert_eq!(Contents::of(&image.open().unwrap()).item("/file").stat.size, 0);
}

#[test]
fn a_pool_in_use_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let devices = [Device::Path(directory.path().join("pool"))];
    Pool::format(&devices, &FormatOptions { size: Some(32 << 20), ..FormatOptions::default() })
        .unwrap();
    let check = || pmfs_fsck::check(&devices, &Options::default(), &mut |_, _| {});
    let pool = Pool::open(&devices, &quiet()).unwrap();
    assert_eq!(check().unwrap_err().kind, PoolErrorKind::Busy);
    drop(pool);
    assert!(check().unwrap().is_clean());
}

#[test]
fn progress_rises_to_its_total() {
    let shape = Shape { chunk_size: 2 << 20, ..Shape::closed(Protection::Checksums) };
    let image = shape.with(|pool| _ = file(pool, "/large", 5 << 20)).image;
    let mut calls = Vec::new();
    let mut progress = |done, total| calls.push((done, total));
    pmfs_fsck::check(&image.devices(), &Options::default(), &mut progress).unwrap();
    assert_eq!(calls, [(4 << 20, 5 << 20), (5 << 20, 5 << 20)]);
}
