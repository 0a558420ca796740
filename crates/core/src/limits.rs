//! The limits that a user can meet.

/// The longest name, in bytes.
pub const MAX_NAME: usize = 255;
/// The longest target of a symbolic link.
pub const MAX_SYMLINK: usize = 4095;
/// The largest file.
pub const MAX_FILE_SIZE: u64 = 1 << 60;
/// The largest value of an extended attribute.
pub const MAX_XATTR_VALUE: usize = 64 << 10;
/// The most that the extended attributes of one inode may hold together.
pub(crate) const MAX_XATTR_TOTAL: usize = 1 << 20;
/// The longest list of their names, each with a NUL, that Linux will return.
pub(crate) const MAX_XATTR_LIST: usize = 64 << 10;
/// The most names for one inode.
pub(crate) const MAX_LINKS: u32 = i32::MAX as u32;
/// The largest pool: DRAM numbers pages with 32 bits.
pub(crate) const MAX_POOL_SIZE: u64 = (1 << 44) - (2 << 20);
/// Where the snapshots appear, in the root directory.
pub const SNAPSHOTS_DIR: &[u8] = b".snapshots";
