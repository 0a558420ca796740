//! What a transaction keeps from others, and what it leaves to them.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use pmfs::{Pmfs, PoolOptions, Transaction};

use crate::scratch::{MIB, Scratch, errno, names};

const PATIENCE: Duration = Duration::from_secs(30);
const A_WHILE: Duration = Duration::from_millis(100);

/// Runs `other` on a thread while a transaction that has done `steps` is open, and tells whether
/// it ended within `time`.
fn ends_meanwhile(
    fs: &Pmfs,
    steps: impl FnOnce(&Transaction<'_>) -> io::Result<()>,
    time: Duration,
    other: impl FnOnce() + Send,
) -> bool {
    let (sender, ended) = mpsc::channel();
    thread::scope(|scope| {
        fs.transaction(|tx| {
            steps(tx)?;
            scope.spawn(move || {
                other();
                sender.send(())
            });
            Ok(ended.recv_timeout(time).is_ok())
        })
        .unwrap()
    })
}

#[test]
fn a_transaction_by_path_leaves_the_directories_above_to_others() {
    let fs = Scratch::new();
    fs.create_dir_all("/a/b").unwrap();
    ["/a/b/mine", "/a/b/old", "/a/b/theirs"]
        .into_iter()
        .for_each(|path| fs.write(path, "0").unwrap());
    let steps = |tx: &Transaction<'_>| {
        tx.create_dir_all("/a/b")?;
        tx.append("/a/b/mine", b"1")?;
        tx.write("/a/b/new", "1")?;
        tx.rename("/a/b/old", "/a/moved")
    };
    assert!(ends_meanwhile(&fs, steps, PATIENCE, || {
        assert_eq!(names(&fs, "/a/b"), ["mine", "old", "theirs"]);
        fs.write("/a/b/theirs", "2").unwrap();
        fs.rename("/a/b/theirs", "/top").unwrap();
        fs.transact(|tx| tx.write("/a/b/parallel", "3")).unwrap();
    }));
    let fs = fs.crash();
    assert_eq!(names(&fs, "/a/b"), ["mine", "new", "parallel"]);
    assert_eq!(
        (fs.read("/a/b/mine").unwrap(), fs.read("/top").unwrap()),
        (b"01".into(), b"2".into())
    );
}

#[test]
fn the_names_that_a_transaction_has_looked_up_stay_as_they_are() {
    let changes: [fn(&Pmfs) -> io::Result<()>; 5] = [
        |fs| fs.rename("/a", "/z"),
        |fs| fs.remove_file("/a/link"),
        |fs| fs.write("/a/absent", ""),
        |fs| fs.transact(|tx| tx.create_dir("/a/absent")),
        |fs| fs.remove_dir("/empty"),
    ];
    for change in changes {
        let fs = Scratch::new();
        fs.create_dir("/a")
            .and(fs.create_dir("/empty"))
            .and(fs.symlink("../empty", "/a/link"))
            .unwrap();
        let look = |tx: &Transaction<'_>| {
            assert!(!tx.exists("/a/absent")? && !tx.exists("/a/link/absent")?);
            Ok(())
        };
        assert!(!ends_meanwhile(&fs, look, A_WHILE, || change(&fs).unwrap()));
    }
}

#[test]
fn a_path_walk_sees_all_of_a_transaction_or_none() {
    let fs = Scratch::new();
    let build = |tx: &Transaction<'_>| {
        tx.create_dir_all("/live/d").and_then(|()| tx.write("/live/d/f", "good"))
    };
    fs.transaction(build).unwrap();
    let is_over = AtomicBool::new(false);
    let walk = || {
        while !is_over.load(Relaxed) {
            assert_eq!(fs.read("/live/d/f").unwrap(), b"good");
            assert_eq!(fs.metadata("/live/d/f").unwrap().len(), 4);
            assert_eq!(errno(fs.open_file("/live/d/later")), libc::ENOENT);
        }
    };
    thread::scope(|scope| {
        let walkers = [scope.spawn(walk), scope.spawn(walk)];
        for _ in (0..5000).take_while(|_| !walkers.iter().any(|walker| walker.is_finished())) {
            let replaced = fs.transaction(|tx| {
                tx.rename("/live", "/old")?;
                tx.write("/old/d/f", "spoilt")?;
                tx.rename("/old/d/f", "/old/d/later")?;
                build(tx)
            });
            replaced.and_then(|()| fs.remove_dir_all("/old")).unwrap();
        }
        is_over.store(true, Relaxed);
    });
}

#[test]
fn transactions_on_different_files_run_side_by_side() {
    let (fs, both) = (Scratch::new(), Barrier::new(2));
    let meet = |path: &str| fs.transact(|tx| tx.write(path, path).inspect(|()| _ = both.wait()));
    thread::scope(|scope| {
        scope.spawn(|| meet("/a").unwrap());
        meet("/b").unwrap();
    });
    assert_eq!(names(&fs.crash(), "/"), ["a", "b"]);
}

#[test]
fn transactions_that_block_each_other_run_again_and_take_effect_once() {
    let (fs, both) = (Scratch::new(), Barrier::new(2));
    fs.write("/a", "").and(fs.write("/b", "")).unwrap();
    let cross = |first: &str, second: &str| {
        let mut runs = 0;
        let outcome = fs.transact(|tx| {
            runs += 1;
            tx.append(first, b"1")?;
            if runs == 1 {
                both.wait();
            }
            // Even a closure that ignores the failure must not commit without this step.
            _ = tx.append(second, b"2");
            io::Result::Ok(())
        });
        outcome.map(|()| runs).unwrap()
    };
    let runs = thread::scope(|scope| {
        let other = scope.spawn(|| cross("/a", "/b"));
        cross("/b", "/a") + other.join().unwrap()
    });
    assert!(matches!(runs, 3 | 4), "{runs}");
    let mut contents = ["/a", "/b"].map(|path| fs.read_to_string(path).unwrap());
    contents.sort();
    assert_eq!(contents, ["12", "21"]);
}

#[test]
fn both_kinds_of_transaction_keep_a_sum_while_names_move() {
    let fs = Scratch::new();
    let path = |account: usize| format!("/{account}");
    (0..4).for_each(|account| fs.write(path(account), "0").unwrap());
    let balance = |tx: &Transaction<'_>, account| {
        Ok::<i64, io::Error>(tx.read_to_string(path(account))?.parse().unwrap())
    };
    let trade = |seed: u64| {
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..1500 {
            let (from, to) = (rng.usize(..4), rng.usize(..4));
            let transfer = |tx: &Transaction<'_>| {
                tx.write(path(from), (balance(tx, from)? - 1).to_string())?;
                tx.write("/next", (balance(tx, to)? + 1).to_string())?;
                tx.rename("/next", path(to))
            };
            let audit = |tx: &Transaction<'_>| {
                (0..4).map(|account| balance(tx, account)).sum::<io::Result<i64>>()
            };
            match rng.u8(..4) {
                0 => fs.transaction(transfer).unwrap(),
                1 => fs.transact(transfer).unwrap(),
                2 => assert_eq!(fs.transact(audit).unwrap(), 0),
                _ => fs.exchange(path(from), path(to)).unwrap(),
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || trade(seed))));
    assert_eq!(
        fs.transaction(|tx| (0..4).map(|account| balance(tx, account)).sum::<io::Result<i64>>())
            .unwrap(),
        0
    );
}

#[test]
fn transact_fails_with_the_callers_own_error() {
    #[derive(Debug, PartialEq)]
    enum Refusal {
        SoldOut,
        Pool(io::ErrorKind),
    }
    impl From<io::Error> for Refusal {
        fn from(error: io::Error) -> Self {
            Refusal::Pool(error.kind())
        }
    }
    let fs = Scratch::new();
    let sell = |tx: &Transaction<'_>| {
        tx.write("/order", "pears")?;
        Err::<(), _>(Refusal::SoldOut)
    };
    assert_eq!(fs.transact(sell), Err(Refusal::SoldOut));
    assert_eq!(
        fs.transact(|tx| Ok(tx.read("/order")?)),
        Err(Refusal::Pool(io::ErrorKind::NotFound))
    );
    assert_eq!(
        fs.transact(|_| Pmfs::clone(&fs).close()).map_err(|error| error.raw_os_error()),
        Err(Some(libc::EDEADLK))
    );
}

#[test]
fn a_map_that_is_dropped_while_a_transaction_holds_its_file_ends_with_it() {
    let fs = Scratch::new();
    fs.write("/f", [1; 8192]).unwrap();
    let file = pmfs::File::options().read(true).write(true).open(&fs, "/f").unwrap();
    let mut map = Some(file.map_mut(0, 4096).unwrap());
    fs.transact(|tx| tx.write_all_at(&file, &[2; 4096], 4096).map(|()| map = None)).unwrap();
    assert_eq!(fs.read("/f").unwrap(), [[1; 4096], [2; 4096]].concat());
    fs.create_snapshot("no map is left").unwrap();
}

#[test]
fn a_file_that_a_transaction_holds_stops_no_background_job() {
    let fs = Scratch::with(PoolOptions::new().write_buffer(MIB));
    let waste = |path: &str| {
        let file = pmfs::File::options()
            .write(true)
            .create(true)
            .custom_flags(libc::O_SYNC)
            .open(&fs, path)
            .unwrap();
        (0..1000).for_each(|_| file.write_all_at(&[1; 4096], 0).unwrap());
    };
    let eventually = |holds: &dyn Fn(pmfs::Counters) -> bool| {
        let start = Instant::now();
        while !holds(fs.info().counters) {
            assert!(start.elapsed() < PATIENCE / 2, "{:?}", fs.info().counters);
            thread::sleep(A_WHILE / 10);
        }
    };
    fs.write("/held", "").unwrap();
    fs.transaction(|tx| (0..1000).try_for_each(|_| tx.set_len("/held", 0))).unwrap();
    // Its log has just become due, and the cleaner has not woken yet.
    fs.transaction(|tx| {
        tx.append("/held", b"x")?;
        let cleaned = fs.info().counters.logs_cleaned;
        waste("/other");
        eventually(&|counters| counters.logs_cleaned > cleaned);
        for file in 0..250 {
            fs.create_file(format!("/{file}"))?.write_all_at(&[1; 4096], 0)?;
        }
        eventually(&|counters| counters.buffered_bytes < MIB * 95 / 100);
        Ok(())
    })
    .unwrap();
}
