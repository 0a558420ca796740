//! Reads and changes the facts about the whole pool.

use crate::Node;
use crate::commit::{Held, Op};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::*;
use crate::index::Inode;
use crate::log::Entry;
use crate::space::{Claim, SlotSet};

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
}
