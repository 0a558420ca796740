//! The slot groups, and which of their slots are free.

use crate::format::*;
use crate::log::Slot;
use std::collections::{BTreeMap, BTreeSet};

/// A lane takes this many slots at a time.
const BATCH: usize = 32;

/// Some slots of one group.
#[derive(Clone, Copy, Default)]
pub struct SlotSet {
    pub group: Group,
    /// One for each slot of the group's block.
    pub bits: u128,
}

impl SlotSet {
    pub fn whole(group: Group) -> SlotSet {
        SlotSet { group, bits: group.slot_bits() }
    }

    pub fn only(slot: Slot) -> SlotSet {
        let pages = Run::single(slot_address(slot.ino).page());
        SlotSet { group: Group { pages, mirror: slot.mirror_page }, bits: SlotSet::bit(slot.ino) }
    }

    /// The bit of `ino` within its block.
    pub fn bit(ino: u64) -> u128 {
        1 << (slot_address(ino).0 as usize / SLOT_SIZE % BLOCK_SLOTS)
    }

    /// Each page of the group, as a group of its own.
    fn pages(self) -> impl Iterator<Item = Group> {
        let alone =
            move |page| Group { pages: Run::single(page), mirror: self.group.mirror_of(page) };
        self.group.pages.pages().map(alone)
    }

    /// Whether it has every slot of some page.
    fn fills_a_page(self) -> bool {
        self.bits.to_le_bytes().contains(&u8::MAX)
    }

    /// The group in runs of pages, and for each whether this has all of their slots.
    pub fn runs(self) -> Vec<(Group, bool)> {
        let mut runs = Vec::<(Group, bool)>::new();
        for page in self.pages() {
            let is_whole = page.slot_bits() & !self.bits == 0;
            match runs.last_mut() {
                Some((run, was_whole)) if *was_whole == is_whole => run.pages.count += 1,
                _ => runs.push((page, is_whole)),
            }
        }
        runs
    }
}

impl Iterator for SlotSet {
    type Item = Slot;

    #[inline]
    fn next(&mut self) -> Option<Slot> {
        let index = Some(self.bits.trailing_zeros()).filter(|_| self.bits != 0)?;
        self.bits &= self.bits - 1;
        let block = self.group.block();
        Some(Slot::new(slot_ino(block.address()) + u64::from(index), self.group))
    }
}

/// The first page of the block that `ino` would lie in.
#[inline]
pub fn block_of(ino: u64) -> Page {
    Page(slot_address(ino).page().0 / BLOCK_PAGES * BLOCK_PAGES)
}

/// Groups go by their first pages.
#[derive(Default)]
pub struct Slots {
    /// Each group's free slots.
    groups: BTreeMap<Page, SlotSet>,
    /// The groups that have a free slot which may be used.
    with_room: BTreeSet<Page>,
    /// Those that may have a page without an inode.
    with_empty_page: BTreeSet<Page>,
    free: u64,
    total: u64,
    /// Slots that lie in bad memory. They may be free, but are never taken.
    bad: BTreeMap<Page, u128>,
}

impl Slots {
    pub fn add_group(&mut self, free: SlotSet) {
        self.groups.insert(free.group.pages.first, SlotSet { bits: 0, ..free });
        self.total += u64::from(free.group.pages.count * PAGE_SLOTS);
        self.give(free);
    }

    /// Frees slots of the group that holds the first page of theirs.
    pub fn give(&mut self, SlotSet { group, bits }: SlotSet) {
        let Some((&first, free)) = self.groups.range_mut(..=group.pages.first).next_back() else {
            return;
        };
        let (before, sound) = (*free, !self.bad.get(&first).copied().unwrap_or(0));
        free.bits |= bits & free.group.slot_bits();
        self.free += u64::from((free.bits & !before.bits & sound).count_ones());
        if before.bits & sound == 0 && free.bits & sound != 0 {
            self.with_room.insert(first);
        }
        if !before.fills_a_page() && free.fills_a_page() {
            self.with_empty_page.insert(first);
        }
    }

    fn sound(&self, group: Page) -> u128 {
        !self.bad.get(&group).copied().unwrap_or(0)
    }

    /// Frees one slot.
    pub fn give_slot(&mut self, ino: u64) {
        self.give(SlotSet::only(Slot { ino, mirror_page: Page(0) }));
    }

    /// Never again takes a slot of which either copy lies in a page that `is_bad`.
    pub fn avoid(&mut self, is_bad: impl Fn(Page) -> bool) {
        let Slots { groups, bad, .. } = std::mem::take(self);
        self.bad = bad;
        for free in groups.into_values() {
            for page in free.pages().filter(|page| is_bad(page.pages.first) || is_bad(page.mirror))
            {
                *self.bad.entry(free.group.pages.first).or_default() |= page.slot_bits();
            }
            self.add_group(free);
        }
    }

    /// Takes from the lowest group, so that the others can empty.
    pub fn take(&mut self) -> Option<SlotSet> {
        let first = *self.with_room.first()?;
        let free = self.groups[&first];
        let mut rest = SlotSet { bits: free.bits & self.sound(first), ..free };
        let usable = rest.bits;
        rest.by_ref().take(BATCH).for_each(drop);
        Some(self.remove(SlotSet { bits: usable & !rest.bits, ..free }))
    }

    fn remove(&mut self, taken: SlotSet) -> SlotSet {
        let (first, sound) = (taken.group.pages.first, self.sound(taken.group.pages.first));
        if let Some(free) = self.groups.get_mut(&first) {
            free.bits &= !taken.bits;
            self.free -= u64::from((taken.bits & sound).count_ones());
            if free.bits & sound == 0 {
                self.with_room.remove(&first);
            }
        }
        taken
    }

    /// Takes the slots of the empty pages in the next few groups that may have any, but for the one
    /// that is `fixed`.
    pub fn take_empty_pages(&mut self, fixed: Group, groups: usize) -> Vec<SlotSet> {
        let mut taken = Vec::new();
        while taken.len() < groups
            && let Some(first) = self.with_empty_page.pop_first()
        {
            let Some(&free) = self.groups.get(&first).filter(|it| it.group != fixed) else {
                continue;
            };
            let empty = free.runs().into_iter().filter(|run| run.1).map(|run| run.0.slot_bits());
            let empty = SlotSet { bits: empty.sum(), ..free };
            taken.extend((empty.bits != 0).then(|| self.remove(empty)));
        }
        taken
    }

    /// Whether some page may be empty. Unless `all`, those of a group that is being filled do not count.
    pub fn has_empty_pages(&self, all: bool) -> bool {
        let is_in_use = |free: &SlotSet| free.bits != free.group.slot_bits();
        let is_filling = self.with_room.len() == 1
            && self.with_room.iter().all(|first| is_in_use(&self.groups[first]));
        !self.with_empty_page.is_empty() && (all || !is_filling)
    }

    /// Forgets pages that [`Slots::take_empty_pages`] gave. What is left of their group are groups.
    pub fn drop_pages(&mut self, empty: SlotSet) {
        let first = empty.group.pages.first;
        let free = self.remove(self.groups[&first]);
        let bad = self.bad.remove(&first);
        self.groups.remove(&first);
        self.total -= u64::from(empty.group.pages.count * PAGE_SLOTS);
        for (group, _) in empty.runs().into_iter().filter(|run| !run.1) {
            self.bad.extend(bad.map(|bits| (group.pages.first, bits)));
            self.add_group(SlotSet { group, ..free });
        }
    }

    /// The slot of `ino`, and whether it is known to be free.
    pub fn find(&self, ino: u64) -> Option<(Slot, bool)> {
        let page = slot_address(ino).page();
        let (_, free) = self.groups.range(..=page).next_back()?;
        (page < free.group.pages.first + free.group.pages.count).then_some(())?;
        Some((Slot::new(ino, free.group), free.bits & SlotSet::bit(ino) != 0))
    }

    /// Whether any group lies in this block.
    pub fn uses(&self, block: Page) -> bool {
        self.groups.range(block..=block + (BLOCK_PAGES - 1)).next().is_some()
    }

    /// Each group's free slots.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = SlotSet> {
        self.groups.values().copied()
    }

    /// Each group's other slots.
    pub fn taken(&self) -> Vec<SlotSet> {
        let others = |free: SlotSet| SlotSet { bits: free.group.slot_bits() & !free.bits, ..free };
        self.groups().map(others).collect()
    }

    pub fn free(&self) -> u64 {
        self.free
    }

    pub fn total(&self) -> u64 {
        self.total
    }
}
