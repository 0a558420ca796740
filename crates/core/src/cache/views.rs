//! Inodes as a snapshot sees them: their logs, replayed up to its epoch.

use super::{Cache, Cell};
use crate::error::{Errno, Result, require};
use crate::format::{Attributes, Epoch, Page, ROOT_INO};
use crate::inode::{Child, Content, Detail, Inode, Names, Timeline};
use crate::log::{Log, Slot};
use crate::{Kind, Node, Time};
use std::collections::BTreeMap;
use std::sync::Arc;
use zerocopy::FromZeros;

/// The part of the budget that each generation of views may take.
const SHARE: usize = 8;

/// Replayed inodes, by their number in the present and their epoch.
#[derive(Default)]
struct Generation {
    views: BTreeMap<(u64, Epoch), Arc<Inode>>,
    /// Of all that was ever put in it.
    bytes: usize,
}

/// What is used again moves to the recent generation. When that is full, the older one goes.
#[derive(Default)]
pub struct Views {
    recent: Generation,
    older: Generation,
    /// `.snapshots`, and the timeline that it shows.
    directory: Option<(Arc<Timeline>, Arc<Inode>)>,
}

impl Cache {
    #[cold]
    pub(super) fn inspect_view<R>(
        &self,
        node: Node,
        detail: Detail,
        look: impl FnOnce(&Inode) -> Result<R>,
    ) -> Result<R> {
        self.volume.require_open()?;
        if node.ino == Node::SNAPSHOTS.ino {
            return look(&self.snapshot_directory());
        }
        let ino = node.seen_in(Epoch(0)).ino;
        require(ino != Node::SNAPSHOTS.ino && node.ino >> 63 == 0, Errno::ESTALE)?;
        let cell = self.with_cell(ino, Cell::share)?;
        let found = self.inspect_held_view(node, detail, look);
        drop(cell);
        self.trim();
        found
    }

    /// The caller holds the inode's cell, which keeps its log in place.
    pub fn inspect_held_view<R, E: From<Errno>>(
        &self,
        node: Node,
        detail: Detail,
        look: impl FnOnce(&Inode) -> Result<R, E>,
    ) -> Result<R, E> {
        let key = (node.seen_in(Epoch(0)).ino, node.epoch());
        let _snapshots = self.hold_snapshots();
        require(self.timeline().at(key.1).is_some(), Errno::ESTALE)?;
        let mut views = self.views.lock();
        let recent = views.recent.views.get(&key).filter(|inode| inode.has(detail)).cloned();
        let older = views.older.views.remove(&key).filter(|inode| inode.has(detail));
        drop(views);
        let inode = match (recent, older) {
            (Some(inode), _) => inode,
            (None, Some(inode)) => self.keep_view(key, inode),
            (None, None) => {
                let inode = self.read_inode(key.0, key.1, detail)?;
                require(inode.links() > 0, Errno::ESTALE)?;
                self.keep_view(key, Arc::new(inode))
            }
        };
        require(inode.is(node), Errno::ESTALE)?;
        look(&inode)
    }

    fn keep_view(&self, key: (u64, Epoch), inode: Arc<Inode>) -> Arc<Inode> {
        let Views { recent, older, .. } = &mut *self.views.lock();
        let room = self.budget.limit() / SHARE;
        let bytes = room.min(2 * size_of::<Inode>() + inode.heap_bytes());
        if recent.bytes + bytes > room {
            let dropped = std::mem::replace(older, std::mem::take(recent));
            self.budget.adjust(dropped.bytes, 0);
        }
        recent.views.insert(key, inode.clone());
        recent.bytes += bytes;
        self.budget.adjust(0, bytes);
        inode
    }

    /// For when an inode's log moves, since its views point into it.
    pub fn forget_views_of(&self, ino: u64) {
        let Views { recent, older, .. } = &mut *self.views.lock();
        for views in [&mut recent.views, &mut older.views] {
            while let Some((&key, _)) = views.range((ino, Epoch(0))..(ino + 1, Epoch(0))).next() {
                views.remove(&key);
            }
        }
    }

    /// Returns once nobody reads a snapshot that the timeline no longer has.
    pub fn forget_deleted_snapshots(&self) {
        drop(self.snapshot_readers.write());
        let Views { recent, older, .. } = std::mem::take(&mut *self.views.lock());
        self.budget.adjust(recent.bytes + older.bytes, 0);
    }

    /// `.snapshots`, as a directory whose children are the snapshots' roots.
    fn snapshot_directory(&self) -> Arc<Inode> {
        let timeline = self.timeline();
        let cached = &mut self.views.lock().directory;
        if let Some((_, directory)) = cached.as_ref().filter(|(of, _)| Arc::ptr_eq(of, &timeline)) {
            return directory.clone();
        }
        let mut names = Names::new(self.volume.key.0.rotate_left(32));
        for snapshot in &timeline.snapshots {
            let root = Node { ino: ROOT_INO, generation: ROOT_INO }.seen_in(snapshot.epoch);
            names.insert(&snapshot.name, Child::new(root, Kind::Directory));
        }
        let time =
            Time::from_nanos(timeline.snapshots.last().map_or(0, |newest| newest.created)).into();
        let mut directory = Inode::unborn(
            Node::SNAPSHOTS.generation,
            Log::in_slot(Slot { ino: ROOT_INO, mirror_page: Page(0) }, 0),
        );
        directory.attributes = Attributes {
            mode: (Kind::Directory.mode_bits() | 0o555).into(),
            links: (2 + names.len() as u32).into(),
            parent_or_device: ROOT_INO.into(),
            accessed: time,
            modified: time,
            changed: time,
            born: time,
            ..Attributes::new_zeroed()
        };
        directory.content = Content::Directory(Box::new(names));
        cached.insert((timeline, Arc::new(directory))).1.clone()
    }
}
