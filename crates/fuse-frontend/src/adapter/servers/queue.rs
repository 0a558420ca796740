//! The kernel's queue of requests, which fuser reads.

use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// A duplicate of fuser's descriptor, so the two share their flags.
pub struct Queue(pub OwnedFd);

impl Queue {
    pub fn has_request(&self) -> bool {
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0)
    }

    pub fn set_blocking(&self, blocking: bool) {
        let flags = if blocking { OFlag::empty() } else { OFlag::O_NONBLOCK };
        // This cannot fail on an open descriptor.
        let _ = fcntl(&self.0, FcntlArg::F_SETFL(flags));
    }

    #[cfg(test)]
    pub fn is_blocking(&self) -> bool {
        fcntl(&self.0, FcntlArg::F_GETFL).unwrap() & libc::O_NONBLOCK == 0
    }
}
