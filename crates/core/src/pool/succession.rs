//! Handing an open pool to another process, and taking it over from one that has left or died.

use super::map::ExportRecord;
use super::{Pool, Shared};
use crate::error::{Errno, PoolError, Result, refuse, require};
use crate::format::{CheckpointRoot, Page};
use crate::service::shutdown::{self, Interim};
use crate::{Keeper, Legacy, Node, sync};
use serde::{Deserialize, Serialize};

/// The keys of exports are those of their marks, which lie far above.
const INTERIM_KEY: u64 = 0;

#[derive(Serialize, Deserialize)]
pub(super) struct InterimRecord {
    checkpoint: [u8; size_of::<CheckpointRoot>()],
    pub orphans: Vec<u64>,
    pub unsealed: Vec<Page>,
}

impl InterimRecord {
    pub fn checkpoint(&self) -> CheckpointRoot {
        zerocopy::transmute!(self.checkpoint)
    }
}

/// A legacy, with its records read.
pub(super) struct Inheritance {
    pub legacy: Legacy,
    /// It is of no use once the pool has been opened again, since its checkpoint is then invalid.
    pub interim: Option<InterimRecord>,
    pub exports: Vec<ExportRecord>,
}

impl Inheritance {
    pub fn from(keeper: &dyn Keeper) -> Result<Option<Inheritance>, PoolError> {
        let Some(legacy) = keeper.legacy() else { return Ok(None) };
        let (mut interim, mut exports) = (None, Vec::new());
        for (key, bytes) in &legacy.records {
            let read = match *key {
                INTERIM_KEY => postcard::from_bytes(bytes).map(|record| interim = Some(record)),
                _ => postcard::from_bytes(bytes).map(|record| exports.push(record)),
            };
            if let Err(error) = read {
                refuse!(NewerFormat, "cannot read what the pool's last server has left: {error}");
            }
        }
        Ok(Some(Inheritance { legacy, interim, exports }))
    }

    pub fn has_lease_on(&self, ino: u64) -> bool {
        self.exports.iter().filter_map(|it| it.lease.as_ref()).any(|lease| lease.node.ino == ino)
    }
}

impl Pool {
    /// Closes for a successor, which opens with the same [`Keeper`]. Pinned inodes and exports stay,
    /// and so do the locks. It takes little time however many inodes are loaded.
    ///
    /// Fails with `EBUSY`, and goes on, while this process borrows, maps, defragments or changes
    /// a device.
    pub fn hand_over(&self) -> Result<()> {
        require(self.engine().volume().keeper().is_some(), Errno::EINVAL)?;
        self.engine().volume().require_open()?;
        self.reclaim_exports();
        let interim = self.shared.exports.with_count(|exports| {
            let interim = self.shared.stop_for_successor(exports)?;
            self.shared.exports.clear();
            interim
        })?;
        let record = interim.map(|Interim { checkpoint, orphans, unsealed }| InterimRecord {
            checkpoint: zerocopy::transmute!(checkpoint),
            orphans,
            unsealed,
        });
        self.keep(INTERIM_KEY, record.as_ref())
    }

    /// In a successor, before any other use: gives an inode pins that it had, without loading it.
    pub fn inherit_pins(&self, ino: u64, count: u64) {
        if let Some(pins) = self.engine().cache().install_pins(ino) {
            pins.add(count);
        }
    }

    /// The same, followed by [`Pool::watch`], in half the time.
    #[inline]
    pub fn inherit_watched_pins(&self, ino: u64, count: u64) {
        if let Some(pins) = self.engine().cache().install_pins(ino) {
            pins.add_first_watched(count);
        }
    }

    /// After the last [`Pool::inherit_pins`]: ends the inodes that have neither a name nor a pin.
    pub fn finish_takeover(&self) {
        let orphans = std::mem::take(&mut *self.shared.opening.orphans.lock());
        orphans.into_iter().for_each(|ino| self.unpin(Node::any(ino), 1));
    }

    pub(super) fn keep(&self, key: u64, record: Option<&impl Serialize>) -> Result<()> {
        let Some(keeper) = self.engine().volume().keeper() else { return Ok(()) };
        let bytes = record.map(postcard::to_stdvec).transpose().map_err(|_| Errno::EIO)?;
        keeper.keep(key, bytes.as_deref())
    }
}

impl Shared {
    /// The outer failure leaves the pool open.
    fn stop_for_successor(&self, exports: usize) -> Result<Result<Option<Interim>>> {
        let (engine, volume) = (&*self.engine, self.engine.volume());
        require(!sync::holds(&self.turn), Errno::EDEADLK)?;
        let (_turn, mut jobs) = (self.take_turn(), self.jobs.lock());
        self.loans.all.shut(exports)?;
        let accepted_changes = volume.accepts_changes();
        if let Err(errno) = shutdown::stop_changes(engine) {
            volume.accept_changes(accepted_changes);
            self.loans.all.open();
            return Err(errno);
        }
        jobs.stop(engine);
        let interim = match volume.may_write() {
            true => shutdown::write_interim_state(engine, &self.opening.unsealed),
            false => Ok(None),
        };
        shutdown::stop_everything(engine);
        volume.media.regions().iter().for_each(|region| region.set_kept(true));
        self.release_devices();
        Ok(interim)
    }
}
