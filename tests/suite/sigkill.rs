//! A real process that writes through the library is killed at random moments.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use pmfs::{File, Pmfs};
use pmfs_core::Device;

use crate::harness::op::Data;
use crate::harness::rig::fsck;
use crate::harness::search::{must_hold, seed};

/// The test runs itself as the writer, with these two variables set.
const POOL: &str = "PMFS_TEST_WRITER_POOL";
const FIRST_STEP: &str = "PMFS_TEST_WRITER_STEP";
const NAMES: [&str; 4] = ["/0", "/1", "/2", "/3"];

type Contents = BTreeMap<&'static str, Vec<u8>>;

enum Step {
    WriteAt(&'static str, usize, Vec<u8>),
    Replace(&'static str, Vec<u8>),
    Exchange(&'static str, &'static str),
    AppendToBoth(&'static str, &'static str, Vec<u8>),
}

impl Step {
    fn nth(n: u64) -> Step {
        let mut rng = fastrand::Rng::with_seed(n);
        let first = rng.usize(..NAMES.len());
        let (name, other) = (NAMES[first], NAMES[(first + 1) % NAMES.len()]);
        let longest = [100, 100, 5000, 60_000][rng.usize(..4)];
        let bytes = Data(rng.usize(1..longest), rng.u8(..)).bytes();
        match rng.u8(..8) {
            0 => Step::Replace(name, bytes),
            1 => Step::Exchange(name, other),
            2 => Step::AppendToBoth(name, other, bytes),
            _ => Step::WriteAt(name, rng.usize(..50_000), bytes),
        }
    }

    fn perform(self, fs: &Pmfs) -> io::Result<()> {
        match self {
            Step::WriteAt(name, at, bytes) => {
                File::options().write(true).open(fs, name)?.write_all_at(&bytes, at as u64)
            }
            Step::Replace(name, bytes) => fs.write(name, bytes),
            Step::Exchange(a, b) => fs.exchange(a, b),
            Step::AppendToBoth(a, b, bytes) => {
                fs.transaction(|tx| tx.append(a, &bytes).and_then(|()| tx.append(b, &bytes)))
            }
        }
    }

    fn predict(self, files: &mut Contents) {
        match self {
            Step::WriteAt(name, at, bytes) => {
                let file = files.entry(name).or_default();
                file.extend_from_slice(&vec![0; (at + bytes.len()).saturating_sub(file.len())]);
                file[at..][..bytes.len()].copy_from_slice(&bytes);
            }
            Step::Replace(name, bytes) => _ = files.insert(name, bytes),
            Step::Exchange(a, b) => files.extend([(a, files[b].clone()), (b, files[a].clone())]),
            Step::AppendToBoth(a, b, bytes) => {
                [a, b]
                    .iter()
                    .for_each(|name| files.entry(name).or_default().extend_from_slice(&bytes));
            }
        }
    }
}

/// Prints a line for each step that has returned, until it is killed or nobody listens.
fn write_until_killed(pool: &str, first_step: u64) -> io::Result<()> {
    let fs = Pmfs::open(pool)?;
    (first_step..).try_for_each(|n| {
        Step::nth(n).perform(&fs)?;
        io::stdout().write_all(b"\ndone\n")
    })
}

/// Returns the number of steps that the writer acknowledged.
fn start_and_kill_writer(pool: &Path, first_step: u64, rng: &mut fastrand::Rng) -> u64 {
    let mut writer = Command::new(env::current_exe().unwrap())
        .args(["--exact", "sigkill::every_acknowledged_write_survives_sigkill"])
        .env(POOL, pool)
        .env(FIRST_STEP, first_step.to_string())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(writer.stdout.take().unwrap()).lines();
    let mut acknowledgements = lines.map(Result::unwrap).filter(|line| line == "done");
    // With no step awaited, the kill tends to fall into the opening of the pool.
    let awaited = if rng.u8(..5) == 0 { 0 } else { rng.usize(1..300) };
    let before = acknowledgements.by_ref().take(awaited).count();
    thread::sleep(Duration::from_micros(rng.u64(..5000)));
    writer.kill().unwrap();
    assert_eq!(writer.wait().unwrap().signal(), Some(libc::SIGKILL), "the writer failed by itself");
    (before + acknowledgements.count()) as u64
}

#[test]
fn every_acknowledged_write_survives_sigkill() {
    if let (Ok(pool), Ok(step)) = (env::var(POOL), env::var(FIRST_STEP)) {
        return write_until_killed(&pool, step.parse().unwrap()).unwrap();
    }
    let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let pool = dir.path().join("pool");
    let fs = Pmfs::create(&pool, 64 << 20).unwrap();
    NAMES.iter().for_each(|name| fs.write(name, b"").unwrap());
    fs.close().unwrap();

    let mut rng = fastrand::Rng::with_seed(seed());
    let (mut expected, mut steps) = (Contents::from(NAMES.map(|name| (name, vec![]))), 0);
    for round in 0..60 {
        let acknowledged = steps + start_and_kill_writer(&pool, steps, &mut rng);
        (steps..acknowledged).for_each(|n| Step::nth(n).predict(&mut expected));
        steps = acknowledged;

        must_hold(fsck(&[Device::Path(pool.clone())]));
        // Read-only, so that it is the next writer who recovers the pool.
        let fs = Pmfs::options().read_only(true).open(&pool).unwrap();
        let found = Contents::from(NAMES.map(|name| (name, fs.read(name).unwrap())));
        if found != expected {
            Step::nth(steps).predict(&mut expected);
            steps += 1;
        }
        assert!(
            found == expected,
            "round {round}: not the state after step {acknowledged} or the next"
        );
    }
    assert!(steps > 1000);
}
