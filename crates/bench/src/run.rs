//! Runs the chosen measurements and hands the results to each output.

use crate::harness::interrupt;
use crate::machine::Machine;
use crate::measurements::{self, Measurement};
use crate::options::Options;
use crate::peers::stage::{BUILT_IN_PEERS, Stage};
use crate::report::{page, plot, tables};
use crate::results::{Outcome, Report, Status};
use crate::targets;
use anyhow::{Context, Result, bail, ensure};
use std::io::{ErrorKind, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

/// The error that skips a measurement instead of failing it.
#[derive(Debug)]
pub struct Unavailable(pub String);

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unavailable {}

pub fn main(options: &Options) -> Result<()> {
    if options.list {
        return Ok(write!(stdout(), "{}", tables::catalogue(&measurements::all()))?);
    }
    check_before_running(options)?;
    let report = match &options.from {
        Some(path) => read_json(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => measure(options)?,
    };
    if let Some(path) = &options.json {
        let json = serde_json::to_string_pretty(&report)? + "\n";
        std::fs::write(path, json).with_context(|| format!("cannot write {}", path.display()))?;
    }
    write!(stdout(), "{}", tables::everything(&report))?;
    if let Some(directory) = &options.plots {
        plot::write_all(&report, directory)?;
    }
    let count =
        |is: fn(&Status) -> bool| report.measurements.iter().filter(|m| is(&m.status)).count();
    let failed = count(|status| matches!(status, Status::Failed(_)));
    ensure!(failed == 0, "{failed} of {} measurements failed", report.measurements.len());
    if let Some(path) = &options.page {
        page::rewrite(path, &report)?;
    }
    let skipped = count(|status| matches!(status, Status::Skipped(_)));
    let missed = report.targets.iter().filter(|verdict| verdict.met == Some(false)).count();
    ensure!(!options.strict || skipped + missed == 0, "{skipped} skipped, {missed} targets missed");
    Ok(())
}

/// Finds now the mistakes that would otherwise show after minutes of work.
fn check_before_running(options: &Options) -> Result<()> {
    let mut peers = BUILT_IN_PEERS.to_vec();
    for dir in &options.dir {
        ensure!(!peers.contains(&dir.name.as_str()), "two directories are named {:?}", dir.name);
        peers.push(&dir.name);
    }
    if let Some(unknown) = options.peers.iter().find(|peer| !peers.contains(&peer.as_str())) {
        bail!("no peer is named {unknown:?}; there are {}", peers.join(", "));
    }
    if let Some(path) = &options.json {
        let file = std::fs::File::options().append(true).create(true).open(path);
        file.with_context(|| format!("cannot write {}", path.display()))?;
    }
    if let Some(path) = &options.plots {
        std::fs::create_dir_all(path).with_context(|| format!("cannot make {}", path.display()))?;
    }
    if let Some(path) = &options.page {
        let runs_all = options.from.is_some() || options.names.iter().any(|name| name == "all");
        ensure!(runs_all, "a page shows one whole run; use \"pmfs-bench all --page FILE\"");
        page::check(path)?;
    }
    Ok(())
}

fn read_json(path: &Path) -> Result<Report> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}

fn measure(options: &Options) -> Result<Report> {
    let chosen = measurements::choose(&options.names)?;
    interrupt::catch()?;
    let start = Instant::now();
    let stage = Stage::new(options)?;
    let machine = Machine::describe(&stage)?;
    if machine.debug_build && !options.quick {
        eprintln!("This is a debug build, whose times mean nothing; build with --release.");
    }
    if stage.libpmem.is_none() {
        eprintln!("libpmem is not installed (Debian: libpmem-dev), so writes have no floor.");
    }

    let mut outcomes = Vec::new();
    for (index, measurement) in chosen.iter().enumerate() {
        eprint!("[{:2}/{}] {:32}", index + 1, chosen.len(), measurement.name);
        let outcome = take(measurement, &stage);
        match &outcome.status {
            Status::Done => eprintln!("{:5.1} s", outcome.seconds),
            Status::Skipped(reason) => eprintln!("SKIPPED: {reason}"),
            Status::Failed(reason) => eprintln!("FAILED: {reason}"),
        }
        interrupt::check()?;
        outcomes.push(outcome);
    }

    let arguments = std::env::args_os().skip(1).map(|word| format!(" {}", word.display()));
    Ok(Report {
        command: format!("pmfs-bench{}", arguments.collect::<String>()),
        targets: targets::judge(&outcomes, machine.fused_checksum, !options.quick),
        machine,
        working_set: stage.scale.working_set,
        files: stage.scale.files,
        seconds: start.elapsed().as_secs_f64(),
        measurements: outcomes,
    })
}

fn take(measurement: &Measurement, stage: &Stage) -> Outcome {
    let start = Instant::now();
    let (status, series) = match (measurement.run)(stage) {
        Ok(series) => (Status::Done, series),
        Err(error) if error.is::<Unavailable>() => (Status::Skipped(error.to_string()), Vec::new()),
        Err(error) => (Status::Failed(format!("{error:#}")), Vec::new()),
    };
    Outcome {
        name: measurement.name.clone(),
        about: measurement.about.clone(),
        axis: measurement.axis,
        status,
        seconds: start.elapsed().as_secs_f64(),
        series,
    }
}

/// Starts another program. If it is not installed, the measurement is skipped.
pub fn spawn_tool(command: &mut Command) -> Result<Child> {
    let program = command.get_program().display().to_string();
    command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Unavailable(format!("it needs {program}")).into(),
        _ => anyhow::Error::new(error).context(format!("cannot run {program}")),
    })
}

/// Runs another program to its end, and returns what it printed.
pub fn run_tool(command: &mut Command) -> Result<Vec<u8>> {
    interrupt::check()?;
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = spawn_tool(command)?.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let program = command.get_program().display();
    ensure!(
        output.status.success(),
        "{program} ended with {}: {}",
        output.status,
        complaint.trim()
    );
    Ok(output.stdout)
}

/// One that is installed elsewhere could be of another version.
pub fn pmfs_program() -> Result<PathBuf> {
    let program = std::env::current_exe()?.with_file_name("pmfs");
    ensure!(
        program.is_file(),
        Unavailable("it needs the pmfs command beside pmfs-bench; build pmfs-cli".into())
    );
    Ok(program)
}
