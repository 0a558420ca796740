//! Free space that lies in small holes can be used, and be made whole again.

use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{EBUSY, ECANCELED, ENOSPC};
use pmfs::{File, OpenOptions, Pmfs};

use crate::full_pool::fill;
use crate::scratch::{MIB, Scratch, errno, noise};

const PAGE: u64 = 4096;
const SIZE: u64 = 10 * MIB;

/// "/file" lies in every other page of most of the pool, backwards.
fn aged() -> Scratch {
    let fs = Scratch::new();
    let files = ["/file", "/other"].map(|path| fs.create_file(path).unwrap());
    for (index, page) in noise(1, SIZE).chunks(PAGE as usize).enumerate().rev() {
        files.iter().for_each(|file| file.write_all_at(page, index as u64 * PAGE).unwrap());
    }
    drop(files);
    fs.remove_file("/other").unwrap();
    fs
}

fn is_in_whole_regions(fs: &Pmfs, file: &File) -> bool {
    let extents = fs.core().extents(file.node()).unwrap();
    extents.iter().all(|extent| (extent.member_offset | extent.len).is_multiple_of(2 * MIB))
}

fn assert_sound(fs: Scratch) {
    let fs = fs.reopen();
    assert!(!fs.core().info().recovered && fs.scrub().unwrap().damaged.is_empty());
    let free = fs.settled_free_bytes();
    assert_eq!(fs.crash().settled_free_bytes(), free, "the logs and DRAM disagree");
}

#[test]
fn files_can_be_created_in_holes_of_one_page() {
    let fs = Scratch::new();
    fill(&fs);
    let filler = OpenOptions::new().write(true).open(&fs, "/filler").unwrap();
    let pages = filler.metadata().unwrap().len() / PAGE;
    (0..pages).step_by(2).for_each(|page| filler.punch_hole(page * PAGE, PAGE).unwrap());
    drop(filler);
    let available = fs.space().available_bytes;
    let created = (0..).take_while(|n| fs.write(format!("/{n}"), "").is_ok()).count() as u64;
    assert!(available > 8 * MIB && created > available / 1300, "{created} in {available} B");
    assert_eq!(fs.space().available_bytes, 0);
    assert_sound(fs);
}

#[test]
fn a_few_survivors_pin_only_their_own_pages_of_slots() {
    let fs = Scratch::new();
    let free = fs.space().free_bytes;
    (0..15_000).for_each(|n| fs.write(format!("/{n}"), "").unwrap());
    (0..15_000).filter(|n| n % 100 != 0).for_each(|n| fs.remove_file(format!("/{n}")).unwrap());
    assert!(free - fs.settled_free_bytes() < 150 * 3 * PAGE);
    assert_sound(fs);
}

#[test]
fn whole_regions_come_back_and_pages_stay_shared() {
    let fs = aged();
    fs.copy("/file", "/copy").and(fs.copy("/file", "/gone")).unwrap();
    fs.create_snapshot("s").and(fs.remove_file("/gone")).unwrap();
    let file = OpenOptions::new().write(true).open(&fs, "/file").unwrap();
    file.write_all_at(&noise(2, MIB), 0).unwrap();
    drop(file);
    let free = fs.settled_free_bytes();

    let report = fs.defrag().unwrap();
    assert!(report.whole_bytes >= report.whole_bytes_before + 6 * MIB, "{report:?}");
    assert!(report.whole_bytes + 4 * MIB > report.free_bytes, "{report:?}");
    assert!(fs.settled_free_bytes() >= free);
    for path in ["/copy", "/.snapshots/s/file", "/.snapshots/s/gone"] {
        assert!(fs.read(path).unwrap() == noise(1, SIZE), "{path}");
    }
    let new = fs.create_file("/new").unwrap();
    new.allocate(0, 6 * MIB).unwrap();
    assert!(is_in_whole_regions(&fs, &new));
    drop(new);
    assert_sound(fs);
}

#[test]
fn a_file_is_laid_out_in_order_though_no_region_is_whole_at_first() {
    let fs = aged();
    fs.copy("/file", "/copy").and(fs.create_snapshot("s").map(|()| 0)).unwrap();
    let free = fs.settled_free_bytes();
    assert!(fs.defrag_path("/file").unwrap().whole_bytes_before < SIZE);
    for path in ["/file", "/copy"] {
        assert!(is_in_whole_regions(&fs, &fs.open_file(path).unwrap()));
        assert!(fs.read(path).unwrap() == noise(1, SIZE));
    }
    assert!(fs.settled_free_bytes() >= free);
    assert_sound(fs);
}

#[test]
fn a_cancelled_defrag_leaves_pages_shared_and_excludes_a_second_and_a_close() {
    let fs = aged();
    fs.copy("/file", "/copy").unwrap();
    let free = fs.settled_free_bytes();
    let cancelled = fs.defrag_with(None, |moved, _| {
        assert_eq!([errno(fs.defrag()), errno(Pmfs::clone(&fs).close())], [EBUSY; 2]);
        if moved > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    assert_eq!(errno(cancelled), ECANCELED);
    assert!(fs.settled_free_bytes() >= free);
    assert_sound(fs);
}

#[test]
fn writers_snapshots_the_cleaner_and_defrag_can_all_run_at_once() {
    let (fs, is_over) = (aged(), AtomicBool::new(false));
    let contents = std::thread::scope(|scope| {
        scope.spawn(|| {
            for path in [None, Some("/file".as_ref())].into_iter().cycle() {
                let outcome = fs.defrag_with(path, |_, _| ControlFlow::Continue(()));
                assert!(outcome.is_ok() || errno(outcome) == ENOSPC);
                if is_over.load(Relaxed) {
                    break;
                }
            }
        });
        let writer = scope.spawn(|| {
            let (mut random, mut contents) = (fastrand::Rng::with_seed(1), noise(1, SIZE));
            let (file, mut frozen) =
                (OpenOptions::new().write(true).open(&fs, "/file").unwrap(), vec![]);
            for round in 0..60 {
                for _ in 0..1000 {
                    let at = random.u64(..40) * 64 * PAGE + random.u64(..2) * random.u64(..PAGE);
                    let bytes = noise(at + round, [PAGE, 100][random.usize(..2)]);
                    file.write_all_at(&bytes, at).unwrap();
                    contents[at as usize..][..bytes.len()].copy_from_slice(&bytes);
                }
                fs.create_snapshot(round.to_string()).unwrap();
                frozen.push((round.to_string(), contents.clone()));
                if frozen.len() > 4 {
                    let (name, then) = frozen.swap_remove(random.usize(..4));
                    assert!(fs.read(format!("/.snapshots/{name}/file")).unwrap() == then);
                    fs.delete_snapshot(name).unwrap();
                }
            }
            frozen.into_iter().for_each(|(name, _)| fs.delete_snapshot(name).unwrap());
            contents
        });
        let contents = writer.join();
        is_over.store(true, Relaxed);
        contents.unwrap()
    });
    let free = fs.settled_free_bytes();
    let fs = fs.crash();
    assert!(fs.read("/file").unwrap() == contents);
    assert_eq!(fs.settled_free_bytes(), free);
}

#[test]
fn a_page_that_was_restored_from_a_snapshot_stays_the_snapshots_after_a_move() {
    let (fs, old) = (Scratch::new(), noise(1, 4 * PAGE));
    let file = fs.create_file("/f").unwrap();
    file.write_all_at(&old, 0).unwrap();
    fs.create_snapshot("s").unwrap();
    file.write_all_at(&noise(2, 4 * PAGE), 0).unwrap();
    let kept = fs.open_file("/.snapshots/s/f").unwrap();
    kept.copy_range(0, &file, 0, 4 * PAGE).unwrap();
    file.write_all_at(&noise(3, PAGE), 10 * PAGE).unwrap();
    fs.core().clean_log(file.node()).unwrap();
    assert!(fs.defrag_path("/f").unwrap().moved_bytes >= 4 * PAGE);
    file.write_all_at(&noise(4, 4 * PAGE), 0).unwrap();
    drop((file, kept));
    fs.settled_free_bytes();
    (0..3000).for_each(|n| fs.write(format!("/{n}"), [1; PAGE as usize]).unwrap());
    assert!(fs.read("/.snapshots/s/f").unwrap() == old);
}
