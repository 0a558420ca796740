//! Recording a workload, and checking the images that it can leave.

use pmfs_core::{Allocate, Files, Kind, Node, Pool};
use pmfs_sim::{Machine, Search, Trace, catch_panic};
use proptest::prelude::*;

use super::image;
use super::promise::{History, Promise};
use crate::harness::generate::{Phrase, fixture};
use crate::harness::op::Op;
use crate::harness::rig::{Context, Rig};
use crate::harness::session::Session;
use crate::harness::tree::PAGE;

pub const EVERYWHERE: Search = Search::Everywhere { samples: 4 };

#[derive(Clone, Debug)]
pub struct Workload {
    /// Runs after the fixture, with the power on.
    pub setup: Vec<Op>,
    pub ops: Vec<Op>,
}

pub fn workloads(setup: Phrase, ops: Phrase) -> impl Strategy<Value = Workload> {
    (setup, ops).prop_map(|(setup, ops)| Workload { setup, ops })
}

impl Workload {
    /// Cuts the power wherever `first` says, and once more after recovery wherever `second` says.
    pub fn cut(
        &self,
        machine: &mut Machine,
        rig: Rig,
        first: Search,
        second: Search,
    ) -> Result<(), String> {
        let (trace, history) = self.record(machine, rig)?;
        Ok(machine.cut_power(&trace, first, |machine, marks| {
            image::check(machine, rig, Promise { history: &history, done: marks.len() }, second)
        })?)
    }

    /// Cuts a workload that was enumerated. Nothing shrinks or prints it, so a failure names it.
    pub fn sweep(&self, machine: &mut Machine, rig: Rig) -> Result<(), String> {
        let first = Search::Everywhere { samples: 2 };
        catch_panic(|| self.cut(machine, rig, first, Search::Spot(1)))
            .map_err(|why| format!("{self:?}\n{why}"))
    }

    /// Kills the process at some points, and cuts the power everywhere in what follows.
    pub fn kill_then_cut(&self, machine: &mut Machine, rig: Rig) -> Result<(), String> {
        self.kill(machine, rig, Search::Spot(3), Search::Spot(12))
    }

    pub fn kill_everywhere_then_cut(&self, machine: &mut Machine, rig: Rig) -> Result<(), String> {
        self.kill(machine, rig, Search::Everywhere { samples: 0 }, Search::Spot(4))
    }

    fn kill(
        &self,
        machine: &mut Machine,
        rig: Rig,
        kills: Search,
        cuts: Search,
    ) -> Result<(), String> {
        let (trace, history) = self.record(machine, rig)?;
        Ok(machine.kill(&trace, kills, |machine, marks| {
            let promise = Promise { history: &history, done: marks.len() };
            image::check(machine, rig, promise, cuts)
        })?)
    }

    pub fn record(&self, machine: &mut Machine, rig: Rig) -> Result<(Trace, History<'_>), String> {
        let (trace, states) = machine.record(|run| {
            let mut session = Session::open(run, rig)?;
            session.apply_all(&fixture())?;
            session.apply_all(&self.setup)?;
            if rig.may_fill {
                fill(&mut session)?;
            }
            session.sync_all()?;
            run.skip_to_here();
            let mut states = vec![session.state()];
            for op in &self.ops {
                session.apply(op)?;
                run.mark(0);
                states.push(session.state());
            }
            Ok::<_, String>(states)
        });
        Ok((trace, History { ops: &self.ops, states: states?, buffered: rig.buffer.is_some() }))
    }
}

/// Gives all the space that users may have to a file that costs nothing to read.
fn fill(session: &mut Session<'_>) -> Result<(), String> {
    let held = |pool: &Pool| {
        let ballast = pool.lookup(Node::ROOT, b"ballast").and_then(|(node, _)| pool.stat(node));
        ballast.map(|stat| stat.blocks * 512).context("ballast")
    };
    session.apply(&Op::Create("ballast", Kind::File))?;
    for pages in [256, 32, 4, 1] {
        loop {
            let start = held(session.pool())?;
            let how = Allocate::Reserve { keep_size: true };
            session.apply(&Op::Allocate("ballast", start..start + pages * PAGE, how))?;
            if held(session.pool())? == start {
                break;
            }
        }
    }
    Ok(())
}
