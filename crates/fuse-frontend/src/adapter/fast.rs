//! Invites processes to go round the kernel, and runs the preloaded library's calls as the mount
//! would have.

use std::collections::HashMap;

use fuser::INodeNo;
use parking_lot::Mutex;
use pmfs::server::OpenFile;
use pmfs_core::{Errno, Files, Kind, Node, Sharing, WriteFlags};
use pmfs_link::Invitation;
use pmfs_link::stats::Outcome;

use super::caller::Caller;
use super::contents::SET_ID_BITS;
use super::opens::Handle;
use super::set_id::CAPABILITY_XATTR;
use super::{Adapter, Fsync, WHOLE_FILE, node};

/// The key of each open file that has been asked for one since it was last closed.
pub type Keys = Mutex<HashMap<Handle, Invitation>>;

impl Adapter {
    pub(super) fn invite(
        &self,
        caller: Caller,
        ino: INodeNo,
        handle: Handle,
    ) -> pmfs_core::Result<Invitation> {
        let found = self.pool.stat(node(ino))?;
        if found.kind == Kind::Directory {
            let credentials = caller.credentials().ok_or(Errno(libc::ESRCH))?;
            return self.server.invite(found.node, self.kernel.wait().mount.device, credentials);
        }
        let mut keys = self.keys.lock();
        if let Some(invitation) = keys.get(&handle) {
            return Ok(*invitation);
        }
        let file = FastFile {
            adapter: self.clone(),
            node: found.node,
            access: handle.flags() & libc::O_ACCMODE,
        };
        let when = |holds: bool, bit: u64| if holds { bit } else { 0 };
        let traits = when(handle.flushes(), Invitation::SEES_CLOSES)
            | when(self.fsync == Fsync::Nothing, Invitation::SYNC_IS_FREE);
        let mut invitation = self.server.attach(Box::new(file))?;
        invitation.traits |= traits;
        keys.insert(handle, invitation);
        Ok(invitation)
    }

    /// A descriptor of the file has been closed, and its number may soon be another file's.
    pub(super) fn revoke_key(&self, handle: Handle) {
        // Under the lock, so that a second close does not return before the key has gone.
        let mut keys = self.keys.lock();
        if let Some(invitation) = keys.remove(&handle) {
            self.server.revoke(invitation.key);
        }
    }
}

struct FastFile {
    adapter: Adapter,
    node: Node,
    /// As the kernel has allowed it. The other flags are the client's own business.
    access: i32,
}

impl FastFile {
    fn require_access(&self, only: i32, offset: u64, len: usize) -> Result<u64, Outcome> {
        let end = offset.checked_add(len as u64).filter(|&end| end <= WHOLE_FILE.end);
        end.filter(|_| [only, libc::O_RDWR].contains(&self.access)).ok_or(Outcome::Failed)
    }
}

impl OpenFile for FastFile {
    fn node(&self) -> Node {
        self.node
    }

    fn read(&self, offset: u64, buffer: &mut [u8], flags: i32) -> Result<usize, Outcome> {
        let Adapter { library, view, invalidator, mapped, atime, .. } = &self.adapter;
        let (ino, bytes) =
            (self.node.ino, offset..self.require_access(libc::O_RDONLY, offset, buffer.len())?);
        if view.has_bytes(ino, &bytes) {
            if flags & libc::O_DIRECT == 0 {
                return Err(Outcome::PageCache);
            } else if mapped.may_have(INodeNo(ino)) {
                invalidator.drop_pages(ino, bytes);
            }
        }
        library
            .with_atime(atime.for_file(flags))
            .read(self.node, offset, buffer)
            .map_err(|_| Outcome::Failed)
    }

    fn write(&self, offset: u64, data: &[u8], flags: i32) -> Result<u64, Outcome> {
        let Adapter { library, atime, fsync, .. } = &self.adapter;
        self.require_access(libc::O_WRONLY, offset, data.len())?;
        let sync =
            *fsync != Fsync::Nothing && (flags & libc::O_DSYNC != 0 || atime.is_synchronous());
        // That takes a second step, which could fail after the write.
        if sync && *fsync == Fsync::SyncPool {
            return Err(Outcome::Unusual);
        }
        let permissions = library.stat(self.node).map_err(|_| Outcome::Failed)?.permissions;
        if permissions & SET_ID_BITS != 0 || library.get_xattr(self.node, CAPABILITY_XATTR).is_ok()
        {
            return Err(Outcome::Privileges);
        }
        let how = WriteFlags { append: flags & libc::O_APPEND != 0, sync, ..WriteFlags::default() };
        library.write(self.node, offset, data, how).map_err(|_| Outcome::Failed)
    }

    fn sync(&self) -> Result<(), Outcome> {
        let Adapter { library, mapped, fsync, ledger, .. } = &self.adapter;
        if ledger.is_some_and(|ledger| ledger.unsynced.has_loss(self.node.ino)) {
            return Err(Outcome::Failed);
        }
        if mapped.needs_kernel_to_sync(INodeNo(self.node.ino)) {
            return Err(Outcome::PageCache);
        }
        let synced =
            if *fsync == Fsync::SyncPool { library.sync_all() } else { library.sync(self.node) };
        synced.map_err(|_| Outcome::Failed)
    }

    fn prepare_map(&self) -> pmfs_core::Result<Sharing> {
        // Stores through the kernel's own map could not be written back afterwards.
        self.adapter.invalidator.drop_pages(self.node.ino, WHOLE_FILE);
        match self.access {
            libc::O_RDWR => Ok(Sharing::Shared),
            libc::O_RDONLY => Ok(Sharing::Joining),
            _ => Err(Errno(libc::EACCES)),
        }
    }
}
