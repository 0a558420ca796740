//! How long callers wait while a mount's server is replaced.

use super::Measurement;
use crate::peers::stage::{Stage, TMPFS};
use crate::results::{Series, Unit};
use crate::run::run_tool;
use crate::workloads::paths::Paths;
use anyhow::{Context, Result, anyhow};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pmfs::Pmfs;
use pmfs_fuse::control::Control;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// Callers rest between writes, so that they leave the cores to the servers.
const REST: Duration = Duration::from_micros(200);
/// They go on for so long on either side of a restart.
const MARGIN: Duration = Duration::from_millis(100);

pub fn group() -> Vec<Measurement> {
    let about = "The longest write during a restart, with a tree that the kernel knows";
    vec![Measurement::new("restart/pause", about, pause)]
}

fn pause(stage: &Stage) -> Result<Vec<Series>> {
    let (files, tree) = (stage.scale.files, Paths::tree(stage.scale.files));
    let peer = stage.mounted_pmfs(stage.setup_for_files(files))?;
    let (root, mount) = (peer.path()?, peer.mount.as_ref().context("it is not a mount")?);
    tree.create(&peer.volume, &[])?;
    let tmpfs = stage.wants(TMPFS).then(|| stage.tmpfs()).transpose()?;
    if let Some(tmpfs) = &tmpfs {
        tree.create(&tmpfs.volume, &[])?;
    }

    let control = Control::open(root)?;
    let restart = || Ok(control.restart().map(drop)?);
    let crash = || {
        let old = control.server()?;
        kill(Pid::from_raw(old.pid as i32), Signal::SIGKILL)?;
        while control.server()?.restarts == old.restarts {}
        Ok(())
    };
    let (mut planned, mut crashed, mut on_tmpfs) = (vec![], vec![], vec![]);
    for _ in 0..stage.pace.brief().rounds {
        if let Some(tmpfs) = &tmpfs {
            on_tmpfs.push(du(tmpfs.path()?)?);
        }
        for (pauses, replace) in
            [(&mut planned, &restart as &dyn Fn() -> _), (&mut crashed, &crash)]
        {
            // So that the kernel has every inode, and the server has those that it was asked for.
            du(root)?;
            mount.wait_until_idle()?;
            pauses.push(longest_write_during(root, replace)?);
        }
    }

    let mut series = vec![
        Series::new("planned restart", Unit::Seconds, planned),
        Series::new("takeover after a kill", Unit::Seconds, crashed),
    ];
    series.extend(tmpfs.map(|_| Series::new("du on tmpfs", Unit::Seconds, on_tmpfs)));
    Ok(series)
}

fn du(dir: &Path) -> Result<f64> {
    let start = Instant::now();
    run_tool(Command::new("du").arg("-s").arg(dir))?;
    Ok(start.elapsed().as_secs_f64())
}

/// Of two callers: one on the mount, and one with a connection.
fn longest_write_during(root: &Path, replace: &dyn Fn() -> Result<()>) -> Result<f64> {
    let mounted = File::create(root.join("mounted"))?;
    let connected = Pmfs::connect(root)?.create_file("/connected")?;
    let is_over = AtomicBool::new(false);
    let time = |file: &(dyn FileExt + Sync)| {
        let mut longest = Duration::ZERO;
        while !is_over.load(Relaxed) {
            let start = Instant::now();
            file.write_all_at(b"x", 0)?;
            longest = longest.max(start.elapsed());
            thread::sleep(REST);
        }
        io::Result::Ok(longest)
    };
    thread::scope(|scope| {
        let callers = [scope.spawn(|| time(&mounted)), scope.spawn(|| time(&connected))];
        thread::sleep(MARGIN);
        let replaced = replace();
        thread::sleep(MARGIN);
        is_over.store(true, Relaxed);
        let [first, second] = callers.map(|it| it.join().map_err(|_| anyhow!("a caller panicked")));
        replaced.and(Ok(first??.max(second??).as_secs_f64()))
    })
}
