//! Counts and logs the faults of a pool's devices, and keeps the fault record.

use super::Volume;
use crate::error::{Errno, Result};
use crate::format::{Address, FAULTS_OFFSET, Faults, MemberFaults, Page};
use crate::media::Barrier;
use std::fmt::Display;
use zerocopy::{FromZeros, IntoBytes};

/// The fault record, and counts since the pool was opened.
#[derive(Clone, Copy, FromZeros)]
pub struct FaultLog {
    pub record: Faults,
    pub metadata_repairs: u64,
    pub data_repairs: u64,
    pub unrepairable: u64,
}

impl FaultLog {
    pub fn repairs(&self) -> u64 {
        self.metadata_repairs + self.data_repairs
    }
}

#[derive(Clone, Copy)]
pub enum Repaired {
    Metadata,
    Data,
}

impl Volume {
    pub(crate) fn faults(&self) -> FaultLog {
        *self.faults.lock()
    }

    /// Changes the fault record, on the medium too if that may be written.
    pub(crate) fn note_fault(&self, change: impl FnOnce(&mut FaultLog)) {
        let mut faults = self.faults.lock();
        change(&mut faults);
        if self.may_write() {
            // A failure has been logged, and has made the pool read-only.
            _ = self.write_faults(&mut faults.record);
        }
    }

    fn note_fault_at(&self, address: Address, change: impl FnOnce(&mut MemberFaults)) {
        if let Some((member, _)) = self.locate(address) {
            self.note_fault(|faults| change(&mut faults.record.members[member]));
        }
    }

    /// For a copy at `address` that was damaged, and has been rewritten or moved.
    #[cold]
    pub(crate) fn note_repair(&self, kind: Repaired, address: Address, what: impl Display) {
        ::log::warn!("{}: repaired {what}", self.device_at(address));
        match kind {
            Repaired::Metadata => self.faults.lock().metadata_repairs += 1,
            Repaired::Data => self.faults.lock().data_repairs += 1,
        }
        self.note_fault_at(address, |member| {
            member.errors += 1;
            member.repairs += 1;
        });
    }

    /// For a damaged copy that stays as it is.
    #[cold]
    pub(crate) fn note_error(&self, address: Address) {
        self.note_fault_at(address, |member| member.errors += 1);
    }

    /// For damage that cannot be repaired, and that no one device is to blame for.
    #[cold]
    pub(crate) fn unrepairable(&self, ino: u64, what: impl Display) -> Errno {
        self.note_unrepairable(self.name(), ino, what)
    }

    /// The same for a page of file data.
    #[cold]
    pub(crate) fn unrepairable_at(&self, page: Page, ino: u64, what: impl Display) -> Errno {
        self.note_error(page.address());
        self.note_unrepairable(self.device_at(page.address()), ino, what)
    }

    fn note_unrepairable(&self, device: impl Display, ino: u64, what: impl Display) -> Errno {
        ::log::error!("{device}: inode {ino} is damaged: {what}; \"pmfs scrub\" gives its path");
        self.note_fault(|faults| {
            faults.unrepairable += 1;
            faults.record.unrepaired += 1;
        });
        Errno::EIO
    }

    /// Each copy, if it is valid.
    fn fault_copies(&self) -> [Option<Faults>; 2] {
        self.layout.homes.map(|home| {
            let mut copy = Faults::new_zeroed();
            self.read(home + FAULTS_OFFSET, copy.as_mut_bytes());
            (copy.check == copy.expected_check(self.key)).then_some(copy)
        })
    }

    pub(super) fn read_faults(&self) {
        let newest = self.fault_copies().into_iter().flatten().max_by_key(|copy| copy.version);
        self.faults.lock().record = newest.unwrap_or_else(Faults::new_zeroed);
    }

    /// Overwrites the worse copy first, so that a cut always leaves a good one.
    fn write_faults(&self, faults: &mut Faults) -> Result<()> {
        faults.version += 1;
        faults.check = faults.expected_check(self.key).into();
        let [first, second] = self.fault_copies().map(|copy| copy.map(|copy| copy.version));
        let mut homes = self.layout.homes;
        if second < first {
            homes.reverse();
        }
        homes.into_iter().try_for_each(|home| {
            self.write(home + FAULTS_OFFSET, faults.as_bytes());
            self.fence(Barrier::Repair)
        })
    }
}
