//! Nothing but speed depends on what DRAM holds.

use std::os::unix::fs::FileExt;
use std::thread;

use pmfs::{Pmfs, PoolOptions};
use pmfs_core::{Files, Node};

use crate::scratch::{MIB, Scratch, errno, noise};

/// Zeroes the cache line in which each copy of `marker` starts.
fn erase_lines_with(fs: &Scratch, marker: &[u8]) -> usize {
    let (image, file) = (
        std::fs::read(&fs.path).unwrap(),
        std::fs::File::options().write(true).open(&fs.path).unwrap(),
    );
    let lines = image
        .chunks(64)
        .enumerate()
        .filter(|(_, line)| line.windows(marker.len()).any(|bytes| bytes == marker));
    lines.map(|(line, _)| file.write_all_at(&[0; 64], line as u64 * 64).unwrap()).count()
}

#[test]
fn a_log_that_loses_its_end_while_evicted_is_an_error_not_older_bytes() {
    let fs = Scratch::new();
    fs.write("/f", "old bytes").unwrap();
    let file = pmfs::File::options().write(true).open(&fs, "/f").unwrap();
    file.write_all_at(b"<<NEW>>", 0).unwrap();
    fs.core().empty_cache().unwrap();
    assert_eq!(erase_lines_with(&fs, b"<<NEW>>"), 2);
    assert_eq!(errno(fs.read("/f")), libc::EIO);
}

#[test]
fn what_no_log_holds_outlasts_eviction() {
    let fs = Scratch::with(PoolOptions::new().write_buffer(MIB));
    let free = fs.settled_free_bytes();
    let [open, unlinked, buffered, mapped] =
        ["/open", "/unlinked", "/buffered", "/mapped"].map(|path| {
            fs.write(path, noise(1, 8192)).unwrap();
            pmfs::File::options().read(true).write(true).open(&fs, path).unwrap()
        });
    fs.remove_file("/unlinked").unwrap();
    buffered.write_all_at(&noise(2, 8192), 0).unwrap();
    let map = mapped.map_mut(0, 8192).unwrap();
    fs.core().empty_cache().unwrap();

    fs.remove_file("/open").unwrap();
    for (file, seed) in [(&open, 1), (&unlinked, 1), (&buffered, 2)] {
        let mut bytes = vec![0; 8192];
        file.read_exact_at(&mut bytes, 0).unwrap();
        assert_eq!(bytes, noise(seed, 8192));
    }
    assert_eq!(errno(mapped.write_at(b"x", 0)), libc::EBUSY);
    drop((map, open, unlinked, buffered, mapped));
    ["/buffered", "/mapped"].into_iter().for_each(|path| fs.remove_file(path).unwrap());
    fs.core().clean_log(Node::ROOT).unwrap();
    assert_eq!(fs.settled_free_bytes(), free);
}

#[test]
fn threads_work_on_while_everything_is_evicted_under_them() {
    let fs = Scratch::with(PoolOptions::new().cache(0));
    let work = |fs: &Pmfs, thread: u64| {
        let path = |file: u64| format!("/{thread}/{}", file % 300);
        fs.create_dir(format!("/{thread}")).unwrap();
        for turn in 0..3000 {
            if turn >= 300 {
                let old = fs.open_file(path(turn)).unwrap();
                fs.remove_file(path(turn)).unwrap();
                assert_eq!(std::io::read_to_string(old).unwrap(), (turn - 300).to_string());
            }
            fs.transact(|tx| tx.write(path(turn), turn.to_string())).unwrap();
        }
    };
    thread::scope(|scope| {
        let workers = [0, 1, 2].map(|thread| {
            let fs = &*fs;
            scope.spawn(move || work(fs, thread))
        });
        while !workers.iter().all(|worker| worker.is_finished()) {
            fs.core().empty_cache().unwrap();
            fs.create_snapshot("s").unwrap();
            fs.read_dir("/.snapshots/s")
                .unwrap()
                .for_each(|dir| assert!(dir.unwrap().metadata().unwrap().is_dir()));
            fs.delete_snapshot("s").unwrap();
        }
    });
    let free = fs.settled_free_bytes();
    let fs = fs.crash();
    assert!(fs.scrub().unwrap().damaged.is_empty() && !fs.info().read_only);
    assert_eq!(fs.settled_free_bytes(), free);
}

#[test]
fn a_file_that_is_not_loaded_is_restored_from_a_snapshot() {
    let fs = Scratch::new();
    fs.write("/gone", "gone").and(fs.write("/kept", "kept")).and(fs.create_snapshot("s")).unwrap();
    fs.remove_file("/gone").unwrap();
    for name in ["gone", "kept"] {
        fs.core().empty_cache().unwrap();
        fs.copy(format!("/.snapshots/s/{name}"), "/restored").unwrap();
        assert_eq!(fs.read_to_string("/restored").unwrap(), name);
    }
}

#[test]
fn a_log_is_not_sealed_while_it_is_cleaned_in_pieces() {
    let fs = Scratch::new();
    fs.create_dir("/d").unwrap();
    let dir = fs.core().lookup(Node::ROOT, b"d").unwrap().0;
    (0..6000).for_each(|n| fs.write(format!("/d/{n}"), "").unwrap());
    (0..6000).step_by(2).for_each(|n| fs.remove_file(format!("/d/{n}")).unwrap());
    fs.create_snapshot("s").unwrap();
    fs.core().empty_cache().unwrap();
    let free = fs.space().free_bytes;
    thread::scope(|threads| {
        let cleaner = threads.spawn(|| fs.core().clean_log(dir).unwrap());
        while !cleaner.is_finished() && fs.space().free_bytes <= free {
            thread::yield_now();
        }
        // Once the first piece has let go of the directory.
        fs.metadata("/d").unwrap();
        fs.core().empty_cache().unwrap();
    });
    fs.metadata("/.snapshots/s/d/1").unwrap();
    assert_eq!(fs.crash().info().read_only_reason, None);
}
