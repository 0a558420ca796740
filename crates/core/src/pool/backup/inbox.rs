//! The hidden file in which a pool keeps what it receives: which inode is which of the sender's,
//! and a stream that is not whole yet.

use super::difference::read_pages;
use super::stream::{Frame, Position};
use crate::error::{Errno, Result, require};
use crate::format::{INO_BITS, PAGE, PAGE_SIZE, ROOT_INO, feature};
use crate::fs::create;
use crate::pool::files::Access;
use crate::{Files, Node, Pool, SetAttributes, WriteFlags};
use std::collections::BTreeMap;
use zerocopy::little_endian::U64;
use zerocopy::{FromZeros, IntoBytes};

/// The file is sparse. It starts with four words for each of the sender's inode numbers: that
/// inode's generation, and the number and generation of its copy.
type Translation = [U64; 4];
const STATE: u64 = 1 << 41;
const RECORDS: u64 = 1 << 42;
const PAGES: u64 = 1 << 50;

/// How much of a stream it has.
#[derive(Clone, Copy, Default)]
pub struct Staged {
    /// The digest of the first frame, which names the stream.
    pub stream: u64,
    pub position: Position,
    pub record_bytes: u64,
    pub pages: u64,
}

#[derive(Clone, Copy)]
pub struct Inbox(pub Node);

impl Inbox {
    pub fn open(pool: &Pool) -> Result<Inbox> {
        let node = pool.change(|op| {
            op.lock(Node::ROOT)?;
            pool.engine().require_feature(op, feature::BACKUPS)?;
            create::create_inbox(op)
        });
        node.map(Inbox)
    }

    fn read(self, pool: &impl Access, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let skip = (offset % PAGE) as usize;
        let mut pages = vec![0; (skip + bytes.len()).next_multiple_of(PAGE_SIZE)];
        read_pages(pool, self.0, offset / PAGE, &mut pages)?;
        bytes.copy_from_slice(&pages[skip..][..bytes.len()]);
        Ok(())
    }

    pub fn staged(self, pool: &Pool) -> Result<Option<Staged>> {
        let mut words = <[U64; 5]>::new_zeroed();
        self.read(pool, STATE, words.as_mut_bytes())?;
        let [stream, frames, digest, record_bytes, pages] = words.map(U64::get);
        Ok((frames > 0).then_some(Staged {
            stream,
            position: Position { frames, digest },
            record_bytes,
            pages,
        }))
    }

    /// Keeps a frame, after which the stream is at `position`, as one operation.
    pub fn keep(
        self,
        pool: &Pool,
        staged: &mut Staged,
        frame: &Frame,
        position: Position,
    ) -> Result<()> {
        let records = [&(frame.records.len() as u64).to_le_bytes(), &frame.records[..]].concat();
        let record_bytes = staged.record_bytes + records.len() as u64;
        let pages = staged.pages + (frame.pages.len() / PAGE_SIZE) as u64;
        let state =
            [staged.stream, position.frames, position.digest, record_bytes, pages].map(U64::new);
        let writes = [
            (STATE, state.as_bytes()),
            (RECORDS + staged.record_bytes, &records),
            (PAGES + staged.pages * PAGE, &frame.pages),
        ];
        pool.write_batch(self.0, &writes, None)?;
        *staged = Staged { position, record_bytes, pages, ..*staged };
        Ok(())
    }

    /// Each frame's records.
    pub fn records(
        self,
        pool: &impl Access,
        staged: Staged,
    ) -> impl Iterator<Item = Result<Vec<u8>>> {
        let (mut next, end) = (RECORDS, RECORDS + staged.record_bytes);
        let mut read = move || {
            let (start, mut len) = (std::mem::replace(&mut next, end), U64::ZERO);
            if start >= end {
                return Ok(None);
            }
            self.read(pool, start, len.as_mut_bytes())?;
            require(len < end - start, Errno::EIO)?;
            let mut records = vec![0; len.get() as usize];
            self.read(pool, start + 8, &mut records)?;
            next = start + 8 + len.get();
            Ok(Some(records))
        };
        std::iter::from_fn(move || read().transpose())
    }

    /// The index at which it has a page of the stream.
    pub fn index_of(page: u64) -> u64 {
        PAGES / PAGE + page
    }

    /// Drops the stream.
    pub fn empty(self, pool: &impl Files) -> Result<()> {
        self.cut(pool, STATE)
    }

    pub fn forget_translations(self, pool: &impl Files) -> Result<()> {
        self.cut(pool, 0)
    }

    fn cut(self, pool: &impl Files, size: u64) -> Result<()> {
        pool.set_attributes(self.0, &SetAttributes { size: Some(size), ..Default::default() })
            .map(drop)
    }

    /// The copy of one of the sender's inodes. `EINVAL` if there is none.
    pub fn translate(self, pool: &impl Access, theirs: Node) -> Result<Node> {
        if theirs.ino == ROOT_INO {
            return Ok(Node::ROOT);
        }
        let mut translation = Translation::new_zeroed();
        self.read(pool, Inbox::place_of(theirs)?, translation.as_mut_bytes())?;
        let [their_generation, ino, generation, _] = translation.map(U64::get);
        require(ino != 0 && their_generation == theirs.generation, Errno::EINVAL)?;
        Ok(Node { ino, generation })
    }

    pub fn add_translations(self, pool: &impl Files, copies: &BTreeMap<Node, Node>) -> Result<()> {
        copies.iter().try_for_each(|(theirs, ours)| {
            let translation: Translation =
                [theirs.generation, ours.ino, ours.generation, 0].map(U64::new);
            pool.write(
                self.0,
                Inbox::place_of(*theirs)?,
                translation.as_bytes(),
                WriteFlags::default(),
            )
            .map(drop)
        })
    }

    fn place_of(theirs: Node) -> Result<u64> {
        require(theirs.ino >> INO_BITS == 0, Errno::EINVAL)?;
        Ok(theirs.ino * size_of::<Translation>() as u64)
    }
}
