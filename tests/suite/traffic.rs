//! The fences and bytes that each common operation costs. Unlike times, these hold on any machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pmfs_core::{Allocate, Barrier, Kind, OpenOptions, Pool, Protection, Rename, Tap};

use crate::harness::driver::Driver;
use crate::harness::op::{Data, Op};
use crate::harness::rig::{MIB, unrecorded_devices};

const PAGE: usize = 4096;
/// A line of metadata, in both its copies.
const LINE: usize = 2 * 64;
/// The lane's finished mark.
const MARK: usize = 8;

#[derive(Debug, Default)]
struct Meter {
    fences: AtomicUsize,
    bytes: AtomicUsize,
}

impl Tap for Meter {
    fn store(&self, _device: usize, _offset: u64, bytes: &[u8], _cached: bool) {
        self.bytes.fetch_add(bytes.len(), Relaxed);
    }

    fn fence(&self, _why: Barrier) {
        self.fences.fetch_add(1, Relaxed);
    }
}

/// The fences and bytes of `ops`, on a pool that holds two files and a directory.
fn cost(protection: Protection, buffer: Option<u64>, ops: &[Op]) -> (usize, usize) {
    let meter = Arc::new(Meter::default());
    let options =
        OpenOptions { no_threads: true, buffer, tap: Some(meter.clone()), ..Default::default() };
    let devices = unrecorded_devices(16 * MIB, protection);
    let mut driver = Driver::new(Pool::open(&devices, &options).unwrap());
    let setup = [
        Op::CreateWith("a", Data(2 * PAGE, 1)),
        Op::CreateWith("b", Data(PAGE, 2)),
        Op::Create("d", Kind::Directory),
    ];
    let mut measure = |ops: &[Op]| {
        ops.iter().for_each(|op| _ = driver.apply(op).unwrap());
        (meter.fences.swap(0, Relaxed), meter.bytes.swap(0, Relaxed))
    };
    measure(&setup);
    measure(ops)
}

fn assert_costs(table: &[(Op, usize, usize)]) {
    let differs = |(op, fences, bytes): &(Op, usize, usize)| {
        let found = cost(Protection::Checksums, None, std::slice::from_ref(op));
        (found != (*fences, *bytes))
            .then(|| format!("{op:?} costs {found:?}, not ({fences}, {bytes})\n"))
    };
    let differences: String = table.iter().filter_map(differs).collect();
    assert!(differences.is_empty(), "{differences}");
}

#[test]
fn an_operation_on_one_inode_takes_one_fence() {
    assert_costs(&[
        (Op::Write("a", 0, Data(PAGE, 3)), 1, PAGE + LINE + MARK),
        (Op::Append("a", Data(PAGE, 3)), 1, PAGE + LINE + MARK),
        (Op::Append("a", Data(16, 3)), 1, LINE + MARK),
        (Op::Append("a", Data(100, 3)), 1, 3 * LINE + MARK),
        (Op::Write("a", 0, Data(MIB, 3)), 1, MIB + 52 * LINE + MARK),
        (Op::Truncate("a", 0), 1, LINE + MARK),
        (Op::Allocate("a", 0..PAGE as u64, Allocate::Punch), 1, LINE + MARK),
        (Op::Copy("b", 0..PAGE as u64, "a", 0), 1, LINE + MARK),
        (Op::Chmod("a", 0o600), 1, 2 * LINE + MARK),
    ]);
}

#[test]
fn the_append_that_completes_a_page_adds_the_page_but_no_fence() {
    let appends = vec![Op::Append("a", Data(100, 3)); PAGE / 100 + 1];
    let [all, others] =
        [&appends[..], &appends[1..]].map(|ops| cost(Protection::Checksums, None, ops));
    assert_eq!((all.0 - others.0, all.1 - others.1), (1, PAGE + 2 * LINE + MARK));
}

#[test]
fn an_operation_on_several_inodes_takes_two_fences() {
    let write = |path| Op::Write(path, 0, Data(PAGE, 3));
    assert_costs(&[
        (Op::Create("d/new", Kind::File), 2, 4 * LINE + MARK),
        (Op::Create("d/new", Kind::Directory), 2, 4 * LINE + MARK),
        (Op::CreateWith("d/new", Data(PAGE, 3)), 2, PAGE + 5 * LINE + MARK),
        (Op::Link("a", "d/new"), 2, 3 * LINE + MARK),
        (Op::Unlink("a"), 2, 3 * LINE + MARK),
        (Op::Rename("a", "d/new", Rename::Replace), 2, 4 * LINE + MARK),
        (Op::Commit(vec![write("a"), write("b")]), 2, 2 * PAGE + 3 * LINE + MARK),
    ]);
}

#[test]
fn a_transaction_takes_two_fences_however_much_it_changes() {
    let names = ["0", "1", "2", "3", "4", "5", "6", "7", "d/0", "d/1", "d/2", "d/3"];
    let mut steps = names.map(|name| Op::CreateWith(name, Data(10_000, 3))).to_vec();
    steps.extend([Op::Unlink("a"), Op::Rename("b", "d/0", Rename::Replace)]);
    assert_eq!(cost(Protection::Checksums, None, &[Op::Commit(steps)]).0, 2);
}

#[test]
fn a_small_transaction_that_aborts_writes_nothing() {
    let steps = ["a", "b"].map(|path| Op::Write(path, 0, Data(PAGE, 3)));
    assert_eq!(cost(Protection::Checksums, None, &[Op::Abort(steps.to_vec())]).1, 0);
}

#[test]
fn reading_and_syncing_write_nothing() {
    assert_costs(&[
        (Op::Read("a", 0..5000), 0, 0),
        (Op::Borrow("a", 0..5000), 0, 0),
        (Op::Sync("a"), 0, 0),
    ]);
}

#[test]
fn protection_adds_bytes_but_no_fence() {
    let write = [Op::Write("a", 0, Data(PAGE, 3))];
    assert_eq!(cost(Protection::Parity, None, &write), (1, PAGE + PAGE / 8 + LINE + MARK));
    assert_eq!(cost(Protection::Mirror, None, &write), (1, 2 * PAGE + LINE + MARK));
}

#[test]
fn a_buffer_sends_only_the_last_of_many_overwrites() {
    let mut ops: Vec<_> = (0..50).map(|n| Op::Write("a", 0, Data(PAGE, n))).collect();
    assert_eq!(cost(Protection::Checksums, Some(MIB as u64), &ops), (0, 0));
    ops.push(Op::Sync("a"));
    assert_eq!(cost(Protection::Checksums, Some(MIB as u64), &ops), (1, PAGE + LINE + MARK));
}
