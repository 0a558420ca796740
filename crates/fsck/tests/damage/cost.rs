//! The work of a check follows what the pool holds, not how often it is shared or seen.

use crate::anatomy::Anatomy;
use crate::image::Image;
use crate::sample::*;
use pmfs_core::format::{Born, kind};
use pmfs_core::*;
use pmfs_fsck::{Options, Report};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SHARED_BYTES: u64 = 64 * PAGE_SIZE as u64;

fn roomy(protection: Protection) -> Shape {
    Shape { chunk_size: 2 << 20, ..Shape::closed(protection) }
}

/// Counts the loads of one page.
#[derive(Debug)]
struct Loads {
    offset: u64,
    count: AtomicU64,
}

impl Tap for Loads {
    fn load(&self, _: usize, offset: u64, len: usize) {
        self.count.fetch_add((offset..offset + len as u64).contains(&self.offset).into(), Relaxed);
    }
}

/// Runs fsck on a file and its clones, and counts the loads of one of their pages.
fn fsck_clones(protection: Protection, clones: usize, is_damaged: bool) -> (Report, u64) {
    let sample = roomy(protection).with(|pool| {
        let original = file(pool, "/original", SHARED_BYTES as usize);
        for number in 0..clones {
            let clone = file(pool, &format!("/{number}"), 0);
            pool.copy_range(original, 0, clone, 0, SHARED_BYTES).unwrap();
        }
    });
    let address = Anatomy::of(&sample.image).page(sample.ino("/original"), 1).address();
    if is_damaged {
        sample.image.garble(address, 8);
    }
    let loads = Arc::new(Loads { offset: address.0, count: AtomicU64::new(0) });
    let options = Options { repair: true, tap: Some(loads.clone()), ..Options::default() };
    (sample.image.fsck(&options).unwrap(), loads.count.load(Relaxed))
}

#[test]
fn a_shared_page_is_read_once() {
    for clones in [3, 30] {
        let (report, loads) = fsck_clones(Protection::Checksums, clones, false);
        assert!(report.is_clean(), "{report}");
        assert_eq!(loads, 1);
    }
}

#[test]
fn damage_to_a_shared_page_is_reported_for_every_file_and_handled_once() {
    for protection in PROTECTIONS {
        let [few, many] = [3, 30].map(|clones| {
            let (report, loads) = fsck_clones(protection, clones, true);
            assert_eq!(report.problems.len(), clones + 1, "{report}");
            let can_mend = protection != Protection::Checksums;
            assert!(report.problems.iter().all(|it| it.repaired == can_mend), "{report}");
            loads
        });
        assert_eq!(few, many);
    }
}

#[test]
fn each_reference_to_a_shared_page_is_judged_by_its_own_checksum() {
    for path in ["/large", "/clone"] {
        let sample = Shape::closed(Protection::Checksums).sample();
        let record = if path == "/large" { 8 } else { 0 };
        let offset = size_of::<format::Header>()
            + size_of::<format::Pages>()
            + record * size_of::<format::PageRecord>();
        Anatomy::of(&sample.image).first(sample.ino(path), kind::PAGES).forge_at(
            &sample.image,
            offset,
            |record: &mut format::PageRecord| record.crc ^= 1,
        );
        let report = sample.image.check();
        let paths: Vec<_> = report.problems.iter().map(|it| it.path.as_deref()).collect();
        assert_eq!(paths, [Some(path)], "{report}");
    }
}

/// A thousand inodes, half of them in one chain of directories, and a few changes for each snapshot.
fn history(snapshots: usize) -> Image {
    roomy(Protection::Checksums).image(|pool| {
        let new = NewInode::new(Kind::Directory, 0o755);
        let deepen = |parent| pool.create(parent, b"d", &new).unwrap().node;
        let (wide, elsewhere) = (directory(pool, "/wide"), directory(pool, "/elsewhere"));
        (0..500).for_each(|number| _ = file(pool, &format!("/wide/{number}"), 0));
        let mut deepest = (0..500).fold(Node::ROOT, |parent, _| deepen(parent));
        for number in 0..snapshots {
            let name = number.to_string().into_bytes();
            pool.create_snapshot(&name).unwrap();
            pool.unlink(wide, &name).unwrap();
            pool.create(wide, &name, &new).unwrap();
            pool.rename(wide, b"499", elsewhere, &name, Rename::Replace).unwrap();
            file(pool, "/wide/499", 0);
            deepest = deepen(deepest);
        }
    })
}

/// The total that the progress of a check comes to.
fn work(image: &Image, problems: usize) -> u64 {
    let mut work = 0;
    let mut progress = |_, total| work = total;
    let report = pmfs_fsck::check(&image.devices(), &Options::default(), &mut progress).unwrap();
    assert_eq!(report.problems.len(), problems, "{report}");
    work
}

#[test]
fn a_snapshot_costs_what_changed_in_it() {
    let [few, many] = [10, 100].map(|snapshots| work(&history(snapshots), 0));
    assert!(many < 2 * few, "{few} for 10 snapshots, {many} for 100");
}

#[test]
fn a_problem_in_the_first_snapshot_does_not_make_the_others_dear() {
    let [few, many] = [10, 100].map(|snapshots| {
        let image = history(snapshots);
        let ino = find(&image.open_read_only().unwrap(), "/wide/400").ino;
        let anatomy = Anatomy::of(&image);
        anatomy.first(ino, kind::BORN).forge(&image, |born: &mut Born| born.links = 2.into());
        image.garble(anatomy.head(ino).copies[0], 8);
        work(&image, 2)
    });
    assert!(many < 2 * few, "{few} for 10 snapshots, {many} for 100");
}
