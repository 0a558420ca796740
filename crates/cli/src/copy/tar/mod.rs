//! Tar streams, as GNU tar writes and reads them with `--posix --sparse --xattrs --acls`.
//!
//! The `tar` crate encodes the headers. Its archive reader is not used: it cuts extended headers at
//! newlines, which ACLs and binary attributes hold, and it hides where a file's holes are.

mod acl;
mod pax;
mod sink;
mod source;
mod sparse;

use std::io;

pub use sink::TarSink;
pub use source::unpack;

const BLOCK: u64 = 512;

/// The bytes that fill up the last block of a member.
fn padding(len: u64) -> u64 {
    len.wrapping_neg() % BLOCK
}

fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("malformed {what} in the archive"))
}

fn number<T: std::str::FromStr>(text: &[u8]) -> io::Result<T> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(|| malformed("number"))
}
