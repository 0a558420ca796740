//! The library's map, kept for as long as anything in Python can reach its memory.

use std::io;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock};

use super::inheritance::Bequest;
use crate::session::Session;

pub struct Pages {
    /// Dropped first: its addresses are the map's.
    _bequest: Option<Bequest>,
    map: Access,
    pub address: usize,
    pub len: usize,
    pub session: Arc<Session>,
}

enum Access {
    ReadOnly { _map: pmfs::Map },
    Writable(RwLock<pmfs::MapMut>),
}

impl Pages {
    pub fn new(
        file: &pmfs::File,
        offset: u64,
        len: u64,
        writable: bool,
        session: &Arc<Session>,
    ) -> io::Result<Pages> {
        let (address, map) = if writable {
            let mut map = file.map_mut(offset, len)?;
            (map.as_mut_ptr().expose_provenance(), Access::Writable(map.into()))
        } else {
            let map = file.map_for_children(offset, len)?;
            (map.as_ptr().expose_provenance(), Access::ReadOnly { _map: map })
        };
        let len = len as usize;
        // A connection's maps are inherited as they are, and its server knows who has them.
        let bequest = match session.is_connected() {
            true => None,
            false => Some(Bequest::new(address..address + len, writable)?),
        };
        session.maps.fetch_add(1, Relaxed);
        Ok(Pages { _bequest: bequest, map, address, len, session: session.clone() })
    }

    pub fn first(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.map, Access::Writable(_))
    }

    pub fn persist(&self, range: Range<usize>) -> io::Result<()> {
        self.writable()?.read().unwrap_or_else(PoisonError::into_inner).persist(range)
    }

    pub fn write_persist(&self, offset: usize, data: &[u8]) -> io::Result<()> {
        let mut map = self.writable()?.write().unwrap_or_else(PoisonError::into_inner);
        // Python can pass a view of this very map, which Rust's borrows would forbid.
        let source = data.as_ptr().addr();
        if source < self.address + self.len && self.address < source + data.len() {
            let copy = data.to_vec();
            return map.write_persist(offset, &copy);
        }
        map.write_persist(offset, data)
    }

    fn writable(&self) -> io::Result<&RwLock<pmfs::MapMut>> {
        match &self.map {
            Access::Writable(map) => Ok(map),
            Access::ReadOnly { .. } => {
                Err(io::Error::new(io::ErrorKind::PermissionDenied, "the map is read-only"))
            }
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.session.maps.fetch_sub(1, Relaxed);
    }
}
