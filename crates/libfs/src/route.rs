//! Where a call runs: in this process, or in the server that has the pool open.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use pmfs_core::{Errno, Result};

use crate::File;
use crate::calls::{Bulk, Call};
use crate::connection::Connection;
use crate::context::Context;
use crate::file::Opened;
use crate::path::Paths;

/// Aligned so that the count of an `Arc<Route>` has a pair of cache lines to itself.
#[derive(Clone)]
#[repr(align(128))]
pub struct Route {
    pub(crate) way: Way,
    /// Where relative paths start, if not at the root.
    pub(crate) start: Option<Opened>,
}

#[derive(Clone)]
pub(crate) enum Way {
    Embedded(Context),
    Connected(Arc<Connection>),
}

impl Route {
    #[inline(always)]
    pub(crate) fn call<C: Call>(&self, call: C) -> Result<C::Answer> {
        self.transfer(call, &mut Bulk::default())
    }

    #[inline(always)]
    pub(crate) fn transfer<C: Call>(&self, call: C, bulk: &mut Bulk<'_>) -> Result<C::Answer> {
        match &self.way {
            Way::Embedded(context) => {
                let start = self.start.map_or(context.root, |dir| dir.node);
                let paths = Paths { start, ..context.paths() };
                context.pool.unless_unmapped(
                    #[inline(always)]
                    || call.run(&paths, bulk),
                )
            }
            Way::Connected(connection) => connection.call(self.start, false, call, bulk),
        }
    }

    /// The same for all handles to one pool, or to one connection.
    #[inline]
    pub(crate) fn id(&self) -> u64 {
        match &self.way {
            Way::Embedded(context) => context.id,
            Way::Connected(connection) => connection.id,
        }
    }

    /// Whether a sync can be spared its trip to the server.
    #[inline]
    pub(crate) fn has_nothing_to_sync(&self) -> bool {
        matches!(&self.way, Way::Connected(connection) if connection.has_nothing_to_sync())
    }

    /// An inode number means another file in another pool.
    #[inline]
    pub(crate) fn own(&self, file: &File) -> Result<Opened> {
        if file.route().id() == self.id() { Ok(file.opened()) } else { Err(Errno(libc::EXDEV)) }
    }
}

const SHARDS: usize = 64;

/// Copies of one route for open files to hold, so that threads which open and close files do not
/// all write one reference count.
pub(crate) struct Shards([OnceLock<Arc<Route>>; SHARDS]);

impl Shards {
    pub fn new() -> Self {
        Self([const { OnceLock::new() }; SHARDS])
    }

    /// It has no start: that directory may be closed before the file is.
    pub fn share(&self, route: &Route) -> Arc<Route> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        let copy = || Arc::new(Route { start: None, ..route.clone() });
        self.0[SHARD.with(|shard| *shard)].get_or_init(copy).clone()
    }
}
