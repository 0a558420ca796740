//! A change waits at its fence while a rival thread fills the pool. Had the change already freed its
//! old pages, the rival would overwrite them, and a cut would find neither the old nor the new bytes.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use pmfs_core::{Allocate, Files, Kind, Node, Pool, Rename, WriteFlags};
use pmfs_sim::{Machine, Recording};
use proptest::prelude::*;

use super::gate::{Gate, Hold};
use super::workload::EVERYWHERE;
use super::{Trial, Verdict};
use crate::harness::driver::Driver;
use crate::harness::op::{Data, Op};
use crate::harness::rig::{Context, MIB, Rig, fsck};
use crate::harness::tree::{PAGE, Tree};

const RIG: Rig = Rig { member_size: 4 * MIB, ..Rig::PLAIN };
/// A lane keeps this many freed pages to itself. One more, and it gives them all to the others.
const KEPT_BY_A_LANE: u64 = 256;
/// The pages that the rival leaves. To run out, it would have to wait for the held lane.
const SPARED: u64 = 160;

/// The ways to end a page's life, given where in "d/a" to aim.
const CHANGES: [fn(u64) -> Op; 8] = [
    |at| Op::Write("d/a", at, Data(PAGE as usize, 3)),
    |at| Op::Write("d/a", at + 100, Data(5000, 3)),
    |at| Op::Truncate("d/a", at),
    |at| Op::Allocate("d/a", at..at + PAGE, Allocate::Punch),
    |_| Op::Replace("d/a", Data(5000, 3)),
    |at| Op::Commit(vec![Op::Truncate("d/a", at), Op::Write("d/b", 0, Data(5000, 3))]),
    |_| Op::Rename("d/b", "d/a", Rename::Replace),
    |_| Op::Unlink("d/a"),
];

pub fn campaign(trial: Trial) -> Verdict {
    let share = Trial { quota: trial.quota.div_ceil(CHANGES.len() as u64), ..trial };
    CHANGES.into_iter().map(|change| search(share, change)).sum()
}

fn search(trial: Trial, change: fn(u64) -> Op) -> Verdict {
    let aimed = move |pages| (Just(pages), (0..pages).prop_map(move |at| change(at * PAGE)));
    let controls = RefCell::new(Vec::new());
    let cases = (1..100u64).prop_flat_map(aimed);
    let images = trial.search(RIG, cases, |machine, (pages, change)| {
        let (_, is_reused) = machine.record(|run| Scene::set(run, *pages)?.is_reused_after(change));
        controls.borrow_mut().push(is_reused?);
        let mut fence = 0;
        while cut_at(machine, *pages, change, fence)? {
            fence += 1;
        }
        Ok(())
    })?;
    // The rival may miss old pages that happen to make up whole chunks.
    let controls = controls.into_inner();
    let misses = controls.iter().filter(|&&is_reused| !is_reused).count();
    if 2 * misses > controls.len() {
        return Err(format!("the campaign is blind: the rival misses what {:?} frees", change(0)));
    }
    Ok(images)
}

/// Tells whether `change` has that many fences.
fn cut_at(machine: &mut Machine, pages: u64, change: &Op, fence: usize) -> Result<bool, String> {
    let (trace, outcome) = machine.record(|run| {
        let mut scene = Scene::set(run, pages)?;
        let before = changed_files(&scene.driver.pool)?;
        let was_held = scene.race(change, fence)?;
        run.mark(0);
        let after = changed_files(&scene.driver.pool)?;
        Ok::<_, String>(was_held.then_some((before, after)))
    });
    let Some((before, after)) = outcome? else { return Ok(false) };
    machine.cut_power(&trace, EVERYWHERE, |machine, returned| {
        let (_, found) = machine.record(|run| {
            let pool = Pool::open(run.devices(), &run.open_options()).context("open")?;
            let found = changed_files(&pool);
            pool.abandon();
            found
        });
        let found = found?;
        if found != before || !returned.is_empty() {
            after.compare(&found).context("the change neither happened nor left things alone")?;
        }
        fsck(&machine.devices())
    })?;
    Ok(true)
}

fn changed_files(pool: &Pool) -> Result<Tree, String> {
    let mut tree = Tree::default();
    tree.walk(pool, "d".to_owned(), find(pool, "d")?)?;
    Ok(tree)
}

fn find(pool: &Pool, path: &str) -> Result<Node, String> {
    let step = |dir, name: &str| pool.lookup(dir, name.as_bytes()).map(|(node, _)| node);
    path.split('/').try_fold(Node::ROOT, step).context(path)
}

/// Where on the device a file's pages lie.
fn places(pool: &Pool, path: &str) -> Result<BTreeSet<u64>, String> {
    let extents = pool.extents(find(pool, path)?).context("extents")?;
    let ranges = extents.iter().map(|at| at.member_offset..at.member_offset + at.len);
    Ok(ranges.flat_map(|range| range.step_by(PAGE as usize)).collect())
}

/// A pool in which the next page that this thread frees goes straight to the other threads.
struct Scene<'a> {
    run: &'a Recording,
    gate: Arc<Gate>,
    driver: Driver,
    rival_pages: u64,
}

impl<'a> Scene<'a> {
    fn set(run: &'a Recording, pages: u64) -> Result<Self, String> {
        let (gate, pool) = Gate::open(run)?;
        let mut scene = Scene { run, gate, driver: Driver::new(pool), rival_pages: 0 };
        let reserve = Allocate::Reserve { keep_size: false };
        scene.apply_all([
            Op::Create("rival", Kind::File),
            Op::Create("ballast", Kind::File),
            Op::Allocate("ballast", 0..KEPT_BY_A_LANE * PAGE, reserve),
            Op::Create("d", Kind::Directory),
            Op::CreateWith("d/b", Data(5000, 2)),
            Op::Create("d/a", Kind::File),
            Op::Truncate("d/a", pages * PAGE),
        ])?;
        // Page by page into a hole: a file that grows gets chunks of its own, which the rival avoids.
        let write = |page| Op::Write("d/a", page * PAGE, Data(PAGE as usize, 10 + page as u8));
        scene.apply_all((0..pages).map(write).chain([Op::Settle]))?;
        scene.rival_pages = scene.driver.pool.space().available_bytes / PAGE - SPARED;
        // A lane that has to fetch pages returns those that it has freed, so it fetches them first.
        scene.apply_all([Op::CreateWith("first", Data(5000, 4))])?;
        let lengths = (0..KEPT_BY_A_LANE / 16).rev().map(|step| 16 * step * PAGE);
        scene.apply_all(lengths.map(|len| Op::Truncate("ballast", len)))?;
        Ok(scene)
    }

    fn apply_all(&mut self, ops: impl IntoIterator<Item = Op>) -> Result<(), String> {
        ops.into_iter().try_for_each(|op| self.driver.apply(&op).map(drop).context("setting up"))
    }

    /// Runs the rival at a fence of `change`, and tells whether it has that many.
    fn race(&mut self, change: &Op, fence: usize) -> Result<bool, String> {
        let pool = self.driver.pool.clone();
        let file = find(&pool, "rival")?;
        let fill = || {
            // Backwards, or the file would be given whole chunks instead of what was just freed.
            for page in (0..self.rival_pages).rev() {
                let bytes = [0x55; PAGE as usize];
                pool.write(file, page * PAGE, &bytes, WriteFlags::default())
                    .context("the rival")?;
            }
            self.run.skip_to_here();
            Ok(())
        };
        let hold = Hold { after: fence, patience: Duration::from_secs(60), is_overtaken: false };
        let work = || self.driver.apply(change).map(drop).context("the change");
        match self.gate.overlap(hold, work, fill)? {
            Some(visit) if !visit.was_in_time => Err("the rival waited for the change".to_owned()),
            visit => Ok(visit.is_some()),
        }
    }

    /// The control: whether the rival takes any old page, once `change` has freed them.
    fn is_reused_after(&mut self, change: &Op) -> Result<bool, String> {
        let old = places(&self.driver.pool, "d/a")?;
        self.apply_all([change.clone()])?;
        self.race(&Op::Chmod("ballast", 0o600), 0)?;
        Ok(!old.is_disjoint(&places(&self.driver.pool, "rival")?))
    }
}

impl Drop for Scene<'_> {
    fn drop(&mut self) {
        self.driver.pool.abandon();
    }
}
