//! A repair that a power cut interrupts loses nothing that a whole one would have saved.

use crate::anatomy::Anatomy;
use crate::contents::Contents;
use crate::in_case;
use crate::sample::{Sample, Shape};
use fastrand::Rng;
use pmfs_core::format::*;
use pmfs_core::{Barrier, Kind, Protection, Tap};
use pmfs_fsck::Options;
use std::collections::HashSet;
use std::sync::{Arc, Mutex};

/// The stores between one fence and the next.
type Batch = Vec<(usize, Vec<u8>)>;

#[derive(Debug)]
struct Recorder(Mutex<Vec<Batch>>);

impl Tap for Recorder {
    fn store(&self, _: usize, offset: u64, bytes: &[u8], _: bool) {
        self.0.lock().unwrap().last_mut().unwrap().push((offset as usize, bytes.to_vec()));
    }

    fn fence(&self, _: Barrier) {
        self.0.lock().unwrap().push(Batch::new());
    }
}

/// What the files of the present hold, wherever they are.
fn files(contents: &Contents) -> HashSet<(u64, Vec<u8>)> {
    let items = contents.0.values().flatten().filter(|item| !item.stat.node.in_snapshot());
    let files = items.filter(|item| item.stat.kind == Kind::File);
    files
        .map(|file| (file.stat.node.ino, file.pages.iter().flatten().flatten().copied().collect()))
        .collect()
}

fn cut_everywhere(mut sample: Sample, damage: impl Fn(&Sample, &Anatomy)) {
    damage(&sample, &Anatomy::of(&sample.image));
    sample.image.save();
    let image = &sample.image;
    let recorder = Arc::new(Recorder(Mutex::new(vec![Batch::new()])));
    image
        .fsck(&Options { repair: true, tap: Some(recorder.clone()), ..Options::default() })
        .unwrap();
    let saved = files(&sample.repair_and_verify().1);
    let mut batches = recorder.0.lock().unwrap().clone();
    assert_eq!(batches.pop().unwrap().len(), 0, "the last stores were never fenced");
    batches.retain(|batch| !batch.is_empty());
    assert!(!batches.is_empty());

    for cut in 0..batches.len() {
        for percent in [0, 50, 95] {
            in_case(format_args!("{percent}% of batch {cut}"), || {
                image.restore();
                let (memory, mut random) = (&image.members[0], Rng::with_seed(cut as u64));
                batches[..cut]
                    .iter()
                    .flatten()
                    .for_each(|(offset, bytes)| memory.write(*offset, bytes));
                for (offset, bytes) in &batches[cut] {
                    let words = bytes.chunks(8).enumerate().filter(|_| random.u8(..100) < percent);
                    words.for_each(|(index, word)| memory.write(offset + 8 * index, word));
                }
                if let Ok(pool) = image.open_read_only() {
                    Contents::of(&pool).assert_no_wrong_byte(&sample.contents);
                }
                assert!(files(&sample.repair_and_verify().1) == saved);
            });
        }
    }
}

#[test]
fn restoring_copies_survives_a_cut() {
    for protection in [Protection::Parity, Protection::Mirror] {
        cut_everywhere(Shape::closed(protection).sample(), |sample, anatomy| {
            let image = &sample.image;
            image.garble(Address(0), PAGE_SIZE);
            image.garble(anatomy.head(ROOT_INO).copies[1].page().address(), PAGE_SIZE);
            image.garble(anatomy.page(sample.ino("/large"), 9).address(), STRIP_SIZE);
        });
    }
}

#[test]
fn salvaging_files_and_directories_survives_a_cut() {
    for crashed in [false, true] {
        cut_everywhere(
            Shape { crashed, ..Shape::closed(Protection::Checksums) }.sample(),
            |sample, anatomy| {
                anatomy.head(sample.ino("/docs")).lose(&sample.image);
                anatomy.name(sample.ino("/many"), "50").lose(&sample.image);
                anatomy.first(sample.ino("/large"), kind::PAGES).lose(&sample.image);
            },
        );
    }
}

#[test]
fn rebuilding_the_catalog_survives_a_cut() {
    for protection in [Protection::Checksums, Protection::Mirror] {
        cut_everywhere(Shape::closed(protection).sample(), |sample, anatomy| {
            anatomy.head(CATALOG_INO).lose(&sample.image);
        });
    }
}
