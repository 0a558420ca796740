//! Reads and changes the facts about the whole pool.

use crate::Node;
use crate::commit::{Held, Op};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::*;
use crate::index::Inode;
use crate::log::Entry;
use crate::space::{Claim, SlotSet};
use std::sync::atomic::Ordering::Relaxed;

pub const CATALOG: Node = Node::any(CATALOG_INO);

/// `None` for what is no fact.
pub fn facts(catalog: &Inode) -> impl Iterator<Item = Option<Fact>> {
    catalog.xattrs().iter().map(|(name, value)| Fact::parse(name, value))
}

impl Op<'_> {
    pub fn record(&mut self, catalog: Held, fact: &Fact) {
        self.stage_xattr(catalog, &fact.name(), &fact.value(), SAME_TIME);
    }

    pub fn retract(&mut self, catalog: Held, fact: &Fact) {
        self.stage(catalog, Entry::RemoveXattr(&Moment { time: SAME_TIME.into() }, &fact.name()));
    }
}

impl Engine {
    /// Commits changes to the catalog as one operation. The caller holds no lane.
    pub fn amend_catalog(&self, mut amend: impl FnMut(&mut Op<'_>, Held)) -> Result<()> {
        self.maintain(|op| {
            let catalog = op.lock_any(CATALOG)?;
            amend(op, catalog);
            op.commit()
        })
    }

    pub fn add_slot_group(&self) -> Result<()> {
        let group = self.space.take_group(&self.volume.layout)?;
        let recorded = self.amend_catalog(|op, catalog| {
            op.claim = Claim::Exchange;
            op.record(catalog, &Fact::Group(group));
        });
        match recorded {
            Ok(()) => self.slots.lock().add_group(SlotSet::whole(group)),
            Err(_) => self.space.release(self.space.metadata_pages(group, GROUP_PAGES)),
        }
        recorded
    }

    pub fn free_empty_groups(&self) -> Result<()> {
        loop {
            // A few at a time, so that a full pool has room to log them.
            let groups = self.slots.lock().take_empty_groups(32);
            if groups.is_empty() {
                return Ok(());
            }
            let retract = |op: &mut Op<'_>, catalog| {
                groups.iter().for_each(|&group| op.retract(catalog, &Fact::Group(group)))
            };
            if let Err(errno) = self.amend_catalog(retract) {
                groups.iter().for_each(|&group| self.slots.lock().add_group(SlotSet::whole(group)));
                return Err(errno);
            }
            groups.iter().for_each(|group| self.table.uninstall(group[0]));
            self.space.release(
                groups.iter().flat_map(|&group| self.space.metadata_pages(group, GROUP_PAGES)),
            );
        }
    }

    /// Retires the pages that depend on memory which has turned out to be bad.
    pub fn absorb_losses(&self) {
        let losses = self.volume.media.losses();
        if losses == self.losses_absorbed.load(Relaxed) || !self.may_write() {
            return;
        }
        let mut runs: Vec<Run> = Vec::new();
        {
            let mut lanes: Vec<_> = self.lanes.each().collect();
            lanes.iter_mut().for_each(|lane| lane.batch.drain(&self.space));
            let mut retired = self.retired.lock();
            let dependents =
                self.volume.media.lost().flat_map(|lost| self.volume.layout.dependents(lost));
            for page in dependents.flat_map(Run::pages).filter(|&page| retired.insert(page)) {
                self.space.retire(page);
                match runs.last_mut() {
                    Some(run) if run.first + run.count == page => run.count += 1,
                    _ => runs.push(Run::single(page)),
                }
            }
            self.losses_absorbed.store(losses, Relaxed);
        }
        for Run { first, count } in &runs {
            let (name, address) = (self.volume.name(), first.address().0);
            ::log::warn!(
                "{name}: retired {count} bad pages at address {address:#x}; \"pmfs scrub\" moves what they hold"
            );
        }
        if self
            .amend_catalog(|op, catalog| {
                runs.iter().for_each(|&run| op.record(catalog, &Fact::Retired(run)))
            })
            .is_err()
        {
            self.needs_recovery.store(true, Relaxed);
        }
    }
}
