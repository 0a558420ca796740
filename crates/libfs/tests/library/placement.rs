//! Where files' pages end up.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use pmfs::Pmfs;

use crate::scratch::{MIB, Scratch, noise, shm_dir};

const CHUNK: u64 = 2 * MIB;

/// Writes a file of `len` bytes for each of `numbers`, and returns the chunks that they touch.
fn write_files(fs: &Pmfs, numbers: Range<u64>, len: u64) -> BTreeSet<u64> {
    let bytes = noise(1, len);
    let extents = numbers.flat_map(|number| {
        let file = fs.create_file(format!("/{number}")).unwrap();
        file.write_all_at(&bytes, 0).unwrap();
        fs.core().extents(file.node()).unwrap()
    });
    extents
        .flat_map(|at| at.member_offset / CHUNK..(at.member_offset + at.len).div_ceil(CHUNK))
        .collect()
}

#[test]
fn small_files_stay_out_of_large_files_chunks_until_whole_ones_are_scarce() {
    let dir = shm_dir();
    let fs = Pmfs::create(dir.path().join("pool"), 300 * MIB).unwrap();
    let large = write_files(&fs, 0..48, MIB);
    assert!(write_files(&fs, 100..300, MIB / 8).is_disjoint(&large));
    assert!(!write_files(&fs, 300..1400, MIB / 8).is_disjoint(&large));
}

#[test]
fn files_smaller_than_a_chunk_leave_scarce_whole_ones_to_a_larger_file() {
    let dir = shm_dir();
    let fs = Pmfs::create(dir.path().join("pool"), 128 * MIB).unwrap();
    let mut broken = write_files(&fs, 0..800, MIB / 8);
    (0..800).step_by(2).for_each(|number| fs.remove_file(format!("/{number}")).unwrap());
    broken.extend(write_files(&fs, 800..820, MIB));

    let large = write_files(&fs, 820..821, 4 * CHUNK);
    assert!(large.len() == 4 && large.is_disjoint(&broken), "it lies in chunks {large:?}");
}

#[test]
fn large_overwrites_do_not_shred_a_file() {
    const BLOCKS: u64 = 8;
    let fs = Scratch::new();
    let (file, block) = (fs.create_file("/f").unwrap(), noise(1, MIB));
    for turn in 0..500 {
        file.write_all_at(&block, turn * 3 % BLOCKS * MIB).unwrap();
    }
    let extents = fs.core().extents(file.node()).unwrap().len() as u64;
    assert!(extents <= 2 * BLOCKS, "{BLOCKS} blocks lie in {extents} extents");
}

#[test]
fn random_overwrites_find_the_holes_that_they_left() {
    const LEN: u64 = 128 * MIB;
    for size in [MIB / 2, MIB] {
        let dir = shm_dir();
        let fs = Pmfs::create(dir.path().join("pool"), 300 * MIB).unwrap();
        let (file, whole_chunk) = (fs.create_file("/f").unwrap(), noise(1, 2 * MIB));
        (0..LEN / (2 * MIB)).for_each(|_| (&file).write_all(&whole_chunk).unwrap());
        let (blocks, mut random) = (LEN / size, fastrand::Rng::with_seed(1));
        for _ in 0..8000 {
            file.write_all_at(&whole_chunk[..size as usize], random.u64(..blocks) * size).unwrap();
        }
        let extents = fs.core().extents(file.node()).unwrap().len() as u64;
        assert!(extents <= 2 * blocks, "{blocks} blocks lie in {extents} extents");
    }
}
