//! Many snapshots, and the space that they hold.

use pmfs_core::{Errno, Files, Kind, Node, OpenOptions, PAGE_SIZE, Pool, Protection};

use crate::against_model::{remove_all, settled_space};
use crate::harness::op::new_inode;
use crate::harness::rig::{MIB, fsck, unrecorded_devices};
use crate::harness::search::{must_hold, seed};

const PAGES: usize = 16;

fn options() -> OpenOptions {
    OpenOptions { no_threads: true, ..OpenOptions::default() }
}

/// The number that each page of the file starts with, in the snapshot.
fn versions(pool: &Pool, snapshot: usize) -> [u32; PAGES] {
    let path = [".snapshots", &snapshot.to_string(), "file"];
    let file =
        path.iter().fold(Node::ROOT, |dir, name| pool.lookup(dir, name.as_bytes()).unwrap().0);
    std::array::from_fn(|page| {
        let mut bytes = [0; 4];
        pool.read(file, (page * PAGE_SIZE) as u64, &mut bytes).unwrap();
        u32::from_le_bytes(bytes)
    })
}

fn data_bytes(pool: &Pool) -> u64 {
    pool.settle().unwrap();
    let usage = pool.usage().unwrap();
    usage.data + usage.snapshots
}

#[test]
fn a_thousand_snapshots_keep_their_bytes_and_give_back_exactly_their_own_space() {
    let devices = unrecorded_devices(32 * MIB, Protection::Checksums);
    let mut pool = Pool::open(&devices, &options()).unwrap();
    let empty = must_hold(settled_space(&pool));
    let mut rng = fastrand::Rng::with_seed(seed());
    let file = new_inode(Kind::File);
    let file = pool.create_with(Node::ROOT, b"file", &file, &[0; PAGES * PAGE_SIZE]).unwrap().node;

    let (mut present, mut kept) = ([0u32; PAGES], Vec::new());
    for snapshot in 0..1000 {
        pool.create_snapshot(snapshot.to_string().as_bytes()).unwrap();
        kept.push((snapshot, present));
        for _ in 0..rng.usize(..4) {
            let page = rng.usize(..PAGES);
            present[page] += 1;
            let bytes = present[page].to_le_bytes().repeat(PAGE_SIZE / 4);
            pool.write(file, (page * PAGE_SIZE) as u64, &bytes, Default::default()).unwrap();
        }
    }

    rng.shuffle(&mut kept);
    while let Some((snapshot, held)) = kept.pop() {
        assert_eq!(versions(&pool, snapshot), held, "snapshot {snapshot}");
        let others = || kept.iter().map(|(_, versions)| versions).chain([&present]);
        let own_pages = (0..PAGES).filter(|&page| others().all(|other| other[page] != held[page]));
        let own_bytes = (own_pages.count() * PAGE_SIZE) as u64;
        let name = snapshot.to_string().into_bytes();
        let listed = pool.snapshots().into_iter().find(|listed| listed.name == name).unwrap();
        assert_eq!(listed.exclusive_bytes, own_bytes, "snapshot {snapshot}");

        let before = data_bytes(&pool);
        pool.delete_snapshot(&name).unwrap();
        assert_eq!(before - data_bytes(&pool), own_bytes, "snapshot {snapshot}");
        if kept.len().is_multiple_of(250) {
            pool.close().unwrap();
            must_hold(fsck(&devices));
            let force_recovery = kept.len().is_multiple_of(500);
            pool = Pool::open(&devices, &OpenOptions { force_recovery, ..options() }).unwrap();
        }
    }
    remove_all(&pool, Node::ROOT).unwrap();
    assert_eq!(must_hold(settled_space(&pool)), empty);
}

#[test]
fn snapshots_can_be_deleted_from_a_full_pool() {
    let devices = unrecorded_devices(8 * MIB, Protection::Checksums);
    let pool = Pool::open(&devices, &options()).unwrap();
    let empty = must_hold(settled_space(&pool));
    let file = pool.create(Node::ROOT, b"file", &new_inode(Kind::File)).unwrap().node;
    let fill = |snapshot: usize| {
        pool.write(file, 0, &[snapshot as u8; 4 * PAGE_SIZE], Default::default())?;
        pool.create_snapshot(snapshot.to_string().as_bytes())
    };
    assert_eq!((0..).try_for_each(fill), Err(Errno(libc::ENOSPC)));

    let mut snapshots = pool.snapshots();
    assert!(snapshots.len() > 100);
    fastrand::Rng::with_seed(seed()).shuffle(&mut snapshots);
    snapshots.iter().for_each(|snapshot| pool.delete_snapshot(&snapshot.name).unwrap());
    remove_all(&pool, Node::ROOT).unwrap();
    assert_eq!(must_hold(settled_space(&pool)), empty);
}
