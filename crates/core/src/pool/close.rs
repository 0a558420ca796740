//! Closing a pool. Nothing depends on it but the speed of the next open.

use super::Handle;
use crate::engine::{Engine, mode};
use crate::error::{Errno, Result, require};
use crate::format::{Epoch, Head};
use crate::log::{Slot, replace_heads};
use crate::media::Barrier;
use crate::space::SlotSet;
use crate::table::Flag;
use crate::{Node, Pool, transaction};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// Heads that are sealed under one pair of fences.
const SEAL_BATCH: usize = 4096;

impl Pool {
    /// Closes now, whatever clones remain; their calls then fail. Dropping the last clone does the
    /// same, but cannot report a failure. Fails with `EBUSY` while bytes are borrowed or mapped.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }

    /// Stops as a killed process would: writes nothing more, and unlocks the devices.
    pub fn abandon(&self) {
        let engine = self.engine();
        if engine.process.is_current() {
            let mut threads = self.0.threads.lock();
            engine.stop_everything();
            threads.stop(engine);
            engine.release_devices();
        }
    }
}

impl Handle {
    fn close(&self) -> Result<()> {
        let engine = &*self.engine;
        if engine.require_open().is_err() {
            return Ok(());
        }
        // The turn is one for each pool, and this thread's transaction may be on another.
        let turn = engine.transaction_turn.try_write();
        require(turn.is_some() || !transaction::runs_on_this_thread(), Errno::EDEADLK)?;
        let (_turn, mut threads) =
            (turn.unwrap_or_else(|| engine.transaction_turn.write()), self.threads.lock());
        if engine.require_open().is_err() {
            return Ok(());
        }
        engine.loans.close()?;
        let drained = engine.stop_changes();
        threads.stop(engine);
        let outcome =
            if engine.may_write() { engine.write_clean_state(&self.unsealed) } else { Ok(()) };
        engine.stop_everything();
        let has_failed = engine.volume.media.has_failed();
        engine.release_devices();
        drained.and(outcome).and(require(!has_failed, Errno::EIO))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.engine.process.is_current() {
            // Its threads do not exist here, and its locks may be held for ever.
            std::mem::forget((std::mem::take(self.threads.get_mut()), self.engine.clone()));
        } else if let Err(errno) = self.close() {
            ::log::error!("cannot close {} cleanly: {errno}", self.engine.volume.name());
        }
    }
}

impl Engine {
    /// Refuses callers' changes, waits for those under way, and empties the buffer.
    pub fn stop_changes(&self) -> Result<()> {
        _ = self.mode.compare_exchange(mode::READ_WRITE, mode::READ_ONLY, SeqCst, SeqCst);
        self.lanes.each().for_each(drop);
        self.bypass_buffer().map(drop)
    }

    fn stop_everything(&self) {
        self.mode.store(mode::CLOSED, SeqCst);
        self.lanes.each().for_each(drop);
    }

    fn release_devices(&self) {
        let is_lent = self.loans.any();
        self.volume.media.regions().iter().for_each(|region| region.release(is_lent));
    }

    fn write_clean_state(&self, unsealed: &[SlotSet]) -> Result<()> {
        self.absorb_losses();
        let groups = self.slots.lock().taken();
        for (ino, cell) in groups.iter().flat_map(|slots| self.table.cells(slots.group[0])) {
            if cell.pins() > 0 && cell.unpin(u64::MAX) {
                self.reap(Node::any(ino));
            }
        }
        let mut graveyard = self.graveyard();
        let mut lanes: Vec<_> = self.lanes.each().collect();
        lanes.iter_mut().for_each(|lane| lane.drain(self));
        self.mode.store(mode::CLOSED, SeqCst);
        lanes.iter_mut().for_each(|lane| graveyard.absorb(std::mem::take(&mut lane.graveyard)));
        let stamps: Vec<_> = lanes.into_iter().map(|lane| lane.stamp).collect();

        let has_just_died =
            |ino: &u64| self.table.get(*ino).is_some_and(|cell| cell.has(Flag::Dead));
        let corpses = graveyard.inodes.iter().map(|(ino, _)| *ino).filter(has_just_died);
        let recovered = unsealed.iter().copied().flatten().map(|slot| slot.ino);
        self.seal_logs(&groups, recovered.chain(corpses))?;
        stamps.into_iter().for_each(|stamp| self.volume.write_commit_word(stamp));
        let mut superblock = self.superblock.lock();
        let checkpoint = (!self.needs_recovery.load(Relaxed))
            .then(|| self.write_checkpoint(&graveyard, superblock.opens.get()));
        if let Some(checkpoint) = checkpoint.flatten() {
            let clean = crate::format::Superblock { checkpoint, ..*superblock };
            *superblock = self.volume.publish_after(Barrier::Checkpoint, clean)?;
        } else {
            self.volume.fence(Barrier::Checkpoint)?;
        }
        self.volume.media.msync()
    }

    /// Writes each changed log's length into its head. The next open reads logs only on demand, and
    /// could not otherwise tell one that has lost its end in both mirrors from a shorter one.
    fn seal_logs(&self, groups: &[SlotSet], others: impl Iterator<Item = u64>) -> Result<()> {
        let loaded = groups.iter().flat_map(|slots| self.table.cells(slots.group[0])).filter_map(
            |(ino, cell)| {
                let guard = cell.inode.read();
                guard
                    .as_ref()
                    .filter(|inode| !inode.log.sealed)
                    .map(|inode| (inode.log.slot(ino), inode.log.head(inode.generation)))
            },
        );
        let is_unloaded =
            |ino: &u64| self.table.get(*ino).is_none_or(|cell| cell.inode.read().is_none());
        let unloaded = others.filter(is_unloaded).filter_map(|ino| {
            let inode = self.read_inode(ino, Epoch(0)).ok().filter(|inode| !inode.log.sealed)?;
            Some((inode.log.slot(ino), inode.log.head(inode.generation)))
        });
        let mut heads = loaded.chain(unloaded).peekable();
        while heads.peek().is_some() {
            replace_heads(
                &self.volume,
                &heads.by_ref().take(SEAL_BATCH).collect::<Vec<(Slot, Head)>>(),
            )?;
        }
        Ok(())
    }
}
