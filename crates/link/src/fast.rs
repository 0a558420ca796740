//! The calls that the preloaded library makes. Each is the head of one message.
//!
//! A server that does not answer [`Outcome::Fast`] has changed nothing. The library then makes the
//! real call, so that the kernel reports any error in its own way. If no answer comes to a write,
//! it first asks the server's successor whether that was made.

use crate::Key;
use crate::stats::Outcome;
use crate::sys::plain;

/// The most bytes in one call.
pub const MAX_LEN: usize = 256 << 20;

plain! {
    /// The bytes of a write are the message's body.
    pub struct Request {
        /// That of the open file.
        pub key: Key,
        /// Where in the file.
        pub offset: u64,
        /// How many bytes to read.
        pub len: u32,
        /// [`Request::READ`], [`Request::WRITE`], [`Request::SYNC`] or [`Request::INQUIRE`].
        pub operation: u32,
        /// Those of the open file, now.
        pub flags: i64,
    }
}

impl Request {
    /// `pread`.
    pub const READ: u32 = 1;
    /// `pwrite`.
    pub const WRITE: u32 = 2;
    /// `fsync`.
    pub const SYNC: u32 = 3;
    /// Whether a write was made, whose message had `offset` as its number. If so, the reply's `end`
    /// is where an append began.
    pub const INQUIRE: u32 = 4;
}

plain! {
    /// The bytes of a read are the message's body.
    pub struct Reply {
        /// An [`Outcome`].
        pub outcome: u64,
        /// The offset after the bytes of a write.
        pub end: u64,
    }
}

impl From<Result<u64, Outcome>> for Reply {
    fn from(result: Result<u64, Outcome>) -> Reply {
        Reply { outcome: result.err().unwrap_or(Outcome::Fast) as u64, end: result.unwrap_or(0) }
    }
}
