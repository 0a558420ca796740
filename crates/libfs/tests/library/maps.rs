//! Borrowed bytes and maps.

use std::os::unix::fs::{FileExt, MetadataExt};

use libc::{EACCES, EBUSY, EINVAL, ENOSPC};
use pmfs::{Borrowed, OpenOptions};

use crate::full_pool::fill;
use crate::scratch::{MIB, Scratch, errno, noise};

fn joined(borrowed: &Borrowed) -> Vec<u8> {
    borrowed.slices().collect::<Vec<_>>().concat()
}

#[test]
fn borrowed_and_mapped_bytes_outlast_whatever_happens_to_the_file() {
    let fs = Scratch::new();
    let file = fs.create_file("/f").unwrap();
    file.write_all_at(&noise(1, 50_000), 0).unwrap();
    file.write_all_at(b"kept in the log", 9000).unwrap();
    file.write_all_at(b"after a hole", 100_000).unwrap();
    let contents = fs.read("/f").unwrap();
    let (borrowed, map) = (file.borrow_at(10, u64::MAX).unwrap(), file.map(5000, 95_012).unwrap());
    assert!(file.borrow_at(200_000, 1).unwrap().is_empty());

    file.write_all_at(&noise(2, 60_000), 0).unwrap();
    file.set_len(0).unwrap();
    drop(file);
    fs.remove_file("/f").unwrap();
    fill(&fs);
    assert_eq!(errno(fs.clone().close()), EBUSY);
    drop(fs);
    assert_eq!(borrowed.len(), contents.len() - 10);
    assert!(joined(&borrowed) == contents[10..] && *map == contents[5000..]);
}

#[test]
fn a_borrow_is_no_copy() {
    let fs = Scratch::new();
    fs.write("/f", noise(1, MIB)).unwrap();
    let file = fs.open_file("/f").unwrap();
    let (one, two) = (file.borrow_at(0, MIB).unwrap(), file.borrow_at(0, MIB).unwrap());
    assert!(one.slices().map(<[u8]>::as_ptr).eq(two.slices().map(<[u8]>::as_ptr)));
}

#[test]
fn persisted_stores_survive_a_crash_with_no_false_checksum_error() {
    let fs = Scratch::new();
    let mut expected = noise(1, 3 * MIB);
    let file = fs.create_file("/f").unwrap();
    file.write_all_at(&expected, 0).unwrap();
    let mut map = file.map_mut(100, 3 * MIB - 100).unwrap();
    map[..5].copy_from_slice(b"first");
    map.persist(0..5).unwrap();
    map.write_persist(2 << 20, b"second").unwrap();
    expected[100..][..5].copy_from_slice(b"first");
    expected[100 + (2 << 20)..][..6].copy_from_slice(b"second");

    fs.core().abandon();
    drop(map);
    let fs = fs.crash();
    assert!(fs.read("/f").unwrap() == expected);
    assert_eq!(fs.scrub().unwrap().damaged, []);
}

#[test]
fn stores_reach_no_snapshot_no_copy_no_reader_and_no_other_file() {
    let fs = Scratch::new();
    let old = noise(1, 40_960);
    let file = fs.create_file("/f").unwrap();
    file.write_all_at(&old, 0).unwrap();
    fs.copy("/f", "/copy").unwrap();
    fs.create_snapshot("before").unwrap();
    let borrowed = file.borrow_at(0, 40_960).unwrap();

    let mut map = file.map_mut(0, 40_960).unwrap();
    drop(file);
    fs.remove_file("/f").unwrap();
    fill(&fs);
    let filler = fs.read("/filler").unwrap();
    map.fill(0xee);
    drop(map);
    assert!(joined(&borrowed) == old && fs.read("/filler").unwrap() == filler);
    assert!(fs.read("/copy").unwrap() == old && fs.read("/.snapshots/before/f").unwrap() == old);
}

#[test]
fn a_writable_map_is_exclusive_until_it_is_dropped() {
    let fs = Scratch::new();
    let file = fs.create_file("/f").unwrap();
    file.set_len(16_384).unwrap();
    let mut map = file.map_mut(0, 8192).unwrap();
    assert_eq!(errno(file.write_at(b"x", 100)), EBUSY);
    assert_eq!(errno(file.read_at(&mut [0], 100)), EBUSY);
    assert_eq!(errno(fs.read("/f")), EBUSY);
    assert_eq!(errno(fs.transaction(|tx| tx.read("/f"))), EBUSY);
    assert_eq!(file.read_at(&mut [0], 8192).unwrap(), 1);
    assert_eq!(errno(file.set_len(0)), EBUSY);
    assert_eq!(errno(file.punch_hole(0, 4096)), EBUSY);
    assert_eq!(errno(file.borrow_at(0, 1)), EBUSY);
    assert_eq!(errno(file.map(0, 1)), EBUSY);
    assert_eq!(errno(file.map_mut(4096, 8192)), EBUSY);
    assert_eq!(errno(fs.write("/f", "x")), EBUSY);
    assert_eq!(errno(fs.copy("/f", "/copy")), EBUSY);
    assert_eq!(errno(fs.transaction(|tx| tx.write_all_at(&file, b"x", 0))), EBUSY);
    assert_eq!(errno(fs.create_snapshot("s")), EBUSY);
    file.write_all_at(b"beside it", 8192).unwrap();

    map[0] = 1;
    drop(map);
    file.write_all_at(&[2], 1).unwrap();
    fs.create_snapshot("s").unwrap();
    assert_eq!(fs.read("/.snapshots/s/f").unwrap()[..3], [1, 2, 0]);
}

#[test]
fn a_map_needs_the_access_and_a_range_within_the_file() {
    let fs = Scratch::new();
    let file = fs.create_file("/f").unwrap();
    file.set_len(5000).unwrap();
    for (offset, len) in [(0, 0), (0, 5001), (u64::MAX, 2), (1, u64::MAX)] {
        assert_eq!(
            (errno(file.map(offset, len)), errno(file.map_mut(offset, len))),
            (EINVAL, EINVAL)
        );
    }
    assert_eq!(errno(fs.open_file("/f").unwrap().map_mut(0, 1)), EACCES);
    assert_eq!(errno(OpenOptions::new().write(true).open(&fs, "/f").unwrap().map(0, 1)), EACCES);
    let mut map = file.map_mut(0, 5000).unwrap();
    assert_eq!(errno(map.persist(4999..5001)), EINVAL);
    assert_eq!(errno(map.write_persist(usize::MAX, b"xx")), EINVAL);
}

#[test]
fn a_read_only_map_takes_no_page_for_holes_or_shared_data() {
    let fs = Scratch::new();
    let file = fs.create_file("/f").unwrap();
    let dense = noise(1, 5 * MIB);
    file.set_len(1 << 40).unwrap();
    file.write_all_at(&dense, (1 << 30) + 4096).unwrap();
    file.write_all_at(b"in the log", 1 << 35).unwrap();
    file.allocate(1 << 36, 2 * MIB).unwrap();
    fs.copy("/f", "/copy").unwrap();
    let before = (fs.settled_free_bytes(), file.metadata().unwrap().blocks());

    let map = file.map(100, (1 << 40) - 100).unwrap();
    let at = |offset: usize, len: usize| &map[offset - 100..][..len];
    assert!(at((1 << 30) + 4096, dense.len()) == dense);
    assert_eq!(at(1 << 35, 11), b"in the log\0");
    assert_eq!([at(100, 1), at(1 << 36, 1), at((1 << 40) - 1, 1)], [[0]; 3]);
    drop(map);
    assert_eq!((fs.settled_free_bytes(), file.metadata().unwrap().blocks()), before);
}

#[test]
fn a_writable_map_that_does_not_fit_keeps_no_page() {
    let fs = Scratch::new();
    let file = fs.create_file("/f").unwrap();
    file.write_all_at(&noise(1, 12 * MIB), 6 * MIB).unwrap();
    fs.create_snapshot("holds the old pages").unwrap();
    file.set_len(26 * MIB).unwrap();
    let blocks = file.metadata().unwrap().blocks();
    for len in [18 * MIB, 26 * MIB] {
        assert_eq!(errno(file.map_mut(0, len)), ENOSPC);
        assert_eq!(file.metadata().unwrap().blocks(), blocks);
    }
}

#[test]
fn a_map_that_is_dropped_inside_a_transaction_ends_with_it() {
    let fs = Scratch::new();
    let file = fs.create_file("/f").unwrap();
    file.set_len(8192).unwrap();
    let mut map = file.map_mut(0, 4096).unwrap();
    map[0] = 7;
    fs.transaction(|tx| {
        tx.write_all_at(&file, b"beside it", 4096)?;
        drop(map);
        Ok(())
    })
    .unwrap();
    fs.create_snapshot("s").unwrap();
    assert_eq!(fs.read("/.snapshots/s/f").unwrap()[0], 7);
}

#[test]
fn a_borrow_that_races_with_close_leaks_no_page() {
    let mut fs = Scratch::new();
    let free = fs.settled_free_bytes();
    for _ in 0..30 {
        fs.write("/f", noise(1, 4 * 4096)).unwrap();
        let file = fs.open_file("/f").unwrap();
        std::thread::scope(|threads| {
            threads.spawn(|| {
                // Each borrow is held for a while, and then none is.
                while let Ok(borrowed) = file.borrow_at(0, MIB) {
                    std::thread::sleep(std::time::Duration::from_micros(200));
                    drop(borrowed);
                    std::thread::sleep(std::time::Duration::from_micros(20));
                }
            });
            std::thread::sleep(std::time::Duration::from_millis(1));
            while fs.clone().close().is_err() {}
        });
        fs = fs.reopen();
        fs.remove_file("/f").unwrap();
    }
    assert_eq!(fs.settled_free_bytes(), free);
}

#[test]
fn a_copy_replaces_all_of_its_target_or_none() {
    let fs = Scratch::new();
    for (from, to) in [(0, 5000), (10, 5000), (5000, 4999), (5000, 5001), (8192, 20_000), (9000, 3)]
    {
        fs.write("/from", noise(1, from)).unwrap();
        fs.write("/to", noise(2, to)).unwrap();
        assert_eq!(fs.copy("/from", "/to").unwrap(), from);
        OpenOptions::new().write(true).open(&fs, "/to").unwrap().set_len(30_000).unwrap();
        assert!(
            fs.read("/to").unwrap() == [noise(1, from), vec![0; 30_000 - from as usize]].concat()
        );
    }
    let before = fs.read("/to").unwrap();
    let _map = OpenOptions::new()
        .read(true)
        .write(true)
        .open(&fs, "/from")
        .unwrap()
        .map_mut(0, 1)
        .unwrap();
    assert_eq!(errno(fs.copy("/from", "/to")), EBUSY);
    assert!(fs.read("/to").unwrap() == before);
}
