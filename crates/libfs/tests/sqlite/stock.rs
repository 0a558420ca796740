//! Databases move between a pool and the `sqlite3` program.

use std::path::Path;
use std::process::Command;

use pmfs::Pmfs;

use crate::{bank, bulk_insert, pool, query};

/// Runs `sqlite3 a.db COMMANDS...` in `dir`; `None` where it is not installed.
fn sqlite3(dir: &Path, commands: &[&str]) -> Option<String> {
    let Ok(output) = Command::new("sqlite3")
        .current_dir(dir)
        .args(["-init", "/dev/null", "a.db"])
        .args(commands)
        .output()
    else {
        assert!(std::env::var_os("PMFS_REQUIRE_SQLITE3").is_none(), "sqlite3 is not installed");
        eprintln!("NOT RUN: sqlite3 is not installed");
        return None;
    };
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap())
}

fn copy_in(fs: &Pmfs, dir: &Path, names: [&str; 2]) {
    for name in names {
        fs.write(name, std::fs::read(dir.join(name)).unwrap()).unwrap();
    }
}

#[test]
fn a_database_copied_out_opens_in_stock_sqlite() {
    for mode in ["DELETE", "WAL"] {
        let ((fs, vfs), dir) = (pool(), tempfile::tempdir().unwrap());
        let db = vfs.open("/a.db").unwrap();
        db.execute_batch(&format!("PRAGMA journal_mode={mode}")).unwrap();
        bank::create(&db).unwrap();
        (0..30).for_each(|n| bank::transfer(&db, n).unwrap());
        for entry in fs.read_dir("/").unwrap().map(Result::unwrap) {
            std::fs::write(dir.path().join(entry.name()), fs.read(entry.path()).unwrap()).unwrap();
        }
        let Some(answer) =
            sqlite3(dir.path(), &["PRAGMA integrity_check", "SELECT count(*) FROM transfers"])
        else {
            return;
        };
        assert_eq!(answer, "ok\n30\n");
    }
}

#[test]
fn a_database_copied_in_with_its_wal_has_the_commits_that_are_only_there() {
    let ((fs, vfs), dir) = (pool(), tempfile::tempdir().unwrap());
    let commands = [
        "PRAGMA journal_mode=WAL; CREATE TABLE t (x)",
        &bulk_insert(40),
        ".shell cp a.db b.db; cp a.db-wal b.db-wal",
    ];
    let Some(_) = sqlite3(dir.path(), &commands) else { return };
    copy_in(&fs, dir.path(), ["b.db", "b.db-wal"]);
    assert_eq!(fs.metadata("/b.db").unwrap().len(), 4096);
    assert_eq!(query::<i64>(&vfs.open("/b.db").unwrap(), "SELECT count(*) FROM t"), 40);
}

#[test]
fn a_database_copied_in_with_a_hot_journal_is_rolled_back() {
    let ((fs, vfs), dir) = (pool(), tempfile::tempdir().unwrap());
    let commands = [
        "CREATE TABLE t (x); PRAGMA cache_size=10",
        &bulk_insert(400),
        "BEGIN; UPDATE t SET x = zeroblob(1001)",
        ".shell cp a.db b.db; cp a.db-journal b.db-journal",
        "ROLLBACK",
    ];
    let Some(_) = sqlite3(dir.path(), &commands) else { return };
    copy_in(&fs, dir.path(), ["b.db", "b.db-journal"]);
    let torn = fs.read("/b.db").unwrap();
    let db = vfs.open("/b.db").unwrap();
    assert_eq!(query::<i64>(&db, "SELECT sum(length(x)) FROM t"), 400_000);
    assert!(fs.read("/b.db").unwrap() != torn && !fs.exists("/b.db-journal").unwrap());
}
