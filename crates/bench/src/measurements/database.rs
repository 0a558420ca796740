//! Commits: SQLite's, and the library's own transactions.

use super::Measurement;
use crate::harness::contender::Contender;
use crate::harness::rounds::compare;
use crate::harness::worker::Worker;
use crate::peers::stage::{PMFS, Stage};
use crate::results::Series;
use crate::run::Unavailable;
use crate::workloads::blocks::Access::Write;
use crate::workloads::blocks::BlockFiles;
use crate::workloads::blocks::Order::Random;
use crate::workloads::content::PAGE;
use crate::workloads::pairs::{Form, PairWriter};
use anyhow::{Result, ensure};
use pmfs::sqlite::Vfs;
use pmfs::sqlite::rusqlite::{Connection, Statement};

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
    let pair = PairWriter::new(fs, 0, Form::Transaction)?;
    let single = files.over_all_files(Write(Random), PAGE)?.named("one write");
    compare(
        stage.pace,
        vec![Contender::solo("two-file transaction", pair).moving(2 * PAGE), single],
    )
}
