//! What keeps a pool open, and its members in place, while its bytes are lent.

use crate::Pool;
use crate::error::{Errno, Result, require};
use crate::format::{MAX_MEMBERS, Page, Run};
use crate::fs::Contents;
use crate::service::Engine;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const SHUT: usize = 1 << (usize::BITS - 1);

/// Counts those who are inside, and can be shut while there are none.
#[derive(Default)]
pub struct Gate(AtomicUsize);

impl Gate {
    fn enter(&self) -> bool {
        self.0
            .fetch_update(SeqCst, SeqCst, |count| (count & SHUT == 0).then_some(count + 1))
            .is_ok()
    }

    fn leave(&self) {
        self.0.fetch_sub(1, SeqCst);
    }

    /// Lets nobody in from now on; or fails with `EBUSY` unless just so many are inside.
    pub fn shut(&self, inside: usize) -> Result<()> {
        require(
            self.0.compare_exchange(inside, inside | SHUT, SeqCst, SeqCst).is_ok(),
            Errno::EBUSY,
        )
    }

    pub fn open(&self) {
        self.0.fetch_and(!SHUT, SeqCst);
    }

    pub fn is_occupied(&self) -> bool {
        self.0.load(SeqCst) & !SHUT > 0
    }
}

#[derive(Default)]
pub struct Loans {
    /// A loan holds pages that no log knows of, so none may overlap a close.
    pub all: Gate,
    /// Nor may one that shows a member's pages overlap its replacement.
    pub of_member: [Gate; MAX_MEMBERS],
}

/// Keeps the pool open, and some of its pages as they are.
pub struct Loan {
    pub pool: Pool,
    runs: Vec<Run>,
    /// A bit for each member whose gate it has passed.
    members: u32,
}

impl Loan {
    pub fn new(pool: &Pool) -> Result<Loan> {
        require(pool.shared.loans.all.enter(), Errno::EBADF)?;
        let loan = Loan { pool: pool.clone(), runs: Vec::new(), members: 0 };
        pool.engine().volume().require_open().map(|()| loan)
    }

    pub fn engine(&self) -> &Engine {
        self.pool.engine()
    }

    /// Whether the page may be shown where it lies. It then stays on that device.
    pub fn admit(&mut self, page: Page) -> bool {
        let volume = self.pool.engine().volume();
        let Some(member) = volume.layout.zone(page).map(|zone| zone.member) else { return false };
        let has_entered = self.members >> member & 1 == 1
            || !volume.is_missing(page) && self.pool.shared.loans.of_member[member].enter();
        self.members |= u32::from(has_entered) << member;
        has_entered
    }

    /// The page at `index`, if it has exactly the file's bytes and may be shown.
    pub fn lendable(&mut self, contents: Contents<'_>, index: u64) -> Option<Page> {
        contents.sound_page(index).filter(|&page| self.admit(page))
    }

    /// Keeps pages of a locked inode as they are.
    pub fn hold(&mut self, run: Run) {
        self.engine().space().shares().add_run(run);
        self.runs.push(run);
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// Takes over the references of a predecessor's loan.
    pub fn inherit(&mut self, runs: &[Run]) {
        runs.iter().for_each(|run| _ = self.admit(run.first));
        self.runs.extend(runs);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let (engine, loans) = (self.pool.engine(), &self.pool.shared.loans);
        if engine.volume().is_ours() {
            self.runs.iter().for_each(|&run| engine.space().release_run(run));
            let passed =
                loans.of_member.iter().zip(0..).filter(|(_, it)| self.members >> it & 1 == 1);
            passed.for_each(|(gate, _)| gate.leave());
            loans.all.leave();
        }
    }
}
