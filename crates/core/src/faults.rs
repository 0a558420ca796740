//! What a pool does about faults of its devices: it counts them, and keeps off bad memory.

use crate::engine::Engine;
use crate::error::Errno;
use crate::format::{Address, Fact, Faults, MemberFaults, PAGE_SIZE, Page, Run};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

/// Pages that have a reference which is never released.
#[derive(Default)]
pub struct Retired {
    /// They depend on bad memory, and the catalog lists them.
    pub for_good: BTreeSet<Page>,
    /// Those, and the pages that a fault has put out of reach until the next open.
    pub all: BTreeSet<Page>,
}

impl Engine {
    /// Changes the fault record, on the medium too if that may be written.
    pub fn note_fault(&self, change: impl FnOnce(&mut Faults)) {
        let mut faults = self.faults.lock();
        change(&mut faults);
        if self.may_write() {
            // A failure has been logged, and has made the pool read-only.
            _ = self.volume.write_faults(&mut faults);
        }
    }

    fn note_fault_at(&self, address: Address, change: impl FnOnce(&mut MemberFaults)) {
        if let Some((member, _)) = self.volume.locate(address) {
            self.note_fault(|faults| change(&mut faults.members[member]));
        }
    }

    /// Counts and logs a copy at `address` that was damaged, and has been rewritten or moved.
    #[cold]
    pub fn note_repair(&self, address: Address, what: impl Display) {
        ::log::warn!("{}: repaired {what}", self.volume.device_at(address));
        self.note_fault_at(address, |member| {
            member.errors += 1;
            member.repairs += 1;
        });
    }

    /// Counts a damaged copy that stays as it is.
    #[cold]
    pub fn note_error(&self, address: Address) {
        self.note_fault_at(address, |member| member.errors += 1);
    }

    /// Counts and logs damage that cannot be repaired, and that no one device is to blame for.
    #[cold]
    pub fn unrepairable(&self, ino: u64, what: impl Display) -> Errno {
        self.note_unrepairable(self.volume.name(), ino, what)
    }

    /// The same for a page of file data.
    #[cold]
    pub fn unrepairable_at(&self, page: Page, ino: u64, what: impl Display) -> Errno {
        self.note_error(page.address());
        self.note_unrepairable(self.volume.device_at(page.address()), ino, what)
    }

    fn note_unrepairable(&self, device: impl Display, ino: u64, what: impl Display) -> Errno {
        ::log::error!("{device}: inode {ino} is damaged: {what}; \"pmfs scrub\" gives its path");
        self.events.unrepairable.fetch_add(1, Relaxed);
        self.note_fault(|faults| faults.unrepaired += 1);
        Errno::EIO
    }

    /// Stops using the pages and slots that depend on memory which has been lost.
    pub fn absorb_losses(&self) {
        let (media, layout) = (&self.volume.media, &self.volume.layout);
        let losses = media.losses();
        if losses == self.losses_absorbed.load(Relaxed) || !self.may_write() {
            return;
        }
        let dependents = |range| layout.dependents(range).flat_map(Run::pages);
        let defects: Vec<_> = media.defects().collect();
        let mut runs: Vec<Run> = Vec::new();
        let mut culprits = Vec::new();
        {
            let mut lanes: Vec<_> = self.lanes.each().collect();
            lanes.iter_mut().for_each(|lane| lane.drain(self));
            let mut retired = self.retired.lock();
            for page in media.lost().flat_map(dependents) {
                if retired.all.insert(page) {
                    self.space.retire(page);
                }
            }
            for defect in defects {
                let (start, before) = (defect.start, retired.for_good.len());
                for page in dependents(defect) {
                    // A loss that came just now is left for the next call.
                    if retired.all.contains(&page) && retired.for_good.insert(page) {
                        match runs.last_mut() {
                            Some(run) if run.first + run.count == page => run.count += 1,
                            _ => runs.push(Run::single(page)),
                        }
                    }
                }
                let count = retired.for_good.len() - before;
                culprits.extend((count > 0).then_some((start, count)));
            }
            if retired.all.len() > retired.for_good.len() {
                // A checkpoint would keep the others taken for ever.
                self.needs_recovery.store(true, Relaxed);
            }
            self.avoid_bad_slots(&retired);
            self.losses_absorbed.store(losses, Relaxed);
        }

        for (address, count) in culprits {
            let device = self.volume.device_at(address);
            ::log::warn!(
                "{device}: retired {count} bad pages; \"pmfs scrub\" moves what they hold"
            );
            self.note_error(address);
        }
        let recorded = self.amend_catalog(|op, catalog| {
            runs.iter().for_each(|&run| op.record(catalog, &Fact::Retired(run)));
        });
        if recorded.is_err() {
            self.needs_recovery.store(true, Relaxed);
        }
    }

    /// Keeps new inodes out of slots that have a bad copy. No lane may hold slots.
    pub fn avoid_bad_slots(&self, retired: &Retired) {
        let is_bad = |page: Page| {
            retired.all.contains(&page) || self.volume.is_lost(page.address(), PAGE_SIZE)
        };
        self.slots.lock().avoid(is_bad);
    }
}
