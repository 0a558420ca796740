//! Messages that make the kernel drop what it has cached.
//!
//! fuser's own do not tell whether the kernel had it. That matters: if not, the reply that brings it
//! may still be on its way in.

use std::io::IoSlice;
use std::ops::Range;
use std::os::fd::OwnedFd;

use fuser::INodeNo;
use nix::errno::Errno;

const INVAL_INODE: u32 = 2;
const INVAL_ENTRY: u32 = 3;
const RESEND: u32 = 7;
const LARGEST_OFFSET: u64 = i64::MAX as u64;

/// Each call tells whether the kernel had the thing, or else that the mount has gone.
pub struct Notifier {
    pub device: OwnedFd,
    pub fuser: fuser::Notifier,
}

impl Notifier {
    /// It takes no lock that a request holds, so a request may do it.
    pub fn expire_attributes(&self, ino: u64) -> bool {
        self.send(INVAL_INODE, &[ino, u64::MAX, 0], &[])
    }

    /// Also expires the attributes. It writes dirty pages back first, and waits for the requests
    /// that have pages locked. For a directory, the pages are its listing.
    pub fn drop_pages(&self, ino: u64, bytes: &Range<u64>) -> bool {
        let [start, end] = [bytes.start, bytes.end].map(|offset| offset.min(LARGEST_OFFSET));
        start >= end || self.send(INVAL_INODE, &[ino, start, end - start], &[])
    }

    /// It waits for the requests that have the directory locked.
    pub fn drop_name(&self, dir: u64, name: &[u8]) -> bool {
        let len = [(name.len() as u32).to_ne_bytes(), [0; 4]];
        let len = u64::from_ne_bytes(len.as_flattened().try_into().unwrap_or_default());
        self.send(INVAL_ENTRY, &[dir, len], &[name, b"\0"].concat())
    }

    /// Has every name looked up again, those that are on their way in too. Linux 6.16 can.
    pub fn doubt_all_names(&self) {
        _ = self.fuser.inc_epoch();
    }

    /// The kernel's idea of a file's size rises to the end of what is stored, and nothing else
    /// raises it without a request.
    pub fn store(&self, ino: u64, offset: u64, bytes: &[u8]) {
        _ = self.fuser.store(INodeNo(ino), offset, bytes);
    }

    fn send(&self, code: u32, words: &[u64], rest: &[u8]) -> bool {
        send(&self.device, code, words, rest)
    }
}

/// Has the kernel queue each request again that was read and not answered. Linux 6.9 can.
pub fn resend_requests(device: &OwnedFd) {
    send(device, RESEND, &[], &[]);
}

fn send(device: &OwnedFd, code: u32, words: &[u64], rest: &[u8]) -> bool {
    let mut message = [0; 40];
    let len = 16 + size_of_val(words);
    message[..4].copy_from_slice(&((len + rest.len()) as u32).to_ne_bytes());
    message[4..8].copy_from_slice(&code.to_ne_bytes());
    for (bytes, word) in message[16..].as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.to_ne_bytes();
    }
    let parts = [IoSlice::new(&message[..len]), IoSlice::new(rest)];
    nix::sys::uio::writev(device, &parts) != Err(Errno::ENOENT)
}
