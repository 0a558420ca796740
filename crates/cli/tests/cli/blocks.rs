//! Archives put together block by block, as other programs write them and GNU tar would not.

use crate::scratch::{Printed, Scratch};
use crate::tree::assert_same;

pub const MODE: usize = 100;
pub const UID: usize = 108;
pub const GID: usize = 116;
pub const SIZE: usize = 124;
pub const MTIME: usize = 136;
const CHECKSUM: usize = 148;
pub const MAGIC: usize = 257;
pub const MAJOR: usize = 329;
pub const PREFIX: usize = 345;

/// A header, and the data after it.
pub struct Blocks(pub Vec<u8>);

impl Blocks {
    /// Overwrites part of the header, and mends its checksum.
    pub fn with(mut self, at: usize, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
        self.summed(i32::from)
    }

    pub fn summed(mut self, value: impl Fn(u8) -> i32) -> Self {
        self.0[CHECKSUM..][..8].fill(b' ');
        let sum: i32 = self.0[..512].iter().copied().map(value).sum();
        self.0[CHECKSUM..][..7].copy_from_slice(format!("{sum:06o}\0").as_bytes());
        self
    }

    pub fn stating(self, size: usize) -> Self {
        self.with(SIZE, format!("{size:011o}"))
    }

    pub fn to(self, target: &str) -> Self {
        self.with(157, target)
    }
}

/// It has mode 0750, owner 11, group 12 and time 1000.
pub fn member(type_flag: u8, name: &str, data: &[u8]) -> Blocks {
    let mut bytes = [&[0; 512], data].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    Blocks(bytes)
        .with(0, name)
        .with(MODE, "0000750")
        .with(UID, "0000013")
        .with(GID, "0000014")
        .with(MTIME, "00000001750")
        .with(156, [type_flag])
        .with(MAGIC, "ustar\x0000")
        .stating(data.len())
}

/// It holds its own name.
pub fn file(name: &str) -> Blocks {
    member(b'0', name, name.as_bytes())
}

pub fn directory(name: &str) -> Blocks {
    member(b'5', name, b"")
}

/// An extended header. Each pair is `KEY=VALUE`.
pub fn records(type_flag: u8, pairs: &[&str]) -> Blocks {
    let record = |pair: &&str| {
        let mut candidates = (1..).map(|len| (len, format!("{len} {pair}\n")));
        candidates.find(|(len, record)| record.len() == *len).unwrap().1
    };
    member(type_flag, "records", pairs.iter().map(record).collect::<String>().as_bytes())
}

/// A new pool beside `in.tar`, which holds the top directory and these members.
pub fn packed(members: impl IntoIterator<Item = Blocks>) -> Scratch {
    let scratch = Scratch::with_pool("");
    let mut archive = directory("./").0;
    archive.extend(members.into_iter().flat_map(|member| member.0));
    archive.extend([0; 1024]);
    std::fs::write(scratch.path("in.tar"), archive).unwrap();
    scratch
}

/// Both programs must exit well, and leave the same tree. Returns what import printed.
#[track_caller]
pub fn assert_imported_as_gnu_tar_unpacks(members: impl IntoIterator<Item = Blocks>) -> Printed {
    compare(&packed(members), 0, 0)
}

/// Unpacks `in.tar` with each program, which must exit with its status and leave the same tree.
#[track_caller]
pub fn compare(scratch: &Scratch, tar_status: i32, import_status: i32) -> Printed {
    scratch.exits(
        tar_status,
        "mkdir theirs; tar -C theirs -xpf in.tar --numeric-owner --delay-directory-restore \
         --acls --xattrs --xattrs-include='*'",
    );
    let printed = scratch.exits(import_status, "pmfs import pool in.tar");
    let exported = scratch.ok("pmfs fsck pool >/dev/null; pmfs export pool ours");
    assert_eq!(exported.err, "", "the pool holds something that a directory cannot");
    assert_same(&scratch.path("theirs"), &scratch.path("ours"));
    printed
}
