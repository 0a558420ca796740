//! Runs `pmfs-bench` as a user would. Results are checked, never times.

use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use tempfile::TempDir;

fn bench(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pmfs-bench"));
    command.current_dir(directory).args(arguments.split(' '));
    command
}

fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").expect("a directory in /dev/shm")
}

fn run(directory: &Path, arguments: &str) -> (Output, String) {
    let output = bench(directory, arguments).output().expect("pmfs-bench starts");
    let complaints = String::from_utf8_lossy(&output.stderr).into_owned();
    (output, complaints)
}

/// Runs a command that must succeed, and gives its JSON.
fn report(directory: &Path, arguments: &str) -> Value {
    let (output, complaints) = run(directory, &format!("{arguments} --json run.json"));
    assert!(output.status.success(), "{complaints}");
    // Written directly, so that the test harness does not hide it.
    for line in
        complaints.lines().filter(|line| line.contains("SKIPPED") || line.contains("libpmem"))
    {
        writeln!(std::io::stderr(), "{line}").expect("stderr");
    }
    serde_json::from_slice(&fs::read(directory.join("run.json")).expect("a report")).expect("JSON")
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn names_in(directory: &Path) -> Vec<std::ffi::OsString> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
}

#[test]
fn a_quick_run_of_everything_checks_its_data_and_fills_the_page() {
    let directory = scratch();
    let (here, page) = (directory.path(), directory.path().join("performance.md"));
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/performance.md"), &page).unwrap();
    let report = report(here, "all --quick --page performance.md");
    let filled = fs::read_to_string(&page).unwrap();

    let done: Vec<_> = items(&report["measurements"]).filter(|m| m["status"] == "done").collect();
    assert!(done.len() > 60, "only {} measurements ran", done.len());
    for measurement in &done {
        let name = measurement["name"].as_str().unwrap();
        assert!(items(&measurement["series"]).count() > 0, "{name} has no figures");
        for series in items(&measurement["series"]) {
            assert!(items(&series["rounds"]).count() > 0, "{name}: {series}");
            assert!(items(&series["rounds"]).all(Value::is_number), "{name}: {series}");
        }
        assert!(filled.contains(name), "the page lacks {name}");
    }
    let has_libpmem = pmfs_bench::Libpmem::load().is_ok();
    for target in items(&report["targets"]) {
        let ran = done.iter().any(|measurement| measurement["name"] == target["measurement"]);
        let lacks_floor = !has_libpmem && target["figure"].as_str().unwrap().contains("libpmem");
        assert_eq!(target["measured"].is_number(), ran && !lacks_floor, "{target}");
        assert!(target["met"].is_null(), "a quick run judged {target}");
    }

    let images = filled.lines().filter(|line| line.starts_with("!["));
    let images: Vec<_> =
        images.filter_map(|line| line.strip_suffix(')')?.rsplit('(').next()).collect();
    assert_eq!(images.len(), names_in(&here.join("plots")).len());
    for image in images {
        assert!(fs::read_to_string(here.join(image)).unwrap().contains("</svg>"), "{image}");
    }

    let (output, complaints) = run(here, "--from run.json --page performance.md");
    assert!(output.status.success(), "{complaints}");
    assert_eq!(fs::read_to_string(&page).unwrap(), filled);
}

#[test]
fn any_directory_can_be_a_peer_and_is_left_as_it_was() {
    let directory = scratch();
    let other = directory.path().join("other");
    fs::create_dir(&other).unwrap();
    fs::write(other.join("kept"), "contents").unwrap();
    let arguments =
        "filebench/varmail --quick --dir other=other --peers pmfs,other --filebench-threads 2";
    let report = report(directory.path(), arguments);

    assert_eq!(items(&report["measurements"]).count(), 1);
    let peers = items(&report["measurements"][0]["series"]).map(|series| &series["peer"]);
    assert_eq!(peers.collect::<Vec<_>>(), ["pmfs", "other"]);
    assert_eq!(names_in(&other), ["kept"]);
}

#[test]
fn an_aged_pool_still_gives_a_large_file_huge_extents() {
    let report = report(scratch().path(), "aged/huge-extents --quick --working-set 512M");
    let shares: Vec<_> =
        items(&report["measurements"][0]["series"]).map(|series| &series["rounds"][0]).collect();
    assert_eq!(shares.len(), 2);
    assert!(shares.iter().all(|share| share.as_f64() >= Some(0.9)), "{shares:?}");
}

#[test]
fn a_device_is_overwritten_only_with_force() {
    let directory = scratch();
    let device = directory.path().join("device");
    fs::write(&device, "precious").unwrap();

    let (output, complaints) = run(directory.path(), "names/stat --quick --device device");
    assert!(!output.status.success() && complaints.contains("add -f"), "{complaints}");
    assert_eq!(fs::read(&device).unwrap(), b"precious");

    let report = report(directory.path(), "names/stat map/load --quick --device device -f");
    assert_eq!(report["measurements"][0]["status"], "done");
    assert_eq!(report["measurements"][1]["reason"], "it needs a second --device");
    pmfs::Pmfs::open(&device).unwrap();
}

#[test]
fn an_interrupted_run_leaves_nothing_behind() {
    use nix::sys::signal::{Signal, kill};
    let directory = scratch();
    let arguments = "data --quick --rounds 60000 --pool-dir . --dir other=. --peers pmfs,other";
    let mut child = bench(directory.path(), arguments).stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(child.stderr.take().unwrap());
    progress.skip_until(b'[').unwrap();
    kill(nix::unistd::Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();

    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert!(progress.lines().any(|line| line.unwrap() == "pmfs-bench: interrupted"));
    assert!(names_in(directory.path()).is_empty());
}

#[test]
fn mistakes_are_named_before_anything_runs() {
    let directory = scratch();
    fs::write(directory.path().join("plain.md"), "No markers.\n").unwrap();
    for (arguments, complaint) in [
        ("data/write", "nothing is named \"data/write\""),
        ("--peers ext4", "no peer is named \"ext4\""),
        ("--dir /tmp", "give it a name"),
        ("--dir tmpfs=/tmp", "built-in peer"),
        ("--dir a=missing", "is not a directory"),
        ("--working-set 1M", "a multiple of 16M"),
        ("--filebench-scale NaN", "a number above 0"),
        ("--json missing/run.json", "cannot write missing/run.json"),
        ("--pool-dir missing", "cannot make a scratch directory in missing"),
        ("--device missing -f", "use --pool-dir"),
        ("data --page plain.md", "one whole run"),
        ("all --page plain.md", "it has no <!-- pmfs-bench"),
        ("--from plain.md", "cannot read plain.md"),
    ] {
        let (output, complaints) = run(directory.path(), &format!("--quick {arguments}"));
        assert!(
            !output.status.success() && complaints.contains(complaint),
            "{arguments}: {complaints}"
        );
        assert!(!complaints.contains("[ 1/"), "{arguments}: {complaints}");
    }
}
