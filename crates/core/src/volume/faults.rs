//! Reads and writes the fault record.

use super::Volume;
use crate::error::Result;
use crate::format::{FAULTS_OFFSET, Faults};
use crate::media::Barrier;
use zerocopy::{FromZeros, IntoBytes};

impl Volume {
    /// Each copy, if it is valid.
    fn fault_copies(&self) -> [Option<Faults>; 2] {
        self.layout.homes.map(|home| {
            let mut copy = Faults::new_zeroed();
            self.read(home + FAULTS_OFFSET, copy.as_mut_bytes());
            (copy.check == copy.expected_check(self.key)).then_some(copy)
        })
    }

    pub(crate) fn read_faults(&self) -> Faults {
        let newest = self.fault_copies().into_iter().flatten().max_by_key(|copy| copy.version);
        newest.unwrap_or_else(Faults::new_zeroed)
    }

    /// Overwrites the worse copy first, so that a cut always leaves a good one.
    pub(crate) fn write_faults(&self, faults: &mut Faults) -> Result<()> {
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
