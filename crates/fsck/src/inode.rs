//! A slot that is in use, with its log as it is or as a repair will write it.

use crate::ProblemKind;
use crate::chain::{Slot, Walker};
use crate::entry::Change;
use crate::findings::{Findings, Mend, Remedy};
use crate::{lanes::Lanes, log::Log, superblock};
use pmfs_core::Kind;
use pmfs_core::format::*;
use pmfs_core::raw::Volume;
use std::collections::BTreeMap;
use std::ops::Range;
use zerocopy::IntoBytes;

pub type Inodes = BTreeMap<u64, Inode>;

pub struct Inode {
    pub slot: Slot,
    pub generation: u64,
    /// `None` for an inode that the repair creates.
    pub head: Option<Head>,
    pub log: Log,
    /// The epochs in which it has had a name.
    pub life: Range<Epoch>,
    /// The quota that it is charged to, or zero; and its pages, as that counts them.
    pub charge: (u64, u64),
    /// The log on the medium must be replaced by `log.entries`.
    pub rewrite: bool,
    /// Its contents are not what was written, so no reader may find it under its old names.
    pub salvaged: bool,
}

impl Inode {
    /// The end of a life that has not ended.
    pub const ALIVE: Epoch = Epoch(u32::MAX);

    /// An inode with an empty log, in a free slot.
    pub fn new(slot: Slot, generation: u64) -> Inode {
        let (log, life) = (Log::default(), Epoch(0)..Epoch(0));
        Inode {
            slot,
            generation,
            head: None,
            log,
            life,
            charge: (0, 0),
            rewrite: true,
            salvaged: false,
        }
    }

    /// `None` if the slot is free.
    pub fn read(
        volume: &Volume,
        walker: &mut Walker<'_>,
        lanes: &mut Lanes,
        slot: Slot,
        findings: &mut Findings,
    ) -> Option<Inode> {
        let heads = slot.heads(volume);
        let head = slot.newest(heads, volume.key)?;
        if let Some(stale) = heads.iter().position(|copy| *copy != head) {
            let (address, bytes) = (slot.addresses[stale], head.as_bytes().to_vec());
            findings.mends.push(Mend::Lines { address, bytes });
            // A crash can come between the two copies of any head.
            if superblock::is_closed(&volume.superblock) {
                let what = "one copy of its head is damaged";
                findings.add(ProblemKind::Mirror, Some(slot.ino), what, Remedy::Copy);
            }
        }
        let log = Log::read(walker, lanes, slot, &head);
        Some(Inode {
            head: Some(head),
            log,
            rewrite: false,
            ..Inode::new(slot, head.generation.get())
        })
    }

    /// Judges the log, once every log has been read.
    pub fn settle(&mut self, volume: &Volume, lanes: &Lanes, findings: &mut Findings) {
        findings.mends.extend(self.log.settle(volume, lanes));
        if self.slot.ino == ROOT_INO && self.generation != ROOT_INO {
            let what = "the root's generation is not 1";
            findings.add(ProblemKind::Tree, Some(ROOT_INO), what, Remedy::Rewrite("correct it"));
            (self.generation, self.rewrite) = (ROOT_INO, true);
        }
        if self.log.broken {
            self.salvage(ProblemKind::Log, "part of its log is lost in both copies", findings);
        } else if !self.log.mends.is_empty() {
            let what =
                format!("one copy of {} of its log's entries is damaged", self.log.mends.len());
            findings.add(ProblemKind::Mirror, Some(self.slot.ino), what, Remedy::Copy);
            findings.mends.append(&mut self.log.mends);
        }
    }

    /// Reports that the inode has lost something, unless that is known already.
    pub fn salvage(&mut self, kind: ProblemKind, what: &str, findings: &mut Findings) {
        if !self.salvaged {
            let remedy = Remedy::Salvage("keep what remains; a file's remains go to lost+found");
            findings.add(kind, Some(self.slot.ino), what, remedy);
        }
        (self.rewrite, self.salvaged) = (true, true);
    }

    /// Known once the log has been replayed. A free slot has none.
    pub fn kind(&self) -> Option<Kind> {
        let Change::Born(born) = self.log.entries.first()?.change()? else { return None };
        Kind::from_mode(born.mode.get())
    }

    /// The count of opens in the newest identity that it uses.
    pub fn newest_open(&self) -> u64 {
        let own = [self.generation, self.head.map_or(0, |head| head.first.identity.get())];
        let identities = self.log.segments.iter().map(|segment| segment.identity).chain(own);
        // No pool is opened so often that it could meet one from the upper half.
        identities.filter(|identity| identity >> 63 == 0).max().unwrap_or(0) >> IDENTITY_SHIFT
    }
}
