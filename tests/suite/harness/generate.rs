//! Random operations over a few names, so that they meet each other often.

use std::ops::Range;
use std::sync::LazyLock;

use pmfs_core::{Allocate, Kind, Rename, SetXattr, Time};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::Union;

use super::op::{ACCESS_ACL, DEFAULT_ACL, Data, Op, Path};
use super::tree::PAGE;

/// Its directory entry takes several cache lines.
const LONG: Path =
    "d/a-name-that-is-much-too-long-to-share-one-cache-line-with-the-header-of-its-entry";
const NAMES: &[Path] = &["a", "b", "c", "d", "e", "d/a", "d/e", "e/a", "d/e/a", LONG];
const FILES: &[Path] = &["a", "a", "a", "a", "b", "b", "d/a", "d/a", "c", "#0", "#1"];
const INODES: &[Path] = &["a", "a", "b", "d/a", "c", "d", "d", "e", "", "#0"];
const SOURCES: &[Path] =
    &["a", "a", "a", "b", "d/a", "#0", ".snapshots/s/a", ".snapshots/t/a", ".snapshots/s/d/a"];
const HANDLES: &[Path] = &["#0", "#0", "#1"];
pub const SNAPSHOTS: &[&str] = &["s", "t", "u"];

/// The files that most workloads start with: one in pages, one inside its log, and one with both.
pub fn fixture() -> Vec<Op> {
    vec![
        Op::CreateWith("a", Data(3 * PAGE as usize, 1)),
        Op::CreateWith("b", Data(100, 2)),
        Op::Create("d", Kind::Directory),
        Op::CreateWith("d/a", Data(5000, 3)),
        Op::Write("d/a", 4090, Data(20, 4)),
    ]
}

/// Operations that belong together, such as mapping, storing and unmapping.
pub type Phrase = BoxedStrategy<Vec<Op>>;

/// Up to `phrases` phrases, drawn with the given weights.
pub fn ops(mix: Vec<(u32, Phrase)>, phrases: usize) -> Phrase {
    vec(Union::new_weighted(mix), 0..=phrases).prop_map(|phrases| phrases.concat()).boxed()
}

/// Every feature, each about as often as it deserves.
pub fn everything() -> Vec<(u32, Phrase)> {
    vec![
        (10, writes()),
        (5, extents()),
        (8, names()),
        (4, attributes()),
        (3, reads()),
        (2, handles()),
        (2, transactions()),
        (4, snapshots()),
        (1, rollbacks()),
        (1, maps()),
        (3, cleaning()),
        (1, bursts()),
        (2, restarts()),
    ]
}

pub fn in_order(phrases: Vec<Phrase>) -> Phrase {
    phrases.prop_map(|phrases| phrases.concat()).boxed()
}

pub fn just(op: Op) -> Phrase {
    one(Just(op))
}

fn one(op: impl Strategy<Value = Op> + 'static) -> Phrase {
    op.prop_map(|op| vec![op]).boxed()
}

fn offset() -> impl Strategy<Value = u64> {
    prop_oneof![
        12 => (0..5u64).prop_map(|page| page * PAGE),
        12 => 0..4 * PAGE,
        4 => 0..200u64,
        2 => (1..4u64, 1..70u64).prop_map(|(page, before)| page * PAGE - before),
        1 => (60..70u64).prop_map(|page| page * PAGE),
        1 => (0..2 * PAGE).prop_map(|offset| (1 << 50) - PAGE + offset),
    ]
}

fn length() -> impl Strategy<Value = usize> {
    prop_oneof![
        6 => 1..64usize,
        4 => 64..1200usize,
        5 => (1..4usize).prop_map(|pages| pages * PAGE as usize),
        4 => 1200..14_000usize,
        1 => 14_000..70_000usize,
    ]
}

fn data() -> impl Strategy<Value = Data> {
    (length(), any::<u8>().no_shrink()).prop_map(|(len, seed)| Data(len, seed))
}

fn range() -> impl Strategy<Value = Range<u64>> {
    (offset(), length()).prop_map(|(start, len)| start..start + len as u64)
}

fn write() -> impl Strategy<Value = Op> {
    let file = || select(FILES);
    prop_oneof![
        8 => (file(), offset(), data()).prop_map(|(f, at, data)| Op::Write(f, at, data)),
        4 => (file(), data()).prop_map(|(f, data)| Op::Append(f, data)),
        3 => (file(), offset()).prop_map(|(f, size)| Op::Truncate(f, size)),
        1 => (file(), data()).prop_map(|(f, data)| Op::Replace(f, data)),
        1 => (file(), offset(), data()).prop_map(|(f, at, data)| Op::WriteSync(f, at, data)),
    ]
}

pub fn writes() -> Phrase {
    let batch = (select(FILES), vec((offset(), data()), 1..4), proptest::option::of(offset()));
    one(prop_oneof![
        12 => write(),
        1 => batch.prop_map(|(file, writes, size)| Op::WriteBatch(file, writes, size)),
    ])
}

/// Enough small changes to one inode to carry its log into further segments.
pub fn bursts() -> Phrase {
    let burst = |(kind, count, len, stride): (u8, u8, usize, u64)| {
        let step = |n: u8| match kind {
            0 => Op::Append("a", Data(len, n)),
            1 => Op::Write("a", u64::from(n) * stride % (3 * PAGE), Data(len, n)),
            2 => Op::WriteSync("b", u64::from(n % 3) * PAGE, Data(PAGE as usize, n)),
            3 => Op::SetXattr("a", "user.x", Data(len, n), SetXattr::Any),
            _ if n.is_multiple_of(2) => Op::Create(LONG, Kind::File),
            _ => Op::Unlink(LONG),
        };
        (0..count).map(step).collect()
    };
    (0..5u8, 4..70u8, 1..600usize, 0..900u64).prop_map(burst).boxed()
}

/// Appends to a short file and changes to what they wrote, alone or in a transaction.
pub fn small_steps() -> Phrase {
    let step = || {
        let data = || (1..400usize, any::<u8>()).prop_map(|(len, seed)| Data(len, seed));
        prop_oneof![
            6 => data().prop_map(|data| Op::Append("b", data)),
            3 => (0..1000u64, data()).prop_map(|(offset, data)| Op::Write("b", offset, data)),
            1 => (0..1000u64).prop_map(|size| Op::Truncate("b", size)),
        ]
    };
    let together = || vec(step(), 1..4);
    let batch = (0..1000u64, 1..100usize)
        .prop_map(|(offset, len)| Op::WriteBatch("b", vec![(offset, Data(len, 9))], None));
    let any = prop_oneof![
        12 => step(),
        2 => batch,
        2 => together().prop_map(Op::Commit),
        1 => together().prop_map(Op::Abort),
    ];
    vec(any, 1..16).prop_map(|steps| [vec![Op::Truncate("b", 0)], steps].concat()).boxed()
}

/// Writes and holes that can be longer than a chunk or a lane's batch, over a few shared pages.
pub fn long_runs() -> Phrase {
    let run =
        || (0..20u64, 1..90u64).prop_map(|(first, pages)| first * PAGE..(first + pages) * PAGE);
    let write = |(run, seed): (Range<u64>, u8)| {
        Op::Write("a", run.start, Data((run.end - run.start) as usize, seed))
    };
    let share = |page: u64| Op::Copy("a", page * PAGE..(page + 2) * PAGE, "b", 0);
    one(prop_oneof![
        4 => (run(), any::<u8>().no_shrink()).prop_map(write),
        2 => (0..100u64).prop_map(share),
        1 => run().prop_map(|run| Op::Allocate("a", run, Allocate::Punch)),
    ])
}

pub fn extents() -> Phrase {
    let how = select(vec![
        Allocate::Punch,
        Allocate::Punch,
        Allocate::Reserve { keep_size: false },
        Allocate::Reserve { keep_size: true },
        Allocate::Zero { keep_size: false },
        Allocate::Zero { keep_size: true },
    ]);
    let copy = |(from, range, to, page, skew): (Path, Range<u64>, Path, u64, u64)| {
        let at = page * PAGE + (range.start + skew) % PAGE;
        Op::Copy(from, range, to, at)
    };
    let skew = select(&[0, 0, 0, 77][..]);
    one(prop_oneof![
        (select(FILES), range(), how).prop_map(|(file, range, how)| Op::Allocate(file, range, how)),
        (select(SOURCES), range(), select(FILES), 0..5u64, skew).prop_map(copy),
    ])
}

fn name_change() -> impl Strategy<Value = Op> {
    use Kind::{BlockDevice, CharDevice, Directory, Fifo, File, Socket, Symlink};
    let name = || select(NAMES);
    let kind = select(&[File, File, File, Symlink, Fifo, Socket, CharDevice, BlockDevice][..]);
    let dir = || select(&["d", "e", "d/e", "c"][..]);
    let whiteout = Rename::Whiteout { replace: true, uid: 5, gid: 6 };
    let how = prop_oneof![
        4 => Just(Rename::Replace),
        3 => select(vec![Rename::NoReplace, Rename::Exchange, Rename::Exchange, whiteout]),
    ];
    prop_oneof![
        2 => (name(), kind).prop_map(|(path, kind)| Op::Create(path, kind)),
        4 => (name(), data()).prop_map(|(path, data)| Op::CreateWith(path, data)),
        2 => dir().prop_map(|path| Op::Create(path, Directory)),
        3 => (select(FILES), name()).prop_map(|(from, to)| Op::Link(from, to)),
        3 => name().prop_map(Op::Unlink),
        1 => dir().prop_map(Op::RemoveDir),
        6 => (name(), name(), how).prop_map(|(from, to, how)| Op::Rename(from, to, how)),
    ]
}

pub fn names() -> Phrase {
    one(name_change())
}

fn set_attribute() -> impl Strategy<Value = Op> {
    let inode = || select(INODES);
    let time = (select(&[-(1i64 << 33), 0, 1 << 33][..]), 0..1_000_000_000u32);
    prop_oneof![
        (inode(), select(&[0o600, 0o2775, 0o6755, 0o1777][..])).prop_map(|(i, m)| Op::Chmod(i, m)),
        (inode(), 0..70_000u32).prop_map(|(inode, id)| Op::Chown(inode, id)),
        (inode(), time).prop_map(|(i, (seconds, nanos))| Op::SetTimes(i, Time { seconds, nanos })),
    ]
}

pub fn attributes() -> Phrase {
    let (inode, name) = (|| select(INODES), || select(&["user.x", "trusted.y"][..]));
    let value = prop_oneof![6 => 0..300usize, 2 => 300..9000usize, 1 => Just(65_536)];
    let how = select(&[SetXattr::Any, SetXattr::Any, SetXattr::Create, SetXattr::Replace][..]);
    let set = |(inode, name, len, how)| Op::SetXattr(inode, name, Data(len, len as u8), how);
    one(prop_oneof![
        4 => set_attribute(),
        4 => (inode(), name(), value, how).prop_map(set),
        1 => (inode(), name()).prop_map(|(inode, name)| Op::RemoveXattr(inode, name)),
        2 => (inode(), select(&[ACCESS_ACL, DEFAULT_ACL][..])).prop_map(|(i, n)| Op::SetAcl(i, n)),
        1 => select(FILES).prop_map(Op::ReadWithRelatime),
    ])
}

fn read() -> impl Strategy<Value = Op> {
    (select(FILES), range()).prop_map(|(file, range)| Op::Read(file, range))
}

pub fn reads() -> Phrase {
    one(prop_oneof![
        read(),
        (select(SOURCES), range()).prop_map(|(file, range)| Op::Borrow(file, range)),
        (select(FILES), range()).prop_map(|(file, range)| Op::MapToRead(file, range)),
        select(SOURCES).prop_map(Op::FindData),
    ])
}

pub fn handles() -> Phrase {
    let handle = || select(HANDLES);
    let orphan = |(path, handle)| vec![Op::Open(path, handle), Op::Unlink(path)];
    prop_oneof![
        one((select(NAMES), handle()).prop_map(|(path, handle)| Op::Open(path, handle))),
        (select(&["a", "b", "d/a"][..]), handle()).prop_map(orphan),
        one(handle().prop_map(Op::OpenUnnamed)),
        one(handle().prop_map(Op::Close)),
        one((handle(), data()).prop_map(|(handle, data)| Op::Append(handle, data))),
    ]
    .boxed()
}

/// A new file takes the slot of one that has just ended.
pub fn successions() -> Phrase {
    let phrase = |(path, data)| vec![Op::Unlink(path), Op::Settle, Op::CreateWith("c", data)];
    (select(&["a", "b", "d/a"][..]), data()).prop_map(phrase).boxed()
}

pub fn transactions() -> Phrase {
    let steps = || {
        vec(prop_oneof![5 => write(), 5 => name_change(), 1 => set_attribute(), 2 => read()], 1..7)
    };
    one(prop_oneof![4 => steps().prop_map(Op::Commit), 1 => steps().prop_map(Op::Abort)])
}

pub fn snapshots() -> Phrase {
    one(prop_oneof![
        3 => select(SNAPSHOTS).prop_map(Op::Snapshot),
        2 => select(SNAPSHOTS).prop_map(Op::DeleteSnapshot),
    ])
}

pub fn rollbacks() -> Phrase {
    one(select(SNAPSHOTS).prop_map(Op::Rollback))
}

pub fn maps() -> Phrase {
    let store = || (0..3 * PAGE as usize, (1..300usize, any::<u8>()).prop_map(|(n, s)| Data(n, s)));
    let meanwhile = prop_oneof![
        3 => store().prop_map(|(at, data)| Op::Store(at, data)),
        3 => store().prop_map(|(at, data)| Op::StoreNonTemporal(at, data)),
        2 => select(vec![Op::Clean("a"), Op::Unlink("a"), Op::Scrub, Op::Snapshot("s"), Op::Kill]),
    ];
    let phrase = |(file, start, len, meanwhile, (at, data)): (_, u64, u64, Vec<_>, _)| {
        [vec![Op::Map(file, start..start + len)], meanwhile, vec![Op::StoreAndUnmap(at, data)]]
            .concat()
    };
    let start = select(&[0, 0, 0, 50, PAGE][..]);
    (select(FILES), start, 1..3 * PAGE, vec(meanwhile, 0..3), store()).prop_map(phrase).boxed()
}

pub fn syncs() -> Phrase {
    one(select(FILES).prop_map(Op::Sync))
}

pub fn cleaning() -> Phrase {
    one(prop_oneof![
        6 => select(INODES).prop_map(Op::Clean),
        2 => Just(Op::Settle),
        1 => Just(Op::Scrub),
        1 => defrag(),
    ])
}

fn defrag() -> impl Strategy<Value = Op> {
    select(vec![None, None, Some("a"), Some("")]).prop_map(Op::Defrag)
}

pub fn defrags() -> Phrase {
    one(defrag())
}

/// So many changes to "a" or "d" that outlast one another that cleaning it takes several pieces.
pub fn long_logs() -> Phrase {
    static NAMES: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..60).map(|n| format!("d/{n:0250}")).collect());
    let step = |kind: u8, n: u8| {
        let (name, page) = (NAMES[usize::from(n) % NAMES.len()].as_str(), u64::from(n) * 3 * PAGE);
        let xattr = ["user.x", "user.y", "trusted.y", "user.z"][usize::from(n % 4)];
        match (kind, n % 5) {
            (0, 0) => Op::Unlink(name),
            (0, _) => Op::Link("b", name),
            (1, 0) => Op::Chmod("d", 0o700 | u32::from(n % 8)),
            (1, 1) => Op::RemoveDir(name),
            (1, _) => Op::Create(name, Kind::Directory),
            (2, 0) => Op::RemoveXattr("a", xattr),
            (2, _) => Op::SetXattr("a", xattr, Data(usize::from(n) * 13, n), SetXattr::Any),
            (_, 0) => Op::Allocate("a", page..page + 9 * PAGE, Allocate::Punch),
            (_, 1) => Op::Copy("d/a", 0..PAGE, "a", page),
            _ => Op::Write("a", page / 3 + 100, Data(700, n)),
        }
    };
    let phrase =
        move |(kind, picks): (u8, Vec<u8>)| picks.into_iter().map(|n| step(kind, n)).collect();
    (0..4u8, vec(any::<u8>(), 20..70)).prop_map(phrase).boxed()
}

/// Leaves the pages of "a" strewn over several chunks, between holes.
pub fn ageing() -> Phrase {
    let phrase = |pages: Vec<u64>| {
        let write = |(file, page)| Op::Write(file, page * PAGE, Data(PAGE as usize, page as u8));
        let writes =
            pages.into_iter().flat_map(|page| [("a", page), ("b", page), ("b", 40 + page)]);
        writes.map(write).chain([Op::Truncate("b", 100)]).collect()
    };
    vec(0..40u64, 10..30).prop_map(phrase).boxed()
}

pub fn restarts() -> Phrase {
    one(select(vec![Op::Reopen, Op::Kill]))
}
