//! Inodes as callers see them.

use crate::Time;
use crate::format::{CATALOG_INO, Epoch, INO_BITS, ROOT_INO};

/// Names an inode. Using it after the inode is gone gives `ESTALE`.
#[derive(
    Clone, Copy, PartialEq, Eq, Hash, Debug, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Node {
    /// The inode number. In a snapshot, its high bits name the snapshot.
    pub ino: u64,
    /// Tells apart the inodes that have had this number. Zero matches any.
    pub generation: u64,
}

impl Node {
    /// The root directory.
    pub const ROOT: Node = Node::any(ROOT_INO);
    /// Callers never see the catalog, so its number is free to name the directory of snapshots.
    pub const SNAPSHOTS: Node = Node { ino: CATALOG_INO, generation: 1 };

    /// Whichever inode has this number: for callers that hold a pin on it.
    pub const fn any(ino: u64) -> Node {
        Node { ino, generation: 0 }
    }

    /// Whether this is the directory of snapshots, or anything below it.
    #[inline]
    pub fn in_snapshot(self) -> bool {
        self.ino >> INO_BITS != 0 || self.ino == CATALOG_INO
    }

    /// The epoch of the snapshot that holds it, or zero for the present.
    pub(crate) fn epoch(self) -> Epoch {
        Epoch((self.ino >> INO_BITS) as u32)
    }

    /// The same inode as seen in `epoch`.
    pub(crate) fn seen_in(self, epoch: Epoch) -> Node {
        Node { ino: (self.ino % (1 << INO_BITS)) | (u64::from(epoch.0) << INO_BITS), ..self }
    }
}

/// What an inode is. The values are the type bits of a mode, shifted down.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, serde::Serialize, serde::Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Kind {
    Fifo = 0o01,
    CharDevice = 0o02,
    Directory = 0o04,
    BlockDevice = 0o06,
    File = 0o10,
    Symlink = 0o12,
    Socket = 0o14,
}

impl Kind {
    /// The kind that the type bits of `mode` name.
    #[inline]
    pub fn from_mode(mode: u32) -> Option<Kind> {
        use Kind::*;
        Some(match mode >> 12 & 0o17 {
            0o01 => Fifo,
            0o02 => CharDevice,
            0o04 => Directory,
            0o06 => BlockDevice,
            0o10 => File,
            0o12 => Symlink,
            0o14 => Socket,
            _ => return None,
        })
    }

    /// The type bits of a mode.
    pub fn mode_bits(self) -> u32 {
        (self as u32) << 12
    }
}

/// An inode's attributes, as in `stat(2)`.
#[derive(Clone, Copy, PartialEq, Eq, Debug, serde::Serialize, serde::Deserialize)]
#[expect(missing_docs, reason = "the fields are those of stat(2)")]
pub struct Stat {
    pub node: Node,
    pub kind: Kind,
    /// The low twelve bits of the mode.
    pub permissions: u32,
    pub uid: u32,
    pub gid: u32,
    pub links: u32,
    pub size: u64,
    /// Eight for each page of the file that holds data or is allocated.
    pub blocks: u64,
    pub rdev: u64,
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
    pub born: Time,
}

/// One name in a directory.
#[derive(Clone, Copy, Debug)]
pub struct DirEntry<'a> {
    /// The name.
    pub name: &'a [u8],
    /// What it names.
    pub node: Node,
    /// The kind of that inode.
    pub kind: Kind,
    /// Resumes a listing after this entry. Always in `3..1 << 63`.
    pub cookie: u64,
}
