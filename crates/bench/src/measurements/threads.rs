//! 4 KiB random I/O from many threads.

use super::Measurement;
use crate::harness::contender::Contender;
use crate::harness::cores;
use crate::harness::rounds::compare;
use crate::peers::stage::{LIBPMEM, PMFS, Stage};
use crate::results::{Axis, Series, find};
use crate::run::Unavailable;
use crate::workloads::blocks::Access::{self, Read, Write};
use crate::workloads::blocks::Order::Random;
use crate::workloads::blocks::{BlockFiles, beside_the_floor};
use crate::workloads::content::PAGE;
use crate::workloads::pairs::{Form, PairWriter};
use anyhow::{Result, ensure};

pub const THREADS: [usize; 5] = [1, 2, 4, 8, 16];

pub fn group() -> Vec<Measurement> {
    let sweep = |name, about, run: fn(&Stage, Access) -> Result<Vec<Series>>, access| {
        Measurement::new(name, about, move |stage| run(stage, access)).sweeping(Axis::Threads)
    };
    vec![
        Measurement::new("threads/scaling", "What a second writer gains, on its own file", scaling),
        Measurement::new(
            "threads/one-file",
            "What a second writer gains, on the same file",
            one_file,
        ),
        Measurement::new(
            "threads/transactions",
            "What a second thread gains, in two-file transactions",
            transactions,
        ),
        sweep(
            "threads/write-private",
            "4 KiB write and fsync, a file each",
            private,
            Write(Random),
        ),
        sweep("threads/write-shared", "4 KiB write and fsync, one file", shared, Write(Random)),
        sweep("threads/read-private", "4 KiB read, a file each", private, Read(Random)),
        sweep("threads/read-shared", "4 KiB read, one file", shared, Read(Random)),
    ]
}

fn one_beside_two<'a>(
    stage: &Stage,
    team: impl Fn(usize) -> Result<Contender<'a>>,
) -> Result<Vec<Series>> {
    compare(stage.pace, vec![team(1)?.named("one thread"), team(2)?.named("two threads")])
}

fn require_two_cores() -> Result<()> {
    ensure!(cores::allowed()?.len() >= 2, Unavailable("it needs two cores".into()));
    Ok(())
}

fn one_file(stage: &Stage) -> Result<Vec<Series>> {
    require_two_cores()?;
    let pool = stage.library(PMFS, stage.setup())?;
    let files = BlockFiles::on(&pool, Write(Random), 1, stage.scale.working_set)?;
    one_beside_two(stage, |threads| files.contender(Write(Random), PAGE, threads))
}

fn transactions(stage: &Stage) -> Result<Vec<Series>> {
    require_two_cores()?;
    let pool = stage.library(PMFS, stage.setup())?;
    BlockFiles::on(&pool, Write(Random), 4, stage.scale.working_set)?;
    one_beside_two(stage, |threads| {
        let writers =
            (0..threads).map(|thread| PairWriter::new(pool.fs()?, 2 * thread, Form::Transact));
        Ok(Contender::team(PMFS, writers.collect::<Result<_>>()?).moving(2 * PAGE))
    })
}

fn scaling(stage: &Stage) -> Result<Vec<Series>> {
    require_two_cores()?;
    let label = |peer: &str, threads| format!("{peer} × {threads}");
    let mut series = beside_the_floor(stage, Write(Random), 2, |peers| {
        let mut contenders = Vec::new();
        for files in peers {
            for threads in [1, 2] {
                let contender = files.contender(Write(Random), PAGE, threads)?;
                contenders.push(contender.named(&label(files.peer, threads)));
            }
        }
        compare(stage.pace, contenders)
    })?;
    let gain =
        |peer| Some(find(&series, &label(peer, 2))?.over(find(&series, &label(peer, 1))?, ""));
    if let Some((pmfs, floor)) = gain(PMFS).zip(gain(LIBPMEM)) {
        series.push(pmfs.over(&floor, "pmfs's gain over libpmem's"));
    }
    Ok(series)
}

fn private(stage: &Stage, access: Access) -> Result<Vec<Series>> {
    let points = THREADS.iter().map(|&threads| {
        beside_the_floor(stage, access, threads, |peers| point(stage, peers, access, threads))
    });
    Ok(points.collect::<Result<Vec<_>>>()?.concat())
}

fn shared(stage: &Stage, access: Access) -> Result<Vec<Series>> {
    beside_the_floor(stage, access, 1, |peers| {
        let points = THREADS.iter().map(|&threads| point(stage, peers, access, threads));
        Ok(points.collect::<Result<Vec<_>>>()?.concat())
    })
}

fn point(
    stage: &Stage,
    peers: &[BlockFiles],
    access: Access,
    threads: usize,
) -> Result<Vec<Series>> {
    let contenders =
        peers.iter().map(|files| Ok(files.contender(access, PAGE, threads)?.at(threads as u64)));
    compare(stage.pace.brief().times(0.5), contenders.collect::<Result<_>>()?)
}
