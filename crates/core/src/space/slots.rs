//! The slot groups, and which of their slots are free.

use crate::format::{GROUP_PAGES, SLOT_SIZE};
use crate::format::{GROUP_SLOTS, Page, slot_address, slot_ino};
use crate::log::Slot;
use std::collections::{BTreeMap, BTreeSet};

/// A lane takes this many slots at a time.
const BATCH: u32 = 32;

/// Some slots of one group.
#[derive(Clone, Copy, Default)]
pub struct SlotSet {
    /// The first pages of the group and of its mirror.
    pub group: [Page; 2],
    pub bits: u128,
}

impl SlotSet {
    pub fn whole(group: [Page; 2]) -> SlotSet {
        SlotSet { group, bits: u128::MAX }
    }

    /// The bit of `ino` within its group.
    pub fn bit(ino: u64) -> u128 {
        1 << (slot_address(ino).0 as usize / SLOT_SIZE % GROUP_SLOTS)
    }
}

impl Iterator for SlotSet {
    type Item = Slot;

    #[inline]
    fn next(&mut self) -> Option<Slot> {
        let index = Some(self.bits.trailing_zeros()).filter(|_| self.bits != 0)?;
        self.bits &= self.bits - 1;
        Some(Slot::new(slot_ino(self.group[0].address()) + u64::from(index), self.group[1]))
    }
}

/// The first page of the group that `ino` would lie in.
#[inline]
pub fn group_of(ino: u64) -> Page {
    Page(slot_address(ino).page().0 / GROUP_PAGES * GROUP_PAGES)
}

#[derive(Default)]
pub struct Slots {
    /// Each group's free slots.
    groups: BTreeMap<Page, SlotSet>,
    /// The groups that have a free slot which may be used.
    with_room: BTreeSet<Page>,
    free: u64,
    /// Slots that lie in bad memory. They may be free, but are never taken.
    bad: BTreeMap<Page, u128>,
}

impl Slots {
    pub fn add_group(&mut self, free: SlotSet) {
        self.groups.insert(free.group[0], SlotSet { bits: 0, ..free });
        self.give(free.group[0], free.bits);
    }

    pub fn give(&mut self, group: Page, bits: u128) {
        let sound = self.sound(group);
        if let Some(free) = self.groups.get_mut(&group) {
            if free.bits & sound == 0 && bits & sound != 0 {
                self.with_room.insert(group);
            }
            free.bits |= bits;
            self.free += u64::from((bits & sound).count_ones());
        }
    }

    fn sound(&self, group: Page) -> u128 {
        !self.bad.get(&group).copied().unwrap_or(0)
    }

    /// Frees one slot.
    pub fn give_slot(&mut self, ino: u64) {
        self.give(group_of(ino), SlotSet::bit(ino));
    }

    /// Never again takes a slot of which either copy lies in a page that `is_bad`.
    pub fn avoid(&mut self, is_bad: impl Fn(Page) -> bool) {
        const PER_PAGE: u32 = GROUP_SLOTS as u32 / GROUP_PAGES;
        let groups = std::mem::take(&mut self.groups);
        self.with_room.clear();
        self.free = 0;
        for free in groups.into_values() {
            for page in (0..GROUP_PAGES)
                .filter(|&page| free.group.iter().any(|&first| is_bad(first + page)))
            {
                *self.bad.entry(free.group[0]).or_default() |=
                    ((1 << PER_PAGE) - 1) << (page * PER_PAGE);
            }
            self.add_group(free);
        }
    }

    /// Takes from the lowest group, so that the others can empty.
    pub fn take(&mut self) -> Option<SlotSet> {
        let group = *self.with_room.first()?;
        let sound = self.sound(group);
        let free = self.groups.get_mut(&group)?;
        let mut rest = SlotSet { bits: free.bits & sound, ..*free };
        rest.by_ref().take(BATCH as usize).for_each(drop);
        if rest.bits == 0 {
            self.with_room.pop_first();
        }
        let taken = SlotSet { bits: free.bits & sound & !rest.bits, ..rest };
        free.bits &= !taken.bits;
        self.free -= u64::from(taken.bits.count_ones());
        Some(taken)
    }

    /// Takes out up to `limit` groups in which every slot is free.
    pub fn take_empty_groups(&mut self, limit: usize) -> Vec<[Page; 2]> {
        let free_sets = self.with_room.iter().map(|group| self.groups[group]);
        let empty: Vec<_> = free_sets
            .filter(|free| free.bits == u128::MAX)
            .map(|free| free.group)
            .take(limit)
            .collect();
        for [group, _] in &empty {
            self.groups.remove(group);
            self.with_room.remove(group);
            self.free -= u64::from(self.sound(*group).count_ones());
            self.bad.remove(group);
        }
        empty
    }

    /// The slot of `ino`, and whether it is known to be free.
    pub fn find(&self, ino: u64) -> Option<(Slot, bool)> {
        let free = self.groups.get(&group_of(ino))?;
        Some((Slot::new(ino, free.group[1]), free.bits & SlotSet::bit(ino) != 0))
    }

    /// Each group's free slots.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = SlotSet> {
        self.groups.values().copied()
    }

    /// Each group's other slots.
    pub fn taken(&self) -> Vec<SlotSet> {
        self.groups().map(|free| SlotSet { bits: !free.bits, ..free }).collect()
    }

    pub fn free(&self) -> u64 {
        self.free
    }
}
