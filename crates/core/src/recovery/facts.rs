//! The catalog, read and checked before anything else.

use crate::format::*;
use crate::inode::{Detail, Inode, Replay, Snapshot, Timeline};
use crate::log::{Commits, Damage, Reader, Repair, Slot, is_name};
use crate::volume::Volume;

/// `None` for what is no fact.
pub fn facts_in(catalog: &Inode) -> impl Iterator<Item = Option<Fact>> {
    catalog.xattrs().iter().map(|(name, value)| Fact::parse(name, value))
}

pub struct Facts {
    pub catalog: Inode,
    pub repairs: Vec<Repair>,
    pub timeline: Timeline,
    /// In the order of their addresses, the first group included.
    pub groups: Vec<[Page; 2]>,
    pub retired: Vec<Run>,
}

impl Facts {
    pub fn read(volume: &Volume, commits: &Commits) -> Result<Facts, Damage> {
        const IMPOSSIBLE: Damage = Damage("it holds an impossible fact");
        let (layout, mut timeline) = (&volume.layout, Timeline::default());
        let slot = Slot::new(CATALOG_INO, layout.first_group()[1]);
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
        for fact in facts_in(&catalog) {
            match fact.ok_or(IMPOSSIBLE)? {
                Fact::Epoch(epoch) => timeline.epoch = epoch,
                Fact::Group(group)
                    if group[0].0 % GROUP_PAGES == 0
                        && group[1].0 % GROUP_PAGES == 0
                        && layout.is_pair(group) =>
                {
                    groups.push(group);
                }
                Fact::Snapshot { epoch, created, name } if is_name(&name) => {
                    timeline.snapshots.push(Snapshot { epoch, created, name: name.into() });
                }
                Fact::Abandoned { after, through } => {
                    timeline.abandon(Epoch(after.0 + 1)..Epoch(through.0 + 1))
                }
                Fact::Retired(run) if run.first.0 + run.count <= layout.pages => retired.push(run),
                Fact::Scrubbed { .. } => {}
                _ => return Err(IMPOSSIBLE),
            }
        }
        let is_ordered = timeline.snapshots.iter().all(|snapshot| snapshot.epoch < timeline.epoch)
            && timeline.abandoned.iter().all(|abandoned| abandoned.end <= timeline.epoch);
        if !is_ordered || catalog.links() == 0 {
            return Err(IMPOSSIBLE);
        }
        Ok(Facts { catalog, repairs: reader.repairs, timeline, groups, retired })
    }
}
