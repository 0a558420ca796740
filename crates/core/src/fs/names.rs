//! Looking up, listing, adding and removing names.

use super::{Op, buffer, quota, reserve};
use crate::commit::{Change, Held};
use crate::error::{Attempt, Errno, Result, Stop, require};
use crate::format::{Epoch, Links, Moment, ROOT_INO};
use crate::inode::{Child, Inode};
use crate::limits::{MAX_LINKS, MAX_NAME, SNAPSHOTS_DIR};
use crate::log::{Entry, is_name};
use crate::{DirEntry, Kind, Node, Stat};
use std::ops::ControlFlow;

#[inline]
pub fn require_name(name: &[u8]) -> Result<()> {
    require(name.len() <= MAX_NAME, Errno::ENAMETOOLONG)?;
    require(is_name(name), if name.is_empty() { Errno::ENOENT } else { Errno::EINVAL })
}

/// Whether this is `.snapshots`, which every pool has and no caller can make.
#[inline]
fn is_reserved(dir: Node, name: &[u8]) -> bool {
    dir.ino == ROOT_INO && name == SNAPSHOTS_DIR
}

/// Whether a name that a directory holds, in the present or in a snapshot, is the inbox's.
#[inline]
pub fn is_hidden(dir: Node, name: &[u8]) -> bool {
    is_reserved(dir.seen_in(Epoch(0)), name)
}

/// A child of a directory in a snapshot is in that snapshot too.
#[inline]
fn seen_from(dir: Node, child: Node) -> Node {
    if dir.epoch() == Epoch(0) { child } else { child.seen_in(dir.epoch()) }
}

#[inline]
pub fn lookup(dir: Node, inode: &Inode, name: &[u8]) -> Result<(Node, Kind)> {
    if let Some(child) = inode.names()?.get(name).filter(|_| !is_hidden(dir, name)) {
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
        let entry = DirEntry { name: name.text(), node, kind, cookie: name.cookie() };
        match is_hidden(dir, entry.name) || each(entry) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    });
    Ok(())
}

/// A directory whose names are about to change. An operation locks it; a transaction, only them.
#[derive(Clone, Copy)]
pub(super) struct Dir {
    pub node: Node,
    held: Option<Held>,
}

impl Dir {
    #[inline]
    pub fn open(op: &mut Op<'_>, node: Node) -> Attempt<Dir> {
        require(!node.in_snapshot(), Errno::EROFS)?;
        let held = if op.steps.is_none() { Some(op.lock_any(node)?) } else { None };
        let generation = Dir { node, held }.inspect(op, |inode| Ok(inode.generation))?;
        Ok(Dir { node: Node { generation, ..node }, held })
    }

    #[inline]
    pub fn inspect<R>(self, op: &mut Op<'_>, look: impl FnOnce(&Inode) -> Result<R>) -> Attempt<R> {
        let look = |inode: &Inode| {
            inode.names()?;
            require(inode.links() > 0, Errno::ENOENT)?;
            look(inode)
        };
        match self.held {
            Some(held) => Ok(look(op.inode(held))?),
            None => op.glance(self.node, look),
        }
    }

    /// Starts fetching what [`Dir::child`] will need.
    #[inline]
    pub fn prefetch(self, op: &Op<'_>, name: &[u8]) {
        if let Some(names) = self.held.and_then(|held| op.inode(held).names().ok()) {
            names.search(name);
        }
    }

    /// What a name leads to. If to nothing, there is room for it.
    #[inline]
    pub fn child(self, op: &mut Op<'_>, name: &[u8]) -> Attempt<Option<Child>> {
        let check = || require_name(name).and(require(!is_reserved(self.node, name), Errno::EBUSY));
        if let Some(steps) = &mut op.steps {
            steps.lock_name(&mut op.context, self.node, name, false)?;
            if let Some(child) = steps.edited(self.node, name) {
                return Ok(child);
            }
        }
        self.inspect(op, |inode| {
            let search = inode.names()?.search(name);
            check()?;
            search.child_or_room()
        })
    }

    #[inline]
    pub fn require_vacant(self, op: &mut Op<'_>, name: &[u8]) -> Attempt<()> {
        require(!matches!(name, b"." | b"..") && !is_reserved(self.node, name), Errno::EEXIST)?;
        require(self.child(op, name)?.is_none(), Errno::EEXIST)?;
        self.claim(op, name)
    }

    /// Makes sure that no transaction counts on a name staying as it is.
    #[inline]
    pub fn claim(self, op: &mut Op<'_>, name: &[u8]) -> Attempt<()> {
        match &mut op.steps {
            Some(steps) => steps.lock_name(&mut op.context, self.node, name, true),
            None => op.context.require_name_unlocked(self.node.ino, Some(name)),
        }
    }

    /// Changes a name that has been claimed. Nothing that can fail may come after it but publishing.
    #[inline(always)]
    pub fn set(self, op: &mut Op<'_>, name: &[u8], child: Option<Child>, time: i64) {
        match (self.held.or_else(|| op.context.find(self.node.ino)), &mut op.steps) {
            (Some(held), _) => stage_name(&mut op.change, held, name, child, time),
            (None, Some(steps)) => steps.edit(self.node, name, child, time),
            (None, None) => unreachable!("an operation locks its directories"),
        }
    }
}

#[inline(always)]
pub(super) fn stage_name(
    change: &mut Change<'_>,
    dir: Held,
    name: &[u8],
    child: Option<Child>,
    time: i64,
) {
    match child {
        Some(child) => change.stage(dir, Entry::AddName(&child.record(time), name)),
        None => change.stage(dir, Entry::RemoveName(&Moment { time: time.into() }, name)),
    }
}

/// Locks what a claimed name leads to, which only damage can have removed.
#[inline]
pub(super) fn lock_child(op: &mut Op<'_>, child: Child) -> Attempt<Held> {
    match op.lock_buffered(child.node()) {
        Ok(held) if op.inode(held).kind() == child.kind() && op.inode(held).links() > 0 => Ok(held),
        Ok(_) | Err(Stop::Failed(Errno::ESTALE)) => {
            let volume = op.fs.store.volume();
            Err(volume.unrepairable(child.node().ino, "a name leads to it, but it is gone").into())
        }
        Err(stop) => Err(stop),
    }
}

/// Locks an inode that is about to lose a name.
#[inline]
pub(super) fn lock_victim(op: &mut Op<'_>, child: Child) -> Attempt<Held> {
    op.fs.store.cache().prefetch_pins(child.node().ino);
    let held = lock_child(op, child)?;
    if let Ok(file) = op.inode(held).file() {
        // Its pages are freed after the fences, which would not let that miss start sooner.
        file.pages.prefetch(0);
    } else {
        require(op.inode(held).names()?.len() == 0, Errno::ENOTEMPTY)?;
        op.context.require_name_unlocked(child.node().ino, None)?;
    }
    if op.inode(held).links() > 1 {
        buffer::write_back(op, held)?;
    }
    Ok(held)
}

#[inline]
pub(super) fn stage_links(op: &mut Op<'_>, held: Held, links: u32, parent: Option<u64>, time: i64) {
    let parent_or_device = parent.map_or(op.inode(held).attributes.parent_or_device, Into::into);
    op.stage(
        held,
        Entry::Links(&Links { time: time.into(), parent_or_device, links: links.into() }),
    );
}

/// For an inode that paths will no longer lead to as they did.
#[inline]
pub(super) fn note_move(op: &mut Op<'_>, held: Held) {
    if matches!(op.inode(held).kind(), Kind::Directory | Kind::Symlink) {
        op.change.note_tree_moves();
    }
    if op.steps.is_some() {
        op.change.note_names_move();
    }
}

/// Stages the victim's side of losing a name.
#[inline]
pub(super) fn stage_loss(op: &mut Op<'_>, victim: Held, time: i64) {
    let inode = op.inode(victim);
    let links = if inode.kind() == Kind::Directory { 0 } else { inode.links() - 1 };
    note_move(op, victim);
    stage_links(op, victim, links, None, time);
}

pub fn link(op: &mut Op<'_>, node: Node, dir: Node, name: &[u8]) -> Attempt<Stat> {
    let parent = Dir::open(op, dir)?;
    require(!node.in_snapshot(), Errno::EXDEV)?;
    let held = op.lock(node)?;
    parent.require_vacant(op, name)?;
    let inode = op.inode(held);
    let (kind, links) = (inode.kind(), inode.links());
    require(kind != Kind::Directory, Errno::EPERM)?;
    require(links > 0 || inode.extras().is_some_and(|extras| extras.linkable), Errno::ENOENT)?;
    require(links < MAX_LINKS, Errno::EMLINK)?;
    let quota = quota::for_link(op, held, parent)?;

    let time = op.now();
    parent.set(op, name, Some(Child::new(op.node(held), kind)), time);
    stage_links(op, held, links + 1, None, time);
    quota::stage_if_missed(op, held, quota);
    op.publish_and_stat(held)
}

pub fn remove(op: &mut Op<'_>, dir: Node, name: &[u8], directory: bool) -> Attempt<()> {
    let parent = Dir::open(op, dir)?;
    match (name, directory) {
        (b"." | b"..", false) => return Err(Errno::EISDIR.into()),
        (b"..", true) => return Err(Errno::ENOTEMPTY.into()),
        _ => {}
    }
    let child = parent.child(op, name)?.ok_or(Errno::ENOENT)?;
    require(
        (child.kind() == Kind::Directory) == directory,
        if directory { Errno::ENOTDIR } else { Errno::EISDIR },
    )?;
    parent.claim(op, name)?;
    let victim = lock_victim(op, child)?;

    let time = op.now();
    op.change.reserve = reserve::to_remove(&mut op.context, victim, op.tries.shortage)?;
    parent.set(op, name, None, time);
    stage_loss(op, victim, time);
    op.publish()
}
