//! Steps of a transaction that make an inode what some other inode is, whatever it was before.
//!
//! Unlike the file operations, they leave link counts and parents wrong until [`finish`] sets them.

use super::names::{require_name, stage_links, stage_name};
use super::write::pages_of;
use super::{Contents, Op, Writer, names, quota};
use crate::error::{Attempt, Errno, Result, require};
use crate::format::*;
use crate::inode::{Child, Inode};
use crate::limits::MAX_SYMLINK;
use crate::log::{END_INDEX, Entry};
use crate::media::PageBytes;
use crate::{Kind, Node};
use std::ops::Range;

/// A page of another inode.
enum Taken {
    Shared(PageRecord),
    Copied(Box<PageBytes>),
}

/// Makes an inode that has no name yet, but counts as alive.
pub fn create(op: &mut Op<'_>, kind: Kind) -> Attempt<Node> {
    let (time, mode) = (op.now().into(), kind.mode_bits().into());
    let links = if kind == Kind::Directory { 2 } else { 1 }.into();
    let born = Born { time, mode, links, ..zerocopy::FromZeros::new_zeroed() };
    let held = op.context.create(false)?;
    op.stage(held, Entry::Born(&born));
    op.publish().map(|()| op.node(held))
}

/// Locks an inode that is about to change. `EBUSY` if it is a file that is open or mapped.
pub fn claim(op: &mut Op<'_>, node: Node) -> Attempt<Attributes> {
    let held = op.lock(node)?;
    require(op.inode(held).links() > 0, Errno::ESTALE)?;
    match op.inode(held).kind() {
        Kind::Directory => op.context.require_name_unlocked(node.ino, None)?,
        _ => require(!op.fs.store.is_in_use(node.ino), Errno::EBUSY)?,
    }
    Ok(op.inode(held).attributes)
}

/// Makes some pages holes, and sets the size.
pub fn punch(op: &mut Op<'_>, node: Node, pages: Range<u64>, size: u64) -> Attempt<()> {
    let held = op.lock(node)?;
    require_contents(op.inode(held), &pages)?;
    pages_of(0, size)?;
    Writer::of(op, held, SAME_TIME, 0).punch(pages, size);
    op.change.note_bytes(&op.context, held, 0..u64::MAX);
    op.publish()
}

fn require_contents(inode: &Inode, pages: &Range<u64>) -> Result<()> {
    let has_contents = matches!(inode.kind(), Kind::File | Kind::Symlink);
    require(has_contents && pages.start <= pages.end && pages.end <= END_INDEX, Errno::EINVAL)
}

/// Puts bytes at the start of a page that is a hole.
pub fn write(op: &mut Op<'_>, node: Node, index: u64, bytes: &[u8]) -> Attempt<()> {
    let held = op.lock(node)?;
    let size = op.inode(held).size();
    require((1..=PAGE_SIZE).contains(&bytes.len()) && index < END_INDEX, Errno::EINVAL)?;
    require(index * PAGE + bytes.len() as u64 <= size, Errno::EINVAL)?;
    let mut writer = Writer::of(op, held, SAME_TIME, 0);
    writer.bytes(index * PAGE, bytes)?;
    writer.finish();
    drop(writer);
    op.publish()
}

/// Gives some holes the pages of `source` from `start` on. It shares those that it can.
pub fn share(
    op: &mut Op<'_>,
    node: Node,
    pages: Range<u64>,
    source: Node,
    start: u64,
) -> Attempt<()> {
    let (store, held) = (op.fs.store(), op.lock(node)?);
    let (size, count) = (op.inode(held).size(), pages.end - pages.start);
    require(pages.end <= size.div_ceil(PAGE) && start <= END_INDEX - count, Errno::EINVAL)?;
    let taken = op.glance(source, |inode| {
        let contents = Contents::of(store.volume(), source, inode, inode.kind())?;
        let taken = (start..start + count).map(|index| take(contents, index));
        let taken = taken.collect::<Result<Vec<_>>>()?;
        // While its lock keeps them from being freed.
        taken.iter().flat_map(Taken::page).for_each(|page| store.space().shares().add(page, 1));
        Ok(taken)
    })?;
    taken.iter().flat_map(Taken::page).for_each(|page| _ = op.change.own(Run::single(page)));

    let mut writer = Writer::of(op, held, SAME_TIME, 0);
    for (index, page) in pages.zip(taken) {
        match page {
            Taken::Shared(record) => writer.record(index, record),
            Taken::Copied(bytes) => {
                writer.bytes(index * PAGE, &bytes[..PAGE.min(size - index * PAGE) as usize])?
            }
        }
    }
    writer.finish();
    drop(writer);
    op.publish()
}

fn take(contents: Contents<'_>, index: u64) -> Result<Taken> {
    if let Some(page) = contents.whole_page(index) {
        return Ok(Taken::Shared(page.record()));
    }
    require(contents.holds_data(index), Errno::EINVAL)?;
    let mut bytes = Box::new([0; PAGE_SIZE]);
    contents.read_page(index, &mut bytes, false).map(|()| Taken::Copied(bytes))
}

impl Taken {
    fn page(&self) -> Option<Page> {
        match self {
            Taken::Shared(record) => Some(record.page()),
            Taken::Copied(_) => None,
        }
    }
}

/// Makes a name lead to `child`, or to nothing, and returns what it led to.
pub fn set_name(
    op: &mut Op<'_>,
    dir: Node,
    name: &[u8],
    child: Option<Child>,
) -> Attempt<Option<Child>> {
    require_name(name)?;
    require(!names::is_hidden(dir, name), Errno::EINVAL)?;
    let held = op.lock(dir)?;
    let search = op.inode(held).names()?.search(name);
    let old = if child.is_some() { search.child_or_room()? } else { search.child() };
    require(old.or(child).is_some(), Errno::ENOENT)?;
    stage_name(&mut op.change, held, name, child, SAME_TIME);
    op.change.note_tree_moves();
    op.change.note_names_move();
    op.publish().map(|()| old)
}

/// What an inode comes to.
pub struct Outcome {
    pub links: u32,
    /// Of a directory.
    pub parent: Option<u64>,
    /// All of them, if they change. Their link count and parent are ignored.
    pub attributes: Option<Attributes>,
    /// Otherwise, its change time.
    pub time: i64,
    /// The quota that it moves to.
    pub quota: Option<u64>,
}

/// Sets an inode's attributes, once it has checked that the steps so far leave a possible inode.
pub fn finish(op: &mut Op<'_>, node: Node, outcome: &Outcome) -> Attempt<()> {
    let held = op.lock(node)?;
    let inode = op.inode(held);
    match inode.names() {
        Ok(names) => require(outcome.links > 0 || names.len() == 0, Errno::ENOTEMPTY)?,
        Err(_) if outcome.attributes.is_some() => require_tidy(Contents::held(&op.context, held)?)?,
        Err(_) => {}
    }
    let own = inode.attributes;
    if let Some(quota) = outcome.quota {
        quota::stage_tag(op, held, quota);
    }
    let links = if outcome.links > 0 && outcome.parent.is_some() {
        own.links
    } else {
        outcome.links.into()
    };
    match outcome.attributes {
        Some(all) => {
            let parent_or_device = outcome.parent.map_or(all.parent_or_device, Into::into);
            let entry =
                Entry::Attributes(&Attributes { links, parent_or_device, size: own.size, ..all });
            require(entry.is_possible(&op.fs.store.volume().layout), Errno::EINVAL)?;
            op.stage(held, entry);
        }
        None => stage_links(op, held, links.get(), outcome.parent, outcome.time),
    }
    op.publish()
}

/// Every byte past the end is zero, and a symbolic link has a target.
fn require_tidy(contents: Contents<'_>) -> Result<()> {
    let (size, mut last) = (contents.size(), [0; PAGE_SIZE]);
    require(contents.next_data(size.div_ceil(PAGE)).is_none(), Errno::EINVAL)?;
    if !size.is_multiple_of(PAGE) {
        contents.read_page(size / PAGE, &mut last, false)?;
    }
    let (bytes, rest) = last.split_at((size % PAGE) as usize);
    require(rest.iter().all(|&byte| byte == 0), Errno::EINVAL)?;
    let is_target = (1..=MAX_SYMLINK as u64).contains(&size) && !bytes.contains(&0);
    require(is_target || contents.inode.kind() != Kind::Symlink, Errno::EINVAL)
}
