//! Changes the facts about the whole pool.

use super::Engine;
use crate::Node;
use crate::commit::{Change, Held, Role};
use crate::error::Attempt;
use crate::format::{CATALOG_INO, Fact, GROUP_PAGES, Moment, Page, SAME_TIME};
use crate::log::Entry;
use crate::space::{Reserve, SlotSet};

pub const CATALOG: Node = Node::any(CATALOG_INO);
/// So few retractions have room in the log of a full pool.
const GROUPS_AT_ONCE: usize = 32;

/// A change to the catalog, which is locked.
pub struct Edit<'e, 'a> {
    pub change: &'e mut Change<'a>,
    pub catalog: Held,
}

impl Edit<'_, '_> {
    pub fn record(&mut self, fact: &Fact) {
        self.change.stage_xattr(self.catalog, &fact.name(), &fact.value(), SAME_TIME);
    }

    pub fn retract(&mut self, fact: &Fact) {
        self.change.stage(
            self.catalog,
            Entry::RemoveXattr(&Moment { time: SAME_TIME.into() }, &fact.name()),
        );
    }
}

/// Commits an edit as one operation. The caller holds no lane.
pub fn amend(engine: &Engine, mut stage: impl FnMut(&mut Edit<'_, '_>)) -> Attempt<()> {
    engine.run(Role::Housekeeping, |op| {
        let catalog = op.lock_any(CATALOG)?;
        stage(&mut Edit { change: &mut op.change, catalog });
        op.publish()
    })
}

fn release_group(engine: &Engine, group: [Page; 2]) {
    engine.cache().release_group(group[0]);
    engine.space().release(engine.space().metadata_pages(group, GROUP_PAGES));
}

pub fn add_slot_group(engine: &Engine) -> Attempt<()> {
    let group = engine.space().take_group(&engine.volume().layout)?;
    let recorded = amend(engine, |edit| {
        edit.change.reserve = Reserve::Half;
        edit.record(&Fact::Group(group));
    });
    match recorded {
        Ok(()) => engine.space().slots().add_group(SlotSet::whole(group)),
        Err(_) => release_group(engine, group),
    }
    recorded
}

pub fn free_empty_groups(engine: &Engine) -> Attempt<()> {
    loop {
        let groups = engine.space().slots().take_empty_groups(GROUPS_AT_ONCE);
        if groups.is_empty() {
            return Ok(());
        }
        let retracted = amend(engine, |edit| {
            groups.iter().for_each(|&group| edit.retract(&Fact::Group(group)))
        });
        for group in groups {
            match retracted {
                Ok(()) => release_group(engine, group),
                Err(_) => engine.space().slots().add_group(SlotSet::whole(group)),
            }
        }
        retracted?;
    }
}
