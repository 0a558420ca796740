//! Writing a snapshot, or its difference from another, as a stream.

use super::difference::{Becomes, Difference, Version, read_pages};
use super::stream::{Fill, Header, Prologue, Record, Writer};
use super::{Progress, failed};
use crate::error::{Errno, PoolError, Result, refuse};
use crate::format::{
    CATALOG_INO, Epoch, MAX_ENTRY_BYTES, PAGE, PAGE_SIZE, Page, ROOT_INO, SnapshotId,
};
use crate::inode::Snapshot;
use crate::{Node, Pool, Stat};
use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;

/// What to send.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct SendOptions {
    /// The snapshot's name.
    pub snapshot: Vec<u8>,
    /// That of the one which the receiver has got last.
    pub base: Option<Vec<u8>>,
    /// The receiver's token, if it has the start of this stream already.
    pub resume: Option<String>,
}

/// What was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct SendReport {
    /// The inodes that are new or have changed.
    pub inodes: u64,
    /// The length of the stream.
    pub bytes: u64,
}

struct Sender<'a> {
    pool: &'a Pool,
    writer: Writer<'a>,
    /// Where the receiver will find the shared pages that it has, or has been sent.
    known: HashMap<Page, Fill>,
    pages_sent: u64,
    progress: Progress<'a>,
    bytes: Range<u64>,
}

impl Pool {
    /// Writes a stream for [`Pool::receive`]. `progress` gets the bytes of data done and expected.
    pub fn send(
        &self,
        options: &SendOptions,
        out: &mut dyn Write,
        progress: Progress<'_>,
    ) -> Result<SendReport, PoolError> {
        let snapshot = self.snapshot_named(&options.snapshot)?;
        let base = options.base.as_ref().map(|name| self.snapshot_named(name)).transpose()?;
        if base.as_ref().is_some_and(|base| base.epoch == snapshot.epoch) {
            refuse!(Invalid, "the base is the snapshot itself; give the one that was sent before");
        }
        let resume = options.resume.as_deref().map(str::parse).transpose()?;
        let Some(_addresses) = self.shared.addresses.try_read() else {
            refuse!(Busy, "the pool is being defragmented; send when that has ended");
        };
        let base_epoch = base.as_ref().map(|base| base.epoch);
        let differences = self.differences(base_epoch, snapshot.epoch, &mut |_, _| progress(0, 0));
        let mut differences = differences.map_err(cannot_send)?;
        differences.retain(|it| {
            !it.is_slight() || it.old.is_none_or(|old| Stat { node: it.new.node, ..old } != it.new)
        });
        let known = base_epoch.map(|base| self.find_in_base(base, &differences)).transpose();
        let known = known.map_err(cannot_send)?.unwrap_or_default();

        let bytes = differences.iter().map(Difference::data_bytes).sum();
        let prologue = Prologue {
            name: options.snapshot.clone(),
            id: self.identify(&snapshot),
            base: base.map(|base| (base.name.to_vec(), self.identify(&base))),
            bytes,
        };
        let writer = Writer::start(out, &prologue, resume)?;
        let mut sender =
            Sender { pool: self, writer, known, pages_sent: 0, progress, bytes: 0..bytes };
        differences.iter().try_for_each(|difference| sender.send(difference))?;
        Ok(SendReport { inodes: differences.len() as u64, bytes: sender.writer.finish()? })
    }

    fn identify(&self, snapshot: &Snapshot) -> SnapshotId {
        let uuid = u128::from_be_bytes(self.engine().volume().superblock.pool_id);
        [(uuid >> 64) as u64, uuid as u64, snapshot.epoch.0.into(), snapshot.created as u64]
    }

    /// The new pages that are copies of the base's. Only if some have references that the
    /// differences do not account for does that take a look at every file.
    fn find_in_base(&self, base: Epoch, differences: &[Difference]) -> Result<HashMap<Page, Fill>> {
        let (mut wanted, mut found) = (HashMap::<Page, u64>::new(), HashMap::new());
        let shared = differences.iter().flat_map(|difference| difference.shared.values());
        shared.for_each(|&page| *wanted.entry(page).or_default() += 1);
        wanted.retain(|&page, &mut seen| self.engine().space().shares().references(page) > seen);

        let (slots, inbox) = (self.engine().space().slots().taken(), self.find_inbox()?);
        for slot in slots.into_iter().flatten() {
            if wanted.is_empty() {
                break;
            } else if slot.ino != CATALOG_INO
                && inbox.is_none_or(|inbox| inbox.ino != slot.ino)
                && let Some(version) = Version::of(self, Node::any(slot.ino).seen_in(base))?
            {
                let node = version.stat.node.seen_in(Epoch(0));
                let copied = version.pages().filter(|(_, page)| wanted.remove(page).is_some());
                found.extend(copied.map(|(index, page)| (page, Fill::Base(node, index))));
            }
        }
        Ok(found)
    }
}

fn cannot_send(errno: Errno) -> PoolError {
    match errno {
        Errno::EIO => PoolError::io("send a damaged file (\"pmfs scrub\" lists them)", errno),
        _ => failed("send", errno),
    }
}

impl Fill {
    fn advanced(self, pages: u64) -> Fill {
        match self {
            Fill::Sent(page) => Fill::Sent(page + pages),
            Fill::Base(node, index) => Fill::Base(node, index + pages),
            other => other,
        }
    }
}

impl Sender<'_> {
    fn send(&mut self, difference: &Difference) -> Result<(), PoolError> {
        let node = difference.new.node.seen_in(Epoch(0));
        let header = Header::new(
            &Stat { node, ..difference.new },
            difference.old.is_none() && node.ino != ROOT_INO,
        );
        difference.records(header, |node| node).try_for_each(|record| self.writer.push(&record))?;
        for (Range { start, end }, becomes) in difference.pages.iter().cloned() {
            let whole = |fill| Record::Pages { first: start, count: end - start, fill };
            match becomes {
                Becomes::Hole => self.writer.push(&whole(Fill::Hole))?,
                Becomes::Allocated => self.writer.push(&whole(Fill::Allocated))?,
                Becomes::Data => self.send_data(difference, start..end)?,
            }
        }
        self.report(0)
    }

    fn send_data(
        &mut self,
        difference: &Difference,
        mut pages: Range<u64>,
    ) -> Result<(), PoolError> {
        while !pages.is_empty() {
            let (record, count) =
                self.next_record(difference, pages.clone()).map_err(cannot_send)?;
            self.writer.push(&record)?;
            self.report(count * PAGE)?;
            pages.start += count;
        }
        Ok(())
    }

    /// A record for the first of `pages`, and how many it covers. Their bytes go into the frame.
    fn next_record(&mut self, difference: &Difference, pages: Range<u64>) -> Result<(Record, u64)> {
        let (node, first) = (difference.new.node, pages.start);
        let known = |index: u64| {
            difference.shared.get(&index).and_then(|page| self.known.get(page)).copied()
        };
        if let Some(fill) = known(first) {
            let count = pages
                .take_while(|&index| known(index) == Some(fill.advanced(index - first)))
                .count() as u64;
            return Ok((Record::Pages { first, count, fill }, count));
        }
        let len = |index: u64| difference.new.size.saturating_sub(index * PAGE) as usize;
        let is_short = |index: u64| len(index) <= MAX_ENTRY_BYTES && difference.has_loose_end;
        if is_short(first) {
            let mut page = [0; PAGE_SIZE];
            read_pages(self.pool, node, first, &mut page)?;
            return Ok((Record::Bytes { index: first, bytes: page[..len(first)].to_vec() }, 1));
        }

        let (fill, mut count) = (Fill::Sent(self.pages_sent), 0);
        for index in pages.take(self.writer.room_for_pages()).take_while(|&index| !is_short(index))
        {
            match difference.shared.get(&index) {
                Some(page) if self.known.contains_key(page) => break,
                Some(&page) => _ = self.known.insert(page, fill.advanced(count)),
                None => {}
            }
            count += 1;
        }
        let bytes = &mut self.writer.frame.pages;
        let start = bytes.len();
        bytes.resize(start + count as usize * PAGE_SIZE, 0);
        read_pages(self.pool, node, first, &mut bytes[start..])?;
        self.pages_sent += count;
        Ok((Record::Pages { first, count, fill }, count))
    }

    fn report(&mut self, bytes: u64) -> Result<(), PoolError> {
        self.bytes.start += bytes;
        let goes_on = (self.progress)(self.bytes.start, self.bytes.end);
        goes_on.then_some(()).ok_or_else(|| failed("send", Errno::ECANCELED))
    }
}
