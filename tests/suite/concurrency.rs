//! Real threads on one pool, with its background threads running.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Barrier, Once};
use std::thread;
use std::time::{Duration, Instant};

use pmfs_core::{
    Errno, Files, Kind, Node, OpenOptions, PAGE_SIZE, Pool, Protection, Rename, Tap, WriteFlags,
};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::against_model::{remove_all, settled_space};
use crate::harness::driver::Driver;
use crate::harness::generate::{self as ops, SNAPSHOTS, fixture};
use crate::harness::op::{Data, Op, new_inode};
use crate::harness::rig::{MIB, fsck, unrecorded_devices};
use crate::harness::search::{must_hold, seed};
use crate::harness::tree::Tree;

const THREADS: usize = 6;

/// Runs `work` on each of `THREADS` threads. Then the pool must pass fsck, recover to the same tree, and
/// give all its space back.
fn race(buffer: Option<u64>, prepare: impl FnOnce(&Pool), work: impl Fn(&Pool, usize) + Sync) {
    let _watchdog = watchdog();
    let devices = unrecorded_devices(64 * MIB, Protection::Parity);
    let pool = Pool::open(&devices, &OpenOptions { buffer, ..OpenOptions::default() }).unwrap();
    let empty = must_hold(settled_space(&pool));
    prepare(&pool);
    thread::scope(|scope| {
        let (pool, work) = (&pool, &work);
        (0..THREADS).for_each(|thread| drop(scope.spawn(move || work(pool, thread))));
    });
    let tree = must_hold(Tree::observe(&pool));
    pool.close().unwrap();
    must_hold(fsck(&devices));

    let pool =
        Pool::open(&devices, &OpenOptions { force_recovery: true, ..Default::default() }).unwrap();
    must_hold(Tree::observe(&pool).and_then(|recovered| tree.compare(&recovered)));
    remove_all(&pool, Node::ROOT).unwrap();
    SNAPSHOTS.iter().for_each(|name| _ = pool.delete_snapshot(name.as_bytes()));
    assert_eq!(must_hold(settled_space(&pool)), empty);
}

/// Turns a deadlock into a failure, unless the result is dropped first.
fn watchdog() -> mpsc::Sender<()> {
    let (alive, watched) = mpsc::channel();
    let test = thread::current();
    thread::spawn(move || {
        if watched.recv_timeout(Duration::from_secs(600)) == Err(RecvTimeoutError::Timeout) {
            crate::harness::search::announce(&format!("{:?} is deadlocked", test.name()));
            std::process::abort();
        }
    });
    alive
}

fn create(pool: &Pool, name: &str, bytes: &[u8]) -> Node {
    pool.create_with(Node::ROOT, name.as_bytes(), &new_inode(Kind::File), bytes).unwrap().node
}

fn mkdir(pool: &Pool, name: &str) {
    pool.create(Node::ROOT, name.as_bytes(), &new_inode(Kind::Directory)).unwrap();
}

fn find(files: &impl Files, path: &str) -> Result<Node, Errno> {
    path.split('/').try_fold(Node::ROOT, |dir, name| Ok(files.lookup(dir, name.as_bytes())?.0))
}

fn number(files: &impl Files, path: &str) -> i64 {
    let mut bytes = [0; 8];
    files.read(find(files, path).unwrap(), 0, &mut bytes).unwrap();
    i64::from_le_bytes(bytes)
}

fn set_number(files: &impl Files, path: &str, number: i64) {
    files.write(find(files, path).unwrap(), 0, &number.to_le_bytes(), Default::default()).unwrap();
}

fn random_operations(buffer: Option<u64>) {
    let prepare = |pool: &Pool| {
        let mut driver = Driver::new(pool.clone());
        fixture().iter().for_each(|op| _ = driver.apply(op).unwrap());
    };
    race(buffer, prepare, |pool, thread| {
        let rare =
            [ops::attributes, ops::handles, ops::transactions, ops::snapshots, ops::cleaning];
        let mut mix =
            vec![(5, ops::writes()), (3, ops::extents()), (6, ops::names()), (2, ops::reads())];
        mix.extend(rare.map(|phrase| (1, phrase())));
        mix.push((1, ops::maps()));
        let rng_seed = RngSeed::Fixed(seed() * 100 + thread as u64);
        let mut runner = TestRunner::new(Config { rng_seed, ..Config::default() });
        let phrases = ops::ops(mix, 20);
        let mut driver = Driver::new(pool.clone());
        for _ in 0..200 {
            let ops = phrases.new_tree(&mut runner).unwrap().current();
            for op in ops.iter().filter(|op| !matches!(op, Op::Kill)) {
                let outcome = driver.apply(op);
                assert!(
                    !matches!(outcome, Err(Errno(libc::EIO | libc::EDEADLK))),
                    "{op:?}: {outcome:?}"
                );
            }
        }
    });
}

#[test]
fn every_operation_can_race_with_every_other() {
    random_operations(None);
}

#[test]
fn every_operation_can_race_with_write_back() {
    random_operations(Some(256 << 10));
}

#[test]
fn a_reader_never_sees_part_of_a_write() {
    const LEN: usize = 10_000;
    let prepare = |pool: &Pool| _ = create(pool, "f", &[0; 100 + LEN]);
    race(None, prepare, |pool, thread| {
        let (file, mut bytes) = (find(pool, "f").unwrap(), [0; LEN]);
        for round in 0..3000 {
            if thread % 2 == 0 {
                pool.write(file, 100, &[(round + thread) as u8; LEN], Default::default()).unwrap();
            } else {
                assert_eq!(pool.read(file, 100, &mut bytes), Ok(LEN));
                assert!(bytes[1..] == bytes[..LEN - 1]);
                let held = pool.borrow(file, 100, LEN as u64).unwrap();
                thread::yield_now();
                let bytes = held.slices().collect::<Vec<_>>().concat();
                assert!(bytes[1..] == bytes[..LEN - 1]);
            }
        }
    });
}

/// Once writers have met at a file, they copy before they lock it. Each write takes three entries.
#[test]
fn long_writes_that_meet_at_one_file_each_land_in_their_place() {
    const LEN: usize = 160 * PAGE_SIZE;
    race(
        None,
        |pool| _ = create(pool, "shared", b""),
        |pool, thread| {
            let (file, offset) = (find(pool, "shared").unwrap(), (thread * LEN) as u64);
            let (bytes, mut found) = (Data(LEN + 100, thread as u8).bytes(), vec![0; LEN]);
            for written in bytes.windows(LEN) {
                pool.write(file, offset, written, WriteFlags::default()).unwrap();
                pool.read(file, offset, &mut found).unwrap();
                assert!(found == written);
            }
        },
    );
}

#[test]
fn appends_from_many_threads_never_overlap() {
    race(
        None,
        |pool| _ = create(pool, "log", b""),
        |pool, thread| {
            let (log, flags) =
                (find(pool, "log").unwrap(), WriteFlags { append: true, ..Default::default() });
            let record = vec![thread as u8 + 1; [7, 100, 900, 4096, 5000, 64][thread]];
            let ends: Vec<_> =
                (0..1000).map(|_| pool.write(log, 0, &record, flags).unwrap()).collect();
            for end in ends {
                let mut bytes = vec![0; record.len()];
                pool.read(log, end - record.len() as u64, &mut bytes).unwrap();
                assert!(bytes == record);
            }
        },
    );
}

/// Between the others' visits, the appender has the file and its lane for long enough to earn
/// their bias.
#[test]
fn a_busy_appender_yields_to_readers_writers_and_snapshots() {
    const RECORD: usize = 100;
    let end = Instant::now() + Duration::from_secs(2);
    let append = |pool: &Pool, log, byte| {
        let flags = WriteFlags { append: true, ..Default::default() };
        pool.write(log, 0, &[byte; RECORD], flags).unwrap()
    };
    race(
        None,
        |pool| _ = create(pool, "log", b""),
        |pool, thread| {
            let log = find(pool, "log").unwrap();
            if thread == 0 {
                for byte in (1..=255).cycle().take_while(|_| Instant::now() < end) {
                    if append(pool, log, byte) > MIB as u64 {
                        pool.replace(log, b"").unwrap();
                    }
                }
                return;
            }
            for visit in (0..).take_while(|_| Instant::now() < end) {
                thread::sleep(Duration::from_millis(20 + 3 * thread as u64));
                match (thread + visit) % 3 {
                    0 => _ = append(pool, log, 1),
                    1 if thread == 1 => {
                        pool.create_snapshot(b"s").unwrap();
                        pool.delete_snapshot(b"s").unwrap();
                    }
                    _ => {
                        let mut bytes = Vec::new();
                        pool.read_to_end(log, &mut bytes).unwrap();
                        let is_whole =
                            |record: &[u8]| record[0] > 0 && record == [record[0]; RECORD];
                        assert!(bytes.chunks(RECORD).all(is_whole));
                    }
                }
            }
        },
    );
}

/// A cycle would cut both directories off from the root, which fsck reports.
#[test]
fn racing_renames_never_put_a_directory_inside_itself() {
    race(
        None,
        |pool| ["p", "q"].iter().for_each(|name| mkdir(pool, name)),
        |pool, thread| {
            let (mine, other) = if thread % 2 == 0 { ("p", "q") } else { ("q", "p") };
            for _ in 0..3000 {
                let Ok(other) = find(pool, other) else { continue };
                let name = mine.as_bytes();
                if pool.rename(Node::ROOT, name, other, name, Rename::NoReplace).is_ok() {
                    pool.rename(other, name, Node::ROOT, name, Rename::NoReplace).unwrap();
                }
            }
        },
    );
}

#[test]
fn a_listing_has_each_lasting_name_once_while_others_come_and_go() {
    let lasting: Vec<_> = (0..300).map(|n| format!("lasting {n}")).collect();
    race(
        None,
        |pool| lasting.iter().for_each(|name| _ = create(pool, name, b"")),
        |pool, thread| {
            for _ in 0..10 {
                let (mut seen, mut cookie) = (BTreeSet::new(), Some(0));
                let mut passing = Vec::new();
                while let Some(from) = cookie.take() {
                    let mut take_one = |entry: pmfs_core::DirEntry<'_>| {
                        assert!(
                            !entry.name.starts_with(b"lasting") || seen.insert(entry.name.to_vec())
                        );
                        cookie = Some(entry.cookie);
                        false
                    };
                    pool.read_dir(Node::ROOT, from, &mut take_one).unwrap();
                    if passing.len() < 100 {
                        passing.push(format!("passing {thread} {}", passing.len()));
                        create(pool, &passing[passing.len() - 1], b"");
                    }
                }
                passing.iter().for_each(|name| pool.unlink(Node::ROOT, name.as_bytes()).unwrap());
                assert_eq!(seen.len(), lasting.len());
            }
        },
    );
}

#[test]
fn transactions_and_snapshots_see_a_constant_total() {
    const ACCOUNTS: [&str; 4] = ["0", "1", "2", "3"];
    let prepare = |pool: &Pool| ACCOUNTS.iter().for_each(|name| _ = create(pool, name, &[0; 8]));
    race(None, prepare, |pool, thread| {
        let mut rng = fastrand::Rng::with_seed(thread as u64);
        for _ in 0..300 {
            if let Some(name) = SNAPSHOTS[..2].get(thread) {
                pool.create_snapshot(name.as_bytes()).unwrap();
                let balances = ACCOUNTS.map(|a| number(pool, &format!(".snapshots/{name}/{a}")));
                assert_eq!(balances.iter().sum::<i64>(), 0);
                pool.delete_snapshot(name.as_bytes()).unwrap();
                continue;
            }
            let (transaction, amount) = (pool.begin().unwrap(), rng.i64(1..100));
            for change in [amount, -amount] {
                let account = ACCOUNTS[rng.usize(..ACCOUNTS.len())];
                set_number(&transaction, account, number(&transaction, account) + change);
            }
            assert_eq!(
                ACCOUNTS.iter().map(|account| number(&transaction, account)).sum::<i64>(),
                0
            );
            if rng.bool() {
                transaction.commit().unwrap();
            }
        }
    });
}

#[test]
fn a_snapshot_never_sees_a_later_write_without_an_earlier_one() {
    let pair = |thread: usize| ["first", "second"].map(|which| format!("{which} {thread}"));
    let prepare =
        |pool: &Pool| (1..THREADS).flat_map(pair).for_each(|f| _ = create(pool, &f, &[0; 8]));
    race(None, prepare, |pool, thread| {
        if thread > 0 {
            return (1..5000)
                .for_each(|n| pair(thread).iter().for_each(|f| set_number(pool, f, n)));
        }
        for _ in 0..100 {
            pool.create_snapshot(b"s").unwrap();
            for files in (1..THREADS).map(pair) {
                let [first, second] =
                    files.map(|file| number(pool, &format!(".snapshots/s/{file}")));
                assert!(first == second || first == second + 1, "{first} and {second}");
            }
            pool.delete_snapshot(b"s").unwrap();
        }
    });
}

/// Meets another thread twice at its first store of a page of sevens.
#[derive(Debug)]
struct Pause(Once, Barrier);

impl Tap for Pause {
    fn store(&self, _device: usize, _offset: u64, bytes: &[u8], _cached: bool) {
        if bytes == [7; PAGE_SIZE] {
            self.0.call_once(|| (0..2).for_each(|_| _ = self.1.wait()));
        }
    }
}

#[test]
fn a_commit_that_has_begun_ends_whole_though_the_pool_is_abandoned() {
    let _watchdog = watchdog();
    let devices = unrecorded_devices(16 * MIB, Protection::Checksums);
    let pause = Arc::new(Pause(Once::new(), Barrier::new(2)));
    let options = OpenOptions { tap: Some(pause.clone()), ..Default::default() };
    let pool = Pool::open(&devices, &options).unwrap();
    let file = pool.create(Node::ROOT, b"f", &new_inode(Kind::File)).unwrap().node;
    let data = [7; 2 * PAGE_SIZE];
    thread::scope(|scope| {
        scope.spawn(|| {
            let transaction = pool.begin().unwrap();
            transaction.write(file, 0, &data, WriteFlags::default()).unwrap();
            transaction.commit().unwrap();
        });
        pause.1.wait();
        scope.spawn(|| pool.abandon());
        while pool.stat(Node::ROOT).is_ok() {
            thread::yield_now();
        }
        pause.1.wait();
    });
    let mut found = Vec::new();
    Pool::open(&devices, &OpenOptions::default()).unwrap().read_to_end(file, &mut found).unwrap();
    assert!(found == data);
}
