//! Taking, listing and deleting snapshots, and who may.

use crate::error::{Errno, Result, require};
use crate::format::{Fact, feature};
use crate::fs::names::require_name;
use crate::service::{catalog, snapshot};
use crate::{Identity, Pool, SnapshotInfo};

impl Pool {
    /// Takes a snapshot. Fails with `EBUSY` while a writable map exists.
    pub fn create_snapshot(&self, name: &[u8]) -> Result<()> {
        self.take_snapshot(name, None)
    }

    /// The same for a caller who is not the owner. `EPERM` unless it is in a group that may.
    pub fn create_snapshot_as(&self, name: &[u8], caller: &Identity) -> Result<()> {
        let group = self.snapshot_groups()?.into_iter().find(|&group| caller.is_member(group));
        self.take_snapshot(name, Some(group.ok_or(Errno::EPERM)?))
    }

    fn take_snapshot(&self, name: &[u8], group: Option<u32>) -> Result<()> {
        require_name(name)?;
        self.gather_stores()?;
        Ok(snapshot::create(self.engine(), name, group)?)
    }

    /// Brings in what has been stored through maps, as far as that is possible.
    pub(super) fn gather_stores(&self) -> Result<()> {
        self.engine().volume().require_open()?;
        self.reclaim_exports();
        let hook = self.shared.before_snapshot.lock().clone();
        hook.map_or(Ok(()), |hook| hook())
    }

    /// Deletes a snapshot, and frees what only it held.
    pub fn delete_snapshot(&self, name: &[u8]) -> Result<()> {
        Ok(snapshot::delete(self.engine(), name, None)?)
    }

    /// The same for a caller who is not the owner. `EPERM` unless a group of its has taken the
    /// snapshot, and still may take them.
    pub fn delete_snapshot_as(&self, name: &[u8], caller: &Identity) -> Result<()> {
        let mut groups = self.snapshot_groups()?;
        groups.retain(|&group| caller.is_member(group));
        require(!groups.is_empty(), Errno::EPERM)?;
        Ok(snapshot::delete(self.engine(), name, Some(&groups))?)
    }

    /// The snapshots, oldest first.
    pub fn snapshots(&self) -> Vec<SnapshotInfo> {
        self.engine().volume().require_open().map_or(Vec::new(), |()| snapshot::list(self.engine()))
    }

    /// The file data that deleting all of these snapshots would free.
    pub fn bytes_freed_with(&self, names: &[&[u8]]) -> Result<u64> {
        self.engine().volume().require_open()?;
        snapshot::bytes_freed_with(self.engine(), names)
    }

    /// The groups whose members may take snapshots through a mount.
    pub fn snapshot_groups(&self) -> Result<Vec<u32>> {
        let group = |fact| if let Fact::Delegation(group) = fact { Some(group) } else { None };
        Ok(catalog::facts(self.engine(), b'D')?.into_iter().filter_map(group).collect())
    }

    /// Adds a group to those, or takes it off.
    pub fn allow_snapshots(&self, group: u32, is_allowed: bool) -> Result<()> {
        let fact = &Fact::Delegation(group);
        Ok(catalog::amend_with(self.engine(), feature::BACKUPS, |edit| match is_allowed {
            true => edit.record(fact),
            false => edit.retract(fact),
        })?)
    }
}
