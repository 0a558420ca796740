//! Block I/O in processes of their own, which `pmfs run` can start like any other program.

use crate::harness::contender::Contender;
use crate::harness::worker::{Budget, Pass, Tally, Worker, drive};
use crate::peers::volume::Volume;
use crate::run::{pmfs_program, spawn_tool};
use crate::workloads::blocks::{Access, BlockFiles};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

/// With this set to a [`Job`] and an index, the benchmark is a guest.
pub const VARIABLE: &str = "PMFS_BENCH_GUEST";

/// Each process works on a file of its own, that [`BlockFiles::on`] has made.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Job {
    pub access: Access,
    pub size: usize,
    pub is_direct: bool,
    pub processes: usize,
    pub total: u64,
}

struct Guest {
    process: Child,
    tallies: BufReader<ChildStdout>,
}

/// A command for `program`, with or without `pmfs run`.
pub fn command(program: impl AsRef<Path>, is_preloaded: bool) -> Result<Command> {
    if !is_preloaded {
        return Ok(Command::new(program.as_ref()));
    }
    let mut command = Command::new(pmfs_program()?);
    command.args(["run", "--"]).arg(program.as_ref());
    Ok(command)
}

impl Job {
    pub fn contender(
        self,
        peer: &str,
        dir: &Path,
        is_preloaded: bool,
    ) -> Result<Contender<'static>> {
        let start = |index: usize| {
            let mut command = command(std::env::current_exe()?, is_preloaded)?;
            command.env(VARIABLE, serde_json::to_string(&(self, index))?).current_dir(dir);
            let mut process = spawn_tool(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
            let tallies = BufReader::new(process.stdout.take().context("no pipe")?);
            Ok(Guest { process, tallies })
        };
        let mut guests = (0..self.processes).map(start).collect::<Result<Vec<_>>>()?;
        let run = move |pass: Pass, budget: Budget| {
            for guest in &mut guests {
                let orders = guest.process.stdin.as_mut().context("no pipe")?;
                orders.write_all((serde_json::to_string(&(pass, budget))? + "\n").as_bytes())?;
            }
            guests.iter_mut().try_fold(Tally::default(), |total, guest| {
                let mut line = String::new();
                guest.tallies.read_line(&mut line)?;
                Ok(total.beside(serde_json::from_str(&line).context("a guest has failed")?))
            })
        };
        Ok(Contender::of(peer, run).moving(self.size))
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // That closes its input first.
        _ = self.process.wait();
    }
}

pub fn main() -> Result<()> {
    let (job, index): (Job, usize) = serde_json::from_str(&std::env::var(VARIABLE)?)?;
    let volume = Volume::directory(&PathBuf::from("."))?;
    let files = BlockFiles::found_in(&volume, job.processes, job.total, job.is_direct);
    let mut worker = files.worker(job.access, job.size, index)?;
    for order in std::io::stdin().lines() {
        let (pass, budget): (Pass, Budget) = serde_json::from_str(&order?)?;
        let budget = budget.at_most(worker.prepare()?);
        let tally = drive(&mut worker, pass, budget, Instant::now())?;
        worker.check()?;
        println!("{}", serde_json::to_string(&tally)?);
    }
    Ok(())
}
