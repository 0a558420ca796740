//! SQLite in a pool. `scripts/sqlite-builds` runs these from an outside crate, on a SQLite built
//! with batch-atomic writes and on one built without.

#![allow(clippy::unwrap_used)]

mod bank;
mod commits;
mod connections;
mod files;
mod power_cuts;
mod stock;

use pmfs::Pmfs;
use pmfs::sqlite::Vfs;
use pmfs::sqlite::rusqlite::{self, Connection, ErrorCode, types::FromSql};

/// A pool that leaves no file behind.
fn pool() -> (Pmfs, Vfs) {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let fs = Pmfs::create(dir.path().join("pool"), 48 << 20).unwrap();
    let vfs = Vfs::register(&fs).unwrap();
    (fs, vfs)
}

fn query<T: FromSql>(db: &Connection, sql: &str) -> T {
    db.query_row(sql, [], |row| row.get(0)).unwrap()
}

#[track_caller]
fn code<T: std::fmt::Debug>(outcome: rusqlite::Result<T>) -> ErrorCode {
    outcome.unwrap_err().sqlite_error_code().unwrap()
}

/// SQL that adds `count` rows of 1000 bytes to the table `t`.
fn bulk_insert(count: u32) -> String {
    format!(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
         INSERT INTO t SELECT randomblob(1000) FROM n;"
    )
}
