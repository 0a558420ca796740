//! Each refusal names the cause and the way out, and changes no byte.

use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use pmfs::{FormatOptions, GrowOptions, Pmfs};
use pmfs_core::format::{OPENER_OFFSET, Opener};
use tempfile::TempDir;

use crate::scratch::{MIB, POOL_SIZE, noise, shm_dir};

/// Asserts that `attempt` fails, mentions the device and all of `words`, and leaves it as it was.
#[track_caller]
pub fn assert_refused<T: Debug>(
    device: &Path,
    words: &[&str],
    attempt: impl FnOnce() -> io::Result<T>,
) -> ErrorKind {
    let before = contents(device);
    let error = attempt().unwrap_err();
    let message = error.to_string();
    for word in words.iter().chain([&device.to_str().unwrap()]) {
        assert!(message.contains(word), "{word:?} is not in {message:?}");
    }
    assert!(contents(device) == before, "the device changed, though: {message}");
    error.kind()
}

/// Without the heartbeat, which goes on if somebody has the pool open.
fn contents(device: &Path) -> Option<Vec<u8>> {
    let mut bytes = std::fs::read(device).ok()?;
    let heartbeat = OPENER_OFFSET + std::mem::offset_of!(Opener, heartbeat);
    bytes.iter_mut().skip(heartbeat).take(8).for_each(|byte| *byte = 0);
    Some(bytes)
}

fn unused_path() -> (TempDir, PathBuf) {
    let dir = shm_dir();
    let path = dir.path().join("pool");
    (dir, path)
}

fn closed_pool() -> (TempDir, PathBuf) {
    let (dir, path) = unused_path();
    Pmfs::create(&path, POOL_SIZE).unwrap().write("/precious", "data").unwrap();
    (dir, path)
}

#[test]
fn a_missing_device_is_named_and_a_blank_one_is_told_the_mkfs_command() {
    let (_dir, path) = unused_path();
    assert_eq!(
        assert_refused(&path, &["does not exist"], || Pmfs::open(&path)),
        ErrorKind::NotFound
    );
    for size in [0, 100, POOL_SIZE] {
        std::fs::File::create(&path).unwrap().set_len(size).unwrap();
        assert_refused(&path, &["no pmfs pool", "pmfs mkfs"], || Pmfs::open(&path));
    }
}

#[test]
fn a_pool_or_foreign_data_is_overwritten_only_by_force() {
    let (_dir, path) = closed_pool();
    let kind = assert_refused(&path, &["pool", "-f"], || Pmfs::create(&path, POOL_SIZE));
    assert_eq!(kind, ErrorKind::AlreadyExists);
    FormatOptions::new().force(true).format([&path]).unwrap();
    assert!(!Pmfs::open(&path).unwrap().exists("/precious").unwrap());

    std::fs::write(&path, noise(1, 5000)).unwrap();
    assert_refused(&path, &["data", "-f"], || Pmfs::create(&path, POOL_SIZE));
}

#[test]
fn a_truncated_pool_is_refused() {
    let (_dir, path) = closed_pool();
    std::fs::File::options().write(true).open(&path).unwrap().set_len(POOL_SIZE / 2).unwrap();
    assert_refused(&path, &["truncated"], || Pmfs::open(&path));
}

#[test]
fn a_newer_format_is_told_to_upgrade() {
    let (_dir, path) = closed_pool();
    let mut image = std::fs::read(&path).unwrap();
    // Each superblock starts with its magic, a checksum of the rest, and the format's version.
    for superblock in image.chunks_mut(4096).filter(|page| page.starts_with(b"PMFSPOOL")) {
        superblock[16] += 1;
        let checksum = twox_hash::XxHash3_64::oneshot(&superblock[16..]);
        superblock[8..16].copy_from_slice(&checksum.to_le_bytes());
    }
    std::fs::write(&path, image).unwrap();
    assert_refused(&path, &["newer format", "upgrade"], || Pmfs::open(&path));
}

#[test]
fn a_size_too_small_is_told_the_minimum() {
    let (_dir, path) = unused_path();
    for size in [0, 4096, MIB] {
        assert_eq!(
            assert_refused(&path, &["at least"], || Pmfs::create(&path, size)),
            ErrorKind::InvalidInput
        );
    }
}

#[test]
fn a_pool_that_its_backing_has_no_room_for_is_refused_at_creation() {
    let (_dir, path) = unused_path();
    assert_eq!(
        assert_refused(&path, &["room"], || Pmfs::create(&path, 1 << 43)),
        ErrorKind::StorageFull
    );
    assert!(Pmfs::create(&path, u64::MAX).unwrap_err().to_string().contains("smaller"));
    assert!(!path.exists());
}

#[test]
fn a_pool_does_not_shrink() {
    let (_dir, path) = closed_pool();
    assert_refused(&path, &[], || GrowOptions::new().size(POOL_SIZE / 2).grow(&path));
}

#[test]
fn a_volatile_pool_is_refused_where_durability_is_required() {
    let (_dir, path) = closed_pool();
    assert_refused(&path, &["power"], || Pmfs::options().require_durable(true).open(&path));
}

#[test]
fn a_directory_is_no_pool() {
    let dir = shm_dir();
    assert_refused(dir.path(), &[], || Pmfs::open(dir.path()));
    assert_refused(dir.path(), &[], || Pmfs::create(dir.path(), POOL_SIZE));
}
