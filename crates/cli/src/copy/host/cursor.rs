//! Moves about a host directory of any depth, with few descriptors and without following links.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, mkdirat, openat};

use crate::copy::path::TreePath;
use crate::copy::walk::Identity;

/// How many of the innermost directories stay open.
const MAX_OPEN: usize = 16;

pub const DESCRIPTORS: &str = "/proc/self/fd";

pub struct Cursor {
    top: File,
    path: TreePath,
    /// The outer directories of `path`. `..` is believed only if it leads back to one of them.
    closed: Vec<Identity>,
    /// The inner ones. There is one at least, unless `path` is the top.
    open: VecDeque<File>,
    makes_parents: bool,
}

impl Cursor {
    pub fn new(top: File) -> Self {
        let path = TreePath::default();
        Self { top, path, closed: Vec::new(), open: VecDeque::new(), makes_parents: false }
    }

    /// Makes the directories that are missing on its way: an archive need not list them.
    pub fn making_parents(self) -> Self {
        Self { makes_parents: true, ..self }
    }

    /// Goes back to the top.
    pub fn rewind(&mut self) {
        self.path = TreePath::default();
        self.closed.clear();
        self.open.clear();
    }

    pub fn top(&self) -> BorrowedFd<'_> {
        self.top.as_fd()
    }

    /// The directory that holds `path`, and its name there. The top holds itself, as `.`.
    pub fn locate<'a>(&mut self, path: &'a TreePath) -> io::Result<(BorrowedFd<'_>, &'a [u8])> {
        let Some((parent, name)) = path.split() else { return Ok((self.top(), b".")) };
        self.move_to(parent)?;
        Ok((self.directory().as_fd(), name))
    }

    fn directory(&self) -> &File {
        self.open.back().unwrap_or(&self.top)
    }

    fn move_to(&mut self, goal: &TreePath) -> io::Result<()> {
        let mut route = self.path.route_to(goal);
        if route.fork.is_top() || self.climb_to(route.fork.depth()).is_err() {
            self.rewind();
            route = self.path.route_to(goal);
        }
        self.path = route.fork.clone();
        for (path, name) in route.descent {
            self.descend(name)?;
            self.path = path.clone();
        }
        Ok(())
    }

    fn descend(&mut self, name: &[u8]) -> io::Result<()> {
        if self.open.len() == MAX_OPEN {
            self.closed.push(identity(&self.open[0])?);
            self.open.pop_front();
        }
        let child = match open_directory(self.directory(), name) {
            Err(error) if self.makes_parents && error.kind() == io::ErrorKind::NotFound => {
                mkdirat(self.directory(), name, Mode::from_raw_mode(0o755))?;
                open_directory(self.directory(), name)
            }
            opened => opened,
        };
        self.open.push_back(child?);
        Ok(())
    }

    fn climb_to(&mut self, depth: usize) -> io::Result<()> {
        while self.closed.len() + self.open.len() > depth {
            if self.open.len() == 1 {
                let parent = open_directory(self.directory(), b"..")?;
                if self.closed.pop() != Some(identity(&parent)?) {
                    return Err(io::Error::other("a directory has been moved"));
                }
                self.open.push_front(parent);
            }
            self.open.pop_back();
        }
        Ok(())
    }
}

/// A descriptor of the name itself, be it a link or a device.
pub fn handle(parent: BorrowedFd, name: &[u8]) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?.into())
}

/// Most calls refuse such a descriptor, but accept its name in /proc.
pub fn path_of(handle: impl AsFd) -> PathBuf {
    Path::new(DESCRIPTORS).join(handle.as_fd().as_raw_fd().to_string())
}

fn open_directory(parent: &File, name: &[u8]) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?.into())
}

fn identity(directory: &File) -> io::Result<Identity> {
    directory.metadata().map(|stat| (stat.dev(), stat.ino()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::copy::path::PathParser;

    const DEPTH: usize = 3 * MAX_OPEN;

    fn chain(depth: usize) -> String {
        "d/".repeat(depth)
    }

    /// Goes to the bottom of `top/d/d/...`, lets `meddle` run, and goes back up to depth 2.
    /// Tells whether that is the directory that had been there.
    fn comes_back_after(meddle: impl Fn(&Path) -> io::Result<()>) -> io::Result<bool> {
        let scratch = tempfile::tempdir()?;
        let top = scratch.path().join("top");
        fs::create_dir_all(top.join(chain(DEPTH)))?;
        let expected = identity(&File::open(top.join(chain(2)))?)?;
        let (mut cursor, mut parser) = (Cursor::new(File::open(&top)?), PathParser::default());
        cursor.locate(&parser.parse(chain(DEPTH).as_bytes())?)?;
        meddle(&top)?;
        cursor.locate(&parser.parse(chain(3).as_bytes())?)?;
        Ok(identity(cursor.directory())? == expected)
    }

    #[test]
    fn going_up_does_not_start_again_from_the_top() -> io::Result<()> {
        assert!(comes_back_after(|top| fs::rename(top.join("d"), top.join("renamed")))?);
        Ok(())
    }

    #[test]
    fn going_up_from_a_directory_that_was_moved_out_stays_inside() -> io::Result<()> {
        assert!(comes_back_after(|top| fs::rename(top.join(chain(4)), top.join("../out")))?);
        Ok(())
    }

    #[test]
    fn a_link_in_place_of_a_directory_is_not_followed() {
        let outcome = comes_back_after(|top| {
            fs::rename(top.join(chain(4)), top.join("../out"))?;
            fs::rename(top.join("d"), top.join("../d"))?;
            std::os::unix::fs::symlink("../d", top.join("d"))
        });
        assert!(outcome.is_err_and(|error| error.kind() == io::ErrorKind::NotADirectory));
    }
}
