//! A 4 KiB random write and read through the library, each beside the raw copy.
//!
//! Run it with `cargo bench -p pmfs-bench`.
#![allow(missing_docs)]

use anyhow::Result;
use criterion::{Criterion, Throughput};
use pmfs::Pmfs;
use pmfs_bench::{Libpmem, RawMapping};
use std::hint::black_box;
use std::os::unix::fs::FileExt;

const PAGE: usize = 4096;

#[repr(align(4096))]
struct Page([u8; PAGE]);

fn main() -> Result<()> {
    // `cargo test --benches` runs each routine once, without this argument.
    let is_timed = std::env::args().any(|argument| argument == "--bench");
    let working_set: usize = if is_timed { 1 << 30 } else { 16 << 20 };

    let scratch = tempfile::tempdir_in("/dev/shm")?;
    let fs = Pmfs::create(scratch.path().join("pool"), 2 * working_set as u64)?;
    fs.core().wait_for_prefault();
    let file = fs.create_file("/file")?;
    let piece = vec![1; 2 << 20];
    for offset in (0..working_set).step_by(piece.len()) {
        file.write_all_at(&piece, offset as u64)?;
    }
    let raw_path = scratch.path().join("raw");
    std::fs::File::create(&raw_path)?.set_len(working_set as u64)?;
    let mut mapping = RawMapping::new(&raw_path, working_set)?;
    let raw = mapping.bytes();
    raw.fill(1);
    // Both stay mapped, and Ctrl-C now leaves nothing behind.
    scratch.close()?;

    let mut rng = fastrand::Rng::with_seed(0);
    let mut next_offset = || rng.usize(..working_set / PAGE) * PAGE;
    let mut page = Box::new(Page([1; PAGE]));
    let mut criterion = Criterion::default().configure_from_args();

    // Reads go first, while the file is still laid out as the raw mapping is.
    let mut reads = criterion.benchmark_group("read-4k");
    reads.throughput(Throughput::Bytes(PAGE as u64));
    reads.bench_function("pmfs", |bencher| {
        bencher.iter(|| file.read_exact_at(&mut page.0, next_offset() as u64).expect("a read"));
    });
    reads.bench_function("memcpy", |bencher| {
        bencher.iter(|| black_box(&mut page.0).copy_from_slice(&raw[next_offset()..][..PAGE]));
    });
    reads.finish();

    let mut writes = criterion.benchmark_group("write-4k");
    writes.throughput(Throughput::Bytes(PAGE as u64));
    writes.bench_function("pmfs", |bencher| {
        bencher.iter(|| file.write_all_at(&page.0, next_offset() as u64).expect("a write"));
    });
    match Libpmem::load() {
        Ok(libpmem) => {
            writes.bench_function("libpmem", |bencher| {
                bencher
                    .iter(|| libpmem.copy_and_persist(&mut raw[next_offset()..][..PAGE], &page.0));
            });
        }
        Err(error) => eprintln!("SKIPPED write-4k/libpmem, which needs libpmem: {error}"),
    }
    writes.finish();
    criterion.final_summary();
    Ok(())
}
