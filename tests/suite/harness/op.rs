//! The one list of operations that drives the model test and the power-cut tests.
//!
//! An operation prints as the Rust that builds it, so a shrunk failure can be pasted into a test.

use std::ops::Range;

use pmfs_core::{Allocate, Errno, Kind, NewInode, Rename, SetXattr, Time};

/// Relative to the root, which is `""`. `"#0"` and `"#1"` are the two open handles, and
/// `".snapshots/NAME/..."` can be read and copied from.
pub type Path = &'static str;

/// A length, and the seed of that many bytes.
#[derive(Clone, Copy, Debug)]
pub struct Data(pub usize, pub u8);

impl Data {
    pub fn bytes(self) -> Vec<u8> {
        let mut bytes = vec![0; self.0];
        fastrand::Rng::with_seed(self.1.into()).fill(&mut bytes);
        bytes
    }
}

#[derive(Clone, Debug)]
pub enum Op {
    Create(Path, Kind),
    CreateWith(Path, Data),
    Link(Path, Path),
    Unlink(Path),
    RemoveDir(Path),
    Rename(Path, Path, Rename),

    /// Clears the set-id bits, as a write by an ordinary user does.
    Write(Path, u64, Data),
    WriteSync(Path, u64, Data),
    Append(Path, Data),
    Replace(Path, Data),
    WriteBatch(Path, Vec<(u64, Data)>, Option<u64>),
    Truncate(Path, u64),
    Allocate(Path, Range<u64>, Allocate),
    Copy(Path, Range<u64>, Path, u64),

    Chmod(Path, u32),
    Chown(Path, u32),
    SetTimes(Path, Time),
    SetXattr(Path, &'static str, Data, SetXattr),
    RemoveXattr(Path, &'static str),
    /// Sets [`ACCESS_ACL`] or [`DEFAULT_ACL`] to `acl(0o770)`.
    SetAcl(Path, &'static str),

    Read(Path, Range<u64>),
    Borrow(Path, Range<u64>),
    /// Like every map, it fills the holes in its range.
    MapToRead(Path, Range<u64>),
    /// Syncs first: a read leaves the access time alone while writes are buffered.
    ReadWithRelatime(Path),
    FindData(Path),

    /// Closes the handle first if it is open.
    Open(Path, Path),
    OpenUnnamed(Path),
    Close(Path),

    /// Steps that fail are skipped.
    Commit(Vec<Op>),
    Abort(Vec<Op>),

    Snapshot(&'static str),
    DeleteSnapshot(&'static str),
    Rollback(&'static str),

    /// Maps the part of the range that lies in the file, for writing.
    Map(Path, Range<u64>),
    /// Stores at an offset into the map, as far as it reaches, and persists.
    Store(usize, Data),
    StoreNonTemporal(usize, Data),
    StoreAndUnmap(usize, Data),

    Sync(Path),
    Clean(Path),
    Settle,
    Scrub,
    /// The free space, or else the files at and below a path.
    Defrag(Option<Path>),
    Reopen,
    /// Stops as a killed process would, and recovers.
    Kill,
    /// These three are done while the pool is in use. The first two take the spare device.
    AddDevice,
    ReplaceMember(usize),
    EnlargeDevice,
    /// Opens the pool again without it.
    LoseMember(usize),
    /// Fills the lost member's own device again.
    BringBack(usize),
    Remirror,
}

impl Op {
    /// Stores through a map are atomic only word by word.
    pub fn is_atomic(&self) -> bool {
        !matches!(self, Op::Store(..) | Op::StoreNonTemporal(..) | Op::StoreAndUnmap(..))
    }
}

pub type Outcome = Result<Answer, Errno>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Number(u64),
    /// Their length and hash.
    Bytes(usize, u64),
    Ranges(Vec<Range<u64>>),
    Steps(Vec<Outcome>),
}

impl Answer {
    pub fn bytes(bytes: &[u8]) -> Self {
        use std::hash::{DefaultHasher, Hasher};
        let mut hasher = DefaultHasher::new();
        hasher.write(bytes);
        Answer::Bytes(bytes.len(), hasher.finish())
    }
}

pub const ACCESS_ACL: &str = "system.posix_acl_access";
pub const DEFAULT_ACL: &str = "system.posix_acl_default";

/// An ACL with one named user, whose owner, mask and other entries spell `mode`.
pub fn acl(mode: u32) -> Vec<u8> {
    const NOBODY: u32 = u32::MAX;
    let entries = [
        (0x01, mode >> 6, NOBODY),
        (0x02, 7, 1234),
        (0x04, 5, NOBODY),
        (0x10, mode >> 3, NOBODY),
        (0x20, mode, NOBODY),
    ];
    let words = entries.into_iter().flat_map(|(tag, bits, id)| [tag | (bits & 7) << 16, id]);
    [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect()
}

/// What every creating operation asks for.
pub fn new_inode(kind: Kind) -> NewInode<'static> {
    let (permissions, rdev, target) = match kind {
        Kind::Directory => (0o777, 0, ""),
        Kind::Symlink => (0o777, 0, "../somewhere/else"),
        Kind::CharDevice | Kind::BlockDevice => (0o666, 0x0103, ""),
        _ => (0o666, 0, ""),
    };
    let target = target.as_bytes();
    NewInode { umask: 0o022, uid: 1000, gid: 100, rdev, target, ..NewInode::new(kind, permissions) }
}

/// The directory and the last name.
pub fn split(path: Path) -> (Path, &'static str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The part of `data` that fits at `offset` into a map of `len` bytes, and where it starts.
pub fn clip(offset: usize, data: Data, len: usize) -> (usize, Vec<u8>) {
    let offset = offset % len;
    (offset, Data(data.0.min(len - offset), data.1).bytes())
}
