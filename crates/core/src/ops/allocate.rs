//! `fallocate`.

use super::{Writer, pages_of};
use crate::commit::Op;
use crate::error::{Errno, Result, require};
use crate::format::{PAGE, SAME_TIME};
use crate::index::State;
use crate::{Node, Pool};
use std::ops::Range;

/// What to do with a range of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocate {
    /// Gives its holes pages, so that writing there needs no more.
    Reserve {
        /// Does not make the file longer.
        keep_size: bool,
    },
    /// The same, and makes it read as zeros.
    Zero {
        /// Does not make the file longer.
        keep_size: bool,
    },
    /// Makes it a hole.
    Punch,
}

impl Pool {
    /// Allocates, zeroes or punches a range, as one operation.
    pub fn allocate(&self, node: Node, offset: u64, len: u64, how: Allocate) -> Result<()> {
        require(len > 0, Errno::EINVAL)?;
        let pages = pages_of(offset, len)?;
        self.engine().run(|op| op.allocate(node, offset..offset + len, pages.clone(), how))
    }
}

impl Op<'_> {
    fn allocate(
        &mut self,
        node: Node,
        bytes: Range<u64>,
        pages: Range<u64>,
        how: Allocate,
    ) -> Result<()> {
        let held = self.lock(node)?;
        let (engine, inode) = (self.engine, self.inode(held));
        let (old_size, occupied) = (inode.size(), inode.regular_file()?.pages.len());
        if !matches!(how, Allocate::Reserve { .. }) {
            inode.require_unleased(pages.clone())?;
        }
        let size = match how {
            Allocate::Reserve { keep_size: false } | Allocate::Zero { keep_size: false } => {
                old_size.max(bytes.end)
            }
            _ => old_size,
        };
        match how {
            Allocate::Punch => self.claim_relief()?,
            _ => require(pages.end - pages.start <= occupied + engine.space.total, Errno::ENOSPC)?,
        }

        let mut writer = Writer::new(self, held, SAME_TIME, 0);
        let whole = bytes.start.div_ceil(PAGE)..bytes.end / PAGE;
        let mut edges = vec![pages.start, pages.end - 1];
        edges.dedup();
        edges.retain(|edge| !whole.contains(edge) && !matches!(how, Allocate::Reserve { .. }));
        for &index in &edges {
            let within = |offset: u64| offset.saturating_sub(index * PAGE).min(PAGE) as usize;
            writer.zero(index, within(bytes.start)..within(bytes.end))?;
        }
        if how != Allocate::Punch {
            writer.reserve(
                pages,
                if matches!(how, Allocate::Zero { .. }) { whole.clone() } else { 0..0 },
                &edges,
            )?;
        }
        writer.finish();
        Writer::new(self, held, engine.clock.now(), 0)
            .punch(if how == Allocate::Punch { whole } else { 0..0 }, size);
        self.publish()
    }
}

impl Writer<'_, '_> {
    /// Gives a page to each index in `pages` that lacks one, and an unwritten page to each in `zeroed`.
    fn reserve(&mut self, pages: Range<u64>, zeroed: Range<u64>, merged: &[u64]) -> Result<()> {
        let mut index = pages.start;
        while index < pages.end {
            let contents = self.contents()?;
            let needs_blank = |index: &u64| match contents.file.pages.get(*index) {
                Some(page) => zeroed.contains(index) && page.state() != State::Unwritten,
                None => zeroed.contains(index) || !contents.file.is_patched(*index),
            };
            let blanks = (index..pages.end).take(512).take_while(needs_blank).count();
            if blanks > 0 {
                for page in self.take(index, blanks)?.pages() {
                    self.record(index, State::Unwritten.record(page, 0));
                    index += 1;
                }
                continue;
            } else if contents.file.pages.get(index).is_none() && !merged.contains(&index) {
                self.merge(index, &[])?;
            }
            index += 1;
        }
        Ok(())
    }
}
