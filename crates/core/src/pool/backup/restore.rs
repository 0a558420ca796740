//! Making a directory what it was in a snapshot, as one operation. Every snapshot stays.

use super::difference::{Becomes, Difference, Version};
use super::graft::{Dictionary, Graft};
use super::stream::{Fill, Header, Record};
use super::{Progress, failed};
use crate::error::{Errno, PoolError, Result, refuse, require};
use crate::format::Epoch;
use crate::inode::Detail;
use crate::pool::files::Access;
use crate::{Escaped, Files, Kind, NewInode, Node, Pool, Stat, Time, Transaction, fs};
use std::collections::BTreeMap;
use std::ops::Range;

/// The records know an inode by its node in the snapshot, and one that goes by that in the present.
struct Tops {
    then: Node,
    now: Node,
}

impl Dictionary for Tops {
    fn existing(&self, node: Node) -> Result<Node> {
        Ok(if node == self.then { self.now } else { node.seen_in(Epoch(0)) })
    }

    fn source(&self, fill: Fill, _: u64) -> Result<(Node, u64)> {
        if let Fill::Base(node, index) = fill { Ok((node, index)) } else { Err(Errno::EINVAL) }
    }
}

impl Pool {
    /// Restores the directory at `path`, from the root of the pool. Its parent must exist.
    /// `progress` gets the inodes that have been looked at, and their total.
    ///
    /// A file that is still in the tree keeps its inode, and one that has gone gets a new one. Pages
    /// are shared with the snapshot.
    pub fn restore(
        &self,
        snapshot: &[u8],
        path: &[u8],
        progress: Progress<'_>,
    ) -> Result<(), PoolError> {
        let epoch = self.snapshot_named(snapshot)?.epoch;
        let names: Vec<_> =
            path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")).collect();
        let (shown, snapshot) = (Escaped(path), Escaped(snapshot));
        let Ok(then) = directory_at(self, Node::ROOT.seen_in(epoch), &names) else {
            refuse!(NotFound, "the snapshot \"{snapshot}\" has no directory {shown}");
        };
        let cannot = |errno| failed(&format!("restore {shown}"), errno);
        self.gather_stores().and_then(|()| self.sync_all()).map_err(cannot)?;
        let transaction = self.begin().map_err(cannot)?;
        let now = match make_directory_at(&transaction, &names) {
            Err(Errno::ENOENT) => {
                refuse!(NotFound, "the directory above {shown} is gone; restore that instead")
            }
            found => found.map_err(cannot)?,
        };
        restore(&transaction, &Tops { then, now }, progress).map_err(cannot)?;
        transaction.commit().map_err(cannot)
    }
}

fn directory_at(pool: &impl Files, root: Node, names: &[&[u8]]) -> Result<Node> {
    let found = names.iter().try_fold(root, |dir, name| {
        fs::names::require_name(name)?;
        let (node, kind) = pool.lookup(dir, name)?;
        require(kind == Kind::Directory && node != Node::SNAPSHOTS, Errno::ENOTDIR).map(|()| node)
    })?;
    Ok(pool.stat(found)?.node)
}

fn make_directory_at(transaction: &Transaction<'_>, names: &[&[u8]]) -> Result<Node> {
    match (directory_at(transaction, Node::ROOT, names), names.split_last()) {
        (Err(Errno::ENOENT), Some((name, above))) => {
            let parent = directory_at(transaction, Node::ROOT, above)?;
            Ok(transaction.create(parent, name, &NewInode::new(Kind::Directory, 0))?.node)
        }
        (found, _) => found,
    }
}

/// Every inode below a directory.
fn descendants(pool: &impl Access, top: Node) -> Result<BTreeMap<Node, Kind>> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![top]);
    while let Some(dir) = pending.pop() {
        pool.inspect(dir, Detail::Everything, |inode| {
            fs::names::list(dir, inode, 0, &mut |entry| {
                let is_first = found.insert(entry.node, entry.kind).is_none();
                pending.extend((is_first && entry.kind == Kind::Directory).then_some(entry.node));
                true
            })
        })?;
    }
    Ok(found)
}

fn restore(transaction: &Transaction<'_>, tops: &Tops, progress: Progress<'_>) -> Result<()> {
    let (epoch, engine) = (tops.then.epoch(), transaction.engine());
    let (present, past) =
        (descendants(transaction, tops.now)?, descendants(transaction, tops.then)?);
    let stays = |node: Node| present.contains_key(&node) && past.contains_key(&node.seen_in(epoch));
    let version = |node: Node| Version::of(transaction, node)?.ok_or(Errno::ESTALE);
    let changed = Time::from_nanos(engine.store().now());
    let mut graft = Graft::new(transaction, tops);
    let mut apply = |difference: Difference| {
        let header = Header::new(&Stat { changed, ..difference.new }, difference.old.is_none());
        let records = difference.records(header, |node| node.seen_in(epoch));
        let mut records = records
            .chain(difference.pages.iter().map(|pages| page_record(difference.new.node, pages)));
        if difference.is_slight() {
            Ok(())
        } else {
            records.try_for_each(|record| graft.apply(record))
        }
    };

    for (done, &then) in (0..).zip(past.keys().chain([&tops.then])) {
        require(progress(done, past.len() as u64), Errno::ECANCELED)?;
        let now = Some(tops.existing(then)?).filter(|&now| then == tops.then || stays(now));
        if let Some(now) = now
            && past.get(&then).is_some_and(|&kind| kind != Kind::Directory)
            && !engine.cache().has_changed(now.ino, epoch, Epoch::LAST)?
        {
            continue;
        }
        let old = now.map(version).transpose()?;
        apply(Difference::between(transaction, old.as_ref(), &version(then)?, stays)?)?;
    }
    for (&dir, _) in
        present.iter().filter(|&(&node, &kind)| kind == Kind::Directory && !stays(node))
    {
        let old = version(dir)?;
        apply(Difference::between(transaction, Some(&old), &old.emptied(), stays)?)?;
    }
    graft.finish(engine.store().now()).map(drop)
}

fn page_record(source: Node, (Range { start, end }, becomes): &(Range<u64>, Becomes)) -> Record {
    let fill = match becomes {
        Becomes::Hole => Fill::Hole,
        Becomes::Allocated => Fill::Allocated,
        Becomes::Data => Fill::Base(source, *start),
    };
    Record::Pages { first: *start, count: end - start, fill }
}
