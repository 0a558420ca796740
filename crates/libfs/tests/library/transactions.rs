//! All of a transaction or none, for readers and after failures.

use std::cell::Cell;
use std::io;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;

use libc::{EBADF, EDEADLK, EEXIST, ENOENT, ENOSPC, EXDEV};
use pmfs::{Pmfs, Transaction};

use crate::scratch::{MIB, POOL_SIZE, Scratch, errno, names, noise};

fn before() -> Scratch {
    let fs = Scratch::new();
    fs.create_dir_all("/old/sub").unwrap();
    fs.write("/old/sub/f", "moved").unwrap();
    fs.write("/log", "12345").unwrap();
    fs
}

fn rearrange(tx: &Transaction<'_>) -> io::Result<()> {
    tx.create_dir_all("/new/sub")?;
    tx.rename("/old/sub/f", "/new/sub/f")?;
    tx.remove_dir_all("/old")?;
    tx.symlink("new/sub", "/link")?;
    tx.write("/link/large", noise(1, MIB))?;
    tx.set_len("/log", 2)?;
    tx.append("/log", b"+")?;
    tx.write_all_at("/link/f", b"M", 0)
}

#[track_caller]
fn assert_untouched(fs: &Pmfs) {
    assert_eq!(names(fs, "/"), ["log", "old"]);
    assert_eq!(
        (fs.read("/log").unwrap(), fs.read("/old/sub/f").unwrap()),
        (b"12345".into(), b"moved".into())
    );
}

#[test]
fn a_transaction_reads_its_own_changes_and_commits_them_durably() {
    let fs = before();
    let log = fs.transaction(|tx| {
        rearrange(tx)?;
        assert_eq!(errno(tx.create_dir("/new")), EEXIST);
        assert_eq!(errno(tx.read("/old/sub/f")), ENOENT);
        assert_eq!((tx.list_dir("/link")?.len(), tx.metadata("/link/large")?.len()), (2, MIB));
        tx.read("/log")
    });
    assert_eq!(log.unwrap(), b"12+");

    let fs = fs.crash();
    assert_eq!(names(&fs, "/"), ["link", "log", "new"]);
    assert_eq!(
        (fs.read("/log").unwrap(), fs.read("/link/f").unwrap()),
        (b"12+".into(), b"Moved".into())
    );
    assert!(fs.read("/new/sub/large").unwrap() == noise(1, MIB));
}

#[test]
fn an_error_a_panic_or_a_full_pool_leaves_nothing_behind() {
    let fs = before();
    let free = fs.settled_free_bytes();
    assert_eq!(
        errno(fs.transaction(|tx| rearrange(tx).and_then(|()| tx.remove_file("/missing")))),
        ENOENT
    );
    assert_untouched(&fs);

    let panicking = || fs.transaction::<()>(|tx| rearrange(tx).map(|()| panic!("on purpose")));
    assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
    assert_untouched(&fs);

    let block = noise(2, MIB);
    let endless = fs.transaction(|tx| (0..).try_for_each(|n| tx.write(format!("/{n}"), &block)));
    assert_eq!(errno(endless), ENOSPC);
    assert_untouched(&fs);
    assert_eq!(fs.settled_free_bytes(), free);
    assert_untouched(&fs.crash());
}

#[test]
fn a_step_that_fails_halfway_spares_the_steps_around_it() {
    let fs = Scratch::new();
    let files = ["/a", "/b", "/c"].map(|path| fs.create_file(path).unwrap());
    let page = |seed| noise(seed, 4096);
    fs.transaction(|tx| {
        tx.write_all_at(&files[0], &page(1), 0)?;
        // The part of a page at its start is staged before the rest is refused.
        assert_eq!(errno(tx.write_all_at(&files[1], &vec![1; POOL_SIZE as usize], 5)), ENOSPC);
        tx.write_all_at(&files[2], &page(2), 0)
    })
    .unwrap();
    drop(files);
    let fs = fs.crash();
    assert!(["/a", "/b", "/c"].map(|path| fs.read(path).unwrap()) == [page(1), vec![], page(2)]);
}

#[test]
fn a_transaction_can_touch_thousands_of_files() {
    let fs = Scratch::new();
    fs.transaction(|tx| (0..3000).try_for_each(|n| tx.write(format!("/{n}"), n.to_string())))
        .unwrap();
    let fs = fs.crash();
    assert_eq!((names(&fs, "/").len(), fs.read("/2999").unwrap()), (3000, b"2999".into()));
}

#[test]
fn others_see_all_or_none_and_opposite_orders_do_not_deadlock() {
    let fs = Scratch::new();
    let files = ["/a", "/b"].map(|path| fs.create_file(path).unwrap());
    files.iter().for_each(|file| file.set_len(8).unwrap());
    let value = |which: usize| {
        let mut bytes = [0; 8];
        files[which].read_exact_at(&mut bytes, 0).unwrap();
        u64::from_le_bytes(bytes)
    };
    let increment = |tx: &Transaction<'_>, which: usize| {
        let mut bytes = [0; 8];
        tx.read_exact_at(&files[which], &mut bytes, 0)?;
        tx.write_all_at(&files[which], &(u64::from_le_bytes(bytes) + 1).to_le_bytes(), 0)
    };
    let count = |first: usize| {
        for _ in 0..1000 {
            fs.transaction(|tx| increment(tx, first).and_then(|()| increment(tx, 1 - first)))
                .unwrap();
        }
    };
    thread::scope(|scope| {
        let writers = [scope.spawn(|| count(0)), scope.spawn(|| count(1))];
        while !writers.iter().all(|writer| writer.is_finished()) {
            assert!(value(0) <= value(1) && value(1) <= value(0));
            fs.exchange("/a", "/b").unwrap();
        }
    });
    assert_eq!((value(0), value(1)), (2000, 2000));
}

#[test]
fn misuse_inside_a_transaction_is_an_error_not_a_hang() {
    let (fs, other) = (Scratch::new(), Scratch::new());
    let (file, foreign) = (fs.create_file("/f").unwrap(), other.create_file("/f").unwrap());
    let reader = fs.open_file("/f").unwrap();
    let outcome = fs.transaction(|tx| {
        tx.append(&file, b"x")?;
        assert_eq!(errno(file.write_at(b"y", 0)), EDEADLK);
        assert_eq!(errno(fs.read("/f")), EDEADLK);
        assert_eq!(errno(fs.transaction(|_| Ok(()))), EDEADLK);
        assert_eq!(errno(tx.append(&foreign, b"x")), EXDEV);
        assert_eq!(errno(tx.append(&reader, b"x")), EBADF);
        drop((file, reader));
        Ok(())
    });
    outcome.unwrap();
    let handle = fs.metadata("/f").unwrap().handle();
    assert_eq!(fs.read("/f").unwrap(), b"x");
    fs.remove_file("/f").unwrap();
    assert_eq!(errno(pmfs::File::options().read(true).open_handle(&fs, handle)), libc::ESTALE);
}

#[test]
fn a_transaction_on_an_ending_thread_waits_for_a_busy_file() {
    struct LastWords(Pmfs, mpsc::Sender<io::Result<()>>);
    impl Drop for LastWords {
        fn drop(&mut self) {
            let sign = |_| self.0.transaction(|tx| tx.write("/busy", "signed"));
            self.1.send((0..200).try_for_each(sign)).unwrap();
        }
    }
    thread_local!(static AT_EXIT: Cell<Option<LastWords>> = const { Cell::new(None) });
    let fs = Scratch::new();
    let (busy, bytes) = (fs.create_file("/busy").unwrap(), vec![1; 1 << 20]);
    let (sender, outcome) = mpsc::channel();
    let last_words = LastWords(Pmfs::clone(&fs), sender);
    let ending = thread::spawn(move || {
        let fs = last_words.0.clone();
        // It is set first, and so destroyed after whatever the library keeps for the thread.
        AT_EXIT.set(Some(last_words));
        fs.transaction(|tx| tx.write("/other", "first")).unwrap();
    });
    while let Err(mpsc::TryRecvError::Empty) = outcome.try_recv().map(Result::unwrap) {
        busy.write_all_at(&bytes, 0).unwrap();
    }
    ending.join().unwrap();
}

#[test]
fn buffered_writes_outlast_a_transaction_that_moved_or_removed_their_file_and_gave_up() {
    let steps: [fn(&Transaction<'_>) -> io::Result<()>; 2] =
        [|tx| tx.remove_file("/f"), |tx| tx.rename("/f", "/g")];
    for step in steps {
        let fs = Scratch::with(pmfs::PoolOptions::new().write_buffer(1 << 20));
        let file = fs.create_file("/f").unwrap();
        file.write_all_at(&[1; 8192], 0).unwrap();
        assert_ne!(fs.info().counters.buffered_bytes, 0);
        let gave_up = fs.transaction(|tx| {
            step(tx)?;
            assert_eq!(tx.metadata(&file)?.len(), 8192);
            tx.read("/missing")
        });
        assert_eq!(errno(gave_up), ENOENT);
        assert_eq!(fs.read("/f").unwrap(), [1; 8192]);
    }
}

#[test]
fn a_transaction_reads_the_snapshot_of_what_it_holds() {
    let fs = Scratch::new();
    fs.write("/a", "old").and(fs.create_snapshot("s")).unwrap();
    let old = fs.transaction(|tx| {
        tx.list_dir("/")?;
        tx.write("/a", "new")?;
        tx.read("/.snapshots/s/a")
    });
    assert_eq!(old.unwrap(), b"old");
}

#[test]
fn a_write_that_fails_leaves_the_set_id_bits() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    let fs = Scratch::with(pmfs::PoolOptions::new().owner(1000, 1000));
    fs.write("/f", "old")
        .and(fs.set_permissions("/f", std::fs::Permissions::from_mode(0o4755)))
        .unwrap();
    let mode = || fs.metadata("/f").unwrap().mode() & 0o7777;
    assert_eq!(errno(fs.write("/f", vec![1; 40 << 20])), ENOSPC);
    assert_eq!(mode(), 0o4755);
    fs.write("/f", "new").unwrap();
    assert_eq!(mode(), 0o755);
}

#[test]
fn an_unnamed_file_takes_over_a_name_only_if_the_transaction_commits() {
    let fs = before();
    let file = fs.create_unnamed("/").unwrap();
    file.write_all_at(b"new", 0).unwrap();
    let publish = || {
        let tx = fs.begin_transaction().unwrap();
        tx.remove_file("/log").unwrap();
        tx.link_file(&file, "/log").unwrap();
        tx
    };
    drop(publish());
    assert_eq!(fs.read("/log").unwrap(), b"12345");
    publish().finish().unwrap();
    assert_eq!(fs.read("/log").unwrap(), b"new");
}
