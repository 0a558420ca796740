//! Closing a pool. Nothing depends on it but the speed of the next open.

use super::{Pool, Shared};
use crate::error::{Errno, Result, require};
use crate::service::shutdown;
use crate::{Transaction, sync};

impl Pool {
    /// Closes now, whatever clones remain; their calls then fail. Dropping the last clone does the
    /// same, but cannot report a failure. Fails with `EBUSY` while this process borrows or maps
    /// bytes, or another maps them to write.
    pub fn close(&self) -> Result<()> {
        self.reclaim_exports();
        if !self.engine().volume().is_ours() || Transaction::is_running() {
            return self.shared.close(0);
        }
        self.shared.exports.with_readers(|readers| {
            self.shared.close(readers).map(|()| self.shared.exports.clear())
        })
    }

    /// Stops as a killed process would: writes nothing more, and unlocks the devices.
    pub fn abandon(&self) {
        let engine = self.engine();
        if engine.volume().is_ours() {
            let mut jobs = self.shared.jobs.lock();
            shutdown::stop_everything(engine);
            jobs.stop(engine);
            self.shared.release_devices();
        }
    }
}

impl Shared {
    /// What `readers` in other processes map stays safe: no writer can open the pool under them.
    fn close(&self, readers: usize) -> Result<()> {
        let (engine, volume) = (&*self.engine, self.engine.volume());
        if volume.require_open().is_err() {
            return Ok(());
        }
        require(!sync::holds(&self.turn), Errno::EDEADLK)?;
        let (_turn, mut jobs) = (self.take_turn(), self.jobs.lock());
        if volume.require_open().is_err() {
            return Ok(());
        }
        self.loans.all.shut(readers)?;
        if readers > 0 {
            engine.space().note_leak();
        }
        let drained = shutdown::stop_changes(engine);
        jobs.stop(engine);
        let written = if volume.may_write() {
            shutdown::write_clean_state(engine, &self.opening.unsealed)
        } else {
            Ok(())
        };
        shutdown::stop_everything(engine);
        let has_failed = volume.media.has_failed();
        self.release_devices();
        drained.and(written).and(require(!has_failed, Errno::EIO))
    }

    pub(super) fn release_devices(&self) {
        let is_lent = self.loans.all.is_occupied();
        self.engine.volume().media.regions().iter().for_each(|region| region.release(is_lent));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.engine.volume().is_ours() {
            // Its threads do not exist here, and its locks may be held for ever.
            std::mem::forget((std::mem::take(self.jobs.get_mut()), self.engine.clone()));
        } else if let Err(errno) = self.close(0) {
            ::log::error!("cannot close {} cleanly: {errno}", self.engine.volume().name());
        }
    }
}
