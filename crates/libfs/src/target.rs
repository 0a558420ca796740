//! The ways to say which file an operation is for.

use std::path::Path;

use pmfs_core::{Errno, Node, Result, Stat};

use crate::File;
use crate::path::{Paths, Scope, bytes};
use sealed::{Locate, Location};

/// A file, given by a path, by a path wrapped in [`NoFollow`], or as an open `&`[`File`].
///
/// It stands in for families of calls such as `chown`, `lchown` and `fchown`. An open file from
/// another pool gives EXDEV.
pub trait Target: Locate {}

/// A path that means a symbolic link itself, rather than what the link points to.
#[derive(Clone, Copy, Debug)]
pub struct NoFollow<P>(pub P);

impl<T: Locate> Target for T {}

pub(crate) mod sealed {
    pub enum Location<'a> {
        Path { path: &'a [u8], follow: bool },
        Open(&'a crate::File),
    }

    pub trait Locate {
        fn locate(&self) -> Location<'_>;
    }
}

impl<P: AsRef<Path>> Locate for P {
    fn locate(&self) -> Location<'_> {
        Location::Path { path: bytes(self), follow: true }
    }
}

impl<P: AsRef<Path>> Locate for NoFollow<P> {
    fn locate(&self) -> Location<'_> {
        Location::Path { path: bytes(&self.0), follow: false }
    }
}

impl Locate for &File {
    fn locate(&self) -> Location<'_> {
        Location::Open(self)
    }
}

impl<S: Scope> Paths<'_, S> {
    /// Runs `act` on the inode that `target` names.
    pub fn with_target<T>(
        &self,
        target: &impl Target,
        mut act: impl FnMut(Node) -> Result<T>,
    ) -> Result<T> {
        match target.locate() {
            Location::Path { path, follow } => self.with_node(path, follow, act),
            Location::Open(file) => act(self.own(file)?.node()),
        }
    }

    pub fn stat_target(&self, target: &impl Target) -> Result<Stat> {
        match target.locate() {
            Location::Path { path, follow } => self.stat(path, follow),
            Location::Open(file) => self.scope.stat(self.own(file)?.node()),
        }
    }

    /// An inode number means another file in another pool.
    pub fn own<'f>(&self, file: &'f File) -> Result<&'f File> {
        if file.context().id == self.context.id { Ok(file) } else { Err(Errno(libc::EXDEV)) }
    }
}
