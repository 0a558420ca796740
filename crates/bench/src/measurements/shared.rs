//! Other processes on a mounted pool: under `pmfs run`, and connected. Their peers are the same
//! mount through the kernel, and tmpfs.

use super::mounted::fio_rate;
use super::{Measurement, names};
use crate::guest::{self, Job};
use crate::harness::rounds::compare;
use crate::peers::stage::{Peer, Stage};
use crate::peers::volume::Open;
use crate::results::{Series, Unit};
use crate::run::run_tool;
use crate::workloads::blocks::Access::{self, Append, Read, Write};
use crate::workloads::blocks::BlockFiles;
use crate::workloads::blocks::Order::{Random, Sequential};
use crate::workloads::content::{MIB, PAGE};
use crate::workloads::names::Directories;
use anyhow::Result;
use std::path::Path;
use std::time::Instant;

const PRELOADED: &str = "pmfs run";
const CONNECTED: &str = "connected";

pub fn group() -> Vec<Measurement> {
    let job = |access, size| Job { access, size, is_direct: false, processes: 1, total: 0 };
    let (write, read) = (job(Write(Random), PAGE), job(Read(Random), PAGE));
    let preloaded = [
        ("write-4k", "4 KiB random write and fsync", write),
        ("read-4k-direct", "4 KiB random read with O_DIRECT", Job { is_direct: true, ..read }),
        ("read-4k-cached", "4 KiB random read that the page cache answers", read),
        ("append-100", "100 B append and fsync", job(Append, 100)),
        ("write-1m", "1 MiB write and fsync", job(Write(Sequential), MIB)),
        (
            "eight-clients",
            "4 KiB random write and fsync, from 8 processes",
            Job { processes: 8, ..write },
        ),
    ];
    let mut group = Vec::new();
    let mut add = |name: &str, about: &str, run: Box<super::Run>| {
        group.push(Measurement::new(&format!("shared/{name}"), about, run).on_request());
    };
    for (name, about, job) in preloaded {
        add(name, about, Box::new(move |stage| blocks(stage, job)));
    }
    add(
        "fio-write",
        "4 KiB random write and fsync, by fio",
        Box::new(|stage| fio(stage, Write(Random))),
    );
    add(
        "fio-read",
        "4 KiB random read with O_DIRECT, by fio",
        Box::new(|stage| fio(stage, Read(Random))),
    );
    add("connected-write-4k", "4 KiB random write and fsync, connected", Box::new(connected_write));
    for (verb, operation) in names::OPERATIONS {
        let run = move |stage: &Stage| {
            let files = stage.scale.files / 10;
            let mount = stage.mounted_pmfs(stage.setup_for_files(2 * files))?;
            let peers = [Peer::connected(CONNECTED, mount.path()?)?, stage.tmpfs()?];
            let series = names::run(&peers, stage.pace, operation, files, 1, Directories::Private);
            empty(&peers[0]).and(series)
        };
        add(
            &format!("connected-{verb}"),
            &format!("{verb} in one large directory, connected"),
            Box::new(run),
        );
    }
    add("start", "Starting a program that does nothing", Box::new(start));
    add("idle", "Share of a core used with clients that do nothing", Box::new(idle));
    group
}

/// That is quicker than removing its files through the mount.
fn empty(connected: &Peer) -> Result<()> {
    let fs = connected.fs()?;
    Ok(fs.read_dir("/")?.try_for_each(|entry| fs.remove_dir_all(entry?.path()))?)
}

/// Gives `measure` three directories: two on one mount, and one on tmpfs.
fn on_three_routes(
    stage: &Stage,
    measure: impl FnOnce(&[Peer]) -> Result<Vec<Series>>,
) -> Result<Vec<Series>> {
    let mount = stage.mounted_pmfs(stage.setup_for(3 * stage.scale.working_set))?;
    measure(&[
        Peer::under(PRELOADED, mount.path()?)?,
        Peer::under("mount", mount.path()?)?,
        stage.tmpfs()?,
    ])
}

fn blocks(stage: &Stage, job: Job) -> Result<Vec<Series>> {
    let job = Job { total: stage.scale.working_set, ..job };
    on_three_routes(stage, |peers| {
        let contenders = peers.iter().map(|peer| {
            BlockFiles::on(peer, job.access, job.processes, job.total)?;
            job.contender(&peer.name, peer.path()?, peer.name == PRELOADED)
        });
        compare(stage.pace.times(2.0), contenders.collect::<Result<_>>()?)
    })
}

fn fio(stage: &Stage, access: Access) -> Result<Vec<Series>> {
    let run = |peer: &Peer, seed| {
        let mut fio = guest::command("fio", peer.name == PRELOADED)?;
        fio_rate(fio.current_dir(peer.path()?), access, stage.scale.working_set / 4, seed)
    };
    on_three_routes(stage, |peers| {
        let mut series = Vec::new();
        for peer in peers {
            BlockFiles::on(peer, access, 1, stage.scale.working_set)?;
            // A warm-up: fio times its own emptying of the page cache.
            run(peer, 0)?;
            let empty = Series::new(&peer.name, Unit::PerSecond, Vec::new());
            series.push(Series { bytes_per_operation: Some(PAGE as u64), ..empty });
        }
        for turn in 0..stage.pace.brief().rounds * peers.len() {
            let index = (turn + turn / peers.len()) % peers.len();
            series[index].rounds.push(run(&peers[index], turn + 1)?);
        }
        Ok(series)
    })
}

fn connected_write(stage: &Stage) -> Result<Vec<Series>> {
    let mount = stage.mounted_pmfs(stage.setup())?;
    let peers = [Peer::connected(CONNECTED, mount.path()?)?, stage.tmpfs()?];
    let contenders = peers.iter().map(|peer| {
        BlockFiles::on(peer, Write(Random), 1, stage.scale.working_set)?.contender(
            Write(Random),
            PAGE,
            1,
        )
    });
    compare(stage.pace, contenders.collect::<Result<_>>()?)
}

/// The command pays for `pmfs` itself as well. Each program that it starts pays only for the library.
fn start(stage: &Stage) -> Result<Vec<Series>> {
    let library = run_tool(
        std::process::Command::new(crate::run::pmfs_program()?).args(["run", "--print-library"]),
    )?;
    let mut commands = [
        guest::command("true", false)?,
        guest::command("true", false)?,
        guest::command("true", true)?,
    ];
    commands[1].env("LD_PRELOAD", &*String::from_utf8_lossy(library.trim_ascii_end()));
    let mut series = ["alone", "more for a child", "more for the command"]
        .map(|name| Series::new(name, Unit::Seconds, Vec::new()));
    let starts = stage.scale.second.as_millis().div_ceil(10) as u32;
    for _ in 0..stage.pace.rounds {
        let mut alone = None;
        for (command, series) in commands.iter_mut().zip(&mut series) {
            let start = Instant::now();
            (0..starts).try_for_each(|_| run_tool(command).map(drop))?;
            let seconds = (start.elapsed() / starts).as_secs_f64();
            series.rounds.push(seconds - alone.unwrap_or(0.0));
            alone.get_or_insert(seconds);
        }
    }
    Ok(series.into())
}

/// Counts from just after a call, so that any spinning for the next one is included.
fn idle(stage: &Stage) -> Result<Vec<Series>> {
    let peer = stage.mounted_pmfs(stage.setup())?;
    let clients = (0..16).map(|_| Peer::connected(CONNECTED, peer.path()?));
    let clients = clients.collect::<Result<Vec<_>>>()?;
    for client in &clients {
        client.volume.open(Path::new("file"), Open::Create)?.write_at(&[1; PAGE], 0)?;
    }
    let loads = peer.mount.iter().map(|mount| mount.load(2 * stage.scale.second));
    loads.map(|load| Ok(Series::single("pmfs", Unit::Share, load?))).collect()
}
