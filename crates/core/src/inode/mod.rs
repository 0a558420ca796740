//! An inode in DRAM: what its log adds up to.

mod apply;
mod dirty;
mod extent_guess;
mod file;
mod name_table;
mod names;
mod outline;
mod page_ref;
mod page_tree;
mod pages;
mod patches;
mod preview;
mod replay;
mod timeline;
mod xattrs;

pub use apply::Origin;
pub use dirty::{Dirty, DirtyPage, SyncHistory, lines_of};
pub use file::File;
pub use names::{Child, Names};
pub use page_ref::{DeadRef, PageRef, State};
pub use pages::PageMap;
pub use patches::{MAX_PATCHES, Patch, Patches};
pub use preview::Undo;
pub use replay::Replay;
pub use timeline::{Snapshot, Timeline};

use crate::error::{Errno, Result, rare, require};
use crate::format::{Attributes, Epoch, Head, PAGE_SIZE, QUOTA_TAG};
use crate::log::{Log, Slot};
use crate::space::Load;
use crate::{Kind, Node, Stat};
use dirty::Buffered;
use std::ops::Range;
use xattrs::Xattrs;
use zerocopy::FromZeros;

#[derive(Clone)]
pub struct Inode {
    pub generation: u64,
    /// All zeros until the inode's first entry.
    pub attributes: Attributes,
    /// The epochs in which it has had a name. While it has one, the end is [`Inode::ALIVE`].
    pub life: Range<Epoch>,
    pub log: Log,
    pub content: Content,
    extras: Option<Box<Extras>>,
}

#[derive(Clone)]
pub enum Content {
    File(File),
    Directory(Box<Names>),
    /// A file that was loaded with [`Detail::Attributes`].
    Outline {
        pages: u64,
    },
}

/// How much of an inode a reader needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// All but where a file's bytes lie.
    Attributes,
    Everything,
}

/// What few inodes have.
#[derive(Clone, Default)]
pub struct Extras {
    pub xattrs: Xattrs,
    /// Page indexes under writable maps.
    pub leases: Vec<Range<u64>>,
    /// It was created without a name, and may still get one.
    pub linkable: bool,
    pub buffered: Buffered,
    /// The bytes of a transaction's inline writes.
    previewed: Vec<Box<[u8]>>,
}

impl Inode {
    pub const ALIVE: Epoch = Epoch(u32::MAX);

    /// An inode to which no entry has been applied yet.
    #[inline]
    pub fn unborn(generation: u64, log: Log) -> Inode {
        let (attributes, content) = (Attributes::new_zeroed(), Content::File(File::default()));
        Inode { generation, attributes, life: Epoch(0)..Epoch(0), log, content, extras: None }
    }

    #[inline]
    pub fn is(&self, node: Node) -> bool {
        node.generation == self.generation || node.generation == 0
    }

    #[inline]
    pub fn has(&self, detail: Detail) -> bool {
        detail == Detail::Attributes || !matches!(self.content, Content::Outline { .. })
    }

    #[inline]
    pub fn is_born(&self) -> bool {
        self.attributes.mode != 0
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        Kind::from_mode(self.attributes.mode.get()).unwrap_or(Kind::File)
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.attributes.size.get()
    }

    #[inline]
    pub fn links(&self) -> u32 {
        self.attributes.links.get()
    }

    #[inline]
    pub fn names(&self) -> Result<&Names> {
        match &self.content {
            Content::Directory(names) => Ok(names),
            _ => Err(Errno::ENOTDIR),
        }
    }

    /// The contents of anything but a directory.
    #[inline]
    pub fn file(&self) -> Result<&File> {
        match &self.content {
            Content::File(file) => Ok(file),
            Content::Directory(_) => {
                rare();
                Err(Errno::EISDIR)
            }
            Content::Outline { .. } => unreachable!("whoever needs the contents loads everything"),
        }
    }

    #[inline]
    pub fn regular_file(&self) -> Result<&File> {
        let file = self.file()?;
        require(self.kind() == Kind::File, Errno::EINVAL).map(|()| file)
    }

    /// Its references to pages.
    pub fn page_refs(&self) -> impl Iterator<Item = PageRef> {
        self.file().into_iter().flat_map(|file| file.pages.refs())
    }

    /// Those that snapshots see of an inode that has died, and their lives.
    pub fn refs_left_to(&self, timeline: &Timeline) -> impl Iterator<Item = DeadRef> {
        let refs = self.page_refs().map(|page| (page, page.birth()..self.life.end));
        refs.filter(|(_, life)| timeline.sees(life))
    }

    #[inline]
    pub fn extras(&self) -> Option<&Extras> {
        self.extras.as_deref()
    }

    pub fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    #[inline]
    pub fn dirty(&self) -> Option<&Dirty> {
        self.extras()?.buffered.dirty.as_ref()
    }

    /// With what is buffered.
    #[inline]
    pub fn visible_size(&self) -> u64 {
        self.dirty().map_or(self.size(), |dirty| dirty.size)
    }

    /// The head that would say how long its log is, unless the present one does.
    pub fn sealing_head(&self, ino: u64) -> Option<(Slot, Head)> {
        (!self.log.sealed).then(|| (self.log.slot(ino), self.log.head(self.generation)))
    }

    /// Whether its log says all that there is to know of it.
    pub fn can_be_reloaded(&self) -> bool {
        self.links() > 0
            && self.dirty().is_none()
            && self.extras().is_none_or(|extras| extras.leases.is_empty())
    }

    /// Roughly the DRAM that it takes beyond its own size.
    pub fn heap_bytes(&self) -> usize {
        const MAP_NODE: usize = 512;
        const PER_XATTR: usize = 128;
        let content = match &self.content {
            Content::File(file) => file.pages.heap_bytes() + size_of_val(&*file.patches),
            Content::Directory(names) => names.heap_bytes(),
            Content::Outline { .. } => 0,
        };
        let xattrs = PER_XATTR * self.xattrs().len() + self.xattrs().bytes();
        let extras = self.extras().map_or(0, |_| size_of::<Extras>() + MAP_NODE + xattrs);
        self.log.heap_bytes() + content + extras
    }

    pub fn xattrs(&self) -> &Xattrs {
        static NONE: Xattrs = Xattrs::NONE;
        self.extras().map_or(&NONE, |extras| &extras.xattrs)
    }

    /// The number of the quota that it is charged to, or zero.
    #[inline]
    pub fn quota_tag(&self) -> u64 {
        let tag = self.extras().and_then(|extras| extras.xattrs.get(QUOTA_TAG)?.first_chunk());
        tag.copied().map_or(0, u64::from_le_bytes)
    }

    /// What a quota counts of it.
    pub fn load(&self) -> Load {
        Load { pages: self.occupied_pages() as i64, files: 1 }
    }

    #[inline]
    fn occupied_pages(&self) -> u64 {
        match &self.content {
            Content::File(file) => file.occupied_pages(),
            Content::Directory(_) => 0,
            Content::Outline { pages } => *pages,
        }
    }

    /// Its extended attributes, as callers see them.
    pub fn visible_xattrs(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        let all = self.xattrs().iter().map(|(name, value)| (&**name, &**value));
        all.filter(|(name, _)| *name != QUOTA_TAG)
    }

    /// Fails with `EBUSY` if a writable map covers any of these pages.
    #[inline]
    pub fn require_unleased(&self, pages: Range<u64>) -> Result<()> {
        let overlaps = |lease: &Range<u64>| lease.start < pages.end && pages.start < lease.end;
        require(
            self.extras().is_none_or(|extras| !extras.leases.iter().any(overlaps)),
            Errno::EBUSY,
        )
    }

    #[inline]
    pub fn stat(&self, ino: u64) -> Stat {
        let (all, kind) = (&self.attributes, self.kind());
        let is_directory = kind == Kind::Directory;
        let pages = self.occupied_pages();
        let mut stat = Stat {
            node: Node { ino, generation: self.generation },
            kind,
            permissions: all.mode.get() & 0o7777,
            uid: all.uid.get(),
            gid: all.gid.get(),
            links: self.links(),
            size: if is_directory { PAGE_SIZE as u64 } else { self.size() },
            blocks: pages * (PAGE_SIZE as u64 / 512),
            rdev: if is_directory { 0 } else { all.parent_or_device.get() },
            accessed: all.accessed.into(),
            modified: all.modified.into(),
            changed: all.changed.into(),
            born: all.born.into(),
        };
        if let Some(dirty) = self.dirty() {
            dirty.amend(&mut stat);
        }
        stat
    }
}
