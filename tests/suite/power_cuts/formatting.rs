//! Cuts during mkfs.

use pmfs_core::PoolErrorKind::{Damaged, Members, Unformatted};
use pmfs_core::{Files, Kind, Node, Pool};
use pmfs_sim::{Machine, Search};
use proptest::prelude::*;

use super::{Trial, Verdict};
use crate::harness::generate::fixture;
use crate::harness::op::new_inode;
use crate::harness::rig::{Context, Rig, fsck};
use crate::harness::session::Session;
use crate::harness::tree::Tree;

pub fn mkfs_leaves_the_old_pool_the_new_one_or_none(trial: Trial) -> Verdict {
    trial.on_each(&[Rig::PLAIN, Rig::TWO_MIRRORED], |trial, rig| {
        trial.search(rig, any::<u64>(), |machine, &new_seed| {
            let old = machine.run(|run| {
                let mut session = Session::open(run, rig)?;
                session.apply_all(&fixture()).map(|()| session.state().tree)
            })?;
            let (trace, outcome) =
                machine.record(|run| rig.format(run, new_seed).map(|()| run.mark(0)));
            outcome.context("mkfs")?;
            Ok(machine.cut_power(&trace, Search::Everywhere { samples: 8 }, |machine, marks| {
                check(machine, &old, !marks.is_empty())
            })?)
        })
    })
}

fn check(machine: &mut Machine, old: &Tree, returned: bool) -> Result<(), String> {
    let opened = machine.run(|run| {
        let pool = match Pool::open(run.devices(), &run.open_options()).map_err(|e| (e.kind, e)) {
            Err((Unformatted | Members | Damaged, _)) if !returned => {
                return Ok(false);
            }
            opened => opened.map_err(|(_, error)| error).context("open")?,
        };
        let found = Tree::observe(&pool)?;
        if found.0.len() != 1 {
            old.compare(&found).context("neither the old pool nor an empty one")?;
            if returned {
                return Err("mkfs has returned, but the old pool is still there".to_owned());
            }
        }
        pool.create(Node::ROOT, b"probe", &new_inode(Kind::File)).context("create")?;
        pool.close().context("close").map(|()| true)
    })?;
    if opened { fsck(&machine.devices()) } else { Ok(()) }
}
