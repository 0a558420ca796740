//! A plain in-memory file system that says what each operation must do.
//!
//! It cannot know the pool's clock or its inode numbers. It marks them as [`NOW`] and [`UNKNOWN`], and
//! [`Model::learn`] takes them from the pool, provided that they are new.

mod contents;
mod inode;
mod names;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use libc::{EBADF, EBUSY, EEXIST, EINVAL, ENOENT};
use pmfs_core::{Errno, Kind, Node, Time};

use crate::harness::op::{Answer, Op, Outcome, Path, clip, new_inode};
use crate::harness::tree::Tree;
use inode::Inode;
use names::{Id, Inodes};

const NOW: Time = Time { seconds: i64::MAX, nanos: 0 };
const UNKNOWN: Node = Node { ino: 0, generation: 0 };

#[derive(Clone)]
pub struct Model {
    live: Inodes,
    /// Oldest first.
    snapshots: Vec<(&'static str, Inodes)>,
    map: Option<Range<u64>>,
    latest_time: Time,
    nodes_seen: BTreeSet<Node>,
}

/// The handle that keeps a mapped file alive.
const MAPPED: Path = "(mapped)";

impl Model {
    pub fn new() -> Self {
        let latest_time = Time { seconds: i64::MIN, nanos: 0 };
        Self {
            live: Inodes::new(),
            snapshots: vec![],
            map: None,
            latest_time,
            nodes_seen: [].into(),
        }
    }

    pub fn apply(&mut self, op: &Op) -> Outcome {
        let outcome = self.change(op);
        self.live.count_links();
        outcome
    }

    fn change(&mut self, op: &Op) -> Outcome {
        let live = &mut self.live;
        match *op {
            Op::Create(path, kind) => _ = live.create(path, &new_inode(kind))?,
            Op::CreateWith(path, data) => {
                live.create(path, &new_inode(Kind::File))?.write(0, &data.bytes());
            }
            Op::Link(from, to) => live.link(from, to)?,
            Op::Unlink(path) => live.unlink(path)?,
            Op::RemoveDir(path) => live.remove_dir(path)?,
            Op::Rename(from, to, how) => live.rename(from, to, how)?,

            Op::Write(path, at, data) => {
                let file = live.file(path)?;
                file.drop_set_id();
                file.unsynced = true;
                return Ok(Answer::Number(file.write(at, &data.bytes())));
            }
            Op::WriteSync(path, at, data) => {
                return Ok(Answer::Number(live.synced_file(path)?.write(at, &data.bytes())));
            }
            Op::Append(path, data) => {
                let file = live.file(path)?;
                file.unsynced = true;
                return Ok(Answer::Number(file.write(file.stat.size, &data.bytes())));
            }
            Op::Replace(path, data) => {
                let file = live.file(path)?;
                file.unsynced = true;
                file.truncate(0);
                file.write(0, &data.bytes());
            }
            Op::WriteBatch(path, ref writes, size) => {
                live.synced_file(path)?.write_batch(writes, size)
            }
            Op::Truncate(path, size) => live.synced_file(path)?.truncate(size),
            Op::Allocate(path, ref range, how) => live.file(path)?.allocate(range.clone(), how),
            Op::Copy(from, ref range, to, at) => return self.copy(from, range.clone(), to, at),

            Op::Chmod(path, mode) => live.inode(path)?.chmod(mode),
            Op::Chown(path, id) => live.inode(path)?.chown(id, id + 1),
            Op::SetTimes(path, time) => live.inode(path)?.set_times(time),
            Op::SetXattr(path, name, value, how) => {
                live.inode(path)?.set_xattr(name, value, how)?
            }
            Op::RemoveXattr(path, name) => live.inode(path)?.remove_xattr(name)?,
            Op::SetAcl(path, name) => live.inode(path)?.set_acl(name)?,

            Op::Read(path, ref range) | Op::Borrow(path, ref range) => {
                return Ok(Answer::bytes(&self.source(path)?.as_file()?.read(range.clone())));
            }
            Op::MapToRead(path, ref range) => {
                let file = live.file(path)?;
                return file.map(range.clone()).map(|range| Answer::bytes(&file.read(range)));
            }
            Op::ReadWithRelatime(path) => live.synced_file(path)?.note_access(),
            Op::FindData(path) => return Ok(Answer::Ranges(self.source(path)?.as_file()?.data())),

            Op::Open(path, handle) => _ = live.handles.insert(handle, live.find(path)?),
            Op::OpenUnnamed(handle) => live.create_unnamed(handle),
            Op::Close(handle) => _ = live.handles.remove(handle),

            Op::Commit(ref steps) => {
                return Ok(Answer::Steps(steps.iter().map(|step| self.step(step)).collect()));
            }
            Op::Abort(ref steps) => return self.clone().change(&Op::Commit(steps.clone())),

            Op::Snapshot(name) => self.snapshot(name)?,
            Op::DeleteSnapshot(name) => _ = self.snapshots.remove(self.position(name)?),
            Op::Rollback(name) => {
                self.restart();
                let newest = self.snapshots.last().filter(|(newest, _)| *newest == name);
                self.live = newest.ok_or(Errno(EINVAL))?.1.clone();
            }

            Op::Map(path, ref range) => {
                self.map = Some(live.file(path)?.map_mut(range.clone())?);
                live.handles.insert(MAPPED, live.find(path)?);
            }
            Op::Store(at, data) | Op::StoreNonTemporal(at, data) | Op::StoreAndUnmap(at, data) => {
                let map = self.map.clone().ok_or(Errno(EBADF))?;
                let (at, bytes) = clip(at, data, (map.end - map.start) as usize);
                live.file(MAPPED)?.store(map.start + at as u64, &bytes);
                if let Op::StoreAndUnmap(..) = op {
                    live.file(MAPPED)?.note_modification();
                    live.handles.remove(MAPPED);
                    self.map = None;
                }
            }

            Op::Sync(path) => live.inode(path)?.unsynced = false,
            Op::Clean(path) | Op::Defrag(Some(path)) => _ = live.find(path)?,
            Op::Settle | Op::Defrag(None) => {}
            Op::Scrub => return Ok(Answer::Number(0)),
            Op::Reopen | Op::Kill | Op::LoseMember(_) => self.restart(),
            Op::AddDevice | Op::EnlargeDevice | Op::Remirror => {}
            Op::ReplaceMember(_) | Op::BringBack(_) => {}
        }
        Ok(Answer::Done)
    }

    /// A transaction's writes are never buffered.
    fn step(&mut self, op: &Op) -> Outcome {
        let outcome = self.apply(op)?;
        if let Op::Write(path, ..) | Op::Append(path, _) | Op::Replace(path, _) = *op {
            self.live.synced_file(path)?;
        }
        Ok(outcome)
    }

    fn copy(&mut self, from: Path, range: Range<u64>, to: Path, at: u64) -> Outcome {
        let (source, target) = (self.source(from)?.clone(), self.live.find(to)?);
        source.as_file()?;
        let same_file = self.live.find(from) == Ok(target);
        let target = self.live.file(to)?;
        let len = range.end.min(source.stat.size).saturating_sub(range.start);
        if same_file && at < range.start + len && range.start < at + len {
            return Err(Errno(EINVAL));
        }
        target.copy(&source, range.start..range.start + len, at);
        Ok(Answer::Number(len))
    }

    fn snapshot(&mut self, name: &'static str) -> Result<(), Errno> {
        if self.position(name).is_ok() {
            return Err(Errno(EEXIST));
        } else if self.map.is_some() {
            return Err(Errno(EBUSY));
        }
        self.live.sync_all();
        let mut frozen = self.live.clone();
        frozen.handles.clear();
        self.snapshots.push((name, frozen));
        Ok(())
    }

    fn restart(&mut self) {
        self.live.handles.clear();
        self.live.sync_all();
        self.map = None;
    }

    fn position(&self, snapshot: &str) -> Result<usize, Errno> {
        self.snapshots.iter().position(|(name, _)| *name == snapshot).ok_or(Errno(ENOENT))
    }

    /// An inode of the present or of a snapshot.
    fn source(&self, path: Path) -> Result<&Inode, Errno> {
        let (inodes, path) = match path.strip_prefix(".snapshots/").and_then(|p| p.split_once('/'))
        {
            Some((snapshot, path)) => (&self.snapshots[self.position(snapshot)?].1, path),
            None => (&self.live, path),
        };
        Ok(&inodes[inodes.find(path)?])
    }

    /// Fills in the times and inode numbers that only the pool can know. One that is not new stays
    /// unknown, and so fails the comparison.
    pub fn learn(&mut self, found: &Tree) {
        let horizon = self.latest_time;
        for (path, id) in self.live.paths() {
            let (Some(found), stat) = (found.0.get(&path), &mut self.live[id].stat) else {
                continue;
            };
            if stat.node == UNKNOWN && self.nodes_seen.insert(found.stat.node) {
                stat.node = found.stat.node;
            }
            let times = [
                (&mut stat.accessed, found.stat.accessed),
                (&mut stat.modified, found.stat.modified),
                (&mut stat.changed, found.stat.changed),
                (&mut stat.born, found.stat.born),
            ];
            for (time, found) in times {
                if *time == NOW && found > horizon {
                    *time = found;
                    self.latest_time = self.latest_time.max(found);
                }
            }
        }
    }

    pub fn tree(&self) -> Tree {
        let entry = |(path, id): (String, Id)| (path, Rc::new(self.live[id].entry()));
        let mut tree: BTreeMap<_, _> = self.live.paths().into_iter().map(entry).collect();
        tree.remove(MAPPED);
        for (name, inodes) in &self.snapshots {
            for (path, id) in inodes.paths() {
                let mut entry = inodes[id].entry();
                entry.stat.node.ino = 0;
                let path = format!(".snapshots/{name}/{path}").trim_end_matches('/').to_owned();
                tree.insert(path, Rc::new(entry));
            }
        }
        Tree(tree)
    }

    pub fn sync_all(&mut self) {
        self.live.sync_all();
    }

    pub fn unsynced(&self) -> BTreeSet<Node> {
        let inodes = self.live.paths().into_iter().map(|(_, id)| &self.live[id]);
        inodes.filter(|inode| inode.unsynced).map(|inode| inode.stat.node).collect()
    }
}
