//! Changing the devices of a pool that is in use. No address of the pool changes.

pub(super) mod enlist;
mod grow;
mod remirror;
mod replace;

pub use remirror::RemirrorReport;
pub use replace::ReplaceReport;

use super::map::Loan;
use crate::error::{Errno, PoolError, Result, refuse, require};
use crate::format::{PAGE, Page, Run};
use crate::media::{Barrier, Filled};
use crate::volume::Shape;
use crate::{Pool, Transaction};
use parking_lot::MutexGuard;

/// Gets the bytes done and expected, and returns false to cancel.
type Progress<'a> = &'a mut dyn FnMut(u64, u64) -> bool;

/// The pages between two fences, and two reports of progress.
const STEP: u32 = 512;

/// The one change of devices that is under way. It keeps the pool open.
struct Work<'a> {
    pool: &'a Pool,
    _loan: Loan,
    _turn: MutexGuard<'a, ()>,
}

/// The bytes of a shadow that had to be written, and that it had already.
#[derive(Default)]
struct Tally {
    copied: u64,
    kept: u64,
}

impl<'a> Work<'a> {
    fn begin(pool: &'a Pool) -> Result<Work<'a>, PoolError> {
        let name = pool.engine().volume().name();
        let cannot = |errno| PoolError::io(format_args!("change the devices of {name}"), errno);
        require(!Transaction::is_running(), Errno::EDEADLK).map_err(cannot)?;
        let loan = Loan::new(pool).map_err(cannot)?;
        if !pool.engine().volume().may_write() {
            let reason = pool.info().read_only_reason;
            refuse!(Invalid, "{}", reason.unwrap_or(format!("{name} has been opened read-only")));
        }
        let Some(turn) = pool.shared.device_work.try_lock() else {
            refuse!(Busy, "the devices of {name} are being changed already; wait for that to end");
        };
        Ok(Work { pool, _loan: loan, _turn: turn })
    }

    fn volume(&self) -> &'a crate::volume::Volume {
        self.pool.engine().volume()
    }

    fn failed(&self, errno: Errno) -> PoolError {
        let (volume, name) = (self.volume(), self.volume().name());
        match volume.media.failure() {
            Some(reason) => PoolError::io(format_args!("go on, since {reason}"), errno),
            None => PoolError::io(format_args!("change the devices of {name}"), errno),
        }
    }

    /// Fails if a member other than `except` is missing.
    fn require_members(&self, shape: &Shape, except: Option<usize>) -> Result<(), PoolError> {
        if let Some(member) = shape.missing_member().filter(|&member| Some(member) != except) {
            let (name, number) = (shape.name(), member + 1);
            refuse!(Members, "{name} lacks member {number}; replace that first");
        }
        Ok(())
    }

    fn require_no_stale_zones(&self, shape: &Shape) -> Result<(), PoolError> {
        if shape.superblock.has_stale_zones() {
            refuse!(
                Invalid,
                "\"pmfs remirror\" was interrupted on {}; run it again first",
                shape.name()
            );
        }
        Ok(())
    }

    /// Fills the shadows of `runs`. `progress` is told the bytes done, and expects `more` after them.
    fn fill(&self, runs: &[Run], more: u64, progress: Progress<'_>) -> Result<Tally, PoolError> {
        let (volume, mut tally) = (self.volume(), Tally::default());
        let total = bytes_in(runs) + more;
        for mut run in runs.iter().copied() {
            while run.count > 0 {
                for page in run.split_front(STEP).pages() {
                    match volume.media.fill_shadow(page) {
                        Filled::AlreadyThere => tally.kept += PAGE,
                        Filled::Copied => tally.copied += PAGE,
                        Filled::Refused => return Err(self.refused(page)),
                    }
                }
                volume.fence(Barrier::Format).map_err(|errno| self.failed(errno))?;
                if !progress(tally.kept + tally.copied, total) {
                    return Err(self.failed(Errno::ECANCELED));
                }
            }
        }
        Ok(tally)
    }

    fn refused(&self, page: Page) -> PoolError {
        let offset = self.volume().shape().place_of(page.address()).map_or(0, |place| place.1);
        PoolError::io(format_args!("read back what was written at byte {offset}"), Errno::EIO)
    }

    /// What a scrub would read.
    fn bytes_in_use(&self) -> u64 {
        let space = self.pool.engine().space();
        (space.total() - space.free_and_available().0) * PAGE
    }

    /// Stops filling whatever was being filled.
    fn drop_shadows(&self) {
        let mut latest = self.volume().latest();
        let Some(region) = std::mem::take(&mut latest.shadows).pop().and_then(|it| it.region)
        else {
            return;
        };
        // The shape was possible a moment ago.
        _ = self.volume().take_shape(&latest);
        if latest.devices().iter().all(|member| member.number != region.number) {
            region.give_way_to(None);
        }
    }
}

impl Drop for Work<'_> {
    fn drop(&mut self) {
        self.drop_shadows();
    }
}

fn bytes_in(runs: &[Run]) -> u64 {
    runs.iter().map(|run| u64::from(run.count) * PAGE).sum()
}
