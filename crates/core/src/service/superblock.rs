//! Updates the superblock of a pool that is in use.

use super::Engine;
use crate::commit::Role;
use crate::error::{Attempt, Errno, require};
use crate::format::{MAX_OPENS, Superblock};
use crate::fs::Op;

impl Engine {
    /// Keeps releases that lack a feature from opening the pool, before `op` uses it.
    pub(super) fn require_feature(&self, op: &mut Op<'_>, feature: u64) -> Attempt<()> {
        // Closing waits for the lane.
        op.context.lane()?;
        let mut current = self.superblock.lock();
        if current.required_features.get() & feature == 0 {
            let required_features = current.required_features | feature;
            *current = self.volume().publish(Superblock { required_features, ..*current })?;
        }
        Ok(())
    }

    /// Counts another open, which brings its own identities.
    pub(super) fn renew_identities(&self) -> Attempt<()> {
        let _lane = self.store().take_lane();
        self.store().require_writable(Role::Housekeeping)?;
        let mut current = self.superblock.lock();
        let opens = current.opens.get() + 1;
        require(opens < MAX_OPENS, Errno::EOVERFLOW)?;
        *current = self.volume().publish(Superblock { opens: opens.into(), ..*current })?;
        self.store().renew_identities(opens);
        Ok(())
    }
}
