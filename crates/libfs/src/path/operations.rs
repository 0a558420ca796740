//! What dots, trailing slashes and links mean to each operation. All other rules are the core's.

use libc::{EBUSY, EEXIST, EINVAL, EISDIR, ENOENT, ENOTDIR, ENOTEMPTY};
use pmfs_core::{Errno, Kind, NewInode, Node, Rename, Result};

use super::entry::{self, Entry};
use super::rights::READ;
use super::{AsOf, Last, Paths, RACED, Scope};
use crate::target::Location;

impl<S: Scope> Paths<'_, S> {
    fn create(&self, path: &[u8], new: NewInode<'_>) -> Result<()> {
        self.retrying(|as_of| {
            let entry = self.new_entry(path, new.kind == Kind::Directory, as_of)?;
            self.scope.create(entry.dir, entry.name, &self.as_allowed(entry, new)?).map(drop)
        })
    }

    pub fn mknod(&self, path: &[u8], mode: u32, device: u64) -> Result<()> {
        let (kind, rdev) = match Kind::from_mode(mode) {
            _ if mode & libc::S_IFMT == 0 => (Kind::File, 0),
            None | Some(Kind::Symlink) => return Err(Errno(EINVAL)),
            Some(Kind::Directory) => return Err(Errno(libc::EPERM)),
            Some(kind @ (Kind::CharDevice | Kind::BlockDevice)) => (kind, device),
            Some(kind) => (kind, 0),
        };
        self.create(path, NewInode { rdev, ..self.context.user.new_inode(kind, mode) })
    }

    pub fn create_dir(&self, path: &[u8], mode: u32) -> Result<()> {
        self.create(path, self.context.user.new_inode(Kind::Directory, mode & 0o1777))
    }

    pub fn create_dir_all(&self, path: &[u8]) -> Result<()> {
        // Only its name is looked up: a transaction would hold a directory that it had described.
        let is_dir = |entry: Entry<'_>| match self.lookup(entry)? {
            (link, Kind::Symlink) => Ok(Last::Link(link)),
            (_, kind) => Ok(Last::Done(kind == Kind::Directory)),
        };
        let ensure = |path| match self.create_dir(path, 0o777) {
            Err(_) if self.with_last(path, is_dir) == Ok(true) => Ok(()),
            created => created,
        };
        let mut missing = Vec::new();
        let mut ancestor = path;
        while !ancestor.is_empty() {
            match ensure(ancestor) {
                Err(Errno(ENOENT)) => missing.push(ancestor),
                Err(error) => return Err(error),
                Ok(()) => break,
            }
            ancestor = entry::split_last(ancestor).0;
        }
        missing.into_iter().rev().try_for_each(ensure)
    }

    pub fn symlink(&self, target: &[u8], path: &[u8]) -> Result<()> {
        entry::check(target)?;
        self.create(path, NewInode { target, ..self.context.user.new_inode(Kind::Symlink, 0o777) })
    }

    pub fn link(&self, original: Location<'_>, path: &[u8]) -> Result<()> {
        if matches!(original, Location::Open(file) if file.flags.has(libc::O_TMPFILE | libc::O_EXCL))
        {
            return Err(Errno(ENOENT));
        }
        self.with_target(original, |node| {
            let entry = self.retrying(|as_of| self.new_entry(path, false, as_of))?;
            self.require_linkable(node, entry)?;
            self.scope.link(node, entry.dir, entry.name).map(drop)
        })
    }

    fn unlink(&self, dir: Node, name: &[u8]) -> Result<()> {
        self.require_removable(dir, name).and_then(|()| self.scope.unlink(dir, name))
    }

    fn rmdir(&self, dir: Node, name: &[u8]) -> Result<()> {
        self.require_removable(dir, name).and_then(|()| self.scope.remove_dir(dir, name))
    }

    fn new_entry<'p>(&self, path: &'p [u8], directory: bool, as_of: AsOf) -> Result<Entry<'p>> {
        let entry = self.entry(path, as_of)?;
        if entry.is_dots() || (entry.slash && !directory) {
            self.kind(entry)?;
            return Err(Errno(EEXIST));
        }
        Ok(entry)
    }

    pub fn remove_file(&self, path: &[u8]) -> Result<()> {
        self.retrying(|as_of| {
            let entry = self.entry(path, as_of)?;
            if entry.is_dots() || entry.slash {
                return Err(Errno(if self.kind(entry)? == Kind::Directory {
                    EISDIR
                } else {
                    ENOTDIR
                }));
            }
            self.unlink(entry.dir, entry.name)
        })
    }

    pub fn remove_dir(&self, path: &[u8]) -> Result<()> {
        self.retrying(|as_of| {
            let entry = self.removable_dir(path, as_of)?;
            self.rmdir(entry.dir, entry.name)
        })
    }

    fn removable_dir<'p>(&self, path: &'p [u8], as_of: AsOf) -> Result<Entry<'p>> {
        let entry = self.entry(path, as_of)?;
        match entry::split_last(path).1 {
            b"" => Err(Errno(EBUSY)),
            b"." => Err(Errno(EINVAL)),
            b".." => Err(Errno(ENOTEMPTY)),
            _ => Ok(entry),
        }
    }

    pub fn remove_dir_all(&self, path: &[u8]) -> Result<()> {
        self.retrying(|as_of| {
            let entry = self.removable_dir(path, as_of)?;
            match self.lookup(entry)? {
                (dir, Kind::Directory) => {
                    self.require_removable(entry.dir, entry.name)?;
                    self.empty(dir)?;
                    self.rmdir(entry.dir, entry.name)
                }
                (_, Kind::Symlink) if !entry.slash => self.unlink(entry.dir, entry.name),
                _ => Err(Errno(ENOTDIR)),
            }
        })
    }

    /// Removes everything under `top`, with a stack on the heap because trees can be very deep.
    fn empty(&self, top: Node) -> Result<()> {
        enum Step {
            List(Node, u64),
            Unlink(Node, Vec<u8>),
            RemoveDir(Node, Vec<u8>),
        }
        const BATCH: usize = 256;

        let mut steps = vec![Step::List(top, 0)];
        while let Some(step) = steps.pop() {
            let outcome = match step {
                Step::Unlink(dir, name) => self.unlink(dir, &name),
                Step::RemoveDir(dir, name) => self.rmdir(dir, &name),
                Step::List(dir, cookie) => self.require(dir, READ).and_then(|()| {
                    self.require_search(dir)?;
                    let base = steps.len();
                    self.scope.read_dir(dir, cookie, &mut |child| {
                        if child.kind == Kind::Directory {
                            steps.push(Step::RemoveDir(dir, child.name.to_vec()));
                            steps.push(Step::List(child.node, 0));
                        } else {
                            steps.push(Step::Unlink(dir, child.name.to_vec()));
                        }
                        let room = steps.len() - base < BATCH;
                        if !room {
                            steps.insert(base, Step::List(dir, child.cookie));
                        }
                        room
                    })
                }),
            };
            // What someone else removed first is gone all the same.
            if !matches!(outcome, Err(Errno(ENOENT) | RACED)) {
                outcome?;
            }
        }
        Ok(())
    }

    pub fn rename(&self, from: &[u8], to: &[u8], mut how: Rename) -> Result<()> {
        if let Rename::Whiteout { uid, gid, .. } = &mut how {
            (*uid, *gid) = (self.context.user.uid, self.context.user.gid);
        }
        self.retrying(|as_of| {
            let (from, to) = (self.entry(from, as_of)?, self.entry(to, as_of)?);
            if from.is_dots() {
                return Err(Errno(EBUSY));
            }
            if to.is_dots() {
                return Err(Errno(if how == Rename::NoReplace { EEXIST } else { EBUSY }));
            }
            if from.slash || to.slash {
                self.check_slashes(from, to, how)?;
            }
            self.require_movable(from, to, how)?;
            self.scope.rename(from.dir, from.name, to.dir, to.name, how)
        })
    }

    fn check_slashes(&self, from: Entry<'_>, to: Entry<'_>, how: Rename) -> Result<()> {
        let moved = self.kind(from)?;
        let at_destination = match how {
            Rename::NoReplace if self.kind(to).is_ok() => return Err(Errno(EEXIST)),
            Rename::Exchange => self.kind(to)?,
            _ => moved,
        };
        if (from.slash && moved != Kind::Directory)
            || (to.slash && at_destination != Kind::Directory)
        {
            return Err(Errno(ENOTDIR));
        }
        Ok(())
    }

    fn kind(&self, entry: Entry<'_>) -> Result<Kind> {
        Ok(self.lookup(entry)?.1)
    }
}
