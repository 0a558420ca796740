//! Updates the superblock of a pool that is in use.

use super::Engine;
use crate::commit::Role;
use crate::error::{Attempt, Errno, require};
use crate::format::MAX_OPENS;
use crate::fs::Op;
use crate::media::Barrier;

impl Engine {
    /// Keeps releases that lack a feature from opening the pool, before `op` uses it.
    pub fn require_feature(&self, op: &mut Op<'_>, feature: u64) -> Attempt<()> {
        // Closing waits for the lane.
        op.context.lane()?;
        let mut latest = self.volume().latest();
        if latest.superblock.required_features.get() & feature == 0 {
            latest.superblock.required_features |= feature;
            self.volume().write_version(&mut latest, Barrier::Adopt)?;
        }
        Ok(())
    }

    /// Counts another open, which brings its own identities.
    pub(super) fn renew_identities(&self) -> Attempt<()> {
        let _lane = self.store().take_lane();
        self.store().require_writable(Role::Housekeeping)?;
        let mut latest = self.volume().latest();
        let opens = latest.superblock.opens.get() + 1;
        require(opens < MAX_OPENS, Errno::EOVERFLOW)?;
        latest.superblock.opens.set(opens);
        self.volume().write_version(&mut latest, Barrier::Adopt)?;
        self.store().renew_identities(opens);
        Ok(())
    }
}
