//! Loads and stores straight to the pool.

use std::ops::{Deref, DerefMut, Range};
use std::{fmt, io};

use pmfs_core::{Errno, Node, Result};

use super::File;

/// # Direct access
impl File {
    /// Borrows up to `len` bytes at `offset` from the pool, verified but not copied.
    ///
    /// They stay valid and unchanged while they are held, whatever happens to the file. If their
    /// memory fails meanwhile, loading them raises SIGBUS, as with any map.
    pub fn borrow_at(&self, offset: u64, len: u64) -> io::Result<Borrowed> {
        Ok(Borrowed(self.pool().borrow(self.readable()?, offset, len)?))
    }

    /// Maps a range as one read-only slice, which later writes to the file do not change.
    ///
    /// The range must lie within the file and not be empty (EINVAL). Holes take no space.
    pub fn map(&self, offset: u64, len: u64) -> io::Result<Map> {
        Ok(Map(self.pool().map(self.mappable(false)?, offset, len)?))
    }

    /// Maps a range as one writable slice over the file's own pages.
    ///
    /// The range must lie within the file and not be empty (EINVAL). The map is exclusive: while it
    /// lives, other use of the range fails with EBUSY, and so does taking a snapshot.
    ///
    /// ```
    /// # let dir = tempfile::tempdir_in("/dev/shm")?;
    /// # let fs = pmfs::Pmfs::create(dir.path().join("pool"), 64 << 20)?;
    /// let file = fs.create_file("/counters")?;
    /// file.set_len(4096)?;
    /// let mut map = file.map_mut(0, 4096)?;
    /// map[..8].copy_from_slice(&7u64.to_le_bytes());
    /// map.persist(0..8)?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn map_mut(&self, offset: u64, len: u64) -> io::Result<MapMut> {
        Ok(MapMut(self.pool().map_mut(self.mappable(true)?, offset, len)?))
    }

    /// The access that mmap(2) demands.
    fn mappable(&self, to_write: bool) -> Result<Node> {
        let in_place = self.flags.writes() && !self.flags.has(libc::O_APPEND);
        if self.flags.reads() && (in_place || !to_write) {
            Ok(self.node)
        } else {
            Err(Errno(libc::EACCES))
        }
    }
}

/// Bytes of a file that still lie in the pool, from [`File::borrow_at`].
pub struct Borrowed(pmfs_core::Borrowed);

impl Borrowed {
    /// The number of bytes: fewer than were asked for only at the end of the file.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes in order, one slice for each run that is contiguous in the pool.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.0.slices()
    }
}

/// A read-only map of a file, from [`File::map`].
pub struct Map(pmfs_core::Mapping);

/// A writable map of a file, from [`File::map_mut`].
///
/// Stores are in place, and atomic only at 8 aligned bytes. A store is durable once it has been
/// [persisted](Self::persist); before that, a crash may keep or lose it. Checksums do not cover the
/// range until the map is dropped.
pub struct MapMut(pmfs_core::MappingMut);

impl MapMut {
    /// Makes earlier stores to `range` of the map durable; EINVAL if it lies outside the map.
    #[inline]
    pub fn persist(&self, range: Range<usize>) -> io::Result<()> {
        Ok(self.0.persist(range)?)
    }

    /// Copies `data` to `offset` in the map and makes it durable. For whole cache lines this is
    /// faster than storing and then persisting.
    #[inline]
    pub fn write_persist(&mut self, offset: usize, data: &[u8]) -> io::Result<()> {
        Ok(self.0.write_persist(offset, data)?)
    }
}

impl Deref for Map {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Deref for MapMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for MapMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl AsRef<[u8]> for Map {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsRef<[u8]> for MapMut {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

macro_rules! debug_as_length {
    ($($name:ident),*) => {$(
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).field("len", &self.len()).finish()
            }
        }
    )*};
}

debug_as_length!(Borrowed, Map, MapMut);
