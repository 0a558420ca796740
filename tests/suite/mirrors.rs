//! Whatever mkfs and grow have made of a mirror, it survives the loss of any member or says so.

use pmfs_core::*;

const CHUNK: u64 = 128 << 10;
const CAPACITY: u64 = 100 * CHUNK;

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Devices, each with so many chunks in use.
    Add(usize, u64),
    GrowTo(u64),
    GrowBy(u64),
}

const STEPS: [Step; 5] =
    [Step::Add(1, 16), Step::Add(1, 61), Step::Add(2, 19), Step::GrowTo(50), Step::GrowBy(7)];

fn quiet() -> OpenOptions {
    OpenOptions { no_threads: true, ..OpenOptions::default() }
}

fn memory(chunks: u64) -> Device {
    Device::Memory(Memory::new((chunks * CHUNK) as usize))
}

fn contents(file: usize) -> Vec<u8> {
    (0..5 * PAGE_SIZE).map(|at| (at / 7 + file) as u8 | 1).collect()
}

/// Fills the pool with files numbered from `files` on, and returns how many it then has.
fn fill(devices: &[Device], mut files: usize) -> usize {
    let pool = Pool::open(devices, &quiet()).unwrap();
    assert!(!pool.info().recovered);
    let new = NewInode::new(Kind::File, 0o644);
    while pool.create_with(Node::ROOT, files.to_string().as_bytes(), &new, &contents(files)).is_ok()
    {
        files += 1;
    }
    files
}

fn check(devices: &[Device], files: usize, is_mirrored: bool, history: &str) {
    let read_only = OpenOptions { read_only: true, degraded: true, ..quiet() };
    let pool = Pool::open(devices, &read_only).unwrap();
    let (info, usage) = (pool.info(), pool.usage().unwrap());
    let alerts = info.members.iter().any(|member| member.holds_both_copies);
    assert_eq!(alerts, !is_mirrored && devices.len() > 1, "{history}");
    let sizes: u64 = info.members.iter().map(|member| member.size).sum();
    let total = pool.space().total_bytes;
    assert_eq!(total + usage.redundancy + usage.headers + usage.unpaired, sizes, "{history}");
    assert_eq!(info.unpaired_bytes, usage.unpaired);
    drop(pool);
    let report = pmfs_fsck::check(devices, &Default::default(), &mut |_, _| {}).unwrap();
    assert_eq!(report.status, pmfs_fsck::Status::Clean, "{history}: {report}");

    let without = |lost: usize| [&devices[..lost], &devices[lost + 1..]].concat();
    let losses = (0..devices.len()).filter(|_| is_mirrored).map(without);
    for survivors in losses.chain([devices.to_vec()]) {
        let pool = Pool::open(&survivors, &read_only).unwrap();
        for file in 0..files {
            let mut bytes = Vec::new();
            let (node, _) = pool.lookup(Node::ROOT, file.to_string().as_bytes()).unwrap();
            assert!(
                pool.read_to_end(node, &mut bytes).is_ok() && bytes == contents(file),
                "{history}"
            );
        }
    }
}

/// Members that can grow, unless they are given sizes of their own.
fn run(first: &[u64], steps: [Step; 2]) {
    let is_even = first.iter().all(|&chunks| chunks == first[0]);
    let room = |chunks: u64| memory(if is_even { CAPACITY / CHUNK } else { chunks });
    let mut devices: Vec<_> = first.iter().copied().map(room).collect();
    let options = FormatOptions {
        size: is_even.then_some(first[0] * CHUNK),
        protection: Protection::Mirror,
        chunk_size: Some(CHUNK),
        lanes: Some(2),
        ..FormatOptions::default()
    };
    Pool::format(&devices, &options).unwrap();
    let history = format!("{first:?}, then {steps:?}");
    let mut files = fill(&devices, 0);
    for step in steps {
        let (Step::Add(_, chunks) | Step::GrowTo(chunks) | Step::GrowBy(chunks)) = step;
        let added = if let Step::Add(count, _) = step { count } else { 0 };
        let growth = Growth {
            size: Some(chunks * CHUNK),
            is_relative: matches!(step, Step::GrowBy(_)),
            add: (0..added).map(|_| memory(CAPACITY / CHUNK)).collect(),
            force: false,
        };
        match Pool::open(&devices, &quiet()).unwrap().grow(&growth) {
            Ok(()) => devices.extend(growth.add),
            Err(error) => assert!(error.kind == PoolErrorKind::BadSize && added == 0, "{error}"),
        }
        files = fill(&devices, files);
    }
    check(&devices, files, first.len() > 1, &history);

    if first.len() == 1 && devices.len() > 1 {
        let report = Pool::open(&devices, &quiet()).unwrap().remirror(&mut |_, _| true).unwrap();
        assert!(report.moved_bytes > 0, "{history}");
        // The added devices are large enough for every twin unless the first has been lengthened.
        let is_whole = report.unmirrored_bytes == 0;
        assert!(is_whole || steps.iter().any(|step| !matches!(step, Step::Add(..))), "{history}");
        check(&devices, fill(&devices, files), is_whole, &history);
    }
}

#[test]
fn every_sequence_of_mkfs_and_grow_survives_the_loss_of_each_member() {
    for first in [&[20][..], &[20, 20], &[16, 45], &[45, 16], &[17, 17, 17], &[16, 50, 21]] {
        for step in STEPS {
            STEPS.into_iter().for_each(|next| run(first, [step, next]));
        }
    }
}
