//! What keeps a pool open while its bytes are lent.

use crate::Pool;
use crate::error::{Errno, Result, require};
use crate::format::Page;
use crate::fs::Contents;
use crate::service::Engine;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const CLOSING: usize = 1 << (usize::BITS - 1);

/// Counts the loans. A loan holds pages that no log knows of, so none may overlap a close.
#[derive(Default)]
pub struct Loans(AtomicUsize);

impl Loans {
    fn begin(&self) -> Result<()> {
        let add = |count| (count & CLOSING == 0).then_some(count + 1);
        self.0.fetch_update(SeqCst, SeqCst, add).map(drop).map_err(|_| Errno::EBADF)
    }

    /// Refuses all loans from now on; or fails with `EBUSY` if there is one.
    pub fn close(&self) -> Result<()> {
        require(self.0.compare_exchange(0, CLOSING, SeqCst, SeqCst).is_ok(), Errno::EBUSY)
    }

    pub fn any(&self) -> bool {
        self.0.load(SeqCst) & !CLOSING > 0
    }
}

/// Keeps the pool open, and some of its pages as they are.
pub struct Loan {
    pub pool: Pool,
    pages: Vec<Page>,
}

impl Loan {
    pub fn new(pool: &Pool) -> Result<Loan> {
        pool.shared.loans.begin()?;
        let loan = Loan { pool: pool.clone(), pages: Vec::new() };
        pool.engine().volume().require_open().map(|()| loan)
    }

    pub fn engine(&self) -> &Engine {
        self.pool.engine()
    }

    /// Holds the page at `index`, if it has exactly the file's bytes.
    pub fn hold(&mut self, contents: Contents<'_>, index: u64) -> Option<Page> {
        let page = contents.file.pages.get(index).filter(|_| contents.is_sound(index))?.page;
        self.engine().space().shares().add(page, 1);
        self.pages.push(page);
        Some(page)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let engine = self.pool.engine();
        if engine.volume().is_ours() {
            engine.space().release(self.pages.drain(..));
            self.pool.shared.loans.0.fetch_sub(1, SeqCst);
        }
    }
}
