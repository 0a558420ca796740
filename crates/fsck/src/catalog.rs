//! The facts in the catalog's log: slot groups, snapshots, rollbacks and retired pages.

use crate::ProblemKind;
use crate::chain::Slot;
use crate::entry::{Change, Entry};
use crate::findings::{Findings, Remedy};
use crate::range_set::RangeSet;
use crate::space::is_pair;
use pmfs_core::format::*;
use pmfs_core::raw::{Layout, Volume};
use pmfs_core::{Kind, MAX_NAME};
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

#[derive(Default)]
pub struct Catalog {
    pub epoch: Epoch,
    /// Each group but the first, by its first page. One that has lost its mirror stands in for it.
    pub groups: BTreeMap<Page, Group>,
    /// Each snapshot's time and name.
    pub snapshots: BTreeMap<Epoch, (i64, Vec<u8>)>,
    pub retired: Vec<Run>,
    snapshot_names: HashSet<Vec<u8>>,
    /// Each rollback, as the log has it. A later one may take in earlier ones.
    rollbacks: BTreeMap<Epoch, Epoch>,
    abandoned: RangeSet<Epoch>,
    /// Those that nothing else depends on.
    others: Vec<Fact>,
    /// The facts are no longer those in the log.
    pub changed: bool,
}

impl Catalog {
    pub fn parse(entries: &[Entry], layout: &Layout, findings: &mut Findings) -> Catalog {
        let mut catalog = Catalog { epoch: Epoch::FIRST, ..Catalog::default() };
        let mut values = BTreeMap::<&[u8], Vec<u8>>::new();
        let mut impossible = entries.is_empty();
        for (index, entry) in entries.iter().enumerate() {
            let change = entry.change().filter(|change| change.is_possible(layout));
            impossible |= entry.epoch > Epoch::LAST || (index == 0) != (entry.kind == kind::BORN);
            match change {
                Some(Change::SetXattr { name, offset, part }) => {
                    let value = values.entry(name).or_default();
                    impossible |= offset != 0 && offset != value.len();
                    value.truncate(offset);
                    value.extend(part);
                }
                Some(Change::RemoveXattr(name)) => _ = values.remove(name),
                Some(
                    Change::Born(Born { mode, links, .. })
                    | Change::Attributes(Attributes { mode, links, .. }),
                ) => {
                    impossible |= Kind::from_mode(mode.get()) != Some(Kind::File) || *links == 0;
                }
                _ => impossible = true,
            }
        }
        for (name, value) in values {
            let fact = Fact::parse(name, &value).filter(|fact| fact.name() == name);
            impossible |= !fact.is_some_and(|fact| catalog.learn(fact, layout));
        }
        if impossible {
            let remedy = Remedy::Salvage("keep the facts that are possible");
            catalog.amend("the catalog is missing, or says something impossible", remedy, findings);
        }
        let named = catalog.snapshots.keys().chain(catalog.rollbacks.values()).max();
        if let Some(&newest) = named {
            catalog.reach(Epoch(newest.0 + 1), findings);
        }
        catalog
    }

    /// Tells whether the fact is possible. They come in the order of their names.
    fn learn(&mut self, fact: Fact, layout: &Layout) -> bool {
        match fact {
            Fact::Epoch(epoch) => self.epoch = epoch,
            Fact::Group(Group { pages, mirror }) if self.may_hold_group(layout, pages.first) => {
                let mirrored = mirror.0 % layout.chunk_pages + pages.count <= layout.chunk_pages
                    && is_pair(layout, [pages.first, mirror]);
                self.add_group(Group {
                    pages,
                    mirror: if mirrored { mirror } else { pages.first },
                });
                return mirrored;
            }
            Fact::Abandoned { after, through } if after <= through && through < Epoch::LAST => {
                self.rollbacks.insert(after, through);
                self.abandoned.push(Epoch(after.0 + 1)..Epoch(through.0 + 1));
            }
            Fact::Snapshot { epoch, created, name }
                if epoch < Epoch::LAST && !self.is_abandoned(epoch) && self.is_new_name(&name) =>
            {
                self.snapshot_names.insert(name.clone());
                self.snapshots.insert(epoch, (created, name));
            }
            Fact::Retired(run) if run.first.0 + run.count <= layout.pages => self.retired.push(run),
            Fact::Scrubbed { ref dirty_shutdowns, .. } if dirty_shutdowns.len() <= MAX_MEMBERS => {
                self.others.push(fact);
            }
            Fact::Quota(_) | Fact::Delegation(_) | Fact::Taker { .. } | Fact::Received { .. } => {
                self.others.push(fact);
            }
            _ => return false,
        }
        true
    }

    pub fn quotas(&self) -> impl Iterator<Item = &Quota> {
        self.others
            .iter()
            .filter_map(|fact| if let Fact::Quota(quota) = fact { Some(quota) } else { None })
    }

    pub fn add_group(&mut self, group: Group) {
        self.groups.insert(group.pages.first, group);
    }

    /// Whether the page is allocatable, and in no group yet.
    fn may_hold_group(&self, layout: &Layout, page: Page) -> bool {
        let before = self.groups.range(..=page).next_back();
        layout.allocatable_page(page.address().0).is_some()
            && before.is_none_or(|(&first, group)| first + group.pages.count <= page)
    }

    fn is_new_name(&self, name: &[u8]) -> bool {
        (1..=MAX_NAME).contains(&name.len())
            && !matches!(name, b"." | b"..")
            && !name.iter().any(|byte| b"/\0".contains(byte))
            && !self.snapshot_names.contains(name)
    }

    pub fn amend(&mut self, what: impl Into<String>, remedy: Remedy, findings: &mut Findings) {
        findings.add(ProblemKind::Catalog, None, what, remedy);
        self.changed = true;
    }

    /// Makes sure that the current epoch is not before `epoch`, which is in use.
    pub fn reach(&mut self, epoch: Epoch, findings: &mut Findings) {
        if epoch > self.epoch {
            let what = format!("the current epoch is {}, but {} is in use", self.epoch.0, epoch.0);
            self.amend(what, Remedy::Rewrite("advance it"), findings);
            self.epoch = epoch;
        }
    }

    /// Whether a rollback has taken back what happened in `epoch`.
    pub fn is_abandoned(&self, epoch: Epoch) -> bool {
        self.abandoned.contains(epoch)
    }

    /// The oldest snapshot that sees something with this `life`.
    pub fn first_to_see(&self, life: &Range<Epoch>) -> Option<Epoch> {
        let (&oldest, _) = self.snapshots.range(life.start..).next()?;
        (oldest < life.end).then_some(oldest)
    }

    /// Searches the whole pool for pages that hold inodes and are in no group.
    pub fn unlisted_groups(&self, volume: &Volume) -> Vec<Group> {
        let pages = volume.layout.allocatable().flat_map(|zone| zone.pages.pages());
        let alone = |page| Group { pages: Run::single(page), mirror: page };
        let holds_inodes = |&group: &Group| {
            Slot::all_in(group).any(|slot| slot.newest(slot.heads(volume), volume.key).is_some())
        };
        let unlisted = pages.filter(|&page| self.may_hold_group(&volume.layout, page));
        unlisted.map(alone).filter(holds_inodes).collect()
    }

    /// A log that says just these facts.
    pub fn entries(&self) -> Vec<Entry> {
        let groups = self.groups.values().copied().map(Fact::Group);
        let snapshots = (self.snapshots.clone().into_iter())
            .map(|(epoch, (created, name))| Fact::Snapshot { epoch, created, name });
        let rollbacks =
            self.rollbacks.iter().map(|(&after, &through)| Fact::Abandoned { after, through });
        let retired = self.retired.iter().copied().map(Fact::Retired);
        let facts = groups.chain(snapshots).chain(rollbacks).chain(retired);
        let facts = facts.chain(self.others.clone()).chain([Fact::Epoch(self.epoch)]);
        let born = Entry::born(Epoch::FIRST, Kind::File);
        [born].into_iter().chain(facts.map(|fact| Entry::fact(&fact))).collect()
    }
}

pub fn has_mirror(group: Group) -> bool {
    group.mirror != group.pages.first
}
