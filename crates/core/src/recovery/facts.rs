//! The catalog, read and checked before anything else.

use crate::format::*;
use crate::inode::{Detail, Inode, Replay, Snapshot, Timeline};
use crate::log::{Commits, Damage, Reader, Repair, Slot, is_name};
use crate::volume::{Layout, Volume};

/// `None` for what is no fact.
pub fn facts_in(catalog: &Inode) -> impl Iterator<Item = Option<Fact>> {
    catalog.xattrs().iter().map(|(name, value)| Fact::parse(name, value))
}

/// Those whose names start with `tag`.
pub fn facts_tagged(catalog: &Inode, tag: u8) -> impl Iterator<Item = Fact> {
    let named = catalog.xattrs().range(Box::from([tag])..Box::from([tag + 1]));
    named.filter_map(|(name, value)| Fact::parse(name, value))
}

pub struct Facts {
    pub catalog: Inode,
    pub repairs: Vec<Repair>,
    pub timeline: Timeline,
    /// In the order of their addresses, the first group included.
    pub groups: Vec<Group>,
    pub retired: Vec<Run>,
    pub quotas: Vec<Quota>,
}

fn is_possible(layout: &Layout, Group { pages, mirror }: Group, earlier: &[Group]) -> bool {
    earlier.last().is_none_or(|last| last.pages.addresses().end <= pages.first.address())
        && mirror.0 % layout.chunk_pages + pages.count <= layout.chunk_pages
        && layout.is_pair([pages.first, mirror])
}

impl Facts {
    pub fn read(volume: &Volume, commits: &Commits) -> Result<Facts, Damage> {
        const IMPOSSIBLE: Damage = Damage("it holds an impossible fact");
        let (layout, mut timeline) = (&volume.layout, Timeline::default());
        let slot = Slot::new(CATALOG_INO, layout.first_group());
        let mut reader = Reader::new(volume, commits);
        let head = reader.head(slot).ok_or(Damage("its slot is lost in both copies"))?;
        let catalog = Replay::new(slot, &head, volume.key, &timeline).run(
            &mut reader,
            slot,
            &head,
            Epoch::LAST,
            Detail::Everything,
        )?;

        let (mut groups, mut retired) = (vec![layout.first_group()], Vec::<Run>::new());
        let mut quotas = Vec::new();
        for fact in facts_in(&catalog) {
            match fact.ok_or(IMPOSSIBLE)? {
                Fact::Epoch(epoch) => timeline.epoch = epoch,
                Fact::Group(group) if is_possible(layout, group, &groups) => groups.push(group),
                Fact::Snapshot { epoch, created, name } if is_name(&name) => {
                    timeline.snapshots.push(Snapshot { epoch, created, name: name.into() });
                }
                Fact::Abandoned { after, through } => {
                    timeline.abandon(Epoch(after.0 + 1)..Epoch(through.0 + 1))
                }
                Fact::Retired(run) if run.first.0 + run.count <= layout.pages => retired.push(run),
                Fact::Quota(quota) => quotas.push(quota),
                Fact::Scrubbed { .. } | Fact::Delegation(_) => {}
                Fact::Taker { .. } | Fact::Received { .. } => {}
                _ => return Err(IMPOSSIBLE),
            }
        }
        let is_ordered = timeline.snapshots.iter().all(|snapshot| snapshot.epoch < timeline.epoch)
            && timeline.abandoned.iter().all(|abandoned| abandoned.end <= timeline.epoch);
        if !is_ordered || catalog.links() == 0 {
            return Err(IMPOSSIBLE);
        }
        Ok(Facts { catalog, repairs: reader.repairs, timeline, groups, retired, quotas })
    }
}
