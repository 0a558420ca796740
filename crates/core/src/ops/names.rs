//! Looking up, listing, adding and removing names.

use crate::commit::{Held, Op};
use crate::error::{Errno, Result, require};
use crate::format::{Epoch, Links, Moment, ROOT_INO};
use crate::index::{Child, Inode};
use crate::limits::{MAX_LINKS, MAX_NAME, SNAPSHOTS_DIR};
use crate::log::{Entry, is_name};
use crate::space::Claim;
use crate::{DirEntry, Kind, Node, Stat};
use std::ops::ControlFlow;

#[inline]
pub fn require_name(name: &[u8]) -> Result<()> {
    require(name.len() <= MAX_NAME, Errno::ENAMETOOLONG)?;
    require(is_name(name), if name.is_empty() { Errno::ENOENT } else { Errno::EINVAL })
}

/// Whether this is `.snapshots`, which every pool has and no directory holds.
#[inline]
fn is_reserved(dir: Node, name: &[u8]) -> bool {
    dir.ino == ROOT_INO && name == SNAPSHOTS_DIR
}

/// A child of a directory in a snapshot is in that snapshot too.
#[inline]
fn seen_from(dir: Node, child: Node) -> Node {
    if dir.epoch() == Epoch(0) { child } else { child.seen_in(dir.epoch()) }
}

#[inline]
pub fn lookup(dir: Node, inode: &Inode, name: &[u8]) -> Result<(Node, Kind)> {
    if let Some(child) = inode.names()?.get(name) {
        return Ok((seen_from(dir, child.node()), child.kind()));
    }
    let found = match name {
        b"." => Node { generation: inode.generation, ..dir },
        b".." if dir.ino != ROOT_INO && dir.seen_in(Epoch(0)).ino == ROOT_INO => Node::SNAPSHOTS,
        b".." if inode.links() > 0 => {
            seen_from(dir, Node::any(inode.attributes.parent_or_device.get()))
        }
        _ if is_reserved(dir, name) => Node::SNAPSHOTS,
        _ if name.len() > MAX_NAME => return Err(Errno::ENAMETOOLONG),
        _ => return Err(Errno::ENOENT),
    };
    Ok((found, Kind::Directory))
}

pub fn list(
    dir: Node,
    inode: &Inode,
    cookie: u64,
    each: &mut dyn FnMut(DirEntry<'_>) -> bool,
) -> Result<()> {
    inode.names()?.visit_after(cookie, &mut |name| {
        let (node, kind) = (seen_from(dir, name.child.node()), name.child.kind());
        match each(DirEntry { name: name.text(), node, kind, cookie: name.cookie() }) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    });
    Ok(())
}

impl Op<'_> {
    /// Locks a directory whose names are about to change.
    #[inline]
    pub(super) fn lock_directory(&mut self, dir: Node) -> Result<Held> {
        let held = self.lock_buffered(dir)?;
        self.inode(held).names()?;
        require(self.inode(held).links() > 0, Errno::ENOENT).map(|()| held)
    }

    /// What a name that is about to be removed leads to now.
    #[inline]
    pub(super) fn child(&self, dir: Held, name: &[u8]) -> Result<Child> {
        let search = self.inode(dir).names()?.search(name);
        self.require_changeable(dir, name)?;
        search.child().ok_or(Errno::ENOENT)
    }

    #[inline]
    pub(super) fn require_changeable(&self, dir: Held, name: &[u8]) -> Result<()> {
        require_name(name)?;
        require(!is_reserved(self.node(dir), name), Errno::EBUSY)
    }

    #[inline]
    pub(super) fn require_vacant(&self, dir: Held, name: &[u8]) -> Result<()> {
        let search = self.inode(dir).names()?.search(name);
        require(
            !matches!(name, b"." | b"..") && !is_reserved(self.node(dir), name),
            Errno::EEXIST,
        )?;
        require_name(name)?;
        require(search.child_or_room()?.is_none(), Errno::EEXIST)
    }

    /// Locks what a name in a locked directory leads to, which only damage can have removed.
    #[inline]
    pub(super) fn lock_child(&mut self, child: Child) -> Result<Held> {
        match self.lock_buffered(child.node()) {
            Ok(held) if self.inode(held).kind() == child.kind() && self.inode(held).links() > 0 => {
                Ok(held)
            }
            Ok(_) | Err(Errno::ESTALE) => Err(self
                .engine
                .unrepairable(child.node().ino, "a name leads to it, but it is gone")),
            Err(errno) => Err(errno),
        }
    }

    /// Locks an inode that is about to lose a name.
    #[inline]
    pub(super) fn lock_victim(&mut self, child: Child) -> Result<Held> {
        let held = self.lock_child(child)?;
        if let Ok(file) = self.inode(held).file() {
            // Its pages are freed after the fences, which would not let that miss start sooner.
            file.pages.prefetch(0);
        }
        if self.inode(held).links() > 1 {
            self.drain(held)?;
        }
        require(self.inode(held).names().map_or(true, |names| names.len() == 0), Errno::ENOTEMPTY)?;
        Ok(held)
    }

    #[inline]
    pub(super) fn stage_links(&mut self, held: Held, links: u32, parent: Option<u64>, time: i64) {
        let parent_or_device =
            parent.map_or(self.inode(held).attributes.parent_or_device, Into::into);
        self.stage(
            held,
            Entry::Links(&Links { time: time.into(), parent_or_device, links: links.into() }),
        );
    }

    /// Stages the victim's side of losing a name.
    #[inline]
    pub(super) fn stage_loss(&mut self, victim: Held, time: i64) {
        let (kind, links) = (self.inode(victim).kind(), self.inode(victim).links());
        self.moves_tree |= matches!(kind, Kind::Directory | Kind::Symlink);
        self.stage_links(victim, if kind == Kind::Directory { 0 } else { links - 1 }, None, time);
    }

    /// Lets a removal use the whole reserve, unless snapshots may keep it from freeing anything.
    #[inline]
    pub fn claim_relief(&mut self) -> Result<()> {
        self.claim = if self.lane()?.timeline.snapshots.is_empty() {
            Claim::Relief
        } else {
            Claim::Exchange
        };
        Ok(())
    }

    pub fn link(&mut self, node: Node, dir: Node, name: &[u8]) -> Result<Stat> {
        let parent = self.lock_directory(dir)?;
        require(!node.in_snapshot(), Errno(libc::EXDEV))?;
        let held = self.lock(node)?;
        self.require_vacant(parent, name)?;
        let inode = self.inode(held);
        let (kind, links) = (inode.kind(), inode.links());
        require(kind != Kind::Directory, Errno::EPERM)?;
        require(links > 0 || inode.extras().is_some_and(|extras| extras.linkable), Errno::ENOENT)?;
        require(links < MAX_LINKS, Errno::EMLINK)?;

        let (time, child) = (self.engine.clock.now(), Child::new(self.node(held), kind));
        self.stage(parent, Entry::AddName(&child.record(time), name));
        self.stage_links(held, links + 1, None, time);
        self.publish()?;
        Ok(self.stat(held))
    }

    pub fn remove(&mut self, dir: Node, name: &[u8], directory: bool) -> Result<()> {
        let parent = self.lock_directory(dir)?;
        match (name, directory) {
            (b"." | b"..", false) => return Err(Errno::EISDIR),
            (b"..", true) => return Err(Errno::ENOTEMPTY),
            _ => {}
        }
        let child = self.child(parent, name)?;
        require(
            (child.kind() == Kind::Directory) == directory,
            if directory { Errno::ENOTDIR } else { Errno::EISDIR },
        )?;
        let victim = self.lock_victim(child)?;

        let time = self.engine.clock.now();
        self.claim_relief()?;
        self.stage(parent, Entry::RemoveName(&Moment { time: time.into() }, name));
        self.stage_loss(victim, time);
        self.publish()
    }
}
