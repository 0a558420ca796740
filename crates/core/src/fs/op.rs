//! An operation in progress: a change, and the context in which it is made.

use super::{Fs, Steps, buffer};
use crate::cache::Cell;
use crate::commit::{Change, Context, Held, Role, Sequel};
use crate::error::{Attempt, Errno, rarely, require};
use crate::inode::Inode;
use crate::log::Entry;
use crate::space::Reserve;
use crate::{Node, Stat};

/// What earlier attempts at an operation have met.
#[derive(Clone, Copy, Default)]
pub struct Tries {
    pub is_retry: bool,
    pub shortage: Shortage,
}

/// How much has been done about attempts that failed for lack of space.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Shortage {
    #[default]
    None,
    /// Nothing, but the operation now spares space, and uses the reserve if it may.
    Met,
    /// The wasteful logs that were known have been cleaned.
    Tidied,
    /// So have the others.
    Settled,
    /// So has every log with any waste, this many times.
    Squeezed(u8),
}

pub struct Op<'a> {
    /// Dropped first: its pages must be back before a close can get the lane.
    pub change: Change<'a>,
    pub context: Context<'a>,
    pub(super) fs: &'a Fs,
    pub(super) tries: Tries,
    /// Only a transaction has any.
    pub(super) steps: Option<Box<Steps>>,
}

impl<'a> Op<'a> {
    #[inline(always)]
    pub fn new(fs: &'a Fs, role: Role, tries: Tries) -> Op<'a> {
        let reserve = if role.is_the_pools_own() { Reserve::Last } else { Reserve::Closed };
        // First, or the rest would be built elsewhere and copied, in case this panics.
        let steps = rarely(matches!(role, Role::Transaction { .. })).then(Box::default);
        Op {
            change: Change::new(&fs.store, reserve),
            context: Context::new(&fs.store, role),
            fs,
            tries,
            steps,
        }
    }

    #[inline(always)]
    pub fn now(&self) -> i64 {
        self.fs.store.now()
    }

    pub fn shortage(&self) -> Shortage {
        self.tries.shortage
    }

    /// Locks an inode, and writes back what is buffered for it. Lock before staging anything.
    #[inline]
    pub fn lock(&mut self, node: Node) -> Attempt<Held> {
        require(!node.in_snapshot(), Errno::EROFS)?;
        let held = self.lock_any(node)?;
        buffer::write_back(self, held).map(|()| held)
    }

    /// Locks an inode, and leaves its buffered writes where they are. A transaction cannot: a later
    /// step would have to write them back beneath its previews.
    #[inline]
    pub fn lock_buffered(&mut self, node: Node) -> Attempt<Held> {
        if self.steps.is_some() {
            return self.lock(node);
        }
        require(!node.in_snapshot(), Errno::EROFS)?;
        self.lock_any(node)
    }

    /// The same, and the catalog too.
    #[inline]
    pub fn lock_any(&mut self, node: Node) -> Attempt<Held> {
        if self.steps.is_some() {
            return super::transaction::lock(self, node, true);
        }
        match self.context.find(node.ino) {
            None => self.context.lock(node),
            Some(held) => Ok(self.context.require_alive(held, node).map(|()| held)?),
        }
    }

    /// As it is without what this operation, or this step of a transaction, has staged.
    #[inline(always)]
    pub fn inode(&self, held: Held) -> &Inode {
        self.context.inode(held)
    }

    #[inline(always)]
    pub fn node(&self, held: Held) -> Node {
        self.context.node(held)
    }

    #[inline(always)]
    pub fn stage(&mut self, held: Held, entry: Entry<'_>) {
        self.change.stage(held, entry);
    }

    /// Commits what is staged; or, in a transaction, makes it visible to the next steps.
    #[inline(never)]
    pub fn publish(&mut self) -> Attempt<()> {
        self.publish_inline()
    }

    /// The same, compiled into a caller whose speed counts most.
    #[inline(always)]
    pub(super) fn publish_inline(&mut self) -> Attempt<()> {
        match &mut self.steps {
            None => self.change.commit(&mut self.context),
            Some(steps) => {
                steps.limit(self.change.reserve);
                steps.publish(&self.change);
                Ok(())
            }
        }
    }

    /// Publishes, and gives an inode's attributes as they then are.
    #[inline]
    pub(super) fn publish_and_stat(&mut self, held: Held) -> Attempt<Stat> {
        self.publish()?;
        if let Some(steps) = &mut self.steps {
            steps.preview(&mut self.context, &self.change);
        }
        Ok(self.inode(held).stat(self.context.ino(held)))
    }

    /// Drops whatever was not committed, and lets go of everything. `review` sees each inode whose
    /// log may be due for cleaning, and whether that grew.
    #[inline(always)]
    pub fn finish(&mut self, mut review: impl FnMut(u64, &Cell, &Inode, bool)) {
        if let Some(steps) = &mut self.steps {
            steps.take_back(&mut self.context, &self.change);
        }
        self.change.discard();
        self.context.finish(|sequel| match sequel {
            Sequel::Deleted(inode) => buffer::discard(self.fs, inode),
            Sequel::Reshaped { ino, cell, inode, grew } => review(ino, cell, inode, grew),
        });
        if let Some(steps) = &mut self.steps {
            steps.unlock_names(&self.context);
        }
    }

    #[cold]
    fn finish_after_panic(&mut self) {
        self.fs.store.space().note_leak();
        self.finish(|_, _, _, _| {});
    }
}

impl Drop for Op<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.context.held_count() > 0 {
            self.finish_after_panic();
        }
    }
}
