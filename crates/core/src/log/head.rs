//! A slot's head: the one part of a log that is rewritten in place.

use crate::error::Result;
use crate::format::*;
use crate::volume::Volume;
use zerocopy::{FromZeros, IntoBytes};

/// Where an inode's slot and its mirror lie.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub ino: u64,
    /// The page that holds the mirror, at the same offset as the slot has in its own.
    pub mirror_page: Page,
}

impl Slot {
    #[inline]
    pub fn new(ino: u64, group: Group) -> Slot {
        Slot { ino, mirror_page: group.mirror_of(slot_address(ino).page()) }
    }

    #[inline]
    pub fn addresses(self) -> [Address; 2] {
        let first = slot_address(self.ino);
        [first, self.mirror_page.address() + first.0 as usize % PAGE_SIZE]
    }

    /// Both copies of the head, valid or not.
    fn copies(self, volume: &Volume) -> [Head; 2] {
        self.addresses().map(|address| {
            let mut head = Head::new_zeroed();
            volume.read(address, head.as_mut_bytes());
            head
        })
    }

    /// The valid copy with the highest version.
    #[inline]
    pub fn choose(self, key: Key, [first, second]: [&Head; 2]) -> Option<Head> {
        let valid = |head: &Head| head.is_valid(key, self.ino).then_some(*head);
        if first.as_bytes() == second.as_bytes() {
            return valid(first);
        }
        [valid(second), valid(first)].into_iter().flatten().max_by_key(|head| head.version)
    }

    /// Writes a new inode's head. Its first operation's fence covers it.
    #[inline]
    pub fn create(self, volume: &Volume, generation: u64) {
        let mut head = Head { generation: generation.into(), ..Head::new_zeroed() };
        head.first.identity = generation.into();
        head.check = head.expected_check(volume.key, self.ino).into();
        self.addresses().into_iter().for_each(|address| volume.write(address, head.as_bytes()));
    }

    /// Frees the slot, as of the next fence.
    pub fn erase(self, volume: &Volume) {
        self.addresses().into_iter().for_each(|address| volume.write(address, &[0; LINE_SIZE]));
    }
}

/// Gives each slot a new version of its head, which says what the given head says.
pub fn replace_heads(volume: &Volume, heads: &[(Slot, Head)]) -> Result<()> {
    let versioned = |&(slot, head): &(Slot, Head)| {
        let copies = slot.copies(volume);
        let current = slot.choose(volume.key, copies.each_ref());
        let mut order = slot.addresses();
        if current != Some(copies[1]) {
            order.reverse();
        }
        let version = current.map_or(0, |current| current.version.get()).wrapping_add(1);
        let mut head = Head { version: version.into(), ..head };
        head.check = head.expected_check(volume.key, slot.ino).into();
        JournalLine::new(order, zerocopy::transmute!(head))
    };
    volume.replace_lines(&heads.iter().map(versioned).collect::<Vec<_>>())
}
