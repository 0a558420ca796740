//! A pmfs mount beside bindfs over tmpfs, which pays for FUSE too, and tmpfs, which does not.

use super::{Measurement, filebench, names};
use crate::harness::cores::{self, Pinned};
use crate::harness::rounds::{Pace, compare};
use crate::peers::stage::{Peer, Stage};
use crate::peers::volume::Open;
use crate::results::{Series, Unit};
use crate::run::run_tool;
use crate::workloads::blocks::Access::{self, Read, Write};
use crate::workloads::blocks::Order::Random;
use crate::workloads::blocks::{BlockFiles, name_of};
use crate::workloads::content::PAGE;
use crate::workloads::fileset::{Choice, Fileset};
use crate::workloads::names::Directories;
use crate::workloads::personality::PERSONALITIES;
use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

pub fn group() -> Vec<Measurement> {
    let write = |stage: &Stage| blocks(stage, Write(Random));
    let mut group = vec![
        Measurement::new("mounted/write-4k", "4 KiB random write and fsync", write),
        Measurement::new("mounted/write-4k-pinned", "The same, all on one core", pinned(write)),
        Measurement::new("mounted/fio", "4 KiB random write and fsync, by fio", fio).on_request(),
        Measurement::new("mounted/fio-pinned", "The same, all on one core", pinned(fio))
            .on_request(),
        Measurement::new("mounted/read-4k", "4 KiB random read", |stage| {
            blocks(stage, Read(Random))
        })
        .on_request(),
    ];
    for (verb, operation) in names::OPERATIONS {
        let (name, about) = (format!("mounted/{verb}"), format!("{verb} in one large directory"));
        let measurement = Measurement::new(&name, &about, move |stage| {
            let files = stage.scale.files / 100;
            let peers = stage.mounted_peers(stage.setup_for_files(2 * files))?;
            names::run(&peers, stage.pace, operation, files, 1, Directories::Private)
        });
        let has_target = matches!(verb, "create" | "unlink");
        group.push(if has_target { measurement } else { measurement.on_request() });
    }
    for personality in PERSONALITIES {
        let name = format!("mounted/{}", personality.name);
        let about = format!("{}, {}", personality.name, Choice::Uniform.describe());
        let measurement = Measurement::new(&name, &about, move |stage| {
            let fileset = Fileset::new(stage, personality, Choice::Uniform);
            let peers = stage.mounted_peers(stage.setup_for(2 * fileset.bytes()))?;
            filebench::run(&peers, pace(stage), fileset)
        });
        // Each takes ten seconds, so one with large files and one with small stand for them all.
        let stands_in = matches!(personality.name, "fileserver" | "varmail");
        group.push(if stands_in { measurement } else { measurement.on_request() });
    }
    let about = "Unpacking, walking, searching and removing a tree of small files";
    group.push(Measurement::new("mounted/tree", about, tree).on_request());
    group.push(Measurement::new("mounted/idle", "Share of a core used with nothing to do", idle));
    group
}

fn pace(stage: &Stage) -> Pace {
    stage.pace.times(2.0)
}

/// The daemons start on the pinned thread, so they know from the start that they have one core.
fn pinned(run: fn(&Stage) -> Result<Vec<Series>>) -> impl Fn(&Stage) -> Result<Vec<Series>> {
    move |stage| {
        let _pinned = Pinned::to(*cores::allowed()?.last().context("no core to run on")?)?;
        run(stage)
    }
}

fn blocks(stage: &Stage, access: Access) -> Result<Vec<Series>> {
    let peers = stage.mounted_peers(stage.setup())?;
    let contenders = peers.iter().map(|peer| {
        let files = BlockFiles::on(peer, access, 1, stage.scale.working_set)?;
        if access == Read(Random) {
            files.read_through()?;
        }
        files.contender(access, PAGE, 1)
    });
    compare(pace(stage), contenders.collect::<Result<_>>()?)
}

fn fio(stage: &Stage) -> Result<Vec<Series>> {
    let peers = stage.mounted_peers(stage.setup())?;
    let mut series = Vec::new();
    for peer in &peers {
        BlockFiles::on(peer, Write(Random), 1, stage.scale.working_set)?;
        // A warm-up: fio times its own emptying of the page cache, where the whole file now lies.
        run_fio(stage, peer, 0)?;
        let empty = Series::new(&peer.name, Unit::PerSecond, Vec::new());
        series.push(Series { bytes_per_operation: Some(PAGE as u64), ..empty });
    }
    for round in 0..stage.pace.rounds {
        for turn in 0..peers.len() {
            let index = (round + turn) % peers.len();
            series[index].rounds.push(run_fio(stage, &peers[index], round + 1)?);
        }
    }
    Ok(series)
}

fn run_fio(stage: &Stage, peer: &Peer, seed: usize) -> Result<f64> {
    let bytes = stage.scale.working_set / 16;
    fio_rate(Command::new("fio").current_dir(peer.path()?), Write(Random), bytes, seed)
}

/// fio's 4 KiB operations a second on the first file of blocks: writes with fsync, or direct reads.
pub fn fio_rate(fio: &mut Command, access: Access, bytes: u64, seed: usize) -> Result<f64> {
    let (direction, how) =
        if let Read(_) = access { ("read", "--direct=1") } else { ("write", "--fsync=1") };
    fio.args(["--name=pmfs-bench", "--ioengine=psync", "--bs=4k", how])
        .args(["--norandommap", "--allow_file_create=0", "--output-format=json"])
        .arg(format!("--rw=rand{direction}"))
        .arg(format!("--filename={}", name_of(0)))
        .arg(format!("--randseed={}", seed + 1))
        .arg(format!("--io_size={bytes}"));
    let report: serde_json::Value = serde_json::from_slice(&run_tool(fio)?)?;
    report["jobs"][0][direction]["iops"].as_f64().context("fio reported nothing")
}

/// A tree like a project's sources: many directories, each with a few small files.
fn pack_tree(stage: &Stage, beside: &Peer) -> Result<PathBuf> {
    let (tree, archive) = (beside.path()?.join("tree"), beside.path()?.join("tree.tar"));
    for file in 0..stage.scale.files / 50 {
        let dir = tree.join(format!("{}/{}", file / 200, file / 10 % 20));
        std::fs::create_dir_all(&dir)?;
        std::fs::write(dir.join(format!("{file}.c")), vec![b'x'; 500 + file * 7919 % 20_000])?;
    }
    run_tool(Command::new("tar").arg("cf").arg(&archive).arg("tree").current_dir(beside.path()?))?;
    Ok(archive)
}

/// Times `tar x`, and then the second and third `find`, and a second `grep -r`, over its tree.
fn tree(stage: &Stage) -> Result<Vec<Series>> {
    let peers = [stage.mounted_pmfs(stage.setup_for_files(stage.scale.files / 4))?, stage.ext4()?];
    let scratch = stage.tmpfs()?;
    let archive = pack_tree(stage, &scratch)?;
    let steps: [(&str, &[&OsStr]); 7] = [
        ("tar", &["tar".as_ref(), "xf".as_ref(), archive.as_ref()]),
        ("", &["find".as_ref(), "tree".as_ref()]),
        ("second find", &["find".as_ref(), "tree".as_ref()]),
        ("warm find", &["find".as_ref(), "tree".as_ref()]),
        ("", &["grep".as_ref(), "-rl".as_ref(), "x".as_ref(), "tree".as_ref()]),
        ("second grep", &["grep".as_ref(), "-rl".as_ref(), "x".as_ref(), "tree".as_ref()]),
        ("rm", &["rm".as_ref(), "-r".as_ref(), "tree".as_ref()]),
    ];
    let mut series: Vec<Series> = Vec::new();
    for peer in peers.iter().cycle().take(2 * stage.pace.brief().rounds) {
        for (step, words) in steps {
            let start = Instant::now();
            run_tool(Command::new(words[0]).args(&words[1..]).current_dir(peer.path()?))?;
            let (seconds, name) =
                (start.elapsed().as_secs_f64(), format!("{step} on {}", peer.name));
            match series.iter_mut().find(|series| series.peer == name) {
                Some(series) => series.rounds.push(seconds),
                None if step.is_empty() => {}
                None => series.push(Series::single(&name, Unit::Seconds, seconds)),
            }
        }
    }
    Ok(series)
}

/// Counts from just after a request, so that any spinning for the next one is included.
fn idle(stage: &Stage) -> Result<Vec<Series>> {
    let mut series = Vec::new();
    for peer in stage.mounted_peers(stage.setup())? {
        let Some(mount) = &peer.mount else { continue };
        peer.volume.open(Path::new("file"), Open::Create)?.write_at(&[1; PAGE], 0)?;
        series.push(Series::single(&peer.name, Unit::Share, mount.load(2 * stage.scale.second)?));
    }
    Ok(series)
}
