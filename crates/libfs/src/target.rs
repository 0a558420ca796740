//! The ways to say which file an operation is for.

use std::path::Path;

use pmfs_core::{Node, Result, Stat};
use serde::{Deserialize, Serialize};

use crate::File;
use crate::file::Opened;
use crate::path::{Paths, Scope, bytes};
use crate::route::Route;

/// A file, given by a path, by a path wrapped in [`NoFollow`], or as an open `&`[`File`].
///
/// It stands in for families of calls such as `chown`, `lchown` and `fchown`. An open file from
/// another pool, or from another connection, gives EXDEV.
pub trait Target: Locate {}

/// A path that means a symbolic link itself, rather than what the link points to.
#[derive(Clone, Copy, Debug)]
pub struct NoFollow<P>(pub P);

impl<T: Locate> Target for T {}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Location<'a> {
    Path { path: &'a [u8], follow: bool },
    Open(Opened),
}

impl<'a> Location<'a> {
    #[inline]
    pub(crate) fn of(path: &'a impl AsRef<Path>, follow: bool) -> Self {
        Location::Path { path: bytes(path), follow }
    }
}

pub trait Locate {
    fn locate(&self, route: &Route) -> Result<Location<'_>>;
}

impl<P: AsRef<Path>> Locate for P {
    fn locate(&self, _: &Route) -> Result<Location<'_>> {
        Ok(Location::of(self, true))
    }
}

impl<P: AsRef<Path>> Locate for NoFollow<P> {
    fn locate(&self, _: &Route) -> Result<Location<'_>> {
        Ok(Location::of(&self.0, false))
    }
}

impl Locate for &File {
    #[inline]
    fn locate(&self, route: &Route) -> Result<Location<'_>> {
        route.own(self).map(Location::Open)
    }
}

impl<S: Scope> Paths<'_, S> {
    /// Runs `act` on the inode that `target` names.
    pub fn with_target<T>(
        &self,
        target: Location<'_>,
        mut act: impl FnMut(Node) -> Result<T>,
    ) -> Result<T> {
        match target {
            Location::Path { path, follow } => self.with_node(path, follow, act),
            Location::Open(file) => act(self.own(file)?),
        }
    }

    #[inline]
    pub fn stat_target(&self, target: Location<'_>) -> Result<Stat> {
        match target {
            Location::Path { path, follow } => self.stat(path, follow),
            Location::Open(file) => self.scope.stat(self.own(file)?),
        }
    }

    /// A client can name any file, but may use only those that it has opened so.
    #[inline(always)]
    pub fn own(&self, file: Opened) -> Result<Node> {
        match &self.context.client {
            None => Ok(file.node),
            Some(client) => client.require_open(file).map(|()| file.node),
        }
    }
}
