//! Verifies every copy of everything, and repairs what it can, while the pool is in use.

mod paths;

use crate::clean::Motive;
use crate::engine::Engine;
use crate::error::{Errno, Result, require};
use crate::format::*;
use crate::index::{PageRef, Replay, State};
use crate::log::Reader;
use crate::media::Barrier;
use crate::ops::Writer;
use crate::volume::Health;
use crate::{Node, Pool, Protection};
use std::collections::HashSet;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::Ordering::Relaxed;

/// A file is locked for this many pages at a time.
const STEP: usize = 512;

/// What a scrub found.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ScrubReport {
    /// Inodes checked.
    pub inodes: u64,
    /// Bytes of file data checked.
    pub bytes: u64,
    /// Copies and pages that were rewritten or moved.
    pub repaired: u64,
    /// What could not be repaired, by path.
    pub damaged: Vec<DamagedFile>,
}

/// A file with bytes that are lost.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct DamagedFile {
    /// From the root of the pool.
    pub path: Vec<u8>,
    /// The lost bytes. Empty if the whole inode is lost.
    pub ranges: Vec<Range<u64>>,
}

struct Scrub<'a> {
    pool: &'a Pool,
    engine: &'a Engine,
    progress: &'a mut dyn FnMut(u64, u64) -> bool,
    total: u64,
    report: ScrubReport,
    suspects: HashSet<u64>,
    lost_pages: HashSet<Page>,
}

impl Pool {
    /// Scrubs the pool. `progress` gets the bytes done and expected, and returns false to cancel.
    pub fn scrub(&self, progress: &mut dyn FnMut(u64, u64) -> bool) -> Result<ScrubReport> {
        let engine = self.engine();
        engine.require_open()?;
        let repairs = || {
            engine.events.metadata_repairs.load(Relaxed) + engine.events.data_repairs.load(Relaxed)
        };
        let (before, total) = (
            repairs(),
            (engine.space.total - engine.space.free_and_available().0) * PAGE_SIZE as u64,
        );
        let (report, suspects, lost_pages) = Default::default();
        let mut scrub = Scrub { pool: self, engine, progress, total, report, suspects, lost_pages };
        let faults_before = *engine.faults.lock();
        engine.absorb_losses();
        engine.drain_lanes();
        scrub.headers()?;
        let groups = engine.slots.lock().taken();
        groups.into_iter().flatten().try_for_each(|slot| scrub.inode(slot.ino))?;

        let damaged = if scrub.suspects.is_empty() { Vec::new() } else { scrub.damaged_files() };
        for file in &damaged {
            ::log::error!(
                "{}: {} is damaged beyond repair",
                engine.volume.name(),
                crate::Escaped(&file.path)
            );
        }
        let fact = Fact::Scrubbed {
            damaged: damaged.len() as u64,
            dirty_shutdowns: engine.dirty_shutdowns(),
        };
        if engine.may_write() {
            engine.amend_catalog(|op, catalog| op.record(catalog, &fact))?;
        }
        let repaired = repairs() - before;
        engine.note_fault(|faults| {
            faults.last_scrub = engine.clock.now().into();
            // Another scrub may have ended meanwhile, and taken them off already.
            faults.unrepaired =
                faults.unrepaired.get().saturating_sub(faults_before.unrepaired.get()).into();
            faults.lost_stores =
                faults.lost_stores.get().saturating_sub(faults_before.lost_stores.get()).into();
            if repaired == 0 && damaged.is_empty() {
                faults
                    .members
                    .iter_mut()
                    .for_each(|member| member.repairs_at_clean_scrub = member.repairs);
            }
        });
        (scrub.progress)(total, total);
        Ok(ScrubReport { repaired, damaged, ..scrub.report })
    }
}

impl Scrub<'_> {
    fn headers(&self) -> Result<()> {
        let (engine, volume) = (self.engine, &self.engine.volume);
        for lane in engine.lanes.each().filter(|_| engine.may_write()) {
            let is_valid = |home: Address| {
                let (address, mut word) = (commit_word_address(home, lane.stamp.lane()), [0; 8]);
                volume.read(address, &mut word);
                volume.is_lost(address, 8)
                    || Stamp::sequence_in(u64::from_le_bytes(word), lane.stamp.lane(), volume.key)
                        .is_some()
            };
            if let Some(home) = volume.layout.homes.into_iter().find(|&home| !is_valid(home)) {
                volume.write_commit_word(lane.stamp);
                volume.fence(Barrier::Repair)?;
                engine.events.metadata_repairs.fetch_add(1, Relaxed);
                engine.note_repair(home, "a commit word");
            }
        }
        let superblock = engine.superblock.lock();
        for member in (0..volume.device_of.len())
            .filter(|&member| volume.superblock_copies(member).contains(&None))
        {
            if engine.may_write() {
                volume.write_superblocks(&superblock, member..member + 1, Barrier::Adopt)?;
                engine.events.metadata_repairs.fetch_add(1, Relaxed);
                engine.note_repair(volume.start_of(member), "a superblock");
            }
        }
        Ok(())
    }

    fn inode(&mut self, ino: u64) -> Result<()> {
        let (engine, node) = (self.engine, Node::any(ino));
        match self.history(ino) {
            Ok(false) => return Ok(()),
            Ok(true) => {}
            Err(Errno::ESTALE) if engine.inspect_present(node, |_, _| Ok(())).is_err() => {
                // It has just been freed, or is lost: then a name still leads to it.
                self.suspects.insert(ino);
                return Ok(());
            }
            // Its log is damaged in both copies, but DRAM may still know what it said.
            Err(Errno::EIO | Errno::ESTALE) => match engine.clean(node, Motive::Always) {
                Ok(()) => _ = engine.events.metadata_repairs.fetch_add(1, Relaxed),
                Err(_) => _ = self.suspects.insert(ino),
            },
            Err(errno) => return Err(errno),
        }
        self.report.inodes += 1;
        let mut next = Some(0);
        while let Some(start) = next {
            let mut endangered = Vec::new();
            next = engine
                .inspect_present(node, |inode, _| {
                    let refs: Vec<_> =
                        inode.file()?.pages.range(start..u64::MAX).take(STEP).collect();
                    self.pages(ino, refs.iter().map(|(_, page)| *page));
                    endangered.extend(
                        refs.iter()
                            .filter(|(_, page)| engine.volume.is_page_lost(page.page))
                            .map(|(index, _)| *index),
                    );
                    Ok(refs.get(STEP - 1).map(|(last, _)| last + 1))
                })
                .unwrap_or(None);
            endangered.into_iter().for_each(|index| _ = self.evacuate(node, index));
            require(
                (self.progress)(self.report.bytes.min(self.total), self.total),
                Errno::ECANCELED,
            )?;
        }
        Ok(())
    }

    /// Checks a log, and the pages that only snapshots see. Tells whether the inode exists at all.
    fn history(&mut self, ino: u64) -> Result<bool> {
        let (engine, cell) = (self.engine, self.engine.cell(ino)?);
        engine.require_open()?;
        let (guard, gate) = (cell.share()?, engine.snapshots.gate.read_recursive());
        let (timeline, mut reader) =
            (engine.snapshots.timeline(), Reader::new(&engine.volume, &engine.verdict));
        let (slot, head) = engine.read_head(&mut reader, ino)?;
        let (mut replay, mut held) =
            (Replay::new(slot, &head, engine.volume.key, &timeline), Vec::new());
        let log = reader.replay(slot, &head, |logged| {
            let bury = |old: PageRef, death| {
                held.extend(timeline.sees(&(old.birth()..death)).then_some(old))
            };
            replay.apply(&logged, bury).map(ControlFlow::Continue)
        });
        let is_dead = guard.is_none() && cell.has(crate::table::Flag::Dead);
        let inode = match log {
            Ok(log) => replay.finish(log),
            Err(_) if is_dead => return Ok(false),
            Err(damage) => return Err(engine.unrepairable(ino, damage)),
        };
        if guard.as_ref().is_some_and(|loaded| loaded.log.head(0) != inode.log.head(0)) {
            return Err(engine.unrepairable(ino, "the end of its log is lost in both copies"));
        } else if inode.links() == 0 && guard.is_none() && !timeline.sees(&inode.life) {
            return Ok(false);
        }
        engine.repair_metadata(ino, &reader.repairs);
        held.extend(
            inode.page_refs().filter(|page| {
                inode.links() == 0 && timeline.sees(&(page.birth()..inode.life.end))
            }),
        );
        drop(guard);
        self.pages(ino, held.into_iter());
        drop(gate);
        let endangered =
            inode.log.pages().find(|page| engine.volume.is_lost(page.address(), PAGE_SIZE));
        if let Some(page) = endangered
            && engine.clean(Node::any(ino), Motive::Always).is_ok()
        {
            engine.events.metadata_repairs.fetch_add(1, Relaxed);
            engine.note_repair(page.address(), format_args!("the log of inode {ino}"));
        }
        Ok(true)
    }

    /// The caller keeps the pages from being freed.
    fn pages(&mut self, ino: u64, pages: impl Iterator<Item = PageRef>) {
        let (volume, mut bytes) = (&self.engine.volume, None);
        let mut pages = pages.filter(|page| page.state() == State::Written).peekable();
        while let Some(PageRef { page, crc, .. }) = pages.next() {
            self.report.bytes += PAGE_SIZE as u64;
            let next = pages.peek().map(|next| next.page);
            if volume.layout.protection == Protection::Checksums
                && volume.media.checksum_page(page, next) == crc
            {
                continue;
            }
            let bytes = bytes.get_or_insert([0; PAGE_SIZE]);
            match volume.read_page(page, crc, bytes, next) {
                Health::Sound if volume.redundancy_matches(page, bytes) => {}
                Health::Sound => {
                    let partner = volume.layout.partner(page).unwrap_or(page.address());
                    self.engine.repair_page(ino, page, partner, bytes);
                }
                Health::Rebuilt => self.engine.repair_page(ino, page, page.address(), bytes),
                Health::Lost => {
                    self.suspects.insert(ino);
                    self.lost_pages.insert(page);
                }
            }
        }
    }

    /// Moves a page off bad memory, if its bytes can still be had.
    fn evacuate(&self, node: Node, index: u64) -> Result<()> {
        self.engine.absorb_losses();
        let old = self.engine.maintain(|op| {
            let held = op.lock(node)?;
            op.inode(held).require_unleased(index..index + 1)?;
            let old = op.inode(held).file()?.pages.get(index).ok_or(Errno::ESTALE)?;
            let state = old.state();
            op.claim = crate::space::Claim::Exchange;
            let mut writer = Writer::new(op, held, SAME_TIME, 0);
            match state {
                State::Unwritten => writer
                    .take(index, 1)
                    .map(|run| writer.record(index, state.record(run.first, 0)))?,
                _ => writer.merge(index, &[])?,
            }
            writer.finish();
            op.commit().map(|()| old.page)
        })?;
        self.engine.events.data_repairs.fetch_add(1, Relaxed);
        let volume = &self.engine.volume;
        let partner =
            volume.layout.partner(old).filter(|_| !volume.is_lost(old.address(), PAGE_SIZE));
        let what = format_args!("a page of inode {}, by moving it", node.ino);
        self.engine.note_repair(partner.unwrap_or(old.address()), what);
        Ok(())
    }
}
