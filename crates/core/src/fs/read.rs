//! Reading a file. Every byte is verified, and what can be repaired is.

use crate::commit::{Context, Held};
use crate::error::{Errno, Result, require};
use crate::format::{Epoch, LINE_SIZE, PAGE, PAGE_SIZE, Page};
use crate::inode::{File, Inode, PageRef, State};
use crate::log::{self, END_INDEX, INLINE_SCRATCH};
use crate::media::{Aligned, PageBytes, prefetch_all};
use crate::volume::{PageHealth, Volume};
use crate::{Kind, Node};
use std::ops::Range;

/// How many pages a read looks up before it copies the first.
const FORESEEN: u64 = 16;

/// The bytes of a locked inode.
#[derive(Clone, Copy)]
pub struct Contents<'a> {
    volume: &'a Volume,
    /// Its number in the present, which is also that of its log.
    ino: u64,
    pub inode: &'a Inode,
    pub file: &'a File,
}

impl<'a> Contents<'a> {
    /// Of anything but a directory.
    #[inline]
    pub fn new(volume: &'a Volume, ino: u64, inode: &'a Inode) -> Result<Self> {
        Ok(Contents { volume, ino, inode, file: inode.file()? })
    }

    #[inline]
    pub fn held(context: &'a Context<'_>, held: Held) -> Result<Self> {
        Contents::new(context.store().volume(), context.ino(held), context.inode(held))
    }

    /// Fails unless the inode, of the present or of a snapshot, is of this `kind`.
    #[inline]
    pub fn of(volume: &'a Volume, node: Node, inode: &'a Inode, kind: Kind) -> Result<Self> {
        let contents = Contents::new(volume, node.seen_in(Epoch(0)).ino, inode)?;
        require(inode.kind() == kind, Errno::EINVAL).map(|()| contents)
    }

    /// Starts the cache misses that reading from the start would meet first.
    #[inline]
    pub fn expect_read(&self) {
        if let Some(extras) = self.inode.extras() {
            prefetch_all(&extras.buffered);
        }
        if let Some(first) = self.file.pages.guess(0) {
            self.volume.media.prefetch(first.address(), LINE_SIZE);
            self.file.pages.prefetch(0);
        }
    }

    #[inline]
    pub fn size(&self) -> u64 {
        self.inode.visible_size()
    }

    /// Fails with `EBUSY` if a writable map covers the pages of these bytes.
    #[inline]
    pub fn require_unmapped(&self, offset: u64, len: u64) -> Result<()> {
        match len.min(self.size().saturating_sub(offset)) {
            0 => Ok(()),
            len => self.inode.require_unleased(offset / PAGE..(offset + len).div_ceil(PAGE)),
        }
    }

    #[inline]
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let len = self.size().saturating_sub(offset).min(buffer.len() as u64) as usize;
        let (mut rest, mut index, mut skip) =
            (&mut buffer[..len], offset / PAGE, (offset % PAGE) as usize);
        if len > 0 {
            self.start_reading(index..(offset + len as u64).div_ceil(PAGE));
        }
        while !rest.is_empty() {
            let part;
            (part, rest) = rest.split_at_mut(rest.len().min(PAGE_SIZE - skip));
            match <&mut PageBytes>::try_from(&mut *part) {
                Ok(whole) => self.read_page(index, whole, !rest.is_empty())?,
                Err(_) => self.read_part(index, skip, part, !rest.is_empty())?,
            }
            (index, skip) = (index + 1, 0);
        }
        Ok(len)
    }

    /// A checksum covers a whole page, so that is read first.
    #[inline(never)]
    fn read_part(&self, index: u64, skip: usize, part: &mut [u8], goes_on: bool) -> Result<()> {
        let mut page = Aligned([0; PAGE_SIZE]);
        self.read_page(index, &mut page.0, goes_on)?;
        self.volume.media.copy(&page.0[skip..][..part.len()], part);
        Ok(())
    }

    pub fn read_to_end(&self, out: &mut Vec<u8>) -> Result<usize> {
        self.require_unmapped(0, self.size())?;
        let (start, len) = (out.len(), usize::try_from(self.size()).map_err(|_| Errno::ENOMEM)?);
        out.try_reserve_exact(len.next_multiple_of(PAGE_SIZE)).map_err(|_| Errno::ENOMEM)?;
        let pages = self.size().div_ceil(PAGE);
        self.start_reading(0..pages);
        // A page at a time, so that the zeros are overwritten while they are in the first cache.
        let outcome = (0..pages).try_for_each(|index| {
            out.resize(out.len() + PAGE_SIZE, 0);
            self.read_page(index, out.last_chunk_mut().ok_or(Errno::ENOMEM)?, index + 1 < pages)
        });
        out.truncate(if outcome.is_ok() { start + len } else { start });
        outcome.map(|()| len)
    }

    /// Starts the cache misses of a read, so that they overlap: that of the index, that of the
    /// first page, and those of the page tables wherever the file jumps to another extent.
    #[inline]
    pub fn start_reading(&self, Range { start: index, end }: Range<u64>) {
        let (media, pages) = (&self.volume.media, &self.file.pages);
        let (guess, goes_on) = (pages.guess(index), index + 1 < end);
        if let Some(page) = guess {
            pages.prefetch(index);
            media.start_reading(page, goes_on);
        }
        let mut found =
            (index..end.min(index + FORESEEN)).map_while(|index| Some(pages.get(index)?.page));
        let Some(mut previous) = found.next() else { return };
        if Some(previous) != guess {
            media.start_reading(previous, goes_on);
        }
        for page in found {
            if std::mem::replace(&mut previous, page) + 1 != page {
                media.prefetch(page.address(), LINE_SIZE);
            }
        }
    }

    /// A page as a reader sees it. `goes_on` says that the next one will be read too.
    #[inline]
    pub fn read_page(&self, index: u64, bytes: &mut PageBytes, goes_on: bool) -> Result<()> {
        let buffered = |index| self.inode.dirty().and_then(|dirty| dirty.page(index));
        match buffered(index) {
            None => self.read_durable_page(index, bytes, goes_on),
            Some(page) if page.is_whole() => {
                let next = goes_on.then(|| buffered(index + 1)).flatten().map(|next| &next.bytes);
                self.volume.media.read_frame(&page.bytes, bytes, next);
                Ok(())
            }
            Some(page) => {
                self.read_durable_page(index, bytes, goes_on).map(|()| page.overlay(bytes))
            }
        }
    }

    /// A page as the medium has it.
    #[inline]
    pub fn read_durable_page(
        &self,
        index: u64,
        bytes: &mut PageBytes,
        goes_on: bool,
    ) -> Result<()> {
        let volume = self.volume;
        match self.file.pages.get(index).map(|page| (page, page.state())) {
            None | Some((_, State::Unwritten)) => bytes.fill(0),
            Some((PageRef { page, crc, .. }, State::Written)) => {
                let next =
                    goes_on.then(|| self.file.pages.get(index + 1)).flatten().map(|next| next.page);
                match volume.read_page(page, crc, bytes, next) {
                    PageHealth::Sound => {}
                    PageHealth::Rebuilt => {
                        self.volume.repair_page(self.ino, page, page.address(), bytes)
                    }
                    PageHealth::Lost => return Err(self.lost(index, Some(page))),
                }
            }
            Some((PageRef { page, .. }, State::Unprotected)) => {
                volume.media.read_changing(page, bytes);
                // Its twin has not followed the map's stores.
                if volume.is_lost(page.address(), PAGE_SIZE) || volume.is_missing(page) {
                    return Err(self.lost(index, Some(page)));
                }
            }
        }
        if self.file.patches.is_empty() { Ok(()) } else { self.apply_patches(index, bytes) }
    }

    fn apply_patches(&self, index: u64, bytes: &mut PageBytes) -> Result<()> {
        let (volume, patches) = (self.volume, self.file.patches_on(index));
        patches.clone().filter(|patch| self.inode.previewed(patch).is_none()).for_each(|patch| {
            self.inode.log.prefetch_inline(volume, self.ino, patch.place(), patch.bytes().len())
        });
        let mut scratch = None;
        for patch in patches {
            if let Some(previewed) = self.inode.previewed(patch) {
                bytes[patch.bytes()].copy_from_slice(previewed);
                continue;
            }
            let scratch = scratch.get_or_insert([0; INLINE_SCRATCH]);
            match self.inode.log.read_inline(
                volume,
                self.ino,
                patch.place(),
                &mut bytes[patch.bytes()],
                scratch,
            ) {
                Ok(None) => {}
                Ok(Some(repair)) => log::repair(volume, self.ino, &[repair]),
                Err(_) => return Err(self.lost(index, None)),
            }
        }
        Ok(())
    }

    #[cold]
    fn lost(&self, index: u64, page: Option<Page>) -> Errno {
        let what = format!("the page at byte {} is lost", index * PAGE);
        match page {
            Some(page) => self.volume.unrepairable_at(page, self.ino, what),
            None => self.volume.unrepairable(self.ino, what),
        }
    }

    /// The page that should have exactly the file's bytes at `index`.
    pub fn whole_page(&self, index: u64) -> Option<PageRef> {
        let is_buffered = self.inode.dirty().is_some_and(|dirty| dirty.page(index).is_some());
        self.file.pages.get(index).filter(|page| {
            page.state() == State::Written
                && !(is_buffered
                    || self.file.is_patched(index)
                    || self.volume.is_lost(page.page.address(), PAGE_SIZE))
        })
    }

    /// The same, if it has them.
    pub fn sound_page(&self, index: u64) -> Option<Page> {
        let PageRef { page, crc, .. } = self.whole_page(index)?;
        (self.volume.checksum(page) == crc).then_some(page)
    }

    /// The first page from `index` on that holds data.
    pub fn next_data(&self, index: u64) -> Option<u64> {
        let patched =
            self.file.patches.iter().map(|patch| patch.index()).filter(|&patched| patched >= index);
        let nearest =
            patched.chain(self.inode.dirty().and_then(|dirty| dirty.next_page(index))).min();
        let mut pages = self.file.pages.range(index..nearest.unwrap_or(END_INDEX));
        pages.find(|(_, page)| page.state() != State::Unwritten).map(|(index, _)| index).or(nearest)
    }

    pub fn holds_data(&self, index: u64) -> bool {
        self.file.pages.get(index).is_some_and(|page| page.state() != State::Unwritten)
            || self.file.is_patched(index)
            || self.inode.dirty().is_some_and(|dirty| dirty.page(index).is_some())
    }

    /// `SEEK_DATA`. Pages that are allocated but unwritten count as holes.
    pub fn seek_data(&self, offset: u64) -> Result<u64> {
        let found = self.next_data(offset / PAGE).map(|index| offset.max(index * PAGE));
        found.filter(|&found| found < self.size()).ok_or(Errno::ENXIO)
    }

    /// `SEEK_HOLE`. The end of the file counts as a hole.
    pub fn seek_hole(&self, offset: u64) -> Result<u64> {
        require(offset < self.size(), Errno::ENXIO)?;
        let mut index = offset / PAGE;
        while self.holds_data(index) {
            index = self.file.pages.end_of_data(index).max(index + 1);
        }
        Ok((index * PAGE).clamp(offset, self.size()))
    }
}
