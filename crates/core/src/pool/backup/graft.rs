//! Makes what some records say, in one transaction. They may come from anywhere, so the names must
//! add up to a tree before it commits.

use super::stream::{Fill, Record};
use crate::error::{Errno, Result, require};
use crate::format::{Attributes, PAGE, ROOT_INO};
use crate::fs::graft::{self, Outcome};
use crate::fs::{allocate, xattr};
use crate::inode::{Child, Detail};
use crate::limits::MAX_LINKS;
use crate::pool::files::Access;
use crate::{Allocate, Kind, Node, SetXattr, Transaction};
use std::collections::{BTreeMap, HashMap, HashSet};

/// The pages that one step shares.
const STEP: u64 = 4096;
/// A page of a log has no more references than this.
const REFERENCES_PER_PAGE: u64 = 4 * crate::format::MAX_ENTRY_PAGES as u64;

/// What the records' nodes stand for.
pub trait Dictionary {
    /// The inode of the present that the records know as `node`, and do not create.
    fn existing(&self, node: Node) -> Result<Node>;

    /// The inode and the index at which the pages of a fill start.
    fn source(&self, fill: Fill, count: u64) -> Result<(Node, u64)>;
}

/// An inode that the records change, name or unname.
struct Touched {
    kind: Kind,
    is_new: bool,
    names: i64,
    /// The directory in which it has got a name last, and one in which it has lost one.
    gained_in: Option<u64>,
    lost_in: Option<u64>,
    /// A directory's, before.
    parent: u64,
    attributes: Option<Attributes>,
}

pub struct Graft<'a, 't, D> {
    transaction: &'a Transaction<'t>,
    dictionary: &'a D,
    /// The new inodes, by the nodes that the records have for them.
    created: BTreeMap<Node, Node>,
    touched: BTreeMap<u64, Touched>,
    /// The inode that the last records were about, and its size.
    current: Option<(Node, u64)>,
    /// They wait until every inode exists.
    names: Vec<(Node, Vec<u8>, Option<Node>)>,
    references: u64,
}

impl<'a, 't, D: Dictionary> Graft<'a, 't, D> {
    pub fn new(transaction: &'a Transaction<'t>, dictionary: &'a D) -> Self {
        let (created, touched, current, names, references) = Default::default();
        Graft { transaction, dictionary, created, touched, current, names, references }
    }

    pub fn apply(&mut self, record: Record) -> Result<()> {
        let (transaction, current) = (self.transaction, self.current.ok_or(Errno::EINVAL));
        match record {
            Record::Inode(header) => self.begin(header.node, header.is_new, header.attributes()),
            Record::Xattr(name, value) => {
                let (node, _) = current?;
                transaction.change(|op| match &value {
                    Some(value) => xattr::set(op, node, &name, value, SetXattr::Any, false),
                    None => xattr::remove(op, node, &name),
                })
            }
            Record::Name(name, child) => {
                current.map(|(dir, _)| self.names.push((dir, name, child)))
            }
            Record::Pages { first, count, fill } => self.fill(current?, first, count, fill),
            Record::Bytes { index, bytes } => {
                let (node, size) = current?;
                transaction
                    .change(|op| graft::punch(op, node, index..index.saturating_add(1), size))?;
                transaction.change(|op| graft::write(op, node, index, &bytes))
            }
        }
    }

    fn begin(&mut self, known_as: Node, is_new: bool, attributes: Attributes) -> Result<()> {
        let kind = Kind::from_mode(attributes.mode.get()).ok_or(Errno::EINVAL)?;
        require(attributes.mode.get() >> 16 == 0, Errno::EINVAL)?;
        let node = if is_new {
            let node = self.transaction.change(|op| graft::create(op, kind))?;
            require(self.created.insert(known_as, node).is_none(), Errno::EINVAL)?;
            let (gained_in, lost_in, attributes) = Default::default();
            let new = Touched { kind, is_new, names: 0, gained_in, lost_in, parent: 0, attributes };
            self.touched.insert(node.ino, new);
            node
        } else {
            self.dictionary.existing(known_as)?
        };
        let touched = self.touch(node)?;
        require(
            touched.kind == kind && touched.attributes.replace(attributes).is_none(),
            Errno::EINVAL,
        )?;
        let size = attributes.size.get();
        require(kind != Kind::Symlink || size <= crate::MAX_SYMLINK as u64, Errno::EINVAL)?;
        self.current = Some((node, size));
        if matches!(kind, Kind::File | Kind::Symlink) {
            self.transaction.change(|op| graft::punch(op, node, 0..0, size))?;
        }
        Ok(())
    }

    fn touch(&mut self, node: Node) -> Result<&mut Touched> {
        if !self.touched.contains_key(&node.ino) {
            let own = self.transaction.change(|op| graft::claim(op, node))?;
            let kind = Kind::from_mode(own.mode.get()).ok_or(Errno::EIO)?;
            let names = if kind == Kind::Directory { 1 } else { own.links.get().into() };
            let (is_new, gained_in, lost_in, attributes) = Default::default();
            let parent = own.parent_or_device.get();
            self.touched.insert(
                node.ino,
                Touched { kind, is_new, names, gained_in, lost_in, parent, attributes },
            );
        }
        self.touched.get_mut(&node.ino).ok_or(Errno::EIO)
    }

    fn fill(
        &mut self,
        (node, size): (Node, u64),
        first: u64,
        count: u64,
        fill: Fill,
    ) -> Result<()> {
        let (transaction, end) = (self.transaction, first.checked_add(count).ok_or(Errno::EINVAL)?);
        transaction.change(|op| graft::punch(op, node, first..end, size))?;
        if fill == Fill::Hole {
            return Ok(());
        }
        // A few bytes of a stream must not take more memory than its pool could ever hold.
        self.references += count;
        let most = transaction.engine().space().total() * REFERENCES_PER_PAGE / 2;
        require(self.references <= most, Errno::ENOSPC)?;
        if fill == Fill::Allocated {
            let how = Allocate::Reserve { keep_size: true };
            return transaction
                .change(|op| allocate::allocate(op, node, first * PAGE, count * PAGE, how));
        }
        let (source, start) = self.dictionary.source(fill, count)?;
        (first..end).step_by(STEP as usize).try_for_each(|index| {
            let (pages, start) =
                (index..end.min(index + STEP), start.saturating_add(index - first));
            transaction.change(|op| graft::share(op, node, pages.clone(), source, start))
        })
    }

    /// Gives the inodes their names and attributes, and returns the new ones. Those of which the
    /// records change only the names get `time` as their change time.
    pub fn finish(mut self, time: i64) -> Result<BTreeMap<Node, Node>> {
        for (dir, name, child) in std::mem::take(&mut self.names) {
            let found = |known_as| {
                self.created
                    .get(&known_as)
                    .map_or_else(|| self.dictionary.existing(known_as), |new| Ok(*new))
            };
            let child =
                child.map(found).transpose()?.map(|node| self.name(node, dir)).transpose()?;
            if let Some(old) =
                self.transaction.change(|op| graft::set_name(op, dir, &name, child))?
            {
                let old = self.touch(old.node())?;
                (old.names, old.lost_in) = (old.names - 1, Some(dir.ino));
            }
        }
        self.require_a_tree()?;
        let mut quotas = HashMap::new();
        for (&ino, touched) in &self.touched {
            let outcome = Outcome {
                links: touched.names as u32,
                parent: (touched.kind == Kind::Directory)
                    .then(|| touched.gained_in.unwrap_or(touched.parent)),
                attributes: touched.attributes,
                time,
                quota: self.quota_for(touched, &mut quotas)?,
            };
            self.transaction.change(|op| graft::finish(op, Node::any(ino), &outcome))?;
        }
        Ok(self.created)
    }

    fn name(&mut self, node: Node, dir: Node) -> Result<Child> {
        let touched = self.touch(node)?;
        let is_second = touched.gained_in.replace(dir.ino).is_some();
        require(
            node.ino != ROOT_INO && !(is_second && touched.kind == Kind::Directory),
            Errno::EINVAL,
        )?;
        touched.names += 1;
        Ok(Child::new(node, touched.kind))
    }

    fn parent_of(&self, dir: u64) -> Result<u64> {
        match self.touched.get(&dir) {
            Some(touched) => Ok(touched.gained_in.unwrap_or(touched.parent)),
            None => self.transaction.inspect(Node::any(dir), Detail::Attributes, |inode| {
                Ok(inode.attributes.parent_or_device.get())
            }),
        }
    }

    /// Every new inode has a name, no directory has two, and those that moved reach the root.
    fn require_a_tree(&self) -> Result<()> {
        let mut reach_the_root = HashSet::from([ROOT_INO]);
        for (&ino, touched) in &self.touched {
            let most = if touched.kind == Kind::Directory { 1 } else { MAX_LINKS.into() };
            let least = i64::from(touched.is_new || touched.gained_in.is_some());
            require((least..=most).contains(&touched.names), Errno::EINVAL)?;
            if touched.kind == Kind::Directory && touched.gained_in.is_some() {
                let (mut way, mut dir) = (HashSet::new(), ino);
                while !reach_the_root.contains(&dir) {
                    require(way.insert(dir), Errno::EINVAL)?;
                    dir = self.parent_of(dir).map_err(|_| Errno::EINVAL)?;
                }
                reach_the_root.extend(way);
            }
        }
        Ok(())
    }

    /// The quota that an inode joins. As with a rename, no directory can take its tree into another.
    fn quota_for(&self, touched: &Touched, known: &mut HashMap<u64, u64>) -> Result<Option<u64>> {
        let Some(dir) =
            touched.gained_in.filter(|_| self.transaction.engine().space().quotas().is_in_use())
        else {
            return Ok(None);
        };
        let quota = self.quota_of(dir, known)?;
        match touched.lost_in {
            _ if touched.is_new => Ok((quota != 0).then_some(quota)),
            Some(old) if self.quota_of(old, known)? != quota => {
                require(touched.kind != Kind::Directory, Errno::EXDEV).map(|()| Some(quota))
            }
            _ => Ok(None),
        }
    }

    fn quota_of(&self, mut dir: u64, known: &mut HashMap<u64, u64>) -> Result<u64> {
        let mut new_ones = Vec::new();
        while !known.contains_key(&dir) && self.touched.get(&dir).is_some_and(|it| it.is_new) {
            new_ones.push(dir);
            dir = self.parent_of(dir)?;
        }
        let quota = match known.get(&dir) {
            Some(&quota) => quota,
            None => {
                let tag = self
                    .transaction
                    .inspect(Node::any(dir), Detail::Attributes, |it| Ok(it.quota_tag()))?;
                self.transaction.engine().space().quotas().innermost(tag)
            }
        };
        known.extend(new_ones.into_iter().chain([dir]).map(|dir| (dir, quota)));
        Ok(quota)
    }
}
