//! The heap stays within the cache's budget. A program of its own, so that it can count all of it.

#![allow(unsafe_code, clippy::unwrap_used)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use pmfs::{OpenOptions, Pmfs, PoolOptions};
use tempfile::TempDir;

const MIB: u64 = 1 << 20;
const CACHE: u64 = 4 * MIB;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// A pool's place. Only one exists at a time.
struct Site {
    dir: TempDir,
    _alone: MutexGuard<'static, ()>,
}

impl Site {
    fn with(size: u64, fill: impl FnOnce(&Pmfs)) -> Site {
        static ALONE: Mutex<()> = Mutex::new(());
        let site = Site { _alone: ALONE.lock(), dir: tempfile::tempdir_in("/dev/shm").unwrap() };
        fill(&Pmfs::create(site.dir.path().join("pool"), size).unwrap());
        site
    }

    /// The most that opening the pool and doing `work` add to the heap.
    fn peak(&self, cache: u64, work: impl FnOnce(&Pmfs)) -> u64 {
        let before = LIVE.load(Relaxed);
        PEAK.store(before, Relaxed);
        work(&PoolOptions::new().cache(cache).open(self.dir.path().join("pool")).unwrap());
        (PEAK.load(Relaxed) - before) as u64
    }
}

#[test]
fn walking_changing_scrubbing_and_recovering_many_files_stays_within_the_budget() {
    let paths = || (0..150_000).map(|file| format!("/{}/{file}", file / 1000));
    let site = Site::with(320 * MIB, |fs| {
        (0..150).for_each(|dir| fs.create_dir(format!("/{dir}")).unwrap());
        paths().for_each(|path| fs.write(&path, &path).unwrap());
    });
    let tour = |fs: &Pmfs| {
        paths().for_each(|path| assert_eq!(fs.read(&path).unwrap(), path.as_bytes()));
        paths().step_by(50).for_each(|path| fs.write(&path, &path).unwrap());
        assert!(fs.usage().unwrap().metadata > 0);
        assert!(fs.scrub().unwrap().damaged.is_empty());
        fs.core().abandon();
    };
    let peaks = [site.peak(CACHE, tour), site.peak(CACHE, tour), site.peak(u64::MAX, tour)];
    assert!(peaks[0].max(peaks[1]) < 3 * CACHE && peaks[2] > 6 * CACHE, "{peaks:?}");
}

#[test]
fn a_large_file_in_many_snapshots_stays_within_the_budget() {
    let site = Site::with(320 * MIB, |fs| {
        fs.create_file("/big").unwrap().allocate(0, 256 * MIB).unwrap();
        (0..100).for_each(|name| fs.create_snapshot(name.to_string()).unwrap());
    });
    let paths = || (0..100).map(|name| format!("/.snapshots/{name}/big"));
    let stats = site.peak(u64::MAX, |fs| {
        paths().for_each(|path| assert_eq!(fs.metadata(path).unwrap().blocks() * 512, 256 * MIB));
    });
    let reads = site.peak(CACHE, |fs| {
        paths().for_each(|path| fs.open_file(path).unwrap().read_exact_at(&mut [1], MIB).unwrap());
    });
    assert!(stats < CACHE && reads < 3 * CACHE, "{stats} for stat, {reads} for reads");
}

#[test]
fn a_scattered_page_costs_at_most_256_bytes() {
    const PAGES: u64 = 10_000;
    for span in [1 << 28, 1 << 32, 1 << 40, 1 << 60] {
        let site = Site::with(64 * MIB, |fs| drop(fs.create_file("/f")));
        let scatter = |pages: u64| {
            site.peak(u64::MAX, |fs| {
                let (file, mut rng) = (
                    OpenOptions::new().write(true).open(fs, "/f").unwrap(),
                    fastrand::Rng::with_seed(1),
                );
                (0..pages)
                    .for_each(|_| file.write_all_at(&[1; 4096], rng.u64(..span) & !4095).unwrap());
            })
        };
        let base = scatter(1);
        let each = (scatter(PAGES) - base) / PAGES;
        assert!((8..=256).contains(&each), "{each} bytes for a page among {span}");
    }
}
