//! What the adapter does because its process may be replaced.
//!
//! The kernel sends each request again that a dead server had read and not answered. Its ticket then
//! tells whether it took effect, and if so only the answer is left to give.

use std::ptr::NonNull;

use fuser::{INodeNo, InitFlags, KernelConfig, Request};
use nix::sys::mman::{MmapAdvise, madvise};
use pmfs::server::ledger::ticket;
use pmfs_core::{PAGE_SIZE, Result};
use serde::{Deserialize, Serialize};

use super::{Adapter, MAX_REQUEST};

/// No inode has this number. A `FORGET` for it comes to each thread before its first request.
pub const ROLL_CALL: INodeNo = INodeNo(0);
/// Set in the number of a request that the kernel sends again.
const RESENT: u64 = 1 << 63;

/// What fuser asks for by itself, and what the kernel only announces.
const IMPLIED: InitFlags = InitFlags::FUSE_ASYNC_READ
    .union(InitFlags::FUSE_BIG_WRITES)
    .union(InitFlags::FUSE_HAS_EXPIRE_ONLY)
    .union(InitFlags::FUSE_HAS_RESEND)
    .union(InitFlags::FUSE_INIT_EXT)
    .union(InitFlags::FUSE_MAX_PAGES)
    .union(InitFlags::FUSE_NO_OPENDIR_SUPPORT);

/// The outcome of `INIT`, which holds for the life of the mount. A successor is offered just this.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Agreement {
    pub protocol: [u32; 2],
    pub capabilities: u64,
}

impl Agreement {
    pub(super) fn new(config: &KernelConfig, agreed: InitFlags) -> Self {
        let protocol = [config.kernel_abi().0, config.kernel_abi().1];
        Self { protocol, capabilities: (agreed | config.capabilities() & IMPLIED).bits() }
    }

    pub fn can_resend(&self) -> bool {
        self.capabilities & InitFlags::FUSE_HAS_RESEND.bits() != 0
    }
}

impl Adapter {
    /// For an adapter that has been attached.
    pub fn agreement(&self) -> Agreement {
        *self.agreement.wait()
    }

    /// Takes over what the kernel held of the predecessor. `is_disturbed` tells that files may have
    /// changed without the kernel's knowledge.
    pub fn inherit(&self, is_disturbed: bool) {
        self.view.inherit(is_disturbed);
        self.inherit_opens();
    }

    /// Tells whether the request may run.
    #[inline]
    pub(super) fn take_ticket(&self, header: &Request) -> bool {
        let (Some(ledger), number) = (self.ledger, header.request_id().0) else { return true };
        if number & RESENT == 0 {
            ledger.tickets.begin(number);
            return true;
        }
        ledger.tickets.resume(number & !RESENT);
        !ticket::is_fatal()
    }

    /// Comes before a reply that gives the kernel an inode, or else an error. If the request has come
    /// before, the kernel never got the lookup that was counted then.
    pub(super) fn count_once(&self, given: Option<u64>) {
        let earlier = ticket::noted();
        ticket::note(given.unwrap_or(0));
        earlier.inspect(|&ino| self.view.forget(ino, 1));
    }
}

/// Makes the change that a request asks for, unless it has come before and made it then.
#[inline]
pub fn once(change: impl FnOnce() -> Result<()>) -> Result<()> {
    if ticket::outcome().is_some() { Ok(()) } else { change() }
}

/// Faults in the buffer that `request` lies at the start of. A page fault fails in a thread that is
/// being killed, and the kernel then fails the request that it was copying, where it could resend it.
#[allow(unsafe_code)]
pub fn populate_buffer(request: &Request) {
    let start = std::ptr::from_ref(request).map_addr(|address| address / PAGE_SIZE * PAGE_SIZE);
    let Some(start) = NonNull::new(start.cast_mut().cast()) else { return };
    let len = MAX_REQUEST as usize + 2 * PAGE_SIZE;
    // SAFETY: this advice changes no byte and no mapping, whatever lies in the range.
    _ = unsafe { madvise(start, len, MmapAdvise::MADV_POPULATE_WRITE) };
}
