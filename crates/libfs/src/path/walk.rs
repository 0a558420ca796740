//! Walks a path down to its last component.

use pmfs_core::{Errno, Kind, Node, Result};

use super::cache::{self, Stamp};
use super::entry::{self, Entry};
use super::{AsOf, Paths, Scope};
use crate::server::ledger::ticket;

/// What a path's last component turned out to be.
pub(crate) enum Last<T> {
    Done(T),
    /// A symbolic link, to be followed.
    Link(Node),
}

/// A directory that a walk has reached, and the symbolic links it followed to get there.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub dir: Node,
    pub links: u8,
}

impl Place {
    const ROOT: Place = Place { dir: Node::ROOT, links: 0 };
    const MAX_LINKS: u8 = 40;
}

impl<S: Scope> Paths<'_, S> {
    /// The target of a link in `place`, and where the walk goes on with it.
    pub(super) fn follow(&self, place: Place, link: Node) -> Result<(Place, Vec<u8>)> {
        self.require_followable(place.dir, link)?;
        // It may commit the link's access time.
        let target = ticket::unrecorded(|| self.scope.read_link(link))?;
        if place.links == Place::MAX_LINKS {
            return Err(Errno(libc::ELOOP));
        }
        let dir = if target.starts_with(b"/") { self.context.root } else { place.dir };
        Ok((Place { dir, links: place.links + 1 }, target))
    }

    /// The name to look up in `dir` for `name`, if the caller may.
    #[inline(always)]
    pub(super) fn searchable<'p>(&self, dir: Node, name: &'p [u8]) -> Result<&'p [u8]> {
        self.require_search(dir)?;
        if name == b".." && self.context.root.ino != Node::ROOT.ino {
            return self.way_up_from(dir);
        }
        Ok(name)
    }

    /// Nothing leads out of the root, not even a directory that has been moved out of it.
    #[cold]
    fn way_up_from(&self, dir: Node) -> Result<&'static [u8]> {
        let mut ancestor = dir;
        while ancestor.ino != self.context.root.ino {
            if ancestor.ino == Node::ROOT.ino {
                return Err(Errno(libc::ENOENT));
            }
            ancestor = self.scope.lookup(ancestor, b"..")?.0;
        }
        Ok(if dir.ino == self.context.root.ino { b"." } else { b".." })
    }

    /// The last component of `path`, not followed.
    #[inline]
    pub(super) fn entry<'p>(&self, path: &'p [u8], as_of: AsOf) -> Result<Entry<'p>> {
        let (place, name) = self.parent(path)?;
        self.arrive(place, name, path, as_of)
    }

    #[inline]
    fn arrive<'p>(
        &self,
        place: Place,
        name: &'p [u8],
        path: &[u8],
        as_of: AsOf,
    ) -> Result<Entry<'p>> {
        self.require_unmoved(as_of)?;
        let name = if name.is_empty() { b"." } else { self.searchable(place.dir, name)? };
        Ok(Entry { dir: place.dir, name, slash: path.ends_with(b"/"), as_of })
    }

    /// Calls `visit` on the last component of `path`, and of each link that it asks to follow.
    #[inline]
    pub fn with_last<T>(
        &self,
        path: &[u8],
        mut visit: impl FnMut(Entry<'_>) -> Result<Last<T>>,
    ) -> Result<T> {
        self.retrying(|as_of| {
            let mut target;
            let mut path = path;
            let (mut place, mut name) = self.parent(path)?;
            loop {
                match visit(self.arrive(place, name, path, as_of)?)? {
                    Last::Done(value) => return Ok(value),
                    Last::Link(link) => {
                        let slash = path.ends_with(b"/");
                        (place, target) = self.follow(place, link)?;
                        target.extend(slash.then_some(b'/'));
                    }
                }
                path = &target;
                let prefix;
                (prefix, name) = entry::split_last(path);
                place = self.descend(place, prefix)?;
            }
        })
    }

    #[inline]
    fn parent<'p>(&self, path: &'p [u8]) -> Result<(Place, &'p [u8])> {
        entry::check(path)?;
        let (prefix, name) = entry::split_last(path);
        let start = self.start_of(path);
        // A client's rights are checked at every step, each time.
        let is_cached = S::IS_SHARED && start.dir == Node::ROOT && self.context.client.is_none();
        if prefix.is_empty() || !is_cached {
            return Ok((self.descend(start, prefix)?, name));
        }
        // Taken before the walk, so that what a racing rename outdates is filed under the old stamp.
        let stamp = Stamp { pool: self.context.id, tree_version: self.context.pool.tree_version() };
        match cache::get(stamp, prefix) {
            Some(place) => Ok((place, name)),
            None => Ok((self.descend_and_remember(stamp, prefix)?, name)),
        }
    }

    #[inline]
    pub(super) fn start_of(&self, path: &[u8]) -> Place {
        Place { dir: if path.starts_with(b"/") { self.context.root } else { self.start }, links: 0 }
    }

    /// Walks from the longest part of `prefix` that is cached.
    #[cold]
    fn descend_and_remember(&self, stamp: Stamp, prefix: &[u8]) -> Result<Place> {
        let mut known = prefix;
        let mut place = loop {
            known = entry::split_last(known).0;
            if known.is_empty() {
                break Place::ROOT;
            }
            if let Some(place) = cache::get(stamp, known) {
                break place;
            }
        };
        let mut start = known.len();
        for name in prefix[start..].split(|&b| b == b'/') {
            let end = start + name.len();
            if !name.is_empty() {
                place = self.enter(place, name)?;
                cache::insert(stamp, &prefix[..end], place);
            }
            start = end + 1;
        }
        Ok(place)
    }

    #[inline]
    fn descend(&self, from: Place, path: &[u8]) -> Result<Place> {
        entry::components(path).try_fold(from, |place, name| self.enter(place, name))
    }

    fn enter(&self, place: Place, name: &[u8]) -> Result<Place> {
        match self.scope.lookup(place.dir, self.searchable(place.dir, name)?)? {
            (dir, Kind::Directory) => Ok(Place { dir, ..place }),
            (link, Kind::Symlink) => {
                let (place, target) = self.follow(place, link)?;
                self.descend(place, &target)
            }
            _ => Err(Errno(libc::ENOTDIR)),
        }
    }
}
