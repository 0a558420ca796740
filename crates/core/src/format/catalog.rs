//! The catalog: facts about the whole pool, kept as the extended attributes of a hidden inode.
//!
//! A fact's name is a tag byte and a big-endian `u64`. Its value is little-endian `u64`s, and for
//! a snapshot its name after them. Catalog entries apply whatever their epoch.

use super::{BLOCK_PAGES, Epoch, Group, Page, Quota, Run};

/// Names a snapshot among those of all pools: its pool's UUID, its epoch and its time.
pub type SnapshotId = [u64; 4];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    /// `E` 0: the current epoch. Absent until the first snapshot.
    Epoch(Epoch),
    /// `G` address: the address of the group's mirror; then, unless it fills a block, its pages.
    Group(Group),
    /// `S` epoch: the time, then the name.
    Snapshot { epoch: Epoch, created: i64, name: Vec<u8> },
    /// `A` epoch: the last epoch that a rollback to it abandoned.
    Abandoned { after: Epoch, through: Epoch },
    /// `R` address: how many pages from there on are never to be used again.
    Retired(Run),
    /// `C` 0: the damaged files that the last scrub found, then each member's dirty shutdowns.
    Scrubbed { damaged: u64, dirty_shutdowns: Vec<u64> },
    /// `Q` number: a quota.
    Quota(Quota),
    /// `D` group: its members may take snapshots.
    Delegation(u32),
    /// `T` epoch: the group on whose behalf that snapshot was taken.
    Taker { epoch: Epoch, group: u32 },
    /// `O` epoch: the snapshot of another pool of which that one is a copy.
    Received { epoch: Epoch, origin: SnapshotId },
}

impl Fact {
    pub fn name(&self) -> [u8; 9] {
        let (tag, id) = match self {
            Fact::Epoch(_) => (b'E', 0),
            Fact::Group(group) => (b'G', group.pages.first.address().0),
            Fact::Snapshot { epoch, .. } => (b'S', epoch.0.into()),
            Fact::Abandoned { after, .. } => (b'A', after.0.into()),
            Fact::Retired(run) => (b'R', run.first.address().0),
            Fact::Scrubbed { .. } => (b'C', 0),
            Fact::Quota(quota) => (b'Q', quota.id),
            Fact::Delegation(group) => (b'D', (*group).into()),
            Fact::Taker { epoch, .. } => (b'T', epoch.0.into()),
            Fact::Received { epoch, .. } => (b'O', epoch.0.into()),
        };
        let mut name = [tag; 9];
        name[1..].copy_from_slice(&u64::to_be_bytes(id));
        name
    }

    pub fn value(&self) -> Vec<u8> {
        let (first, rest) = match self {
            Fact::Epoch(epoch) | Fact::Abandoned { through: epoch, .. } => (epoch.0.into(), vec![]),
            Fact::Group(Group { pages, mirror }) => {
                let count = Some(u64::from(pages.count)).filter(|_| pages.count < BLOCK_PAGES);
                (mirror.address().0, count.into_iter().flat_map(u64::to_le_bytes).collect())
            }
            Fact::Snapshot { created, name, .. } => (*created as u64, name.clone()),
            Fact::Retired(run) => (run.count.into(), vec![]),
            Fact::Scrubbed { damaged, dirty_shutdowns } => (*damaged, bytes_of(dirty_shutdowns)),
            Fact::Quota(quota) => return bytes_of(&quota.words()),
            Fact::Delegation(_) => (0, vec![]),
            Fact::Taker { group, .. } => ((*group).into(), vec![]),
            Fact::Received { origin, .. } => return bytes_of(origin),
        };
        [&first.to_le_bytes()[..], &rest].concat()
    }

    /// `None` if the bytes are no fact.
    pub fn parse(name: &[u8], value: &[u8]) -> Option<Fact> {
        let (tag, id) = name.split_first()?;
        let id = u64::from_be_bytes(id.try_into().ok()?);
        let (first, rest) = value.split_first_chunk()?;
        let first = u64::from_le_bytes(*first);
        let epoch = |number: u64| {
            let epoch = Epoch(number.try_into().ok()?);
            (Epoch::FIRST..=Epoch::LAST).contains(&epoch).then_some(epoch)
        };
        Some(match tag {
            b'E' => Fact::Epoch(epoch(first)?),
            b'G' => {
                let count =
                    rest.first_chunk().copied().map_or(BLOCK_PAGES.into(), u64::from_le_bytes);
                let pages = Run { first: Page::at(id)?, count: count.try_into().ok()? };
                (1..=BLOCK_PAGES - pages.first.0 % BLOCK_PAGES)
                    .contains(&pages.count)
                    .then_some(())?;
                Fact::Group(Group { pages, mirror: Page::at(first)? })
            }
            b'S' => Fact::Snapshot { epoch: epoch(id)?, created: first as i64, name: rest.into() },
            b'A' => Fact::Abandoned { after: epoch(id)?, through: epoch(first)? },
            b'R' => {
                let run = Run { first: Page::at(id)?, count: first.try_into().ok()? };
                run.first.0.checked_add(run.count)?;
                Fact::Retired(run)
            }
            b'C' => Fact::Scrubbed { damaged: first, dirty_shutdowns: words_in(rest) },
            b'Q' => Fact::Quota(Quota::from_words(id, &words_in(value))?),
            b'D' => Fact::Delegation(id.try_into().ok()?),
            b'T' => Fact::Taker { epoch: epoch(id)?, group: first.try_into().ok()? },
            b'O' => Fact::Received { epoch: epoch(id)?, origin: words_in(value).try_into().ok()? },
            _ => return None,
        })
    }
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn words_in(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}
