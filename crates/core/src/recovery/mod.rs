//! Finds out what a pool holds: from the checkpoint after a clean close, or else from every log.
//!
//! The scan only reads, and returns a plan. A read-only open does not apply the plan, and keeps the
//! commits instead.

pub mod checkpoint;
mod claims;
mod facts;
mod scan;

pub use facts::{Facts, facts_in, facts_tagged};
pub use scan::Findings;

use crate::error::Result;
use crate::format::*;
use crate::log::Commits;
use crate::media::Barrier;
use crate::space::{Inventory, SlotSet};
use crate::volume::{MARK_INTERVAL, PageHealth, Volume};
use claims::Claims;
use scan::Scanner;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Another thread is worth starting for this many slot groups.
const GROUPS_PER_THREAD: usize = 16;

pub struct Recovery {
    pub findings: Findings,
    /// Why the pool must not be written: some pages that look free may not be.
    pub damage: Option<String>,
}

/// What a scan is told.
#[derive(Clone, Copy)]
pub struct Brief<'a> {
    /// The pool will be written, so what a killed process left in the cache must be flushed.
    pub adopts: bool,
    pub has_threads: bool,
    /// For the inodes that would be slow to read again.
    pub memory: usize,
    /// Whether an inode that has no name is still in use.
    pub is_pinned: &'a (dyn Fn(u64) -> bool + Sync),
}

/// Reads every log, and adds the torn operations to `commits`.
pub fn scan(
    volume: &Volume,
    facts: &Facts,
    commits: &mut Commits,
    brief: Brief<'_>,
) -> (Inventory, Recovery) {
    let claims = Claims::new(volume.layout.pages, brief.memory);
    let group_pages = facts.groups.iter().flat_map(|group| group.copies()).flat_map(Run::pages);
    group_pages.for_each(|page| claims.metadata(page));
    let mut findings = scan_groups(volume, facts, commits, &claims, brief);

    // Only the newest operation of a lane can have been in flight. Any other that lacks its data
    // has finished and been damaged since, which must never roll the file back.
    let doubtful = std::mem::take(&mut findings.doubtful);
    let is_newest =
        |stamp: &Stamp| findings.newest.get(stamp.lane() as usize) == Some(&stamp.sequence());
    commits.torn.extend(doubtful.iter().map(|(_, stamp)| *stamp).filter(is_newest));
    let mut scanner = Scanner::new(volume, commits, &facts.timeline, &claims, brief);
    scanner.is_final = true;
    doubtful.into_iter().for_each(|(slot, _)| scanner.scan(SlotSet::only(slot)));
    findings.absorb(scanner.findings);

    let (free, shares, overlaps) = claims.finish();
    let mut inventory = Inventory {
        retained: std::mem::take(&mut findings.retained),
        loads: std::mem::take(&mut findings.loads),
        last_changes: std::mem::take(&mut findings.last_changes),
        ..Inventory::new(free, shares)
    };
    facts.groups.iter().for_each(|&group| inventory.slots.add_group(SlotSet { group, bits: 0 }));
    findings.free_slots.drain(..).for_each(|free| inventory.slots.give(free));
    let damage = match findings.damage.first() {
        Some((ino, damage)) => Some(format!("inode {ino} is damaged: {damage}")),
        None if overlaps => Some("a log lies in a page that something else uses".into()),
        None if findings.balance != 0 => Some("its names and its inodes disagree".into()),
        None => None,
    };
    (inventory, Recovery { findings, damage })
}

fn scan_groups(
    volume: &Volume,
    facts: &Facts,
    commits: &Commits,
    claims: &Claims,
    brief: Brief<'_>,
) -> Findings {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut scanner = Scanner::new(volume, commits, &facts.timeline, claims, brief);
        while let Some(&group) = facts.groups.get(next.fetch_add(1, Relaxed)) {
            scanner.scan(SlotSet::whole(group));
        }
        if brief.adopts {
            // A failure sticks, and fails the fences that follow.
            _ = volume.fence(Barrier::Adopt);
        }
        scanner.findings
    };
    let mut helpers = if brief.has_threads { facts.groups.len() / GROUPS_PER_THREAD } else { 0 };
    if helpers > 0 {
        helpers =
            helpers.min(std::thread::available_parallelism().map_or(0, |cores| cores.get() - 1));
    }
    std::thread::scope(|scope| {
        let spawn = |_| {
            std::thread::Builder::new().name("pmfs-recovery".into()).spawn_scoped(scope, work).ok()
        };
        let helpers: Vec<_> = (0..helpers).filter_map(spawn).collect();
        let mut findings = work();
        for helper in helpers {
            findings.absorb(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        findings
    })
}

/// Flushes the commit words, which decided what the scan accepted, ahead of the next fence.
pub fn adopt_commit_words(volume: &Volume) {
    let len = volume.superblock.lanes.get() as usize * LINE_SIZE;
    volume
        .layout
        .homes
        .into_iter()
        .for_each(|home| volume.adopt(commit_word_address(home, 0), len));
}

/// Applies the plan, and returns where each lane resumes.
///
/// What was accepted is written again, since after a kill it may be only in the cache, and after a
/// power cut only in one copy. What was rejected is erased before the lanes move past it.
pub fn apply(volume: &Volume, findings: &Findings) -> Result<Vec<Stamp>> {
    findings.rewrites.iter().for_each(|repair| volume.write(repair.address, &repair.lines));
    let mut bytes = [0; PAGE_SIZE];
    for &(page, crc) in &findings.pages_to_rewrite {
        if volume.read_page(page, crc, &mut bytes, None) != PageHealth::Lost {
            volume.write_page(page, &bytes);
        }
    }
    findings.lines_to_erase.iter().for_each(|&line| volume.write(line, &[ERASED_BYTE; LINE_SIZE]));
    findings.slots_to_erase.iter().for_each(|slot| slot.erase(volume));
    volume.fence(Barrier::Erase)?;

    // An entry that lost only its stamp is neither counted nor erased. Were that stamp used again,
    // a second cut could complete the entry with it. The gap covers every number that left no trace.
    let resume = |(lane, newest): (u32, &u64)| Stamp::new(lane, newest + 16 * MARK_INTERVAL);
    let stamps: Vec<_> = (0..).zip(&findings.newest).map(resume).collect();
    stamps.iter().for_each(|&stamp| volume.write_commit_word(stamp));
    volume.fence(Barrier::Resume)?;
    Ok(stamps)
}
