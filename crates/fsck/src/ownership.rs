//! Gives every page to its owners, verifies file data, and settles disputes.
//!
//! Only written file data may have several owners. Where a file and metadata claim one page, the
//! metadata moves, and the file keeps the page if its checksum proves that it is the file's.

use crate::ProblemKind;
use crate::catalog::has_mirror;
use crate::chain::Slot;
use crate::data::Health;
use crate::findings::Remedy;
use crate::inode::Inode;
use crate::replay::{Reference, replay};
use crate::survey::{Meter, Survey};
use crate::verifier::Verifier;
use pmfs_core::Escaped;
use pmfs_core::format::*;
use pmfs_core::raw::Volume;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A description lists no more ranges than this.
const MAX_RANGES: usize = 8;

impl Survey {
    pub fn check_pages(&mut self, volume: &Volume, meter: &mut Meter<'_>) {
        let idle_groups = self.claim_metadata();
        let mut inodes = std::mem::take(&mut self.inodes);
        let mut verifier = Verifier::new(volume, &inodes);
        let mut exclusive = Vec::new();
        meter.expect(inodes.values().map(|inode| inode.log.recorded_bytes()).sum());
        for inode in inodes.values_mut() {
            let recorded = inode.log.recorded_bytes();
            let (none, findings) = (&BTreeSet::new(), &mut self.findings);
            let references = replay(inode, &self.catalog, &volume.layout, none, findings);
            meter.advance(recorded - references.len() * PAGE_SIZE);
            let unwanted = self.check_references(&mut verifier, inode, &references, meter);
            for reference in references {
                if unwanted.contains(&(reference.index, reference.page)) {
                    continue;
                }
                self.space.refer(reference.page);
                if reference.life.end != Inode::ALIVE {
                    self.graves.push((reference.page, reference.life));
                } else if reference.state != page_state::WRITTEN {
                    exclusive.push((inode.slot.ino, reference.index, reference.page));
                }
            }
            self.make_holes(volume, inode, &unwanted);
        }

        let mut disputed = BTreeMap::<u64, BTreeSet<_>>::new();
        for (ino, index, page) in exclusive {
            if self.space.references(page) > 1 {
                disputed.entry(ino).or_default().insert((index, page));
            }
        }
        for (ino, inode) in &mut inodes {
            self.make_holes(volume, inode, &disputed.remove(ino).unwrap_or_default());
        }
        self.inodes = inodes;
        self.claim_idle_groups(idle_groups);
        self.move_contested_metadata();
    }

    /// Returns the groups without inodes, which have the weakest claim of all.
    fn claim_metadata(&mut self) -> Vec<Group> {
        let retired = self.catalog.retired.iter().flat_map(|run| run.pages());

        retired.for_each(|page| self.space.retire(page));
        let mut idle = Vec::new();
        for &group in self.catalog.groups.values() {
            if !Slot::all_in(group).any(|slot| self.inodes.contains_key(&slot.ino)) {
                idle.push(group);
                continue;
            }
            group.pages.pages().for_each(|page| self.space.claim_fixed(page));
            if has_mirror(group) {
                group.copies()[1].pages().for_each(|page| self.space.claim_movable(page));
            }
        }
        for inode in self.inodes.values().chain([&self.catalog_inode]) {
            inode.log.pages().for_each(|page| self.space.claim_movable(page));
        }
        idle
    }

    /// Verifies a file's pages, and returns those that it must give up.
    fn check_references(
        &mut self,
        verifier: &mut Verifier<'_>,
        inode: &Inode,
        references: &[Reference],
        meter: &mut Meter<'_>,
    ) -> BTreeSet<(u64, Page)> {
        let (mut unwanted, mut lost, mut mendable) =
            (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new(), 0);
        for reference in references {
            let Reference { index, page, crc, .. } = *reference;
            let is_written = reference.state == page_state::WRITTEN;
            let health = is_written.then(|| verifier.health(page, crc));
            meter.advance(PAGE_SIZE);
            // A damaged log may have lost the entry that gave the page away.
            let needs_proof = inode.salvaged || self.space.holds_metadata(page);
            if self.space.is_fixed(page)
                || needs_proof && health.is_none_or(|it| it == Health::Lost)
            {
                unwanted.insert((index, page));
            } else if health == Some(Health::Mendable) {
                self.findings.mend_data(page, crc);
                mendable += usize::from(!reference.unfinished);
            } else if health == Some(Health::Lost) {
                let is_past = reference.life.end != Inode::ALIVE;
                let snapshot = self.catalog.first_to_see(&reference.life).filter(|_| is_past);
                lost.entry(snapshot).or_default().push(index);
            }
        }
        let ino = Some(inode.slot.ino);
        if mendable > 0 {
            let what = format!("{mendable} of its pages, or their twins or parity, are damaged");
            self.findings.add(ProblemKind::Data, ino, what, Remedy::Copy);
        }
        for (snapshot, indexes) in lost {
            let name = snapshot.map(|epoch| Escaped(&self.catalog.snapshots[&epoch].1));
            let place = name.map_or(String::new(), |name| format!(" in snapshot {name}"));
            let what = format!("bytes {} are lost{place}", byte_ranges(indexes));
            self.findings.add(ProblemKind::Data, ino, what, Remedy::Overwrite);
        }
        unwanted
    }

    fn make_holes(&mut self, volume: &Volume, inode: &mut Inode, pages: &BTreeSet<(u64, Page)>) {
        if !pages.is_empty() {
            let ranges = byte_ranges(pages.iter().map(|&(index, _)| index).collect());
            let what = format!("bytes {ranges} lie in pages that have another owner");
            inode.salvage(ProblemKind::Space, &what, &mut self.findings);
            replay(inode, &self.catalog, &volume.layout, pages, &mut self.findings);
        }
    }

    fn claim_idle_groups(&mut self, groups: Vec<Group>) {
        for group in groups {
            let first = group.pages.first;
            let pages = || group.copies().into_iter().flat_map(Run::pages);
            let is_taken =
                |page| self.space.holds_metadata(page) || self.space.references(page) > 0;
            if !has_mirror(group) || pages().any(is_taken) {
                let what = format!("the empty slot group at {:#x} is misplaced", first.address().0);
                self.catalog.amend(what, Remedy::Rewrite("drop it"), &mut self.findings);
                self.catalog.groups.remove(&first);
            } else {
                pages().for_each(|page| self.space.claim_fixed(page));
            }
        }
    }

    fn move_contested_metadata(&mut self) {
        let contested = &self.space.contested;
        let remedy = Remedy::Rewrite("move it");
        for inode in self.inodes.values_mut().chain([&mut self.catalog_inode]) {
            if inode.log.pages().any(|page| contested.contains(&page)) {
                let what = "its log lies in a page that has another owner";
                self.findings.add(ProblemKind::Space, Some(inode.slot.ino), what, remedy);
                inode.rewrite = true;
            }
        }
        for (&first, group) in self.catalog.groups.iter_mut().filter(|(_, it)| has_mirror(**it)) {
            if group.copies()[1].pages().any(|page| contested.contains(&page)) {
                let at = first.address().0;
                let what = format!("the mirror of the slot group at {at:#x} has another owner");
                self.findings.add(ProblemKind::Space, None, what, remedy);
                (group.mirror, self.catalog.changed) = (first, true);
            }
        }
    }
}

/// The bytes of these pages of a file, such as `0..8192, 16384..20480`.
fn byte_ranges(mut indexes: Vec<u64>) -> String {
    indexes.sort_unstable();
    let bytes = |run: &[u64]| -> Range<u64> {
        run[0] * PAGE_SIZE as u64..(run[run.len() - 1] + 1) * PAGE_SIZE as u64
    };
    let mut runs = indexes.chunk_by(|index, next| next - index <= 1);
    let listed: Vec<_> =
        runs.by_ref().take(MAX_RANGES).map(|run| format!("{:?}", bytes(run))).collect();
    match runs.count() {
        0 => listed.join(", "),
        more => format!("{} and {more} more ranges", listed.join(", ")),
    }
}
