//! Tar streams, as GNU tar writes and reads them with `--posix --sparse --xattrs --acls`.
//!
//! The `tar` crate encodes the headers, but does not read them: it cuts extended headers at
//! newlines, which ACLs and binary attributes hold, hides where a file's holes are, and refuses
//! fields that GNU tar takes.

mod acl;
mod compression;
mod header;
mod member;
mod pax;
mod sink;
mod source;
mod sparse;

use std::io;

pub use compression::Codec;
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

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the archive is cut short")
}

fn number<T: std::str::FromStr>(text: &[u8]) -> io::Result<T> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(|| malformed("number"))
}
