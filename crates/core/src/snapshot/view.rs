//! Inodes as a snapshot sees them: their logs, replayed up to its epoch.

use crate::engine::Engine;
use crate::error::{Errno, Result, require};
use crate::format::{Attributes, Epoch, Page, ROOT_INO};
use crate::index::{Child, Content, Inode, Names};
use crate::log::{Log, Slot};
use crate::{Kind, Node, Time};
use std::collections::BTreeMap;
use std::sync::Arc;
use zerocopy::FromZeros;

/// Inodes that were used within the last this many are kept.
const RECENT: usize = 1024;

/// Replayed inodes, by their number in the present and their epoch.
#[derive(Default)]
pub struct ViewCache {
    recent: BTreeMap<(u64, Epoch), Arc<Inode>>,
    older: BTreeMap<(u64, Epoch), Arc<Inode>>,
}

impl ViewCache {
    fn get(&mut self, key: (u64, Epoch)) -> Option<Arc<Inode>> {
        self.recent
            .get(&key)
            .cloned()
            .or_else(|| self.older.remove(&key).map(|inode| self.insert(key, inode)))
    }

    fn insert(&mut self, key: (u64, Epoch), inode: Arc<Inode>) -> Arc<Inode> {
        if self.recent.len() == RECENT {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(key, inode.clone());
        inode
    }

    /// For when an inode's log moves, since its views point into it.
    pub fn forget(&mut self, ino: u64) {
        for views in [&mut self.recent, &mut self.older] {
            while let Some((&key, _)) = views.range((ino, Epoch(0))..(ino + 1, Epoch(0))).next() {
                views.remove(&key);
            }
        }
    }
}

impl Engine {
    #[cold]
    pub fn inspect_view<R>(&self, node: Node, look: impl FnOnce(&Inode) -> Result<R>) -> Result<R> {
        self.require_open()?;
        if node.ino == Node::SNAPSHOTS.ino {
            return look(&*self.snapshot_directory()?);
        }
        let ino = node.seen_in(Epoch(0)).ino;
        require(ino != Node::SNAPSHOTS.ino && node.ino >> 63 == 0, Errno::ESTALE)?;
        let _cell = self.cell(ino)?.share()?;
        self.inspect_held_view(node, look)
    }

    /// The caller holds the inode's cell, which keeps its log in place.
    pub fn inspect_held_view<R>(
        &self,
        node: Node,
        look: impl FnOnce(&Inode) -> Result<R>,
    ) -> Result<R> {
        let (ino, epoch) = (node.seen_in(Epoch(0)).ino, node.epoch());
        let _gate = self.snapshots.gate.read_recursive();
        require(self.snapshots.timeline().at(epoch).is_some(), Errno::ESTALE)?;
        let cached = self.snapshots.views.lock().get((ino, epoch));
        let inode = match cached {
            Some(inode) => inode,
            None => {
                let inode = self.read_inode(ino, epoch)?;
                require(inode.links() > 0, Errno::ESTALE)?;
                self.snapshots.views.lock().insert((ino, epoch), Arc::new(inode))
            }
        };
        require(inode.is(node), Errno::ESTALE)?;
        look(&inode)
    }

    /// `.snapshots`, as a directory whose children are the snapshots' roots.
    fn snapshot_directory(&self) -> Result<Arc<Inode>> {
        let timeline = self.snapshots.timeline();
        let mut cached = self.snapshots.directory.lock();
        if let Some((_, directory)) = cached.as_ref().filter(|(of, _)| Arc::ptr_eq(of, &timeline)) {
            return Ok(directory.clone());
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
            Log::in_slot(Slot::new(ROOT_INO, Page(0)), 0),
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
        Ok(cached.insert((timeline, Arc::new(directory))).1.clone())
    }
}
