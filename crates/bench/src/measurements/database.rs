//! Commits: SQLite's, and the library's own transactions.

use super::Measurement;
use crate::harness::contender::Contender;
use crate::harness::rounds::compare;
use crate::harness::worker::Worker;
use crate::peers::stage::{PMFS, Stage};
use crate::results::Series;
use crate::run::Unavailable;
use crate::workloads::blocks::Access::Write;
use crate::workloads::blocks::Order::Random;
use crate::workloads::blocks::{BlockFiles, name_of};
use crate::workloads::content::{Buffer, PAGE};
use anyhow::{Result, ensure};
use pmfs::sqlite::Vfs;
use pmfs::sqlite::rusqlite::{Connection, Statement};
use pmfs::{File, OpenOptions, Pmfs};
use std::os::unix::fs::FileExt;

const ROWS: i64 = 10_000;

pub fn group() -> Vec<Measurement> {
    vec![
        Measurement::new("database/sqlite", "A prepared, durable update of one SQLite row", sqlite),
        Measurement::new(
            "database/transaction",
            "4 KiB to each of two files, atomically",
            transaction,
        ),
    ]
}

fn sqlite(stage: &Stage) -> Result<Vec<Series>> {
    let (pool, tmpfs) = (stage.library(PMFS, stage.setup())?, stage.tmpfs()?);
    let vfs = Vfs::register(pool.fs()?)?;
    let databases = [
        (PMFS, "delete", vfs.open("/batch.db")?),
        ("journal on tmpfs", "delete", Connection::open(tmpfs.path()?.join("journal.db"))?),
        ("WAL on tmpfs", "wal", Connection::open(tmpfs.path()?.join("wal.db"))?),
    ];
    let contenders = databases.iter().map(|(name, journal_mode, database)| {
        Ok(Contender::solo(name, Updater::new(database, journal_mode)?))
    });
    let contenders = contenders.collect::<Result<_>>()?;
    let reason = "it needs a build with LIBSQLITE3_FLAGS=-DSQLITE_ENABLE_BATCH_ATOMIC_WRITE";
    ensure!(vfs.is_batching(), Unavailable(reason.into()));

    let series = compare(stage.pace.times(2.0), contenders)?;
    for (name, _, database) in &databases {
        let verdict: String = database.query_row("PRAGMA integrity_check", [], |row| row.get(0))?;
        ensure!(verdict == "ok", "the database of {name} is damaged: {verdict}");
    }
    Ok(series)
}

struct Updater<'a> {
    update: Statement<'a>,
    select: Statement<'a>,
    rng: fastrand::Rng,
    row: i64,
    value: i64,
}

impl<'a> Updater<'a> {
    fn new(database: &'a Connection, journal_mode: &str) -> Result<Self> {
        let mode: String =
            database
                .pragma_update_and_check(None, "journal_mode", journal_mode, |row| row.get(0))?;
        ensure!(mode == journal_mode, "SQLite refused journal_mode={journal_mode}");
        database.execute_batch(&format!(
            "PRAGMA synchronous = FULL;
             CREATE TABLE account (id INTEGER PRIMARY KEY, value INTEGER, filler BLOB);
             WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ROWS})
             INSERT INTO account SELECT i, 1 << 40, zeroblob(100) FROM n;"
        ))?;
        Ok(Updater {
            update: database.prepare("UPDATE account SET value = ?1 WHERE id = ?2")?,
            select: database.prepare("SELECT value FROM account WHERE id = ?1")?,
            rng: fastrand::Rng::with_seed(0),
            row: 0,
            // Large from the start, so that a row never grows.
            value: 1 << 40,
        })
    }
}

impl Worker for Updater<'_> {
    fn step(&mut self) -> Result<()> {
        (self.row, self.value) = (self.rng.i64(1..=ROWS), self.value + 1);
        ensure!(self.update.execute((self.value, self.row))? == 1, "the update found no row");
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let found: i64 = self.select.query_row([self.row], |row| row.get(0))?;
        ensure!(found == self.value, "the update of row {} does not read back", self.row);
        Ok(())
    }
}

fn transaction(stage: &Stage) -> Result<Vec<Series>> {
    let pool = stage.library(PMFS, stage.setup())?;
    let (fs, total) = (pool.fs()?, stage.scale.working_set);
    let files = BlockFiles::on(&pool, Write(Random), 2, total)?;
    let open = |index| OpenOptions::new().read(true).write(true).open(fs, name_of(index));
    let pair = PairWriter {
        fs,
        files: [open(0)?, open(1)?],
        offsets: [0; 2],
        pages: total / 2 / PAGE as u64,
        data: Buffer::new(PAGE),
        rng: fastrand::Rng::with_seed(0),
    };
    let single = files.over_all_files(Write(Random), PAGE)?.named("one write");
    compare(
        stage.pace,
        vec![Contender::solo("two-file transaction", pair).moving(2 * PAGE), single],
    )
}

struct PairWriter<'a> {
    fs: &'a Pmfs,
    files: [File; 2],
    offsets: [u64; 2],
    pages: u64,
    data: Buffer,
    rng: fastrand::Rng,
}

impl Worker for PairWriter<'_> {
    fn prepare(&mut self) -> Result<u64> {
        self.rng.fill(&mut self.data);
        Ok(u64::MAX)
    }

    fn step(&mut self) -> Result<()> {
        self.offsets = self.offsets.map(|_| self.rng.u64(..self.pages) * PAGE as u64);
        Ok(self.fs.transaction(|tx| {
            tx.write_all_at(&self.files[0], &self.data, self.offsets[0])?;
            tx.write_all_at(&self.files[1], &self.data, self.offsets[1])
        })?)
    }

    fn check(&mut self) -> Result<()> {
        let mut found = [0; PAGE];
        for (file, offset) in self.files.iter().zip(self.offsets) {
            file.read_exact_at(&mut found, offset)?;
            ensure!(found == *self.data, "the write at {offset} does not read back");
        }
        Ok(())
    }
}
