//! The bytes of a model file.

use std::ops::Range;

use pmfs_core::{Allocate, Errno};

use super::inode::Inode;
use crate::harness::op::Data;
use crate::harness::tree::{PAGE, ZEROS};

/// Each page that `range` touches, and the bytes of it that are touched.
fn parts(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let pages = range.start / PAGE..if range.is_empty() { 0 } else { range.end.div_ceil(PAGE) };
    pages.map(move |page| {
        let within = |offset: u64| offset.saturating_sub(page * PAGE).min(PAGE) as usize;
        (page, within(range.start)..within(range.end))
    })
}

fn is_whole(part: &Range<usize>) -> bool {
    part.len() == PAGE as usize
}

impl Inode {
    fn written(&self, page: u64) -> Option<&[u8]> {
        self.pages.get(&page)?.as_deref()
    }

    pub fn read(&self, range: Range<u64>) -> Vec<u8> {
        let parts = parts(range.start..range.end.min(self.stat.size));
        let slices = parts.map(|(page, part)| &self.written(page).unwrap_or(&ZEROS)[part]);
        slices.collect::<Vec<_>>().concat()
    }

    /// The ranges that are not holes.
    pub fn data(&self) -> Vec<Range<u64>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for (page, _) in self.pages.iter().filter(|(_, bytes)| bytes.is_some()) {
            let (start, end) = (page * PAGE, self.stat.size.min((page + 1) * PAGE));
            match ranges.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => ranges.push(start..end),
            }
        }
        ranges
    }

    /// Changes bytes and nothing else.
    pub fn store(&mut self, offset: u64, mut bytes: &[u8]) {
        for (page, part) in parts(offset..offset + bytes.len() as u64) {
            let mut new = self.written(page).unwrap_or(&ZEROS).to_vec();
            let (head, tail) = bytes.split_at(part.len());
            new[part].copy_from_slice(head);
            self.pages.insert(page, Some(new.into()));
            bytes = tail;
        }
    }

    /// Returns the offset after the last byte.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> u64 {
        let end = offset + bytes.len() as u64;
        self.store(offset, bytes);
        self.stat.size = self.stat.size.max(end);
        self.note_modification();
        end
    }

    /// What lies beyond the final size is never written.
    pub fn write_batch(&mut self, writes: &[(u64, Data)], size: Option<u64>) {
        size.into_iter().for_each(|size| self.truncate(size));
        for &(offset, data) in writes {
            let len = size.unwrap_or(u64::MAX).saturating_sub(offset).min(data.0 as u64);
            if len > 0 {
                self.write(offset, &data.bytes()[..len as usize]);
            }
        }
        size.into_iter().for_each(|size| self.truncate(size));
    }

    pub fn truncate(&mut self, size: u64) {
        if size <= self.stat.size {
            self.pages.retain(|&page, _| page < size.div_ceil(PAGE));
            self.punch(size..size.next_multiple_of(PAGE));
        }
        self.stat.size = size;
        self.note_modification();
    }

    pub fn allocate(&mut self, range: Range<u64>, how: Allocate) {
        if !matches!(how, Allocate::Reserve { .. }) {
            self.punch(range.clone());
        }
        if let Allocate::Reserve { keep_size } | Allocate::Zero { keep_size } = how {
            parts(range.clone()).for_each(|(page, _)| _ = self.pages.entry(page).or_default());
            self.stat.size = self.stat.size.max(if keep_size { 0 } else { range.end });
        }
        self.note_modification();
    }

    fn punch(&mut self, range: Range<u64>) {
        for (page, part) in parts(range) {
            if is_whole(&part) {
                self.pages.remove(&page);
            } else if self.written(page).is_some() {
                self.store(page * PAGE + part.start as u64, &ZEROS[part]);
            }
        }
    }

    /// Holes stay holes.
    pub fn copy(&mut self, source: &Inode, range: Range<u64>, to: u64) {
        if range.is_empty() {
            return;
        }
        let end = to + (range.end - range.start);
        for (page, part) in parts(to..end) {
            let at = page * PAGE + part.start as u64;
            let (from, len) = (range.start + (at - to), part.len() as u64);
            if parts(from..from + len).all(|(page, _)| source.written(page).is_none()) {
                self.punch(at..at + len);
            } else {
                self.store(at, &source.read(from..from + len));
            }
        }
        self.stat.size = self.stat.size.max(end);
        self.unsynced = false;
        self.note_modification();
    }

    /// The part of `range` that lies in the file.
    pub fn map(&mut self, range: Range<u64>) -> Result<Range<u64>, Errno> {
        let range = range.start..range.end.min(self.stat.size);
        if range.is_empty() {
            return Err(Errno(libc::EINVAL));
        }
        self.unsynced = false;
        Ok(range)
    }

    /// The same, and fills its holes.
    pub fn map_mut(&mut self, range: Range<u64>) -> Result<Range<u64>, Errno> {
        let range = self.map(range)?;
        self.store(range.start, &self.read(range.clone()));
        self.unsynced = false;
        Ok(range)
    }
}
