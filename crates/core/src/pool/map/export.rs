//! Maps that other processes make for themselves, from a plan.
//!
//! Nothing can unmap another process, and it may fork or outlive its connection. So the loan is tied
//! to a mark on its descriptor of the device, which the kernel keeps for as long as anything maps
//! through that descriptor.

use super::lease::InheritedLease;
use super::{Loan, Mapping, MappingMut};
use crate::error::{Errno, Result, require};
use crate::format::Run;
use crate::fs::map::{Lease, Request};
use crate::media::{Mark, MarkRecord, Plan};
use crate::{Node, Pool, Sharing, Transaction};
use parking_lot::Mutex;
use std::fs::File;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

/// Whatever is in somebody's way is looked at sooner.
const INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Exports {
    state: Mutex<State>,
    /// Held until what was found unmapped is back, so that a second caller waits for that.
    reclaiming: Mutex<()>,
}

#[derive(Default)]
struct State {
    all: Vec<Export>,
    has_collector: bool,
}

struct Export {
    mark: Mark,
    pages: Lent,
    _charge: Box<dyn Send>,
}

#[expect(dead_code, reason = "they are only kept")]
enum Lent {
    ToRead(Mapping),
    ToWrite(MappingMut),
    Held(Loan),
    InheritedToWrite(InheritedLease),
}

/// An export, as a keeper has it.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct ExportRecord {
    mark: MarkRecord,
    /// The pages that are lent to read.
    pub runs: Vec<Run>,
    pub lease: Option<Lease>,
}

impl Exports {
    /// Runs `work` with the number of exports that only read, none of which ends meanwhile.
    pub fn with_readers<R>(&self, work: impl FnOnce(usize) -> R) -> R {
        let _turn = self.reclaiming.lock();
        let only_reads = |it: &&Export| matches!(it.pages, Lent::ToRead(_) | Lent::Held(_));
        let count = self.state.lock().all.iter().filter(only_reads).count();
        work(count)
    }

    /// The same with the number of all of them.
    pub fn with_count<R>(&self, work: impl FnOnce(usize) -> R) -> R {
        let _turn = self.reclaiming.lock();
        let count = self.state.lock().all.len();
        work(count)
    }

    /// Forgets them, once the pool is closed.
    pub fn clear(&self) {
        let all = std::mem::take(&mut self.state.lock().all);
        drop(all);
    }
}

/// Another process, which is about to map the pool's devices.
pub struct Borrower {
    /// For people.
    pub name: String,
    /// Its descriptors of [`Pool::device_paths`], which prove that it may open them.
    pub devices: Vec<File>,
    /// Dropped when the pages are back.
    pub charge: Box<dyn Send>,
}

impl Pool {
    /// The files that the numbers in a [`Plan`] stand for. `EACCES` if no other process can map it.
    pub fn device_paths(&self) -> Result<Vec<PathBuf>> {
        self.engine().volume().media.paths().ok_or(Errno::EACCES)
    }

    /// Lends a range: to write, with some `sharing`; or else to read, as it is now.
    pub fn export(
        &self,
        node: Node,
        offset: u64,
        len: u64,
        sharing: Option<Sharing>,
        borrower: Borrower,
    ) -> Result<Plan> {
        let media = &self.engine().volume().media;
        // Its holder has only the processor's instructions to make a store durable.
        require(sharing != Some(Sharing::Shared) || !media.needs_msync(), Errno::EOPNOTSUPP)?;
        let mark = media.mark(&borrower.devices)?;
        let mut record = ExportRecord { mark: mark.record()?, runs: Vec::new(), lease: None };
        let (plan, pages) = self.unless_unmapped(|| match sharing {
            None => {
                let map = self.map(node, offset, len)?;
                record.runs = map.runs().to_vec();
                Ok((map.plan(), Lent::ToRead(map)))
            }
            Some(sharing) => {
                let holder = Some(borrower.name.as_str());
                let map = self.lease(Request { node, offset, len, sharing, holder })?;
                record.lease = Some(map.lease().clone());
                Ok((map.plan(), Lent::ToWrite(map)))
            }
        })?;
        let plan = plan.ok_or(Errno::EACCES)?;
        if mark.has_own_lookout() {
            let volume = self.engine().volume();
            volume.tell_keeper(&volume.latest())?;
        }
        self.keep(mark.number(), Some(&record))?;
        self.watch_over(Export { mark, pages, _charge: borrower.charge }).map(|()| plan)
    }

    /// Takes over a predecessor's export. The references to its runs have been counted.
    pub(in crate::pool) fn inherit_export(
        &self,
        record: ExportRecord,
        files: &[File],
    ) -> Result<()> {
        let mark = self.engine().volume().media.inherit_mark(&record.mark, files)?;
        let mut loan = Loan::new(self)?;
        loan.inherit(&record.runs);
        let Some(lease) = record.lease else { return self.hold_while_marked(mark, loan) };
        let pages = Lent::InheritedToWrite(InheritedLease::resume(lease, loan)?);
        self.watch_over(Export { mark, pages, _charge: Box::new(()) })
    }

    pub(super) fn hold_while_marked(&self, mark: Mark, loan: Loan) -> Result<()> {
        self.watch_over(Export { mark, pages: Lent::Held(loan), _charge: Box::new(()) })
    }

    fn watch_over(&self, export: Export) -> Result<()> {
        let mut state = self.shared.exports.state.lock();
        state.all.push(export);
        if !state.has_collector {
            let pool = self.clone();
            thread::Builder::new().name("pmfs-exports".into()).spawn(move || pool.collect())?;
            state.has_collector = true;
        }
        Ok(())
    }

    /// Runs `work`, and once more if a map was in its way that no longer exists.
    #[inline(always)]
    pub fn unless_unmapped<R>(&self, mut work: impl FnMut() -> Result<R>) -> Result<R> {
        let mut may_retry = true;
        loop {
            match work() {
                Err(Errno::EBUSY) if std::mem::take(&mut may_retry) => self.reclaim_exports(),
                outcome => return outcome,
            }
        }
    }

    /// Takes back what no process maps any more.
    #[cold]
    pub fn reclaim_exports(&self) {
        let exports = &self.shared.exports;
        // Ending a lease takes a lock that the thread's transaction may hold.
        if !self.engine().volume().is_ours() || Transaction::is_running() {
            return;
        }
        let _turn = exports.reclaiming.lock();
        let unmapped: Vec<_> =
            exports.state.lock().all.extract_if(.., |export| export.mark.is_gone()).collect();
        for export in unmapped {
            // A keeper that cannot be reached has no successor to tell.
            _ = self.keep(export.mark.number(), None::<&ExportRecord>);
        }
    }

    fn collect(&self) {
        let mut pause = INTERVAL;
        loop {
            thread::sleep(pause);
            let start = Instant::now();
            self.reclaim_exports();
            pause = (start.elapsed() * 200).clamp(INTERVAL, 100 * INTERVAL);
            let mut state = self.shared.exports.state.lock();
            if state.all.is_empty() {
                state.has_collector = false;
                return;
            }
        }
    }
}
