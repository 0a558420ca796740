//! A mirror that has only one copy of some of its addresses.
//!
//! Its absent member is marked as stale before anything is written without it. And a line that is
//! replaced in place, which a second copy otherwise protects from tearing, goes through a journal.

use super::{Shape, Volume};
use crate::error::{PoolError, Result, rarely, refuse};
use crate::format::*;
use crate::media::Barrier;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use zerocopy::{FromZeros, IntoBytes};

pub(super) struct Journaling {
    is_in_use: AtomicBool,
    turn: Mutex<()>,
    /// What the journal of a pool that must not be written holds. Reads show it.
    unapplied: Vec<JournalLine>,
}

impl Journaling {
    pub fn new(is_in_use: bool) -> Journaling {
        Journaling { is_in_use: is_in_use.into(), turn: Mutex::default(), unapplied: Vec::new() }
    }

    pub fn set_in_use(&self, is_in_use: bool) {
        self.is_in_use.store(is_in_use, SeqCst);
    }

    /// For whole lines that were read at `start`.
    #[inline(always)]
    pub fn overlay(&self, start: Address, buffer: &mut [u8]) {
        if rarely(!self.unapplied.is_empty()) {
            self.overlay_lines(start, buffer);
        }
    }

    fn overlay_lines(&self, start: Address, buffer: &mut [u8]) {
        for line in &self.unapplied {
            for offset in line.addresses.iter().filter_map(|it| it.get().checked_sub(start.0)) {
                let rest = buffer.get_mut(offset as usize..).unwrap_or_default();
                rest.iter_mut().zip(line.bytes).for_each(|(byte, new)| *byte = new);
            }
        }
    }
}

impl Shape {
    fn mark_as_stale(&mut self, member: usize) {
        self.superblock.stale_members = (1 << member).into();
        self.superblock.stale_since = self.superblock.version;
    }
}

impl Volume {
    /// The last step of opening.
    pub(super) fn do_without_missing_parts(&mut self) -> Result<(), PoolError> {
        let lines = self.read_journal();
        if !self.is_writable() {
            self.journaling.unapplied = lines;
            return Ok(());
        }
        let (name, missing) = (self.name().to_owned(), self.shape.missing_member());
        if let Some(member) = missing.filter(|&it| !self.shape.can_do_without(&self.layout, it)) {
            refuse!(
                Members,
                "{name} lacks member {}, which has the only copy of some of the pool; bring it \
                 back, or open the pool read-only and export what is left",
                member + 1
            );
        }
        let prepare = |volume: &Volume| {
            let mut latest = volume.latest();
            if let Some(member) = missing.filter(|&member| !latest.superblock.is_stale(member)) {
                latest.mark_as_stale(member);
                volume.write_version(&mut latest, Barrier::Adopt)?;
                volume.journaling.set_in_use(true);
            }
            let superblock = latest.superblock;
            drop(latest);
            if lines.is_empty() { Ok(()) } else { volume.replace_through_journal(&lines) }?;
            Result::<_>::Ok(superblock)
        };
        self.superblock =
            prepare(self).map_err(|errno| PoolError::io(format_args!("write to {name}"), errno))?;
        Ok(())
    }

    /// Goes on without a member that has broken down. Until that is durable, every fence comes here.
    #[cold]
    pub(crate) fn drop_casualty(&self) -> Result<()> {
        let mut latest = self.latest();
        let Some((region, reason)) = self.media.casualty().filter(|_| self.is_writable()) else {
            return Ok(());
        };
        let is_it =
            |member: &usize| latest.region_of(*member).is_some_and(|it| it.number == region.number);
        let Some(member) = (0..latest.members.len()).find(is_it) else { return Ok(()) };
        ::log::error!(
            "{reason}; the pool goes on without member {}, until \"pmfs replace\" gives it another",
            member + 1
        );
        let mappings = std::mem::take(&mut latest.members[member]);
        latest.mark_as_stale(member);
        self.write_version(&mut latest, Barrier::Adopt)?;
        self.take_shape(&latest)?;
        // A successor would leave it out in any case.
        _ = self.tell_keeper(&latest);
        mappings.iter().for_each(|region| region.release(true));
        Ok(())
    }

    /// Whether it is a mirror that has been opened without a member, or has lost one.
    pub fn lacks_a_member(&self) -> bool {
        self.shape.missing_member().is_some()
    }

    /// Whether the page's own place is on a member that is missing, or about to be dropped.
    pub(crate) fn is_missing(&self, page: Page) -> bool {
        let casualty = self.media.casualty().map(|(region, _)| region.number);
        let region = self.layout.zone(page).and_then(|zone| self.region_of(zone.member));
        region.is_none_or(|region| Some(region.number) == casualty)
    }

    /// Overwrites both copies of some lines, so that a cut leaves each line old or new.
    pub(crate) fn replace_lines(&self, lines: &[JournalLine]) -> Result<()> {
        // Under one fence, both copies could tear.
        for (copy, why) in [Barrier::HeadFirst, Barrier::HeadSecond].into_iter().enumerate() {
            if self.journaling.is_in_use.load(SeqCst) || self.media.casualty().is_some() {
                return self.replace_through_journal(lines);
            }
            self.write_copy_of(lines, copy);
            self.fence(why)?;
        }
        Ok(())
    }

    fn write_copy_of(&self, lines: &[JournalLine], copy: usize) {
        lines.iter().for_each(|line| self.write(Address(line.addresses[copy].get()), &line.bytes));
    }

    fn replace_through_journal(&self, lines: &[JournalLine]) -> Result<()> {
        let _turn = self.journaling.turn.lock();
        let write_journal = |bytes: &[u8]| {
            self.layout.homes.into_iter().for_each(|home| self.write(home + JOURNAL_OFFSET, bytes));
            self.fence(Barrier::Journal)
        };
        for lines in lines.chunks(JOURNAL_LINES) {
            let mut journal = Journal::new_zeroed();
            journal.count.set(lines.len() as u64);
            journal.lines[..lines.len()].copy_from_slice(lines);
            journal.check = journal.expected_check(self.key).into();
            write_journal(journal.as_bytes())?;
            (0..2).for_each(|copy| self.write_copy_of(lines, copy));
            self.fence(Barrier::HeadSecond)?;
            write_journal(&[0; LINE_SIZE])?;
        }
        Ok(())
    }

    fn read_journal(&self) -> Vec<JournalLine> {
        let valid = |home: Address| {
            let mut journal = Journal::new_zeroed();
            self.read(home + JOURNAL_OFFSET, &mut journal.as_mut_bytes()[..LINE_SIZE]);
            (journal.count != 0).then_some(())?;
            self.read(home + JOURNAL_OFFSET, journal.as_mut_bytes());
            (journal.check == journal.expected_check(self.key)).then_some(())?;
            Some(journal.lines.get(..journal.count.get() as usize)?.to_vec())
        };
        let is_a_line = |address: u64| {
            address.is_multiple_of(LINE_SIZE as u64)
                && address < Page(self.layout.pages).address().0
        };
        let mut lines = self.layout.homes.into_iter().find_map(valid).unwrap_or_default();
        lines.retain(|line| line.addresses.iter().all(|address| is_a_line(address.get())));
        lines
    }
}
