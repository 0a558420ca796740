//! Applies operations to a real pool.

use std::collections::BTreeMap;
use std::ops::Range;

use libc::{EBADF, ENOSPC};
use pmfs_core::{
    Atime, Errno, Files, Kind, MappingMut, Node, Pool, SetAttributes, SetTime, SetXattr, WriteFlags,
};

use super::connected::Connected;
use super::op::{Answer, Op, Outcome, Path, acl, clip, new_inode, split};
use super::rig::Rig;
use super::tree::{Tree, data_ranges};

pub struct Driver {
    pub pool: Pool,
    pub map: Option<MappingMut>,
    pub connected: Option<Connected>,
    handles: BTreeMap<Path, Node>,
}

impl Driver {
    pub fn new(pool: Pool) -> Self {
        Self { pool, map: None, connected: None, handles: [].into() }
    }

    pub fn for_rig(pool: Pool, rig: Rig) -> Self {
        Self { connected: rig.connects.then(|| Connected::to(&pool)), ..Self::new(pool) }
    }

    /// The pool's tree, and what the handles name.
    pub fn observe(&self) -> Result<Tree, String> {
        let mut tree = Tree::observe(&self.pool)?;
        for (handle, &node) in &self.handles {
            tree.walk(&self.pool, handle.to_string(), node)?;
        }
        Ok(tree)
    }

    pub fn apply(&mut self, op: &Op) -> Outcome {
        if let Some(outcome) = self.connected.as_ref().and_then(|connected| connected.apply(op)) {
            return outcome;
        }
        let pool = &self.pool;
        let find = |path| self.find(pool, path);
        let within = |path, range: &Range<u64>| {
            let stat = pool.stat(find(path)?)?;
            Ok::<_, Errno>((stat.node, range.end.min(stat.size).saturating_sub(range.start)))
        };
        match *op {
            Op::WriteBatch(path, ref writes, size) => {
                let bytes: Vec<_> = writes.iter().map(|(at, data)| (*at, data.bytes())).collect();
                let writes: Vec<_> = bytes.iter().map(|(at, bytes)| (*at, &bytes[..])).collect();
                pool.write_batch(find(path)?, &writes, size)?;
            }
            Op::Allocate(path, ref range, how) => {
                pool.allocate(find(path)?, range.start, range.end - range.start, how)?;
            }
            Op::Copy(from, ref range, to, at) => {
                let len = range.end - range.start;
                return pool
                    .copy_range(find(from)?, range.start, find(to)?, at, len)
                    .map(Answer::Number);
            }
            Op::SetXattr(path, name, value, how) => {
                pool.set_xattr(find(path)?, name.as_bytes(), &value.bytes(), how, false)?;
            }
            Op::RemoveXattr(path, name) => pool.remove_xattr(find(path)?, name.as_bytes())?,
            Op::SetAcl(path, name) => {
                pool.set_xattr(find(path)?, name.as_bytes(), &acl(0o770), SetXattr::Any, false)?;
            }
            Op::Borrow(path, ref range) => {
                let borrowed = pool.borrow(find(path)?, range.start, range.end - range.start)?;
                return Ok(Answer::bytes(&borrowed.slices().collect::<Vec<_>>().concat()));
            }
            Op::MapToRead(path, ref range) => {
                let (node, len) = within(path, range)?;
                return Ok(Answer::bytes(&pool.map(node, range.start, len)?));
            }
            Op::ReadWithRelatime(path) => {
                let node = find(path)?;
                pool.sync(node)?;
                pool.set_atime(Atime::Relative);
                let read = pool.read(node, 0, &mut [0]);
                pool.set_atime(Atime::Never);
                read?;
            }
            Op::FindData(path) => return data_ranges(pool, find(path)?).map(Answer::Ranges),
            Op::Open(path, handle) => {
                let node = pool.pin(find(path)?)?.node;
                self.set_handle(handle, Some(node));
            }
            Op::OpenUnnamed(handle) => {
                let node = pool.create_unnamed(Node::ROOT, &new_inode(Kind::File))?.node;
                self.set_handle(handle, Some(node));
            }
            Op::Close(handle) => self.set_handle(handle, None),
            Op::Commit(ref steps) | Op::Abort(ref steps) => {
                let transaction = pool.begin()?;
                let outcomes: Vec<_> = steps.iter().map(|op| self.step(&transaction, op)).collect();
                if outcomes.contains(&Err(Errno(ENOSPC))) {
                    return Err(Errno(ENOSPC));
                } else if let Op::Commit(_) = op {
                    transaction.commit()?;
                }
                return Ok(Answer::Steps(outcomes));
            }
            Op::Snapshot(name) => pool.create_snapshot(name.as_bytes())?,
            Op::DeleteSnapshot(name) => pool.delete_snapshot(name.as_bytes())?,
            Op::Map(path, ref range) => {
                let (node, len) = within(path, range)?;
                self.map = Some(pool.map_mut(node, range.start, len)?);
            }
            Op::Store(at, data) | Op::StoreNonTemporal(at, data) | Op::StoreAndUnmap(at, data) => {
                let map = self.map.as_mut().ok_or(Errno(EBADF))?;
                let (at, bytes) = clip(at, data, map.len());
                let range = at..at + bytes.len();
                match op {
                    Op::StoreNonTemporal(..) => map.write_persist(at, &bytes)?,
                    _ => map[range.clone()].copy_from_slice(&bytes),
                }
                match op {
                    Op::Store(..) => map.persist(range)?,
                    Op::StoreAndUnmap(..) => self.map = None,
                    _ => {}
                }
            }
            Op::Sync(path) => pool.sync(find(path)?)?,
            Op::Clean(path) => pool.clean_log(find(path)?)?,
            Op::Settle => pool.settle()?,
            Op::Defrag(top) => _ = pool.defrag(top.map(find).transpose()?, &mut |_, _| true)?,
            Op::Scrub => {
                let report = pool.scrub(&mut |_, _| true)?;
                return Ok(Answer::Number(report.repaired + report.damaged.len() as u64));
            }
            _ => return self.step(pool, op),
        }
        Ok(Answer::Done)
    }

    /// The operations that work alone and in a transaction.
    fn step(&self, files: &impl Files, op: &Op) -> Outcome {
        let find = |path| self.find(files, path);
        let parent = |path| find(split(path).0);
        let name = |path| split(path).1.as_bytes();
        let write = |path, at, bytes: Vec<u8>, flags| {
            files.write(find(path)?, at, &bytes, flags).map(Answer::Number)
        };
        let set = |path, changes| files.set_attributes(find(path)?, &changes).map(drop);
        let (flags, unchanged) = (WriteFlags::default(), SetAttributes::default());
        match *op {
            Op::Create(path, kind) => {
                _ = files.create(parent(path)?, name(path), &new_inode(kind))?
            }
            Op::CreateWith(path, data) => {
                files.create_with(
                    parent(path)?,
                    name(path),
                    &new_inode(Kind::File),
                    &data.bytes(),
                )?;
            }
            Op::Link(from, to) => _ = files.link(find(from)?, parent(to)?, name(to))?,
            Op::Unlink(path) => files.unlink(parent(path)?, name(path))?,
            Op::RemoveDir(path) => files.remove_dir(parent(path)?, name(path))?,
            Op::Rename(from, to, how) => {
                files.rename(parent(from)?, name(from), parent(to)?, name(to), how)?;
            }
            Op::Write(path, at, data) => {
                return write(path, at, data.bytes(), WriteFlags { drop_set_id: true, ..flags });
            }
            Op::WriteSync(path, at, data) => {
                return write(path, at, data.bytes(), WriteFlags { sync: true, ..flags });
            }
            Op::Append(path, data) => {
                return write(path, 0, data.bytes(), WriteFlags { append: true, ..flags });
            }
            Op::Replace(path, data) => files.replace(find(path)?, &data.bytes())?,
            Op::Truncate(path, size) => set(path, SetAttributes { size: Some(size), ..unchanged })?,
            Op::Chmod(path, mode) => {
                set(path, SetAttributes { permissions: Some(mode), ..unchanged })?
            }
            Op::Chown(path, id) => {
                set(path, SetAttributes { uid: Some(id), gid: Some(id + 1), ..unchanged })?;
            }
            Op::SetTimes(path, time) => {
                let time = Some(SetTime::To(time));
                set(path, SetAttributes { accessed: time, modified: time, ..unchanged })?;
            }
            Op::Read(path, ref range) => {
                let mut bytes = vec![0xEE; (range.end - range.start) as usize];
                let len = files.read(find(path)?, range.start, &mut bytes)?;
                return Ok(Answer::bytes(&bytes[..len]));
            }
            _ => panic!("{op:?} cannot be done here"),
        }
        Ok(Answer::Done)
    }

    fn find(&self, files: &impl Files, path: Path) -> Result<Node, Errno> {
        if path.starts_with('#') {
            return self.handles.get(path).copied().ok_or(Errno(EBADF));
        }
        let mut names = path.split_terminator('/');
        names.try_fold(Node::ROOT, |dir, name| Ok(files.lookup(dir, name.as_bytes())?.0))
    }

    fn set_handle(&mut self, handle: Path, node: Option<Node>) {
        if let Some(old) = self.handles.remove(handle) {
            self.pool.unpin(old, 1);
        }
        self.handles.extend(node.map(|node| (handle, node)));
    }
}
