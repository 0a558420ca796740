//! Reads every log after a crash. It changes no byte, and returns what should be changed.

use super::Brief;
use super::claims::Claims;
use crate::format::*;
use crate::inode::{Inode, Replay, State, Timeline};
use crate::log::{Commits, Damage, Entry, Reader, Repair, Slot};
use crate::space::{Load, Retained, SlotSet};
use crate::volume::{PageHealth, Volume};
use crate::{Kind, Node};
use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

/// An inode whose log has this many segments stays loaded, since reading it again would be slow.
const KEPT_SEGMENTS: usize = 8;

/// What some of the logs add up to.
#[derive(Default)]
pub struct Findings {
    /// For each lane, the highest sequence number in any entry.
    pub newest: Vec<u64>,
    pub free_slots: Vec<SlotSet>,
    pub unsealed: Vec<SlotSet>,
    pub retained: Retained,
    pub loads: BTreeMap<u64, Load>,
    pub last_changes: Vec<(Page, Epoch)>,
    pub loaded: Vec<(u64, Inode)>,
    /// Those of them that only pins keep in being.
    pub orphans: Vec<u64>,
    /// Inodes that were mapped for writing.
    pub unprotected: Vec<u64>,
    /// A sum over the names, less the same sum over the inodes' own idea of their names.
    pub balance: u64,
    pub damage: Vec<(u64, Damage)>,
    /// Logs whose last operation lacks data. Whether it was torn depends on the other logs.
    pub doubtful: Vec<(Slot, Stamp)>,
    pub dropped: Vec<(u64, Stamp)>,
    // The repair plan.
    pub rewrites: Vec<Repair>,
    pub pages_to_rewrite: Vec<(Page, u32)>,
    pub lines_to_erase: Vec<Address>,
    pub slots_to_erase: Vec<Slot>,
}

impl Findings {
    pub fn absorb(&mut self, mut other: Findings) {
        self.newest.resize(self.newest.len().max(other.newest.len()), 0);
        self.newest
            .iter_mut()
            .zip(other.newest)
            .for_each(|(ours, theirs)| *ours = theirs.max(*ours));
        self.free_slots.extend(other.free_slots);
        self.unsealed.extend(other.unsealed);
        self.retained.append(&mut other.retained);
        other.loads.into_iter().for_each(|(tag, load)| *self.loads.entry(tag).or_default() += load);
        self.last_changes.extend(other.last_changes);
        self.loaded.extend(other.loaded);
        self.orphans.extend(other.orphans);
        self.unprotected.extend(other.unprotected);
        self.balance = self.balance.wrapping_add(other.balance);
        self.damage.extend(other.damage);
        self.doubtful.extend(other.doubtful);
        self.dropped.extend(other.dropped);
        self.rewrites.extend(other.rewrites);
        self.pages_to_rewrite.extend(other.pages_to_rewrite);
        self.lines_to_erase.extend(other.lines_to_erase);
        self.slots_to_erase.extend(other.slots_to_erase);
    }

    /// Whether the operation that was given this stamp has happened.
    pub fn has_kept(&self, stamp: Stamp) -> bool {
        self.newest.get(stamp.lane() as usize).is_some_and(|&newest| stamp.sequence() <= newest)
            && self.dropped.iter().all(|&(_, dropped)| dropped != stamp)
    }

    #[inline]
    fn see(&mut self, stamp: Stamp) {
        if let Some(newest) = self.newest.get_mut(stamp.lane() as usize) {
            *newest = stamp.sequence().max(*newest);
        }
    }
}

/// One thread's share of the scan.
pub struct Scanner<'a> {
    volume: &'a Volume,
    timeline: &'a Timeline,
    claims: &'a Claims,
    reader: Reader<'a>,
    brief: Brief<'a>,
    /// The doubts have been settled: whatever the commits does not call torn is kept.
    pub is_final: bool,
    /// The dead references of the current log that a snapshot sees.
    retained_pages: Vec<(Page, Range<Epoch>)>,
    /// Of any entry in the current group.
    newest_epoch: Epoch,
    pub findings: Findings,
}

impl<'a> Scanner<'a> {
    pub fn new(
        volume: &'a Volume,
        commits: &'a Commits,
        timeline: &'a Timeline,
        claims: &'a Claims,
        brief: Brief<'a>,
    ) -> Self {
        let findings = Findings { newest: commits.finished.clone(), ..Findings::default() };
        Scanner {
            volume,
            timeline,
            claims,
            reader: Reader::new(volume, commits),
            brief,
            is_final: false,
            retained_pages: Vec::new(),
            newest_epoch: Epoch(0),
            findings,
        }
    }

    pub fn scan(&mut self, slots: SlotSet) {
        let (mut free, mut unsealed) = (SlotSet { bits: 0, ..slots }, SlotSet { bits: 0, ..slots });
        for slot in slots {
            if SlotSet::bit(slot.ino) << 4 & slots.bits != 0 {
                let copies = Slot::new(slot.ino + 4, slots.group).addresses();
                copies.into_iter().for_each(|copy| self.volume.media.prefetch(copy, SLOT_SIZE));
            }
            match self.scan_slot(slot) {
                Ok(Fate::Free) => free.bits |= SlotSet::bit(slot.ino),
                Ok(Fate::Unsealed) => unsealed.bits |= SlotSet::bit(slot.ino),
                Ok(Fate::Taken) => {}
                Err(damage) => self.findings.damage.push((slot.ino, damage)),
            }
        }
        self.findings
            .last_changes
            .push((slots.group.block(), std::mem::take(&mut self.newest_epoch)));
        self.findings.free_slots.push(free);
        self.findings.unsealed.extend((unsealed.bits != 0).then_some(unsealed));
    }

    fn scan_slot(&mut self, slot: Slot) -> Result<Fate, Damage> {
        let head = self.reader.head(slot);
        // A head is written once with its first entry. Any later store to it may be only cached.
        if self.brief.adopts
            && head.is_none_or(|head| head.version != 0 || !self.reader.repairs.is_empty())
        {
            slot.addresses().into_iter().for_each(|copy| self.volume.adopt(copy, LINE_SIZE));
        }
        let Some(head) = head else {
            // Another torn write could complete a torn head.
            let opens = 1..=self.volume.superblock.opens.get();
            if self
                .reader
                .head_copies()
                .iter()
                .any(|copy| opens.contains(&(copy.generation.get() >> IDENTITY_SHIFT)))
            {
                self.findings.slots_to_erase.push(slot);
            }
            return if slot.ino > CATALOG_INO {
                Ok(Fate::Free)
            } else {
                Err(Damage("its slot is lost in both copies"))
            };
        };

        let (inode, last) = self.replay(slot, &head)?;
        if self.brief.adopts {
            self.reader.movable.iter().for_each(|&link| self.volume.adopt(link, LINE_SIZE));
        }
        let debris = self.reader.debris(slot.ino, &inode.log)?;
        debris.rejected.into_iter().for_each(|stamp| self.findings.see(stamp));
        let (sound_pages, is_whole) = self.check_unfinished_data(&inode);
        if !is_whole && !self.is_final {
            self.findings.doubtful.push((slot, last));
            return Ok(Fate::Taken);
        }
        self.findings.dropped.extend(debris.rejected.map(|stamp| (slot.ino, stamp)));
        let is_orphan = inode.links() == 0 && inode.is_born() && (self.brief.is_pinned)(slot.ino);
        if inode.links() == 0 && !is_orphan && !self.timeline.sees(&inode.life) {
            self.findings.slots_to_erase.push(slot);
            return if slot.ino > CATALOG_INO {
                Ok(Fate::Free)
            } else {
                Err(Damage("its log is empty"))
            };
        }
        self.findings.lines_to_erase.extend(debris.erase);
        self.findings
            .rewrites
            .extend(self.reader.repairs.drain(..).chain(self.reader.unfinished.drain(..)));
        self.findings.pages_to_rewrite.extend(sound_pages);
        Ok(self.account(slot.ino, inode, is_orphan))
    }

    /// Also gives the stamp of the last operation.
    fn replay(&mut self, slot: Slot, head: &Head) -> Result<(Inode, Stamp), Damage> {
        let (mut replay, mut last) =
            (Replay::new(slot, head, self.volume.key, self.timeline), Stamp::NONE);
        self.retained_pages.clear();
        let log = self.reader.replay(slot, head, |logged| {
            last = logged.stamp;
            self.findings.see(last);
            self.newest_epoch = self.newest_epoch.max(logged.epoch);
            replay.apply(&logged, |old, death| {
                let life = old.birth()..death;
                self.retained_pages.extend(self.timeline.sees(&life).then_some((old.page, life)));
            })?;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((replay.finish(log), last))
    }

    /// Verifies the data of a last operation that may not have finished. Gives the pages that are
    /// right or can be rebuilt, and whether that is all of them.
    fn check_unfinished_data(&self, inode: &Inode) -> (Vec<(Page, u32)>, bool) {
        let (mut sound, mut is_whole) = (Vec::new(), true);
        let first_copies = self.reader.unfinished.iter().step_by(2);
        for entry in first_copies.filter_map(|copy| Entry::from_lines(&copy.lines)) {
            let (Entry::Pages(pages, records), Ok(file)) = (entry, inode.file()) else { continue };
            // The operation may itself have dropped some of its pages, which were then reused.
            let range = pages.first_index.get()..pages.first_index.get() + records.len() as u64;
            for (_, page) in
                file.pages.range(range).filter(|(_, page)| page.state() == State::Written)
            {
                match self.volume.read_page(page.page, page.crc, &mut [0; PAGE_SIZE], None) {
                    PageHealth::Lost => is_whole = false,
                    _ => sound.push((page.page, page.crc)),
                }
            }
        }
        (sound, is_whole)
    }

    /// Claims what an inode that is alive, or that a snapshot sees, takes up.
    fn account(&mut self, ino: u64, inode: Inode, is_orphan: bool) -> Fate {
        let (findings, is_alive) = (&mut self.findings, inode.links() > 0 || is_orphan);
        inode.log.pages().for_each(|page| self.claims.metadata(page));
        let mut is_unprotected = false;
        for page in inode.page_refs() {
            let life = page.birth()..inode.life.end;
            is_unprotected |= page.state() == State::Unprotected;
            if is_alive {
                self.claims.data(page.page);
            } else if self.timeline.sees(&life) {
                self.retained_pages.push((page.page, life));
            }
        }
        self.retained_pages.iter().for_each(|(page, _)| self.claims.data(*page));
        findings.retained.pages.append(&mut self.retained_pages);
        let fate = if inode.log.sealed { Fate::Taken } else { Fate::Unsealed };
        if !is_alive {
            findings.retained.inodes.push((ino, inode.life));
            return fate;
        }
        if let tag @ 1.. = inode.quota_tag() {
            *findings.loads.entry(tag).or_default() += inode.load();
        }
        findings.unprotected.extend(is_unprotected.then_some(ino));
        if is_orphan {
            findings.orphans.push(ino);
            findings.loaded.push((ino, inode));
            return fate;
        }
        findings.balance = findings.balance.wrapping_add(name_balance(ino, &inode));

        let is_kept =
            inode.log.segments().len() >= KEPT_SEGMENTS && self.claims.memory(inode.heap_bytes());
        if is_kept || ino == CATALOG_INO {
            findings.loaded.push((ino, inode));
        }
        fate
    }
}

enum Fate {
    Free,
    Taken,
    /// Taken, and its head does not say how long its log is.
    Unsealed,
}

/// Hashes the names in a directory, less the names that an inode claims to have. Over a whole tree
/// this is zero, unless an inode or the end of a log has vanished from both mirrors.
fn name_balance(ino: u64, inode: &Inode) -> u64 {
    let hash = |node: Node, kind: Kind, parent: u64| {
        mix(mix(node.generation ^ kind as u64)
            ^ node.ino
            ^ if kind == Kind::Directory { mix(parent) } else { 0 })
    };
    let claimed = match inode.kind() {
        _ if ino <= CATALOG_INO => 0,
        Kind::Directory => 1,
        _ => inode.links().into(),
    };
    let own = hash(
        Node { ino, generation: inode.generation },
        inode.kind(),
        inode.attributes.parent_or_device.get(),
    );
    let mut balance = own.wrapping_mul(claimed).wrapping_neg();
    if let Ok(names) = inode.names() {
        names.for_each(|name| {
            balance = balance.wrapping_add(hash(name.child.node(), name.child.kind(), ino))
        });
    }
    balance
}
