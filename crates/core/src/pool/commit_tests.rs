//! What others can tell while a commit waits at a fence, with DRAM already up to date.

use crate::*;
use parking_lot::Mutex;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// Does something within the commit, as another thread might at that moment.
#[derive(Default)]
struct Meddler {
    at_store: Mutex<Option<Box<dyn FnMut() + Send>>>,
    at_fence: Mutex<Option<Box<dyn FnMut() + Send>>>,
}

impl std::fmt::Debug for Meddler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad("Meddler")
    }
}

impl Tap for Meddler {
    fn store(&self, _: usize, _: u64, _: &[u8], _: bool) {
        self.at_store.lock().iter_mut().for_each(|act| act());
    }

    fn fence(&self, _: Barrier) {
        self.at_fence.lock().iter_mut().for_each(|act| act());
    }
}

type Change = fn(&Pool, Node) -> Result<()>;

const OLD_PAGES: usize = 256;
/// A lone entry, one log and several logs.
const CHANGES: [Change; 3] = [
    |pool, file| pool.write(file, 0, &[2; PAGE_SIZE], WriteFlags::default()).map(drop),
    |pool, file| pool.replace(file, &[2; 3 * PAGE_SIZE]),
    |pool, _| pool.rename(Node::ROOT, b"f", Node::ROOT, b"g", Rename::Replace),
];

fn pool_with_file() -> ([Device; 1], Arc<Meddler>, Pool, Node) {
    let (devices, meddler) =
        ([Device::Memory(Memory::new(32 << 20))], Arc::new(Meddler::default()));
    Pool::format(&devices, &FormatOptions::default()).unwrap();
    let options =
        OpenOptions { tap: Some(meddler.clone()), no_threads: true, ..Default::default() };
    let pool = Pool::open(&devices, &options).unwrap();
    let (new, data) = (NewInode::new(Kind::File, 0o644), vec![1; OLD_PAGES * PAGE_SIZE]);
    let file = pool.create_with(Node::ROOT, b"f", &new, &data).unwrap().node;
    (devices, meddler, pool, file)
}

fn is_changed(pool: &Pool, file: Node) -> bool {
    let mut first = [0];
    pool.read(file, 0, &mut first).unwrap();
    first == [2] || pool.lookup(Node::ROOT, b"g").is_ok()
}

fn failure_of(pool: &Pool) -> Option<Box<dyn FnMut() + Send>> {
    let pool = pool.clone();
    Some(Box::new(move || _ = pool.engine().volume().media.fail("a test says so")))
}

#[test]
fn a_commit_ends_whole_if_the_pool_fails_at_its_fence() {
    for change in CHANGES {
        let (devices, meddler, pool, file) = pool_with_file();
        *meddler.at_fence.lock() = failure_of(&pool);
        assert_eq!(change(&pool, file), Ok(()));
        assert!(is_changed(&pool, file) && pool.is_read_only());
        *meddler.at_fence.lock() = None;
        pool.abandon();
        assert!(is_changed(&Pool::open(&devices, &OpenOptions::default()).unwrap(), file));
    }
}

#[test]
fn a_commit_fails_unseen_if_the_pool_fails_while_it_stores() {
    for change in CHANGES {
        let (_devices, meddler, pool, file) = pool_with_file();
        *meddler.at_store.lock() = failure_of(&pool);
        assert_eq!(change(&pool, file), Err(Errno::EIO));
        assert!(!is_changed(&pool, file));
        *meddler.at_store.lock() = None;
    }
}

#[test]
fn the_inode_stays_locked_and_its_old_pages_taken_until_the_last_fence() {
    for (change, frees_pages) in CHANGES.into_iter().zip([false, true, false]) {
        let (_devices, meddler, pool, file) = pool_with_file();
        let look = move |pool: &Pool| {
            let is_locked = pool.engine().cache().peek(file.ino).unwrap().try_lock().is_none();
            (is_locked, pool.engine().space().free_and_available().0 as usize)
        };
        let (seen, (send, receive)) = (pool.clone(), std::sync::mpsc::channel());
        *meddler.at_fence.lock() = Some(Box::new(move || send.send(look(&seen)).unwrap()));
        change(&pool, file).unwrap();
        *meddler.at_fence.lock() = None;
        let (was_locked, was_free) = receive.iter().last().unwrap();
        let (is_locked, is_free) = look(&pool);
        assert!(was_locked && !is_locked);
        assert_eq!(is_free >= was_free + OLD_PAGES / 2, frees_pages);
    }
}

#[test]
fn a_panic_within_a_commit_makes_the_pool_read_only() {
    let transaction: Change = |pool, _| {
        let transaction = pool.begin()?;
        transaction.unlink(Node::ROOT, b"f").and_then(|()| transaction.commit())
    };
    for change in CHANGES.into_iter().chain([transaction]) {
        let (_devices, meddler, pool, file) = pool_with_file();
        let mut is_first = true;
        *meddler.at_fence.lock() = Some(Box::new(move || assert!(!std::mem::take(&mut is_first))));
        assert!(catch_unwind(AssertUnwindSafe(|| change(&pool, file))).is_err());
        assert!(pool.is_read_only());
    }
}
