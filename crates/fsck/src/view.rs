//! The trees that a pool holds: that of each snapshot, and that of the present.

use crate::survey::Survey;
use pmfs_core::format::Epoch;
use pmfs_core::{Escaped, SNAPSHOTS_DIR};

pub struct View {
    pub epoch: Epoch,
    /// The path of its root.
    pub prefix: String,
    /// The inodes with entries that it is the first to see.
    pub changed: Vec<u64>,
    /// It is the last to see an inode with a problem, whose path the report needs.
    pub names_a_problem: bool,
}

/// Oldest first, so the present is last.
pub fn all(survey: &Survey) -> Vec<View> {
    let view = |epoch, prefix| View { epoch, prefix, changed: Vec::new(), names_a_problem: false };
    let path = |name| format!("/{}/{}", Escaped(SNAPSHOTS_DIR), Escaped(name));
    let snapshots = survey.catalog.snapshots.iter();
    let mut views: Vec<_> = snapshots.map(|(&epoch, (_, name))| view(epoch, path(name))).collect();
    let count_before = |views: &[View], epoch| views.partition_point(|view| view.epoch < epoch);

    for (&ino, inode) in &survey.inodes {
        for entry in &inode.log.entries {
            let first = count_before(&views, entry.epoch);
            if let Some(view) = views.get_mut(first).filter(|it| it.changed.last() != Some(&ino)) {
                view.changed.push(ino);
            }
        }
    }
    views.push(view(survey.catalog.epoch, String::new()));

    let troubled = survey.findings.problems.iter().filter_map(|it| survey.inodes.get(&it.inode?));
    for inode in troubled {
        if let Some(last) = count_before(&views, inode.life.end).checked_sub(1) {
            views[last].names_a_problem |= inode.life.contains(&views[last].epoch);
        }
    }
    views
}
