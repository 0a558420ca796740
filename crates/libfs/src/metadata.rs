//! What is known about a file, behind the same methods and traits as in `std`.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::time::SystemTime;

use pmfs_core::{Kind, PAGE_SIZE, Stat};

use crate::FileHandle;

/// A file's type, size, permissions and times. [`MetadataExt`] gives the rest of `stat`.
#[derive(Clone, Debug)]
pub struct Metadata(pub(crate) Stat);

/// The type of a file. [`FileTypeExt`] tells the special files apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileType(pub(crate) Kind);

impl Metadata {
    /// The type of the file.
    pub fn file_type(&self) -> FileType {
        FileType(self.0.kind)
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.file_type().is_dir()
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.file_type().is_file()
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.file_type().is_symlink()
    }

    /// The size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "as in std")]
    pub fn len(&self) -> u64 {
        self.0.size
    }

    /// The permissions.
    pub fn permissions(&self) -> Permissions {
        Permissions::from_mode(self.mode())
    }

    /// When the contents last changed. Never fails.
    pub fn modified(&self) -> io::Result<SystemTime> {
        Ok(self.0.modified.into())
    }

    /// When it was last read, if the pool keeps [`relatime`](crate::PoolOptions::relatime). Never fails.
    pub fn accessed(&self) -> io::Result<SystemTime> {
        Ok(self.0.accessed.into())
    }

    /// When it was created. Never fails.
    pub fn created(&self) -> io::Result<SystemTime> {
        Ok(self.0.born.into())
    }

    /// Tells this file from others that had, or will have, its inode number.
    pub fn generation(&self) -> u64 {
        self.0.node.generation
    }

    /// A name for the file that outlasts renames, and closing the pool.
    pub fn handle(&self) -> FileHandle {
        FileHandle(self.0.node)
    }
}

impl MetadataExt for Metadata {
    /// Always 0: the kernel knows no such device.
    fn dev(&self) -> u64 {
        0
    }

    fn ino(&self) -> u64 {
        self.0.node.ino
    }

    fn mode(&self) -> u32 {
        self.0.kind.mode_bits() | self.0.permissions
    }

    fn nlink(&self) -> u64 {
        self.0.links.into()
    }

    fn uid(&self) -> u32 {
        self.0.uid
    }

    fn gid(&self) -> u32 {
        self.0.gid
    }

    fn rdev(&self) -> u64 {
        self.0.rdev
    }

    fn size(&self) -> u64 {
        self.0.size
    }

    fn atime(&self) -> i64 {
        self.0.accessed.seconds
    }

    fn atime_nsec(&self) -> i64 {
        self.0.accessed.nanos.into()
    }

    fn mtime(&self) -> i64 {
        self.0.modified.seconds
    }

    fn mtime_nsec(&self) -> i64 {
        self.0.modified.nanos.into()
    }

    fn ctime(&self) -> i64 {
        self.0.changed.seconds
    }

    fn ctime_nsec(&self) -> i64 {
        self.0.changed.nanos.into()
    }

    fn blksize(&self) -> u64 {
        PAGE_SIZE as u64
    }

    fn blocks(&self) -> u64 {
        self.0.blocks
    }
}

impl FileType {
    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.0 == Kind::Directory
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.0 == Kind::File
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.0 == Kind::Symlink
    }
}

impl FileTypeExt for FileType {
    fn is_block_device(&self) -> bool {
        self.0 == Kind::BlockDevice
    }

    fn is_char_device(&self) -> bool {
        self.0 == Kind::CharDevice
    }

    fn is_fifo(&self) -> bool {
        self.0 == Kind::Fifo
    }

    fn is_socket(&self) -> bool {
        self.0 == Kind::Socket
    }
}
