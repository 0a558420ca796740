//! What is received or restored equals the snapshot, and no stream can harm the receiver.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use pmfs_core::{Device, Files, Kind, Node, Pool, PoolErrorKind, Protection, SNAPSHOTS_DIR};
use pmfs_core::{OpenOptions, PoolError, SendOptions, Time};
use proptest::collection::vec;
use twox_hash::XxHash3_64;

use crate::harness::driver::Driver;
use crate::harness::generate::{self, fixture, just};
use crate::harness::op::{ACCESS_ACL, Data, Op};
use crate::harness::rig::{Context, MIB, Rig, fsck, unrecorded_devices};
use crate::harness::search::{must_hold, search, seed, setting};
use crate::harness::session::Session;
use crate::harness::tree::{PAGE, Tree, data_ranges};

const NIGHTS: [&str; 4] = ["n0", "n1", "n2", "n3"];

/// A tree without what is particular to its pool.
#[derive(PartialEq)]
struct Likeness {
    tree: Tree,
    /// For each path, the first that leads to the same inode, and where the file has data.
    structure: BTreeMap<String, (String, Vec<Range<u64>>)>,
}

impl Likeness {
    fn of(pool: &Pool, snapshot: Option<&str>) -> Result<Self, String> {
        let find = |top, names: &[&[u8]]| {
            let step = |dir, name: &&[u8]| pool.lookup(dir, name).map(|(node, _)| node);
            names.iter().filter(|name| !name.is_empty()).try_fold(top, step).context("lookup")
        };
        let top = match snapshot {
            Some(name) => find(Node::ROOT, &[SNAPSHOTS_DIR, name.as_bytes()])?,
            None => Node::ROOT,
        };
        let (mut tree, mut structure, mut firsts) =
            (Tree::default(), BTreeMap::new(), HashMap::new());
        tree.walk(pool, String::new(), top)?;
        for (path, entry) in &mut tree.0 {
            let node = find(top, &path.split('/').map(str::as_bytes).collect::<Vec<_>>())?;
            let stat = &mut Rc::make_mut(entry).stat;
            let data = if stat.kind == Kind::File { data_ranges(pool, node) } else { Ok(vec![]) };
            let first = firsts.entry(node).or_insert(path.clone()).clone();
            structure.insert(path.clone(), (first, data.context("seek")?));
            (stat.node, stat.blocks) = (Node::ROOT, 0);
        }
        Ok(Self { tree, structure })
    }

    /// Without the times that restoring sets, or leaves alone.
    fn timeless(mut self) -> Self {
        for entry in self.tree.0.values_mut() {
            let stat = &mut Rc::make_mut(entry).stat;
            [stat.accessed, stat.changed, stat.born] = [Time { seconds: 0, nanos: 0 }; 3];
        }
        self
    }

    fn compare(&self, found: &Self) -> Result<(), String> {
        self.tree.compare(&found.tree)?;
        let mut pairs = self.structure.iter().zip(&found.structure);
        pairs.find(|(ours, theirs)| ours != theirs).map_or(Ok(()), |pair| Err(format!("{pair:?}")))
    }
}

/// A pool that nothing records.
pub struct Spare {
    pub devices: Vec<Device>,
    pub pool: Pool,
}

impl Spare {
    pub fn new(size: usize) -> Self {
        let devices = unrecorded_devices(size, Protection::Checksums);
        Self { pool: Pool::open(&devices, &OpenOptions::default()).unwrap(), devices }
    }

    pub fn with(size: usize, ops: &[Op]) -> Self {
        let spare = Self::new(size);
        spare.apply(ops);
        spare
    }

    #[track_caller]
    pub fn apply(&self, ops: &[Op]) {
        let mut driver = Driver::new(self.pool.clone());
        ops.iter().for_each(|op| _ = driver.apply(op).unwrap_or_else(|it| panic!("{op:?}: {it}")));
    }

    /// Stops the pool, has fsck judge it, and opens it again.
    pub fn check(&mut self, crashes: bool) -> Result<(), String> {
        if crashes {
            self.pool.abandon();
        }
        self.pool.close().context("close")?;
        fsck(&self.devices)?;
        self.pool = Pool::open(&self.devices, &OpenOptions::default()).context("open")?;
        Ok(())
    }

    fn receive(&self, mut stream: &[u8]) -> Result<(), PoolError> {
        self.pool.receive(&mut stream, &mut |_, _| true).map(drop)
    }
}

pub fn stream(pool: &Pool, snapshot: &str, base: Option<&str>, resume: Option<String>) -> Vec<u8> {
    let options = SendOptions { snapshot: snapshot.into(), base: base.map(Into::into), resume };
    let mut stream = Vec::new();
    pool.send(&options, &mut stream, &mut |_, _| true).unwrap();
    stream
}

fn send_each_night(session: &mut Session<'_>, days: &[Vec<Op>]) -> Result<(), String> {
    let (mut follower, mut base) = (Spare::new(24 * MIB), None);
    session.apply_all(&fixture())?;
    for (ops, night) in days.iter().zip(NIGHTS) {
        session.apply_all(ops)?;
        session.apply(&Op::Snapshot(night))?;
        let sent = Likeness::of(session.pool(), Some(night))?;
        let mut fresh = Spare::new(24 * MIB);
        for (receiver, base) in [(&mut follower, base.replace(night)), (&mut fresh, None)] {
            let what = format!("{night} from {base:?}");
            receiver.receive(&stream(session.pool(), night, base, None)).context(&what)?;
            sent.compare(&Likeness::of(&receiver.pool, None)?).context(&what)?;
            clean_every_log(&receiver.pool).context(&what)?;
            receiver.check(ops.len() % 2 == 0).context(&what)?;
            sent.compare(&Likeness::of(&receiver.pool, Some(night))?).context(&what)?;
        }
    }
    for night in NIGHTS.into_iter().take(days.len()) {
        let then = Likeness::of(session.pool(), Some(night))?;
        then.compare(&Likeness::of(&follower.pool, Some(night))?).context("an old night")?;
        follower.pool.restore(night.as_bytes(), b"/", &mut |_, _| true).context("restore")?;
        then.timeless().compare(&Likeness::of(&follower.pool, None)?.timeless()).context(night)?;
    }
    clean_every_log(&follower.pool).and_then(|()| follower.check(false))
}

fn clean_every_log(pool: &Pool) -> Result<(), String> {
    let mut present = Tree::default();
    present.walk(pool, String::new(), Node::ROOT)?;
    present.0.values().try_for_each(|entry| pool.clean_log(entry.stat.node)).context("cleaning")
}

#[test]
fn random_histories_arrive_whole_in_full_and_in_increments() {
    let rig = Rig { member_size: 16 * MIB, thread_per_op: false, ..Rig::PLAIN };
    let mut mix = generate::everything();
    mix.extend(NIGHTS.map(|night| (1, just(Op::Rollback(night)))));
    mix.extend([(10, generate::names()), (5, generate::extents())]);
    let mut spare = None;
    let operations = setting("PMFS_OPERATIONS").unwrap_or(6000);
    must_hold(search(vec(generate::ops(mix, 20), 1..=NIGHTS.len()), operations, true, |days| {
        let mut machine = spare.take().unwrap_or_else(|| rig.formatted_machine(seed()));
        machine.branch(|machine| {
            machine.run(|run| send_each_night(&mut Session::open(run, rig)?, days))
        })?;
        spare = Some(machine);
        Ok(days.iter().map(|ops| ops.len() as u64).sum())
    }));
}

/// A sender with the snapshots `old` and `new`, between which every kind of thing has changed.
pub fn sender() -> Spare {
    let sender = Spare::with(16 * MIB, &fixture());
    sender.apply(&[
        Op::Create("e", Kind::Directory),
        Op::Snapshot("old"),
        Op::Write("a", PAGE, Data(2 * PAGE as usize, 9)),
        Op::Create("e/copy", Kind::File),
        Op::Copy("d/a", 0..PAGE, "e/copy", 0),
        Op::Link("a", "e/link"),
        Op::Unlink("b"),
        Op::Create("b", Kind::Symlink),
        Op::Rename("d", "e/d", pmfs_core::Rename::Replace),
        Op::SetAcl("e", ACCESS_ACL),
        Op::Snapshot("new"),
    ]);
    sender
}

/// The records and the pages of each frame, as `docs/backups.md` lays them out.
fn frames(stream: &[u8]) -> Vec<[Vec<u8>; 2]> {
    let (mut rest, mut frames) = (&stream[20..], Vec::new());
    while !rest.is_empty() {
        let mut take = |len: usize| rest.split_off(..len).unwrap().to_vec();
        let [bytes, pages] =
            [(); 2].map(|()| u32::from_le_bytes(take(4).try_into().unwrap()) as usize);
        frames.push([take(bytes), take(pages * PAGE as usize)]);
        take(8);
    }
    frames
}

fn framed(start: &[u8], frames: &[[Vec<u8>; 2]]) -> Vec<u8> {
    let (mut stream, mut digest) = (start[..20].to_vec(), 0);
    for [records, pages] in frames {
        let lengths = [records.len() as u32, (pages.len() as u64 / PAGE) as u32]
            .map(u32::to_le_bytes)
            .concat();
        for part in [&lengths, records, pages] {
            digest = XxHash3_64::oneshot_with_seed(digest, part);
            stream.extend(part);
        }
        stream.extend(digest.to_le_bytes());
    }
    stream
}

#[test]
fn a_stream_that_is_cut_off_or_damaged_is_refused_and_changes_nothing() {
    let (sender, mut receiver) = (sender(), Spare::new(8 * MIB));
    receiver.receive(&stream(&sender.pool, "old", None, None)).unwrap();
    let (good, before) =
        (stream(&sender.pool, "new", Some("old"), None), Tree::observe(&receiver.pool).unwrap());
    let ends = (0..good.len()).filter(|at| *at < 600 || at % 97 == 0 || good.len() - at < 40);
    for at in ends {
        let mut damaged = good.clone();
        damaged[at] ^= 1 << (at % 8);
        assert!(receiver.receive(&good[..at]).unwrap_err().to_string().contains("cut off"), "{at}");
        let kind = receiver.receive(&damaged).expect_err(&format!("byte {at}")).kind;
        assert!(
            matches!(kind, PoolErrorKind::Stream | PoolErrorKind::NewerFormat),
            "{at}: {kind:?}"
        );
    }
    must_hold(receiver.check(false).and_then(|()| before.compare(&Tree::observe(&receiver.pool)?)));
    receiver.receive(&good).unwrap();
}

#[test]
fn no_records_under_a_right_digest_can_harm_the_receiver() {
    let (sender, mut random) = (sender(), fastrand::Rng::with_seed(seed()));
    let streams = [("old", None), ("new", None), ("new", Some("old"))]
        .map(|(name, base)| stream(&sender.pool, name, base, None));
    assert!(framed(&streams[2], &frames(&streams[2])) == streams[2]);
    let mut accepted = 0;
    let cases = setting("PMFS_OPERATIONS").unwrap_or(6000) / 3;
    for case in 0..cases {
        let (mut receiver, good) = (Spare::new(4 * MIB), &streams[1 + case as usize % 2]);
        if case % 2 == 1 {
            receiver.receive(&streams[0]).unwrap();
        }
        let mut frames = frames(good);
        let records = &mut frames[usize::from(random.u8(..16) > 0)][0];
        for _ in 0..random.usize(1..3) {
            let (at, other) = (random.usize(..records.len()), random.usize(..records.len()));
            let span = |at: usize, len: usize| at..records.len().min(at + len);
            match random.u8(..8) {
                0 => records[at] = random.u8(..),
                1 | 2 => records[at] = random.u8(..8),
                3 => records[at] = records[at].wrapping_add([1, 255][other % 2]),
                4 => records[at] = records[other],
                5 => drop(
                    records.splice(at..=at, [255; 9].into_iter().take(other % 9 + 1).chain([1])),
                ),
                6 => drop(records.drain(span(at.max(1), other % 60))),
                _ => {
                    let piece = records[span(other, random.usize(..90))].to_vec();
                    drop(records.splice(at..at, piece));
                }
            }
        }
        let before = Tree::observe(&receiver.pool).unwrap();
        let verdict = pmfs_sim::catch_panic(|| {
            let outcome = receiver.receive(&framed(good, &frames));
            let after = Tree::observe(&receiver.pool)?;
            match outcome {
                Ok(()) => accepted += 1,
                Err(error) => before.compare(&after).context(&error.to_string())?,
            }
            clean_every_log(&receiver.pool)?;
            receiver.check(case % 4 < 2)?;
            after.compare(&Tree::observe(&receiver.pool)?)
        });
        must_hold(verdict.context(&format!("case {case}")));
    }
    assert!((cases / 20..cases * 9 / 10).contains(&accepted), "{accepted} of {cases} were taken");
}

#[test]
fn an_interrupted_transfer_resumes_after_a_crash_and_sends_only_the_rest() {
    let sender = Spare::with(32 * MIB, &[Op::CreateWith("a", Data(8 * MIB, 1)), Op::Snapshot("s")]);
    let (mut receiver, whole) = (Spare::new(16 * MIB), stream(&sender.pool, "s", None, None));
    let free = receiver.pool.space().free_bytes;
    receiver.receive(&whole[..3 * MIB]).unwrap_err();
    receiver.pool.abort_receive().unwrap();
    assert_eq!(receiver.pool.resume_token(), Ok(None));
    receiver.pool.settle().unwrap();
    assert!(free - receiver.pool.space().free_bytes < 64 << 10);

    let refusal = receiver.receive(&whole[..13 * MIB / 2]).unwrap_err().to_string();
    must_hold(receiver.check(true));
    let token = receiver.pool.resume_token().unwrap().unwrap();
    assert!(refusal.contains(&token), "{refusal}");
    let rest = stream(&sender.pool, "s", None, Some(token));
    assert!(rest.len() < 21 * MIB / 10, "{}", rest.len());
    assert!(
        Spare::new(16 * MIB).receive(&rest).unwrap_err().to_string().contains("without a token")
    );
    receiver.receive(&rest).unwrap();
    must_hold(
        Likeness::of(&sender.pool, Some("s"))
            .unwrap()
            .compare(&Likeness::of(&receiver.pool, None).unwrap()),
    );
}

#[test]
fn a_stream_follows_the_change_and_reflinks_stay_shared() {
    let (len, page) = (4 * MIB as u64, PAGE as usize);
    let copy = |to| [Op::Create(to, Kind::File), Op::Copy("a", 0..len, to, 0)];
    let sender = Spare::with(32 * MIB, &[Op::CreateWith("a", Data(len as usize, 1))]);
    sender.apply(&[&copy("b")[..], &[Op::Snapshot("old")], &copy("c")].concat());
    sender.apply(
        &(0..100)
            .map(|n| Op::Write("a", n * 9 * PAGE, Data(page, 2 + n as u8)))
            .collect::<Vec<_>>(),
    );
    sender.apply(&[Op::Rename("b", "moved", pmfs_core::Rename::Replace), Op::Snapshot("new")]);

    // It has no room for a second copy.
    let receiver = Spare::new(8 * MIB);
    for (name, base, pages) in [("old", None, len as usize / page), ("new", Some("old"), 100)] {
        let stream = stream(&sender.pool, name, base, None);
        assert!(stream.len() < pages * page * 102 / 100, "{name} takes {}", stream.len());
        receiver.receive(&stream).unwrap();
    }
    must_hold(
        Likeness::of(&sender.pool, None)
            .unwrap()
            .compare(&Likeness::of(&receiver.pool, None).unwrap()),
    );
}

#[test]
fn a_file_that_is_renamed_within_one_tick_of_the_clock_arrives_with_its_times() {
    #[derive(Debug)]
    struct StoppedClock;
    impl pmfs_core::Script for StoppedClock {
        fn now(&self) -> i64 {
            1_700_000_000_000_000_000
        }
        fn lane(&self) -> usize {
            0
        }
    }
    let devices = unrecorded_devices(8 * MIB, Protection::Checksums);
    let options =
        OpenOptions { script: Some(std::sync::Arc::new(StoppedClock)), ..Default::default() };
    let sender = Spare { pool: Pool::open(&devices, &options).unwrap(), devices };
    let rename = Op::Rename("a", "c", pmfs_core::Rename::Replace);
    sender.apply(&[fixture(), vec![Op::Snapshot("old"), rename, Op::Snapshot("new")]].concat());

    let receiver = Spare::new(8 * MIB);
    for (name, base) in [("old", None), ("new", Some("old"))] {
        receiver.receive(&stream(&sender.pool, name, base, None)).unwrap();
    }
    let [sent, received] = [&sender, &receiver].map(|it| Likeness::of(&it.pool, None).unwrap());
    must_hold(sent.compare(&received));
}

#[test]
fn a_receiver_that_does_not_fit_the_stream_says_why() {
    let (sender, stranger, receiver) = (sender(), sender(), Spare::new(8 * MIB));
    let [old, new] = [("old", None), ("new", Some("old"))]
        .map(|(name, base)| stream(&sender.pool, name, base, None));
    let refuses = |stream: &[u8], reason: &str| {
        let before = Tree::observe(&receiver.pool).unwrap();
        let message = receiver.receive(stream).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
        must_hold(before.compare(&Tree::observe(&receiver.pool).unwrap()));
    };
    refuses(&new, "wrong base");
    receiver.receive(&old).unwrap();
    refuses(&old, "already");
    refuses(&stream(&stranger.pool, "new", Some("old"), None), "wrong base");
    refuses(&stream(&sender.pool, "new", None, None), "files of its own");
    receiver.apply(&[Op::Write("d/a", 7, Data(1, 0))]);
    refuses(&new, "has changed since the base \"old\", as in /d/a");

    receiver.pool.restore(b"old", b"/", &mut |_, _| true).unwrap();
    receiver.apply(&[Op::ReadWithRelatime("a")]);
    let mut reader = Driver::new(receiver.pool.clone());
    reader.apply(&Op::Open("a", "#0")).unwrap();
    refuses(&new, "open or mapped");
    reader.apply(&Op::Close("#0")).unwrap();
    receiver.receive(&new).unwrap();
}

#[test]
fn a_receiver_that_is_too_small_loses_nothing() {
    let sender = Spare::with(32 * MIB, &[Op::CreateWith("a", Data(8 * MIB, 1)), Op::Snapshot("s")]);
    let mut receiver = Spare::new(6 * MIB);
    let error = receiver.receive(&stream(&sender.pool, "s", None, None)).unwrap_err();
    assert_eq!(error.kind, PoolErrorKind::Io(libc::ENOSPC), "{error}");
    must_hold(receiver.check(false));
    receiver.pool.abort_receive().unwrap();
    receiver.apply(&[Op::CreateWith("a", Data(3 * MIB, 1))]);
}
