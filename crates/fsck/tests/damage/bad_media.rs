//! What cannot be repaired, and memory that must not be used again.

use crate::anatomy::Anatomy;
use crate::contents::Contents;
use crate::image::{Image, quiet};
use crate::sample::*;
use pmfs_core::format::{Address, Page, STRIP_SIZE};
use pmfs_core::*;
use pmfs_fsck::Status;
use std::ops::Range;
use std::sync::{Arc, Mutex};

const EIO: Errno = Errno(5);
const PAGE: u64 = PAGE_SIZE as u64;

/// A file of ten pages that has lost the fourth and the fifth.
fn with_lost_pages() -> Sample {
    let sample = Shape::closed(Protection::Checksums).with(|pool| {
        directory(pool, "/dir");
        file(pool, "/dir/victim", 10 * PAGE_SIZE);
        file(pool, "/bystander", 2 * PAGE_SIZE);
    });
    let anatomy = Anatomy::of(&sample.image);
    for index in [3, 4] {
        sample.image.garble(anatomy.page(sample.ino("/dir/victim"), index).address() + 77, 1);
    }
    sample
}

fn scrub(pool: &Pool) -> ScrubReport {
    pool.scrub(&mut |_, _| true).unwrap()
}

#[test]
fn lost_pages_give_eio_for_their_range_alone() {
    let sample = with_lost_pages();
    let pool = sample.image.open().unwrap();
    let contents = Contents::of(&pool);
    contents.assert_is_right_or_fails(&sample.contents);
    assert_eq!(contents.errors(), ["/dir/victim"]);
    assert_eq!(contents.item("/dir/victim").lost_pages(), [3, 4]);
    let victim = find(&pool, "/dir/victim");
    assert_eq!(pool.read(victim, 3 * PAGE - 1, &mut [0; 2]), Err(EIO));
    assert_eq!(pool.read(victim, 3 * PAGE - 1, &mut [0; 1]), Ok(1));
    assert_eq!(pool.borrow(victim, 0, 10 * PAGE).err(), Some(EIO));
}

#[test]
fn scrub_and_fsck_name_lost_bytes_and_leave_them_unreadable() {
    let sample = with_lost_pages();
    let report = sample.image.repair();
    assert_eq!(report.status.exit_code(), 4);
    let expected = serde_json::json!([{
        "kind": "data",
        "inode": sample.ino("/dir/victim"),
        "path": "/dir/victim",
        "description": "bytes 12288..20480 are lost",
        "remedy": "overwrite those bytes, or delete what holds them",
        "loses_data": true,
        "repaired": false,
    }]);
    assert_eq!(serde_json::to_value(&report).unwrap()["problems"], expected);

    let pool = sample.image.open().unwrap();
    let [damaged] = &scrub(&pool).damaged[..] else { panic!("one file is damaged") };
    assert_eq!(damaged.path, b"/dir/victim");
    assert_eq!(damaged.ranges, [Range { start: 3 * PAGE, end: 5 * PAGE }]);
    drop(pool);
    let pool = sample.image.open().unwrap();
    assert_eq!(pool.info().counters.known_damage, 1);
    assert_eq!(Contents::of(&pool).item("/dir/victim").lost_pages(), [3, 4]);
}

#[test]
fn overwriting_truncating_or_deleting_clears_the_fault() {
    let cures: [fn(&Pool, Node); 4] = [
        |pool, victim| write(pool, victim, 3 * PAGE_SIZE, 2 * PAGE_SIZE),
        |pool, victim| pool.allocate(victim, 3 * PAGE, 2 * PAGE, Allocate::Punch).unwrap(),
        |pool, victim| {
            let shorter = SetAttributes { size: Some(3 * PAGE), ..SetAttributes::default() };
            pool.set_attributes(victim, &shorter).unwrap();
        },
        |pool, _| pool.unlink(find(pool, "/dir"), b"victim").unwrap(),
    ];
    for cure in cures {
        let image = with_lost_pages().image;
        let pool = image.open().unwrap();
        assert_eq!(scrub(&pool).damaged.len(), 1);
        cure(&pool, find(&pool, "/dir/victim"));
        assert_eq!(Contents::of(&pool).errors(), [""; 0]);
        assert!(scrub(&pool).damaged.is_empty());
        assert_eq!(pool.info().counters.known_damage, 0);
        drop(pool);
        image.assert_clean();
    }
}

#[test]
fn writing_part_of_a_lost_page_never_makes_the_rest_of_it_readable() {
    let sample = with_lost_pages();
    let pool = sample.image.open().unwrap();
    let victim = find(&pool, "/dir/victim");
    for len in [10, 10, 10, 10, 10, 10, 10, 10, 3000] {
        let outcome = pool.write(victim, 3 * PAGE + 500, &vec![1; len], WriteFlags::default());
        assert!(outcome.is_ok() || outcome == Err(EIO));
        _ = pool.clean_log(victim);
        assert_eq!(pool.read(victim, 3 * PAGE, &mut [0; 100]), Err(EIO));
    }
}

#[test]
fn bytes_lost_in_a_snapshot_alone_are_named_and_go_with_it() {
    let sample = Shape::closed(Protection::Checksums).sample();
    let image = &sample.image;
    let dead = sample.ino("/.snapshots/before/doomed") % (1 << format::INO_BITS);
    image.garble(Anatomy::of(image).page(dead, 1).address(), 1);
    let said = image.check().problems[0].to_string();
    assert!(
        said.starts_with("/.snapshots/before/doomed: bytes 4096..8192 are lost in snapshot before"),
        "{said}"
    );
    let pool = image.open().unwrap();
    assert_eq!(scrub(&pool).damaged[0].path, b"/.snapshots/before/doomed");
    pool.delete_snapshot(b"before").unwrap();
    drop(pool);
    image.assert_clean();
}

#[test]
fn scrub_counts_what_it_repairs_and_can_be_cancelled() {
    let sample = Shape::closed(Protection::Mirror).sample();
    let (image, anatomy) = (&sample.image, Anatomy::of(&sample.image));
    let pages = [30, 31].map(|index| anatomy.page(sample.ino("/large"), index));
    let twin = image.volume().layout.partner(pages[1]).unwrap();
    [pages[0].address(), twin].into_iter().for_each(|address| image.garble(address, PAGE_SIZE));
    let pool = image.open().unwrap();
    assert_eq!((scrub(&pool).repaired, scrub(&pool).repaired), (2, 0));
    assert_eq!(pool.scrub(&mut |_, _| false).err(), Some(Errno(125)));
}

/// Notes every store.
#[derive(Debug, Default)]
struct Stores(Mutex<Vec<Range<u64>>>);

impl Tap for Stores {
    fn store(&self, _: usize, offset: u64, bytes: &[u8], _: bool) {
        self.0.lock().unwrap().push(offset..offset + bytes.len() as u64);
    }
}

fn open_with_bad_sector(image: &Image, sector: Address) -> Pool {
    image.garble(sector, STRIP_SIZE);
    let bad_blocks = vec![(0, sector.0..sector.0 + STRIP_SIZE as u64)];
    Pool::open(&image.devices(), &OpenOptions { bad_blocks, ..quiet() }).unwrap()
}

/// Fills the pool, without a bad-block list, and sees that nothing is stored to `sector`.
fn assert_never_used(image: &Image, sector: Address) {
    for force_recovery in [false, true] {
        let stores = Arc::new(Stores::default());
        let options = OpenOptions { tap: Some(stores.clone()), force_recovery, ..quiet() };
        let pool = Pool::open(&image.devices(), &options).unwrap();
        assert!(pool.info().counters.retired_pages > 0);
        let filler = file(&pool, "/filler", 0);
        let append = WriteFlags { append: true, ..WriteFlags::default() };
        while pool.write(filler, 0, &[1; PAGE_SIZE], append).is_ok() {}
        pool.unlink(Node::ROOT, b"filler").unwrap();
        drop(pool);
        assert!(!stores.0.lock().unwrap().iter().any(|stored| stored.contains(&sector.0)));
        image.assert_clean();
    }
}

#[test]
fn scrub_moves_everything_off_listed_blocks_and_they_stay_retired() {
    for protection in [Protection::Parity, Protection::Mirror] {
        let sample = Shape::closed(protection).sample();
        let (image, anatomy) = (&sample.image, Anatomy::of(&sample.image));
        let data = anatomy.page(sample.ino("/cleaned"), 0);
        let redundancy = image.volume().layout.partner(data).unwrap();
        let log = anatomy.name(sample.ino("/many"), "100").copies.map(|copy| copy.page().address());
        let free = Page(Address(image.superblock.checkpoint.address.get()).page().0).address();
        for sector in [data.address(), redundancy, log[0], log[1], free] {
            crate::in_case(format_args!("{sector:?} under {protection}"), || {
                image.restore();
                let pool = open_with_bad_sector(image, sector);
                Contents::of(&pool).assert_is(&sample.contents);
                assert!(scrub(&pool).damaged.is_empty());
                Contents::of(&pool).assert_is(&sample.contents);
                drop(pool);
                image.assert_clean();
                assert_never_used(image, sector);
            });
        }
    }
}

#[test]
fn a_listed_block_without_redundancy_gives_eio_and_is_retired_with_its_file() {
    let sample =
        Shape::closed(Protection::Checksums).with(|pool| _ = file(pool, "/file", 3 * PAGE_SIZE));
    let image = &sample.image;
    let sector = Anatomy::of(image).page(sample.ino("/file"), 1).address() + STRIP_SIZE;
    let pool = open_with_bad_sector(image, sector);
    assert_eq!(Contents::of(&pool).item("/file").lost_pages(), [1]);
    drop(pool);
    assert_eq!(image.repair().status, Status::Damaged);
    image.open().unwrap().unlink(Node::ROOT, b"file").unwrap();
    assert_never_used(image, sector);
}
