//! A pool that passes to a successor, from a process that hands it over or is killed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pmfs_core::*;
use pmfs_sim::Search;

use crate::harness::op::{Data, new_inode};
use crate::harness::rig::{Context, MIB, Rig, fsck};

#[derive(Debug, Default)]
struct Kept {
    locks: Option<Vec<File>>,
    records: BTreeMap<u64, Vec<u8>>,
    pinned: BTreeSet<u64>,
    receipts: Vec<Receipt>,
    verdicts: Vec<bool>,
}

#[derive(Debug, Default)]
struct InMemory(Mutex<Kept>);

fn duplicates<'a>(files: impl IntoIterator<Item = &'a File>) -> Vec<File> {
    files.into_iter().map(|file| file.try_clone().unwrap()).collect()
}

impl Keeper for InMemory {
    fn committing(&self, receipt: Receipt) {
        self.0.lock().unwrap().receipts.push(receipt);
    }

    fn keep(&self, key: u64, record: Option<&[u8]>) -> Result<()> {
        let records = &mut self.0.lock().unwrap().records;
        records.remove(&key);
        records.extend(record.map(|record| (key, record.to_vec())));
        Ok(())
    }

    fn hold(&self, _: &[PathBuf], files: &[&File]) -> Result<()> {
        self.0.lock().unwrap().locks = Some(duplicates(files.iter().copied()));
        Ok(())
    }

    fn legacy(&self) -> Option<Legacy> {
        let kept = self.0.lock().unwrap();
        let locks = duplicates(kept.locks.as_ref()?);
        Some(Legacy { locks, records: kept.records.clone().into_iter().collect() })
    }

    fn is_pinned(&self, ino: u64) -> bool {
        self.0.lock().unwrap().pinned.contains(&ino)
    }

    fn settle(&self, took_effect: &dyn Fn(Receipt) -> bool) {
        let kept = &mut *self.0.lock().unwrap();
        kept.verdicts = kept.receipts.iter().copied().map(took_effect).collect();
    }
}

fn contents(pool: &Pool, node: Node) -> Vec<u8> {
    let mut bytes = Vec::new();
    pool.read_to_end(node, &mut bytes).unwrap();
    bytes
}

/// Overwrites every free page.
fn churn(pool: &Pool) {
    let file = pool.create(Node::ROOT, b"filler", &new_inode(Kind::File)).unwrap().node;
    let append = WriteFlags { append: true, ..WriteFlags::default() };
    while pool.write(file, 0, &[0xEE; 1 << 16], append).is_ok() {}
    pool.unlink(Node::ROOT, b"filler").unwrap();
}

#[test]
fn unlinked_files_and_lent_pages_outlast_their_server() {
    for is_planned in [true, false] {
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        let path = dir.path().join("pool");
        let devices = [Device::Path(path.clone())];
        Pool::format(&devices, &FormatOptions { size: Some(32 << 20), ..Default::default() })
            .unwrap();
        let keeper = Arc::new(InMemory::default());
        let options = OpenOptions { keeper: Some(keeper.clone()), ..OpenOptions::default() };
        let mut pool = Pool::open(&devices, &options).unwrap();
        let empty = pool.space().free_bytes;

        let bytes = Data(2 * MIB, 1).bytes();
        let [orphan, forgotten, read, written] = [b"o", b"f", b"r", b"w"].map(|name| {
            pool.create_with(Node::ROOT, name, &new_inode(Kind::File), &bytes).unwrap().node
        });
        let device = File::options().read(true).write(true).open(&path).unwrap();
        let export = |node, sharing| {
            let borrower = Borrower {
                name: "test".into(),
                devices: duplicates([&device]),
                charge: Box::new(()),
            };
            pool.export(node, 0, bytes.len() as u64, sharing, borrower).unwrap().placed[0].offset
        };
        let (to_read, to_write) = (export(read, None), export(written, Some(Sharing::Exclusive)));
        for (node, name) in [(orphan, b"o"), (forgotten, b"f")] {
            pool.pin(node).unwrap();
            pool.unlink(Node::ROOT, name).unwrap();
        }
        pool.unlink(Node::ROOT, b"r").unwrap();
        keeper.0.lock().unwrap().pinned.insert(orphan.ino);

        for _ in 0..2 {
            if is_planned {
                pool.hand_over().unwrap();
                let error = Pool::open(&devices, &OpenOptions::default()).unwrap_err();
                assert_eq!(error.kind, PoolErrorKind::Busy);
            } else {
                pool.abandon();
            }
            pool = Pool::open(&devices, &options).unwrap();
            assert_eq!(pool.info().recovered, !is_planned);
            pool.inherit_pins(orphan.ino, 2);
            pool.finish_takeover();
            churn(&pool);
            assert!(contents(&pool, orphan) == bytes);
            assert_eq!(pool.stat(forgotten), Err(Errno(libc::ESTALE)));
            assert_eq!(pool.create_snapshot(b"s"), Err(Errno(libc::EBUSY)));
        }
        let mut lent = vec![0; bytes.len()];
        device.read_exact_at(&mut lent, to_read).unwrap();
        assert!(lent == bytes);
        device.write_all_at(b"stored", to_write).unwrap();

        drop(device);
        pool.reclaim_exports();
        assert!(contents(&pool, written).starts_with(b"stored"));
        assert!(keeper.0.lock().unwrap().records.keys().all(|&key| key == 0));
        pool.unpin(orphan, 2);
        pool.unlink(Node::ROOT, b"w").unwrap();
        pool.settle().unwrap();
        assert_eq!(pool.space().free_bytes, empty);
        pool.close().unwrap();
        fsck(&devices).unwrap();
    }
}

#[test]
fn a_receipt_tells_whether_its_operation_survived_a_kill() {
    let mut machine = Rig::PLAIN.formatted_machine(1);
    let keeper = Arc::new(InMemory::default());
    let (trace, ()) = machine.record(|run| {
        let options = OpenOptions { keeper: Some(keeper.clone()), ..run.open_options() };
        let pool = Pool::open(run.devices(), &options).unwrap();
        run.skip_to_here();
        let file = pool.create(Node::ROOT, b"f", &new_inode(Kind::File)).unwrap().node;
        for len in [4096, 100, 9000] {
            let append = WriteFlags { append: true, ..WriteFlags::default() };
            pool.write(file, 0, &vec![1; len], append).unwrap();
        }
        pool.link(file, Node::ROOT, b"g").unwrap();
        let outcomes: Vec<_> =
            keeper.0.lock().unwrap().receipts.iter().map(|it| it.outcome).collect();
        assert_eq!(outcomes[..4], [file.ino, 0, 4096, 4196]);
        pool.abandon();
    });

    let mut seen = BTreeSet::new();
    let outcome = machine.kill(&trace, Search::Everywhere { samples: 0 }, |machine, _| {
        let (_, steps) = machine.record(|run| {
            let options = OpenOptions { keeper: Some(keeper.clone()), ..run.open_options() };
            let pool = Pool::open(run.devices(), &options).context("open")?;
            let size = pool.lookup_stat(Node::ROOT, b"f", false).ok().map(|stat| stat.size);
            let has = |len| size.is_some_and(|size| size >= len);
            let steps =
                [has(0), has(4096), has(4196), has(13196), pool.lookup(Node::ROOT, b"g").is_ok()];
            pool.abandon();
            Ok::<_, String>(steps)
        });
        let (steps, verdicts) = (steps?, &keeper.0.lock().unwrap().verdicts);
        seen.insert(steps);
        (steps[..] == verdicts[..]).then_some(()).ok_or(format!("{steps:?}, but told {verdicts:?}"))
    });
    outcome.unwrap();
    assert_eq!(seen.len(), 6);
}
