//! Loads and stores straight to the pool.

use std::ops::{Deref, DerefMut, Range};
use std::{fmt, io};

use pmfs_core::{Errno, Result};

use super::{File, Opened};
use crate::connection::RemoteMap;
use crate::route::Way;

/// # Direct access
///
/// Through a [connection](crate::Pmfs::connect), each of these maps the pool's devices, and gives
/// EACCES if this process may not open them.
impl File {
    /// Borrows up to `len` bytes at `offset` from the pool, verified but not copied.
    ///
    /// They stay valid and unchanged while they are held, whatever happens to the file. If their
    /// memory fails meanwhile, loading them raises SIGBUS, as with any map.
    pub fn borrow_at(&self, offset: u64, len: u64) -> io::Result<Borrowed> {
        if !self.opened.flags.reads() {
            return Err(Errno(libc::EBADF).into());
        }
        Ok(Borrowed(match &self.route.way {
            Way::Embedded(context) => Lent::Here(
                context.pool.unless_unmapped(|| context.pool.borrow(self.node(), offset, len))?,
            ),
            Way::Connected(connection) => {
                Lent::There(connection.borrow(self.opened, offset, len)?)
            }
        }))
    }

    /// Maps a range as one read-only slice, which later writes to the file do not change.
    ///
    /// The range must lie within the file and not be empty (EINVAL). Holes take no space.
    pub fn map(&self, offset: u64, len: u64) -> io::Result<Map> {
        self.opened.require_mappable(false)?;
        Ok(Map(match &self.route.way {
            Way::Embedded(context) => Lent::Here(
                context.pool.unless_unmapped(|| context.pool.map(self.node(), offset, len))?,
            ),
            Way::Connected(connection) => {
                Lent::There(connection.map(self.opened, offset, len, false)?)
            }
        }))
    }

    /// Like [`File::map`], for a binding whose users fork and then go on using the map.
    #[doc(hidden)]
    pub fn map_for_children(&self, offset: u64, len: u64) -> io::Result<Map> {
        let Way::Embedded(context) = &self.route.way else { return self.map(offset, len) };
        self.opened.require_mappable(false)?;
        let map = || context.pool.map_for_children(self.node(), offset, len);
        Ok(Map(Lent::Here(context.pool.unless_unmapped(map)?)))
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
        self.opened.require_mappable(true)?;
        Ok(MapMut(match &self.route.way {
            Way::Embedded(context) => Lent::Here(
                context.pool.unless_unmapped(|| context.pool.map_mut(self.node(), offset, len))?,
            ),
            Way::Connected(connection) => {
                Lent::There(connection.map(self.opened, offset, len, true)?)
            }
        }))
    }
}

impl Opened {
    /// The access that mmap(2) demands.
    pub(crate) fn require_mappable(self, to_write: bool) -> Result<()> {
        let in_place = self.flags.writes() && !self.flags.has(libc::O_APPEND);
        if self.flags.reads() && (in_place || !to_write) {
            Ok(())
        } else {
            Err(Errno(libc::EACCES))
        }
    }
}

enum Lent<Here, There = RemoteMap> {
    Here(Here),
    There(There),
}

impl<Here: Deref<Target = [u8]>> Lent<Here> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Lent::Here(map) => map,
            Lent::There(map) => map.bytes(),
        }
    }
}

/// Bytes of a file that still lie in the pool, from [`File::borrow_at`].
pub struct Borrowed(Lent<pmfs_core::Borrowed, Option<RemoteMap>>);

impl Borrowed {
    /// The number of bytes: fewer than were asked for only at the end of the file.
    pub fn len(&self) -> usize {
        match &self.0 {
            Lent::Here(borrowed) => borrowed.len(),
            Lent::There(map) => map.as_ref().map_or(0, |map| map.bytes().len()),
        }
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes in order, one slice for each run that is contiguous in the pool.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let (here, there) = match &self.0 {
            Lent::Here(borrowed) => (Some(borrowed.slices()), None),
            Lent::There(map) => (None, map.as_ref().map(RemoteMap::bytes)),
        };
        here.into_iter().flatten().chain(there)
    }
}

/// A read-only map of a file, from [`File::map`].
pub struct Map(Lent<pmfs_core::Mapping>);

/// A writable map of a file, from [`File::map_mut`].
///
/// Stores are in place, and atomic only at 8 aligned bytes. A store is durable once it has been
/// [persisted](Self::persist); before that, a crash may keep or lose it. Checksums do not cover the
/// range until the map is dropped.
pub struct MapMut(Lent<pmfs_core::MappingMut>);

impl MapMut {
    /// Makes earlier stores to `range` of the map durable; EINVAL if it lies outside the map.
    #[inline]
    pub fn persist(&self, range: Range<usize>) -> io::Result<()> {
        Ok(match &self.0 {
            Lent::Here(map) => map.persist(range),
            Lent::There(map) => map.persist(range),
        }?)
    }

    /// Copies `data` to `offset` in the map and makes it durable. For whole cache lines this is
    /// faster than storing and then persisting.
    #[inline]
    pub fn write_persist(&mut self, offset: usize, data: &[u8]) -> io::Result<()> {
        Ok(match &mut self.0 {
            Lent::Here(map) => map.write_persist(offset, data),
            Lent::There(map) => map.write_persist(offset, data),
        }?)
    }
}

impl Deref for Map {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl Deref for MapMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl DerefMut for MapMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Lent::Here(map) => map,
            Lent::There(map) => map.bytes_mut(),
        }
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
