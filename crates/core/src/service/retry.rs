//! Runs an operation until it succeeds or fails for good, and clears up after each attempt.

use super::{Engine, catalog, clean, retire, write_back};
use crate::cache::Cell;
use crate::commit::{self, Role};
use crate::error::{Attempt, Stop, rarely};
use crate::fs::{Op, Shortage, Tries, small_write, write};
use crate::inode::Inode;
use crate::{Node, WriteFlags, sync};
use smallvec::SmallVec;

/// Logs that their writer must clean, because the background has fallen behind.
pub type Overdue = SmallVec<[u64; 2]>;

/// Other threads may take what one has freed. But they may also go on making waste for ever.
const MOST_SQUEEZES: u8 = 16;

impl Engine {
    /// Runs `work` as an operation of its own.
    #[inline(always)]
    pub fn run<R>(
        &self,
        role: Role,
        mut work: impl FnMut(&mut Op<'_>) -> Attempt<R>,
    ) -> Attempt<R> {
        self.retry(
            role,
            #[inline(always)]
            move |tries| self.attempt(role, tries, &mut work),
        )
    }

    #[inline(always)]
    fn attempt<R>(
        &self,
        role: Role,
        tries: Tries,
        work: &mut impl FnMut(&mut Op<'_>) -> Attempt<R>,
    ) -> Attempt<R> {
        self.store().require_writable(role)?;
        let mut op = Op::new(&self.fs, role, tries);
        let outcome = work(&mut op);
        let mut overdue = Overdue::new();
        self.finish(&mut op, &mut overdue);
        if rarely(matches!(outcome, Err(Stop::Contended))) && may_wait(role) {
            op.context.back_off();
        }
        self.catch_up(&overdue);
        outcome
    }

    /// Writes all of `data` or nothing, and returns the offset after it.
    #[inline(always)]
    pub fn write(
        &self,
        role: Role,
        node: Node,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
    ) -> Attempt<u64> {
        let mut overdue = None;
        let review = |cell: &Cell, inode: &Inode| {
            self.cache().recharge(cell, inode);
            overdue = Some(self.queue.review(node.ino, cell, inode, true).then_some(node.ino));
        };
        let Some(outcome) = small_write::write(&self.fs, role, node, offset, data, flags, review)
        else {
            return self.write_any(role, node, offset, data, flags);
        };
        commit::deliver();
        if let Some(overdue) = overdue {
            self.catch_up(overdue.as_slice());
        }
        Ok(outcome?)
    }

    #[inline(never)]
    fn write_any(
        &self,
        role: Role,
        node: Node,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
    ) -> Attempt<u64> {
        if let Some(buffer) = self.fs.buffer().filter(|buffer| buffer.lacks_room_for(data.len())) {
            write_back::make_room_for(self, buffer, data.len());
        }
        self.run(
            role,
            #[inline(always)]
            move |op| write::write(op, node, offset, data, flags),
        )
    }

    /// Calls `attempt` for as long as what stops it can be cured.
    #[inline(always)]
    pub fn retry<R>(&self, role: Role, mut attempt: impl FnMut(Tries) -> Attempt<R>) -> Attempt<R> {
        match attempt(Tries::default()) {
            outcome @ (Ok(_) | Err(Stop::Failed(_))) => outcome,
            Err(stop) => self.retry_after(stop, role, attempt),
        }
    }

    /// Apart from the first attempt, ahead of which a loop would compute all that any might need.
    #[cold]
    #[inline(never)]
    fn retry_after<R>(
        &self,
        mut stop: Stop,
        role: Role,
        mut attempt: impl FnMut(Tries) -> Attempt<R>,
    ) -> Attempt<R> {
        let mut tries = Tries { is_retry: true, ..Tries::default() };
        loop {
            tries = self.cure(stop, role, tries)?;
            match attempt(tries) {
                Err(again) => stop = again,
                outcome => return outcome,
            }
        }
    }
    fn cure(&self, stop: Stop, role: Role, mut tries: Tries) -> Attempt<Tries> {
        match stop {
            Stop::Contended if may_wait(role) => {}
            Stop::BadMemory => retire::retire_losses(self),
            Stop::NoSlot => {
                return catalog::add_slot_group(self)
                    .map(|()| tries)
                    .or_else(|stop| self.cure(stop, role, tries));
            }
            Stop::NoIdentity => self.renew_identities()?,
            Stop::NoSpace | Stop::NoReserve => {
                tries.shortage = self.relieve(stop, role, tries.shortage).ok_or(stop)?;
            }
            _ => return Err(stop),
        }
        Ok(tries)
    }

    /// Takes the next step against a lack of space, if one is left.
    fn relieve(&self, stop: Stop, role: Role, shortage: Shortage) -> Option<Shortage> {
        match shortage {
            Shortage::None => return Some(Shortage::Met),
            // Housekeeping is how room is made, so it cannot ask for that.
            Shortage::Met if role.is_the_pools_own() => self.store().empty_lanes(),
            _ if role.is_the_pools_own() => return None,
            Shortage::Met => clean::make_room(self),
            Shortage::Tidied if clean::settle(self, false) => {}
            _ if stop == Stop::NoSpace => return None,
            Shortage::Squeezed(times) => {
                let pays = times < MOST_SQUEEZES && clean::squeeze(self);
                return pays.then_some(Shortage::Squeezed(times + 1));
            }
            _ => {
                clean::squeeze(self);
                return Some(Shortage::Squeezed(1));
            }
        }
        Some(if shortage == Shortage::Met { Shortage::Tidied } else { Shortage::Settled })
    }

    /// Lets go of all that an operation holds.
    #[inline(always)]
    pub fn finish(&self, op: &mut Op<'_>, overdue: &mut Overdue) {
        op.finish(|ino, cell, inode, grew| {
            if self.queue.review(ino, cell, inode, grew) {
                overdue.push(ino);
            }
        });
    }

    /// Pays for an operation that has finished, with the work that cannot be left to the background.
    #[inline(always)]
    pub fn catch_up(&self, overdue: &[u64]) {
        commit::deliver();
        if rarely(!overdue.is_empty()) {
            overdue.iter().for_each(|&ino| clean::clean_overdue(self, ino));
        }
        self.cache().trim();
    }
}

fn may_wait(role: Role) -> bool {
    role != Role::Background && !sync::must_yield()
}
