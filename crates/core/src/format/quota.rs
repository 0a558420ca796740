//! Quotas: a fact for each, and a hidden attribute on every inode that is charged to one.

/// The attribute that holds the number of an inode's quota. No caller's name has a NUL.
pub const QUOTA_TAG: &[u8] = b"\0";
/// In place of a limit.
pub const UNLIMITED: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// An identity, so that no two ever have the same.
    pub id: u64,
    /// The number and generation of its directory.
    pub root: [u64; 2],
    /// The quota that it lies in; or zero, or one that no longer exists.
    pub outer: u64,
    pub pages: u64,
    pub files: u64,
    pub state: QuotaState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaState {
    /// Its directories have its tag, and some of its files may not yet.
    Counting,
    Complete,
    /// It limits nothing, and only passes the charges for its tag on to the outer one.
    Removed,
}

impl Quota {
    pub(super) fn words(&self) -> Vec<u64> {
        vec![self.root[0], self.root[1], self.outer, self.pages, self.files, self.state as u64]
    }

    pub(super) fn from_words(id: u64, words: &[u64]) -> Option<Quota> {
        let &[ino, generation, outer, pages, files, state] = words else { return None };
        let states = [QuotaState::Counting, QuotaState::Complete, QuotaState::Removed];
        let state = *states.get(usize::try_from(state).ok()?)?;
        (id != 0).then_some(Quota { id, root: [ino, generation], outer, pages, files, state })
    }
}
