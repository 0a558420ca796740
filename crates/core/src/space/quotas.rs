//! What each quota's tree takes. An inode is charged to the quota of its tag, and to those around it.

use crate::error::{Errno, Result, require};
use crate::format::{Quota, QuotaState};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::{AddAssign, Neg};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// What some inodes take, or a change in that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub pages: i64,
    pub files: i64,
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Load) {
        self.pages += other.pages;
        self.files += other.files;
    }
}

impl Neg for Load {
    type Output = Load;

    fn neg(self) -> Load {
        Load { pages: -self.pages, files: -self.files }
    }
}

/// Loads by the numbers of their quotas.
#[derive(Default)]
pub struct Charges(SmallVec<[(u64, Load); 2]>);

impl Charges {
    pub fn add(&mut self, quota: u64, load: Load) {
        match self.0.iter_mut().find(|(other, _)| *other == quota) {
            Some((_, sum)) => *sum += load,
            None if quota != 0 => self.0.push((quota, load)),
            None => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|(_, load)| *load == Load::default())
    }
}

impl Neg for Charges {
    type Output = Charges;

    fn neg(self) -> Charges {
        Charges(self.0.into_iter().map(|(quota, load)| (quota, -load)).collect())
    }
}

#[derive(Clone, Copy)]
pub struct Tree {
    pub quota: Quota,
    /// Of the inodes that have its tag.
    pub own: Load,
    /// With that of the quotas within it.
    pub total: Load,
}

impl Tree {
    pub fn is_in_force(&self) -> bool {
        self.quota.state != QuotaState::Removed
    }

    fn has_room_for(&self, more: Load) -> bool {
        let fits = |used: i64, more: i64, limit: u64| more <= 0 || (used + more) as u64 <= limit;
        !self.is_in_force()
            || fits(self.total.pages, more.pages, self.quota.pages)
                && fits(self.total.files, more.files, self.quota.files)
    }
}

#[derive(Default)]
struct Trees(BTreeMap<u64, Tree>);

impl Trees {
    /// A tag's quota, and those around it. Even in a damaged catalog that ends.
    fn outwards(&self, tag: u64) -> impl Iterator<Item = &Tree> {
        let outer = |tree: &&Tree| self.0.get(&tree.quota.outer);
        std::iter::successors(self.0.get(&tag), outer).take(self.0.len())
    }

    fn add(&mut self, charges: &Charges, may_exceed: bool) -> Result<()> {
        let mut totals = Charges::default();
        for &(tag, load) in &charges.0 {
            self.outwards(tag).for_each(|tree| totals.add(tree.quota.id, load));
        }
        let fits = || totals.0.iter().all(|(id, more)| self.0[id].has_room_for(*more));
        require(may_exceed || fits(), Errno::EDQUOT)?;
        for (id, load) in &charges.0 {
            self.0.entry(*id).and_modify(|tree| tree.own += *load);
        }
        for (id, load) in totals.0 {
            self.0.entry(id).and_modify(|tree| tree.total += load);
        }
        Ok(())
    }

    fn sum_up(&mut self) {
        let reset = |tree: &mut Tree| {
            tree.total = Load::default();
            (tree.quota.id, std::mem::take(&mut tree.own))
        };
        for own in self.0.values_mut().map(reset).collect::<Vec<_>>() {
            _ = self.add(&Charges([own].into_iter().collect()), true);
        }
    }
}

pub struct Quotas {
    /// Once there has been one.
    is_in_use: AtomicBool,
    trees: Mutex<Trees>,
}

impl Quotas {
    /// `loads` are by tag.
    pub fn new(quotas: &[Quota], loads: &BTreeMap<u64, Load>) -> Quotas {
        let tree = |&quota: &Quota| {
            let own = loads.get(&quota.id).copied().unwrap_or_default();
            (quota.id, Tree { quota, own, total: own })
        };
        let mut trees = Trees(quotas.iter().map(tree).collect());
        trees.sum_up();
        Quotas { is_in_use: (!quotas.is_empty()).into(), trees: trees.into() }
    }

    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        self.is_in_use.load(SeqCst)
    }

    /// All of them, or none: `EDQUOT` if that would raise some use above its limit.
    pub fn charge(&self, charges: &Charges) -> Result<()> {
        self.trees.lock().add(charges, false)
    }

    pub fn charge_regardless(&self, charges: &Charges) {
        _ = self.trees.lock().add(charges, true);
    }

    /// Adds quotas, or changes them.
    pub fn put(&self, quotas: &[Quota]) {
        self.is_in_use.store(true, SeqCst);
        let mut trees = self.trees.lock();
        for &quota in quotas {
            let (own, total) = Default::default();
            trees.0.entry(quota.id).or_insert(Tree { quota, own, total }).quota = quota;
        }
        trees.sum_up();
    }

    pub fn forget(&self, id: u64) {
        let mut trees = self.trees.lock();
        trees.0.remove(&id);
        trees.sum_up();
    }

    pub fn all(&self) -> Vec<Tree> {
        self.trees.lock().0.values().copied().collect()
    }

    /// The quotas that limit what has a tag, from the innermost.
    pub fn around(&self, tag: u64) -> SmallVec<[Tree; 2]> {
        if tag == 0 {
            return SmallVec::new();
        }
        self.trees.lock().outwards(tag).filter(|tree| tree.is_in_force()).copied().collect()
    }

    /// The first of them, or zero.
    pub fn innermost(&self, tag: u64) -> u64 {
        self.around(tag).first().map_or(0, |tree| tree.quota.id)
    }

    /// Whether an inode that is found in the tree of `quota` has not been counted there yet.
    pub fn has_missed(&self, quota: u64, tag: u64) -> bool {
        let (own, around) = (self.innermost(tag), self.around(quota));
        !around.is_empty() && (own == 0 || around[1..].iter().any(|outer| outer.quota.id == own))
    }
}
