//! The seam through which the simulator and the emulator see the medium.

use std::fmt::Debug;

/// Sees all traffic to the medium, on the thread that causes it, just after it happened.
///
/// `device` indexes the devices as the caller listed them, and then those that joined in use.
pub trait Tap: Send + Sync + Debug {
    /// Non-temporal stores of whole lines or, if `cached`, ordinary ones.
    fn store(&self, _device: usize, _offset: u64, _bytes: &[u8], _cached: bool) {}
    /// Cache lines were written back.
    fn flush(&self, _device: usize, _offset: u64, _len: usize, _why: Barrier) {}
    /// This thread's stores and flushes are now durable.
    fn fence(&self, _why: Barrier) {}
    /// Bytes were read.
    fn load(&self, _device: usize, _offset: u64, _len: usize) {}
}

macro_rules! barriers {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Why a flush or a fence is issued. This is the whole list.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Barrier { $($(#[$doc])* $name,)* }

        impl Barrier {
            /// Every kind.
            pub const ALL: &[Barrier] = &[$(Barrier::$name),*];
        }
    };
}

barriers! {
    /// An operation on one log: its data and entries.
    Commit,
    /// An operation on several logs: its data and pending entries.
    Prepare,
    /// The commit word that makes pending entries count.
    CommitWord,
    /// A cleaned log or a part of one, before a head or link points to it.
    CleanedLog,
    /// One copy of that head or link, before the other is touched.
    HeadFirst,
    /// The other copy, before the old log is freed.
    HeadSecond,
    /// Where there is no other copy: the journal, before the head or link, and its erasure.
    Journal,
    /// Dead inodes' heads are gone, before their slots and logs are reused.
    Tombstone,
    /// A failed operation's stores have landed, before another thread gets its pages.
    Abort,
    /// One superblock of each member, before the other is touched.
    SuperblockFirst,
    /// The other superblock.
    SuperblockSecond,
    /// An old pool's superblocks are gone, before mkfs overwrites its contents.
    Invalidate,
    /// What mkfs, grow or replace prepared, before a superblock points to it.
    Format,
    /// The checkpoint and the lanes' words, before the superblock points to them.
    Checkpoint,
    /// What a killed process may have left in the cache, before anything builds on it.
    Adopt,
    /// Recovery's erasures and rewrites, before the lanes move past them.
    Erase,
    /// The lanes' new starting points, before any is used.
    Resume,
    /// A damaged copy has been rewritten.
    Repair,
    /// The finished marks, which tell later damage from a torn write.
    FinishedMark,
    /// Stores through a writable map.
    MapPersist,
}
