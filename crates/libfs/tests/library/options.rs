//! Read-only pools, the write buffer, the emulator and disk files.

use std::os::unix::fs::FileExt;

use libc::EROFS;
use pmfs::{Durability, Emulation, OpenOptions, Pmfs};

use crate::scratch::{MIB, POOL_SIZE, Scratch, errno, noise};

#[test]
fn opening_read_only_changes_no_byte_even_after_a_crash() {
    let fs = Scratch::new();
    fs.write("/f", noise(1, 10_000)).unwrap();
    let _orphan = fs.create_unnamed("/").unwrap();
    fs.core().abandon();
    let before = std::fs::read(&fs.path).unwrap();

    let reader = Pmfs::options().read_only(true).relatime(true).open(&fs.path).unwrap();
    assert!(reader.info().read_only && reader.info().recovered);
    assert!(reader.read("/f").unwrap() == noise(1, 10_000));
    assert_eq!(errno(OpenOptions::new().write(true).open(&reader, "/f")), EROFS);
    assert_eq!(errno(reader.create_dir("/d")), EROFS);
    assert_eq!(errno(reader.create_snapshot("s")), EROFS);
    assert_eq!(errno(reader.transaction(|tx| tx.remove_file("/f"))), EROFS);
    reader.close().unwrap();
    assert!(std::fs::read(&fs.path).unwrap() == before);
}

#[test]
fn a_closed_pool_fails_the_files_that_remain() {
    let fs = Scratch::new();
    let file = fs.create_file("/f").unwrap();
    let fs = fs.reopen();
    assert!(file.write_at(b"x", 0).is_err());
    assert_eq!(fs.read("/f").unwrap(), b"");
}

#[test]
fn buffered_writes_are_read_back_at_once_and_durable_when_synced() {
    let fs = Scratch::with(Pmfs::options().write_buffer(8 * MIB));
    let contents = noise(1, 50_000);
    let lazy = fs.create_file("/lazy").unwrap();
    let eager = OpenOptions::new()
        .write(true)
        .create(true)
        .custom_flags(libc::O_SYNC)
        .open(&fs, "/eager")
        .unwrap();
    eager.write_all_at(&contents, 0).unwrap();
    assert_eq!(fs.info().counters.buffered_bytes, 0);
    lazy.write_all_at(&contents, 0).unwrap();
    assert_ne!(fs.info().counters.buffered_bytes, 0);
    assert!(fs.read("/lazy").unwrap() == contents);
    lazy.sync_all().unwrap();

    let fs = fs.crash();
    assert!(fs.read("/lazy").unwrap() == contents && fs.read("/eager").unwrap() == contents);
}

#[test]
fn the_emulator_counts_what_reaches_the_medium_and_the_buffer_saves_it() {
    let written = |options: &mut pmfs::PoolOptions| {
        let fs = Scratch::with(options.emulate("50:8G".parse().unwrap()));
        let file = fs.create_file("/f").unwrap();
        let count = || fs.info().counters.emulated_bytes_written.unwrap();
        let before = count();
        (0..100).for_each(|round| file.write_all_at(&[round; 16_384], 0).unwrap());
        fs.sync_all().unwrap();
        count() - before
    };
    assert!(written(&mut Pmfs::options()) >= 100 * 16_384);
    assert!(written(Pmfs::options().write_buffer(8 * MIB)) < 10 * 16_384);
    assert!("fast".parse::<Emulation>().is_err());
}

#[test]
fn a_pool_says_what_it_survives() {
    assert_eq!(Scratch::new().info().durability, Durability::Process);

    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    if nix::sys::statfs::statfs(dir.path()).unwrap().filesystem_type()
        == nix::sys::statfs::TMPFS_MAGIC
    {
        return eprintln!(
            "NOT RUN: the target directory is on tmpfs, so there is no disk file to try"
        );
    }
    let path = dir.path().join("pool");
    let fs = Pmfs::create(&path, POOL_SIZE).unwrap();
    assert!(fs.info().durability.survives_power_cut());
    fs.write("/f", "on disk").unwrap();
    drop(fs);
    let fs = Pmfs::options().msync(false).open(&path).unwrap();
    assert_ne!(fs.info().durability, Durability::Msync);
    assert_eq!(fs.read("/f").unwrap(), b"on disk");
}

#[test]
fn space_and_usage_account_for_what_was_written() {
    let fs = Scratch::new();
    let before = fs.settled_free_bytes();
    fs.write("/f", noise(1, 3 * MIB)).unwrap();
    assert!(before - fs.settled_free_bytes() >= 3 * MIB);
    let usage = fs.usage().unwrap();
    assert_eq!((usage.data, usage.available), (3 * MIB, fs.space().available_bytes));
}

#[test]
fn a_pool_with_a_write_buffer_does_not_claim_to_survive_a_crash() {
    let fs = Scratch::with(pmfs::PoolOptions::new().write_buffer(1 << 20));
    for words in [fs.info().durability.to_string(), fs.core().info().guarantee()] {
        assert!(words.starts_with("any crash loses buffered writes"), "{words}");
    }
}
