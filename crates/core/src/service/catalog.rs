//! Changes the facts about the whole pool.

use super::Engine;
use crate::Node;
use crate::commit::{Change, Held, Role};
use crate::error::{Attempt, Result};
use crate::format::{CATALOG_INO, Fact, Group, Moment, SAME_TIME, feature};
use crate::fs::{Op, reserve};
use crate::inode::{Detail, Inode};
use crate::log::Entry;
use crate::recovery::facts_tagged;
use crate::space::{Reserve, SlotSet};

pub const CATALOG: Node = Node::any(CATALOG_INO);
/// The entries for so few fit in one segment, which even a full pool has.
const GROUPS_AT_ONCE: usize = 7;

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

/// The same for a caller, once the pool has the feature that the facts need.
pub fn amend_with(
    engine: &Engine,
    feature: u64,
    mut stage: impl FnMut(&mut Edit<'_, '_>),
) -> Attempt<()> {
    engine.run(Role::Caller, |op| {
        let catalog = op.lock_any(CATALOG)?;
        engine.require_feature(op, feature)?;
        op.change.reserve = reserve::for_removal(op.shortage());
        stage(&mut Edit { change: &mut op.change, catalog });
        op.publish()
    })
}

/// The facts whose names start with `tag`.
pub fn facts(engine: &Engine, tag: u8) -> Result<Vec<Fact>> {
    let read = |catalog: &Inode| Ok(facts_tagged(catalog, tag).collect());
    engine.cache().inspect_present(CATALOG, Detail::Attributes, read)
}

fn release(engine: &Engine, Group { pages, mirror }: Group) {
    let space = engine.space();
    space.free_metadata([pages.first, mirror], pages.count, |page| space.release([page]));
}

pub fn add_slot_group(engine: &Engine) -> Attempt<()> {
    engine.run(Role::Housekeeping, |op| {
        let catalog = op.lock_any(CATALOG)?;
        op.context.lane()?;
        let group = engine.space().take_group(&engine.volume().layout)?;
        op.change.reserve = Reserve::Half;
        Edit { change: &mut op.change, catalog }.record(&Fact::Group(group));
        let enabled = match group.fills_blocks() {
            true => Ok(()),
            false => engine.require_feature(op, feature::SHORT_GROUPS),
        };
        enabled.and_then(|()| op.publish()).inspect_err(|_| release(engine, group))?;
        engine.space().slots().add_group(SlotSet::whole(group));
        Ok(())
    })
}

/// Frees the pages of slots that hold no inode. Unless `all`, it leaves the group being filled.
pub fn free_empty_slots(engine: &Engine, all: bool) -> Attempt<()> {
    while engine.space().slots().has_empty_pages(all) {
        let freed = engine.run(Role::Housekeeping, |op| free_some_slots(engine, op))?;
        freed.iter().for_each(|empty| engine.cache().release_block(empty.group.pages.first));
    }
    Ok(())
}

fn free_some_slots(engine: &Engine, op: &mut Op<'_>) -> Attempt<Vec<SlotSet>> {
    let (catalog, space) = (op.lock_any(CATALOG)?, engine.space());
    op.context.lane()?;
    let taken =
        space.slots().take_empty_pages(engine.volume().layout.first_group(), GROUPS_AT_ONCE);
    // Each entry frees at least as much as it could take.
    op.change.reserve = Reserve::Whole;
    let (mut edit, mut splits) = (Edit { change: &mut op.change, catalog }, false);
    for empty in &taken {
        edit.retract(&Fact::Group(empty.group));
        for (group, _) in empty.runs().into_iter().filter(|(_, is_empty)| !is_empty) {
            edit.record(&Fact::Group(group));
            splits = true;
        }
    }
    let enabled = if splits { engine.require_feature(op, feature::SHORT_GROUPS) } else { Ok(()) };
    if let Err(stop) = enabled.and_then(|()| op.publish()) {
        taken.iter().for_each(|&empty| space.slots().give(empty));
        return Err(stop);
    }
    for &empty in &taken {
        space.slots().drop_pages(empty);
        empty.runs().into_iter().filter(|run| run.1).for_each(|(group, _)| release(engine, group));
    }
    Ok(taken)
}
