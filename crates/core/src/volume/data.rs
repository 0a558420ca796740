//! Pages of file data, with their twins or parity.
//!
//! A page's redundancy depends on that page alone, and is written under the same fence as the
//! entry that publishes it. So there is no read before a write, and no write hole.

use super::{Protection, Repaired, Volume};
use crate::error::rarely;
use crate::format::{Address, PAGE_SIZE, Page, Run, STRIP_SIZE};
use crate::media::{Aligned, Barrier, PageBytes};
use std::hint::black_box;

/// How a page compares with its checksum.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum PageHealth {
    Sound,
    /// It is damaged, and the right bytes came from its twin or parity.
    Rebuilt,
    Lost,
}

impl Volume {
    /// Stores a page and its redundancy, and returns its CRC.
    #[inline(always)]
    pub fn write_page(&self, page: Page, bytes: &PageBytes) -> u32 {
        if rarely(self.copies_first) {
            return self.write_copy(page, bytes);
        }
        self.write_steady(page, bytes)
    }

    #[inline(never)]
    fn write_copy(&self, page: Page, bytes: &PageBytes) -> u32 {
        // Hidden from the compiler, which takes the bytes to be steady and would skip the copy.
        self.write_steady(page, &black_box(&Aligned(*bytes)).0)
    }

    #[inline(always)]
    fn write_steady(&self, page: Page, bytes: &PageBytes) -> u32 {
        let crc = self.media.stream_page(page, bytes);
        if self.layout.protection != Protection::Checksums {
            self.write_redundancy(page, bytes);
        }
        crc
    }

    /// The same for a `page` of a run that is written in order.
    #[inline(always)]
    pub(crate) fn write_in_run(&self, run: Run, page: Page, bytes: &PageBytes) -> u32 {
        if page + 1 < run.first + run.count {
            self.media.translate_in_run(page + 1);
        }
        self.write_page(page, bytes)
    }

    pub(crate) fn write_redundancy(&self, page: Page, bytes: &PageBytes) {
        match (self.layout.protection, self.layout.partner(page)) {
            (Protection::Parity, Some(strip)) => self.write(strip, &self.media.parity(bytes)),
            (_, Some(twin)) => self.write(twin, bytes),
            (_, None) => {}
        }
    }

    /// Reads a page that should have `crc`. If it is lost, `bytes` holds zeros.
    #[inline]
    pub(crate) fn read_page(
        &self,
        page: Page,
        crc: u32,
        bytes: &mut PageBytes,
        next: Option<Page>,
    ) -> PageHealth {
        if self.media.read_page(page, bytes, next) == crc {
            PageHealth::Sound
        } else if self.rebuild(page, crc, bytes) {
            PageHealth::Rebuilt
        } else {
            bytes.fill(0);
            PageHealth::Lost
        }
    }

    #[cold]
    fn rebuild(&self, page: Page, crc: u32, bytes: &mut PageBytes) -> bool {
        let is_salvaged = |from: Page, bytes: &mut PageBytes| {
            self.media.salvage(from.address(), bytes);
            self.media.checksum(bytes) == crc
        };
        if is_salvaged(page, bytes) {
            return true;
        }
        let Some(partner) = self.layout.partner(page) else { return false };
        if self.layout.protection == Protection::Mirror {
            return self.media.read_page(partner.page(), bytes, None) == crc
                || is_salvaged(partner.page(), bytes);
        }
        let mut error = [0; STRIP_SIZE];
        self.read(partner, &mut error);
        self.media.salvage(partner, &mut error);
        xor(&mut error, &self.media.parity(bytes));
        // Parity says what changed, and the checksum in which strip.
        (0..PAGE_SIZE).step_by(STRIP_SIZE).any(|strip| {
            xor(&mut bytes[strip..], &error);
            let found = self.media.checksum(bytes) == crc;
            if !found {
                xor(&mut bytes[strip..], &error);
            }
            found
        })
    }

    /// Rewrites a page of inode `ino` whose right bytes are known, since its copy at `damaged` is
    /// wrong. The caller holds a reference to it.
    #[cold]
    pub(crate) fn repair_page(&self, ino: u64, page: Page, damaged: Address, bytes: &PageBytes) {
        if self.is_page_lost(page) {
            // Only moving it helps, which a scrub does.
        } else if !self.may_write() {
            self.note_error(damaged);
        } else {
            self.write_page(page, bytes);
            if self.fence(Barrier::Repair).is_ok() {
                self.note_repair(Repaired::Data, damaged, format_args!("a page of inode {ino}"));
            }
        }
    }

    /// Whether the twin or parity of `page` matches `bytes`.
    pub(crate) fn redundancy_matches(&self, page: Page, bytes: &PageBytes) -> bool {
        let Some(partner) = self.layout.partner(page) else { return true };
        let stored = &mut [0; PAGE_SIZE][..self.layout.protection.bytes_per_page() as usize];
        self.read(partner, stored);
        match self.layout.protection {
            Protection::Parity => *stored == self.media.parity(bytes),
            _ => stored == bytes,
        }
    }

    /// Whether the medium under a page, or under its twin or parity, is known to be bad.
    #[inline]
    pub(crate) fn is_page_lost(&self, page: Page) -> bool {
        let size = self.layout.protection.bytes_per_page() as usize;
        self.is_lost(page.address(), PAGE_SIZE)
            || self.layout.partner(page).is_some_and(|partner| self.is_lost(partner, size))
    }
}

fn xor(into: &mut [u8], strip: &[u8; STRIP_SIZE]) {
    into.iter_mut().zip(strip).for_each(|(byte, other)| *byte ^= other);
}
