//! Runs operations on a pool and on the model side by side.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;

use pmfs_core::{Errno, Growth, MemberName, Node, OpenOptions, Pool, PoolError, Replacement};
use pmfs_sim::Recording;

use super::devices::{Members, Renumbering};
use super::driver::Driver;
use super::op::{Answer, Op, Outcome};
use super::rig::{Context, Rig, open_options};
use super::tree::Tree;
use crate::model::Model;

/// What must be found after a power cut between two operations.
#[derive(Clone)]
pub struct State {
    pub tree: Tree,
    /// The files whose latest writes a write buffer may still hold.
    pub unsynced: BTreeSet<Node>,
    pub members: Members,
    pub capacity: u64,
}

pub struct Session<'a> {
    run: &'a Recording,
    rig: Rig,
    opens: i64,
    members: Members,
    renumbering: Arc<Renumbering>,
    driver: Driver,
    model: Model,
}

impl<'a> Session<'a> {
    /// Opens a pool that has just been formatted.
    pub fn open(run: &'a Recording, rig: Rig) -> Result<Self, String> {
        let options = OpenOptions { buffer: rig.buffer, ..open_options(run, 0) };
        let members = Members::first(rig.members);
        let (options, renumbering) = members.options(run, options);
        let pool = Pool::open(&members.among(run.devices()), &options).context("open")?;
        let (driver, model) = (Driver::for_rig(pool, rig), Model::new());
        let mut session = Self { run, rig, opens: 0, members, renumbering, driver, model };
        session.compare().context("the new pool differs from the model")?;
        Ok(session)
    }

    pub fn pool(&self) -> &Pool {
        &self.driver.pool
    }

    /// Checks that `op` has the same outcome and the same effect on both.
    pub fn apply(&mut self, op: &Op) -> Result<(), String> {
        let found = match op {
            Op::Reopen | Op::Kill | Op::Rollback(_) | Op::LoseMember(_) => self.restart(op)?,
            Op::AddDevice
            | Op::EnlargeDevice
            | Op::Remirror
            | Op::ReplaceMember(_)
            | Op::BringBack(_) => {
                self.change_devices(op).context(&format!("{op:?}"))?;
                Ok(Answer::Done)
            }
            _ if self.rig.thread_per_op => {
                let driver = &mut self.driver;
                let outcome = thread::scope(|scope| scope.spawn(|| driver.apply(op)).join());
                outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            }
            _ => self.driver.apply(op),
        };
        if !(self.rig.may_fill && found == Err(Errno(libc::ENOSPC))) {
            let expected = self.model.apply(op);
            if found != expected {
                return Err(format!("{op:?} gave {found:?}, and in the model {expected:?}"));
            }
        }
        if self.rig.evicts {
            self.pool().empty_cache().context("evicting")?;
        }
        match op {
            // Looking would load every inode, and the next operation should find none loaded.
            Op::Reopen => Ok(()),
            _ => self.compare().map_err(|how| format!("after {op:?} the model differs: {how}")),
        }
    }

    pub fn apply_all(&mut self, ops: &[Op]) -> Result<(), String> {
        ops.iter().try_for_each(|op| self.apply(op))
    }

    pub fn sync_all(&mut self) -> Result<(), String> {
        self.model.sync_all();
        self.pool().sync_all().context("sync")
    }

    pub fn compare(&mut self) -> Result<(), String> {
        let found = self.driver.observe()?;
        self.model.learn(&found);
        self.model.tree().compare(&found)
    }

    pub fn state(&self) -> State {
        let mut tree = self.model.tree();
        tree.0.retain(|path, _| !path.starts_with('#'));
        let capacity = self.pool().space().total_bytes;
        State { tree, unsynced: self.model.unsynced(), members: self.members.clone(), capacity }
    }

    fn change_devices(&mut self, op: &Op) -> Result<(), PoolError> {
        let (pool, spare) = (&self.driver.pool, self.rig.members);
        let joining = |number: usize| {
            self.renumbering.expect(number);
            self.run.devices()[number].clone()
        };
        let replace = |member: usize, number: usize, force| {
            let old = MemberName::Number(member + 1);
            pool.replace_member(&Replacement { old, new: joining(number), force }, &mut |_, _| true)
        };
        let growth = Growth { force: true, ..Growth::default() };
        match *op {
            Op::AddDevice => {
                pool.grow(&Growth { add: vec![joining(spare)], ..growth })?;
                self.members.0.push(Some(spare));
            }
            Op::ReplaceMember(member) => {
                assert_eq!(replace(member, spare, true)?.scrub.repaired, 0);
                self.members.0[member] = Some(spare);
            }
            Op::BringBack(member) => {
                assert_eq!(replace(member, member, false)?.scrub.repaired, 0);
                self.members.0[member] = Some(member);
            }
            Op::Remirror => assert_eq!(pool.remirror(&mut |_, _| true)?.unmirrored_bytes, 0),
            _ => pool.grow(&Growth { size: Some(2 * self.rig.member_size as u64), ..growth })?,
        }
        Ok(())
    }

    /// Stops the pool with its handles still open, does `op` to it, and opens it again.
    fn restart(&mut self, op: &Op) -> Result<Outcome, String> {
        if let Op::Kill = op {
            // The model has one state. What a write buffer may lose is judged in the crash images.
            self.sync_all()?;
            self.driver.pool.abandon();
            self.run.note_kill();
        }
        (self.driver.map, self.driver.connected) = (None, None);
        self.driver.pool.close().context("close")?;

        self.opens += 1;
        let options = OpenOptions { buffer: self.rig.buffer, ..open_options(self.run, self.opens) };
        if let Op::LoseMember(member) = op {
            self.members.0[*member] = None;
        }
        let (options, renumbering) = self.members.options(self.run, options);
        let (devices, mut outcome) = (self.members.among(self.run.devices()), Ok(Answer::Done));
        if let Op::Rollback(name) = op
            && Pool::rollback(&devices, name.as_bytes(), &options).is_err()
        {
            outcome = Err(Errno(libc::EINVAL));
        }
        let pool = Pool::open(&devices, &options);
        self.renumbering = renumbering;
        self.driver = Driver::for_rig(pool.context("reopen")?, self.rig);
        Ok(outcome)
    }
}

/// A run ends as a power cut would end it.
impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.driver.pool.abandon();
    }
}
