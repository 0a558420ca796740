//! Verifies every copy of everything, and repairs what it can, while the pool is in use.

mod paths;

use super::clean::{self, Motive};
use super::{Engine, catalog, retire};
use crate::cache::Cell;
use crate::commit::Role;
use crate::error::{Attempt, Errno, Result, require};
use crate::format::*;
use crate::fs::Writer;
use crate::inode::{Detail, PageRef, Replay, State};
use crate::media::Barrier;
use crate::space::Reserve;
use crate::volume::{PageHealth, Repaired};
use crate::{Escaped, Node, Protection, log};
use std::collections::HashSet;
use std::ops::Range;

/// A file is locked for this many pages at a time.
const STEP: usize = 512;

/// What a scrub found.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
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
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct DamagedFile {
    /// From the root of the pool.
    pub path: Vec<u8>,
    /// The lost bytes. Empty if the whole inode is lost.
    pub ranges: Vec<Range<u64>>,
}

struct Scrub<'a> {
    engine: &'a Engine,
    progress: &'a mut dyn FnMut(u64, u64) -> bool,
    total: u64,
    report: ScrubReport,
    suspects: HashSet<u64>,
    lost_pages: HashSet<Page>,
    /// The shared pages that have been verified, with their checksums.
    verified: HashSet<(Page, u32)>,
}

/// `progress` gets the bytes done and expected, and returns false to cancel.
pub fn scrub(engine: &Engine, progress: &mut dyn FnMut(u64, u64) -> bool) -> Result<ScrubReport> {
    let (volume, space) = (engine.volume(), engine.space());
    volume.require_open()?;
    let (before, total) = (volume.faults(), (space.total() - space.free_and_available().0) * PAGE);
    let (report, suspects, lost_pages, verified) = Default::default();
    let mut scrub = Scrub { engine, progress, total, report, suspects, lost_pages, verified };
    retire::retire_losses(engine);
    engine.store().empty_lanes();
    scrub.headers()?;
    let groups = space.slots().taken();
    groups.into_iter().flatten().try_for_each(|slot| scrub.inode(slot.ino))?;

    let damaged = if scrub.suspects.is_empty() { Vec::new() } else { scrub.damaged_files() };
    for file in &damaged {
        ::log::error!("{}: {} is damaged beyond repair", volume.name(), Escaped(&file.path));
    }
    if volume.may_write() {
        let dirty_shutdowns = |member| volume.region_of(member)?.hardware.dirty_shutdowns();
        let dirty_shutdowns = (0..volume.shape().members.len())
            .map(|member| dirty_shutdowns(member).unwrap_or(0))
            .collect();
        let fact = Fact::Scrubbed { damaged: damaged.len() as u64, dirty_shutdowns };
        catalog::amend(engine, |edit| edit.record(&fact))?;
    }
    let repaired = volume.faults().repairs() - before.repairs();
    volume.note_fault(|faults| {
        let (record, before) = (&mut faults.record, before.record);
        record.last_scrub = engine.store().now().into();
        // Another scrub may have ended meanwhile, and taken them off already.
        record.unrepaired = record.unrepaired.get().saturating_sub(before.unrepaired.get()).into();
        record.lost_stores =
            record.lost_stores.get().saturating_sub(before.lost_stores.get()).into();
        if repaired == 0 && damaged.is_empty() {
            record
                .members
                .iter_mut()
                .for_each(|member| member.repairs_at_clean_scrub = member.repairs);
        }
    });
    (scrub.progress)(total, total);
    Ok(ScrubReport { repaired, damaged, ..scrub.report })
}

impl Scrub<'_> {
    fn headers(&self) -> Result<()> {
        let volume = self.engine.volume();
        for lane in self.engine.store().lanes().filter(|_| volume.may_write()) {
            let number = lane.stamp().lane();
            let is_valid = |home: Address| {
                let (address, mut word) = (commit_word_address(home, number), [0; 8]);
                volume.read(address, &mut word);
                volume.is_lost(address, 8)
                    || Stamp::sequence_in(u64::from_le_bytes(word), number, volume.key).is_some()
            };
            if let Some(home) = volume.layout.homes.into_iter().find(|&home| !is_valid(home)) {
                volume.write_commit_word(lane.stamp());
                volume.fence(Barrier::Repair)?;
                volume.note_repair(Repaired::Metadata, home, "a commit word");
            }
        }
        for member in 0..volume.shape().members.len() {
            let latest = volume.latest();
            if latest.region_of(member).is_some()
                && volume.superblock_copies(member).contains(&None)
                && volume.may_write()
            {
                volume.write_superblocks(&latest, member..member + 1, Barrier::Adopt)?;
                drop(latest);
                volume.note_repair(Repaired::Metadata, volume.start_of(member), "a superblock");
            }
        }
        Ok(())
    }

    fn inode(&mut self, ino: u64) -> Result<()> {
        let (cache, volume, node) = (self.engine.cache(), self.engine.volume(), Node::any(ino));
        match self.history(ino) {
            Ok(false) => return Ok(()),
            Ok(true) => {}
            Err(Errno::ESTALE)
                if cache.inspect_present(node, Detail::Attributes, |_| Ok(())).is_err() =>
            {
                // It has just been freed, or is lost: then a name still leads to it.
                self.suspects.insert(ino);
                return Ok(());
            }
            // Its log is damaged in both copies, but DRAM may still know what it said.
            Err(Errno::EIO | Errno::ESTALE) => match self.rewrite_log(ino) {
                Ok(()) => volume.note_fault(|faults| faults.metadata_repairs += 1),
                Err(_) => _ = self.suspects.insert(ino),
            },
            Err(errno) => return Err(errno),
        }
        self.report.inodes += 1;
        let mut next = Some(0);
        while let Some(start) = next {
            let checked = cache.inspect_present(node, Detail::Everything, |inode| {
                let refs: Vec<_> = inode.file()?.pages.range(start..u64::MAX).take(STEP).collect();
                self.pages(ino, refs.iter().map(|(_, page)| *page));
                Ok(refs)
            });
            let checked = checked.unwrap_or_default();
            next = checked.get(STEP - 1).map(|(last, _)| last + 1);
            let endangered = checked.into_iter().filter(|(_, page)| volume.is_page_lost(page.page));
            endangered.for_each(|(index, _)| _ = self.evacuate(node, index));
            require(
                (self.progress)(self.report.bytes.min(self.total), self.total),
                Errno::ECANCELED,
            )?;
        }
        Ok(())
    }

    fn rewrite_log(&self, ino: u64) -> Attempt<()> {
        clean::clean(self.engine, Node::any(ino), Motive::Always, Role::Housekeeping)
    }

    /// Checks a log, and the pages that only snapshots see. Tells whether the inode exists at all.
    fn history(&mut self, ino: u64) -> Result<bool> {
        let (cache, volume) = (self.engine.cache(), self.engine.volume());
        volume.require_open()?;
        cache.trim();
        let ((_, guard), snapshots) = (cache.with_cell(ino, Cell::share)?, cache.hold_snapshots());
        let (timeline, mut reader) = (cache.timeline(), cache.reader());
        let (slot, head) = cache.read_head(&mut reader, ino)?;
        let replay = Replay::new(slot, &head, volume.key, &timeline);
        let (inode, mut retained) = match replay.run_with_history(&mut reader, slot, &head) {
            Ok(history) => history,
            Err(_) if guard.is_none() && cache.pins(ino).is_deleted() => return Ok(false),
            Err(damage) => return Err(volume.unrepairable(ino, damage)),
        };
        if guard.as_ref().is_some_and(|loaded| loaded.log.head(0) != inode.log.head(0)) {
            return Err(volume.unrepairable(ino, "the end of its log is lost in both copies"));
        } else if inode.links() == 0 && guard.is_none() && !timeline.sees(&inode.life) {
            return Ok(false);
        }
        log::repair(volume, ino, &reader.repairs);
        if inode.links() == 0 {
            retained.extend(inode.refs_left_to(&timeline));
        }
        drop(guard);
        self.pages(ino, retained.into_iter().map(|(page, _)| page));
        drop(snapshots);
        let endangered = inode.log.pages().find(|page| volume.is_lost(page.address(), PAGE_SIZE));
        if let Some(page) = endangered
            && self.rewrite_log(ino).is_ok()
        {
            volume.note_repair(
                Repaired::Metadata,
                page.address(),
                format_args!("the log of inode {ino}"),
            );
        }
        Ok(true)
    }

    /// The caller keeps the pages from being freed.
    fn pages(&mut self, ino: u64, pages: impl Iterator<Item = PageRef>) {
        let (volume, mut bytes) = (self.engine.volume(), None);
        let mut pages = pages.filter(|page| page.state() == State::Written).peekable();
        while let Some(PageRef { page, crc, .. }) = pages.next() {
            let is_shared = self.engine.space().shares().references(page) > 1;
            if is_shared && !self.verified.insert((page, crc)) {
                self.suspects.extend(self.lost_pages.contains(&page).then_some(ino));
                continue;
            }
            self.report.bytes += PAGE_SIZE as u64;
            let next = pages.peek().map(|next| next.page);
            if volume.layout.protection == Protection::Checksums
                && volume.media.checksum_page(page, next) == crc
            {
                continue;
            }
            let bytes = bytes.get_or_insert([0; PAGE_SIZE]);
            match volume.read_page(page, crc, bytes, next) {
                PageHealth::Sound if volume.redundancy_matches(page, bytes) => {}
                PageHealth::Sound => {
                    let partner = volume.layout.partner(page).unwrap_or(page.address());
                    volume.repair_page(ino, page, partner, bytes);
                }
                PageHealth::Rebuilt => volume.repair_page(ino, page, page.address(), bytes),
                PageHealth::Lost => {
                    self.suspects.insert(ino);
                    self.lost_pages.insert(page);
                }
            }
        }
    }

    /// Moves a page off bad memory, if its bytes can still be had.
    fn evacuate(&self, node: Node, index: u64) -> Attempt<()> {
        retire::retire_losses(self.engine);
        let old = self.engine.run(Role::Housekeeping, |op| {
            let held = op.lock(node)?;
            op.inode(held).require_unleased(index..index + 1)?;
            let old = op.inode(held).file()?.pages.get(index).ok_or(Errno::ESTALE)?;
            let state = old.state();
            op.change.reserve = Reserve::Half;
            let mut writer = Writer::of(op, held, SAME_TIME, 0);
            match state {
                State::Unwritten => writer
                    .take(index, 1)
                    .map(|run| writer.record(index, state.record(run.first, 0)))?,
                _ => writer.merge(index, &[])?,
            }
            writer.finish();
            drop(writer);
            op.publish().map(|()| old.page)
        })?;
        let volume = self.engine.volume();
        let partner =
            volume.layout.partner(old).filter(|_| !volume.is_lost(old.address(), PAGE_SIZE));
        let what = format_args!("a page of inode {}, by moving it", node.ino);
        volume.note_repair(Repaired::Data, partner.unwrap_or(old.address()), what);
        Ok(())
    }
}
