//! When commits need no journal, and that they are right when they do.

use std::io::Write;

use pmfs::sqlite::Vfs;
use pmfs::sqlite::rusqlite::{Connection, ErrorCode};
use pmfs::{Emulation, Pmfs};

use crate::{bulk_insert, code, pool, query};

#[test]
fn the_vfs_tells_whether_this_build_batches() {
    let asked_for =
        option_env!("LIBSQLITE3_FLAGS").is_some_and(|flags| flags.contains("BATCH_ATOMIC_WRITE"));
    assert_eq!(pool().1.is_batching(), asked_for);
}

#[track_caller]
fn assert_commits_as_built(vfs: &Vfs, db: &Connection) {
    let before = vfs.counters();
    (0..100).for_each(|_| db.execute_batch(&bulk_insert(1)).unwrap());
    let batches = vfs.counters().batch_commits - before.batch_commits;
    let journal_writes = vfs.counters().journal_writes - before.journal_writes;
    if vfs.is_batching() {
        assert_eq!((batches, journal_writes), (100, 0));
    } else {
        assert!(
            batches == 0 && journal_writes >= 200,
            "{batches} batches, {journal_writes} journal writes"
        );
    }
    assert_eq!(query::<String>(db, "PRAGMA integrity_check"), "ok");
}

#[test]
fn a_batched_commit_writes_no_journal_whatever_was_set_on_the_empty_database() {
    let settings = [
        "",
        "PRAGMA locking_mode=EXCLUSIVE",
        "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=PERSIST",
        "PRAGMA journal_mode=TRUNCATE",
        "PRAGMA journal_mode=OFF",
        "PRAGMA synchronous=OFF",
        "PRAGMA page_size=512; PRAGMA auto_vacuum=FULL",
        "PRAGMA page_size=65536",
    ];
    let (_fs, vfs) = pool();
    for (n, setting) in settings.iter().enumerate() {
        println!("{setting}");
        let db = vfs.open(format!("/{n}.db")).unwrap();
        db.execute_batch(&format!("{setting}; CREATE TABLE t (x)")).unwrap();
        assert_commits_as_built(&vfs, &db);
        db.execute_batch("DELETE FROM t WHERE rowid > 10").unwrap();
        drop(db);
        assert_eq!(
            query::<i64>(&vfs.open(format!("/{n}.db")).unwrap(), "SELECT count(*) FROM t"),
            10
        );
    }
}

#[test]
fn asking_for_a_journal_mode_that_tears_commits_reports_the_one_that_stays() {
    let (_fs, vfs) = pool();
    let db = vfs.open("/a.db").unwrap();
    db.execute_batch("ATTACH '/b.db' AS b").unwrap();
    for kept in ["delete", "truncate", "wal"] {
        assert_eq!(query::<String>(&db, &format!("PRAGMA journal_mode={kept}")), kept);
        for pragma in ["journal_mode=OFF", "Journal_Mode('o')", "b.journal_mode=mem"] {
            assert_eq!(query::<String>(&db, &format!("PRAGMA {pragma}")), kept, "{pragma}");
        }
    }
}

#[test]
fn a_commit_with_neither_journal_nor_batch_is_refused_before_it_writes() {
    let (fs, vfs) = pool();
    // The pragma is shown only to the main database's file, and this one has none.
    let db = vfs.open(":memory:").unwrap();
    db.execute_batch("ATTACH '/a.db' AS a; CREATE TABLE a.t (x); PRAGMA journal_mode=OFF").unwrap();
    let before = fs.read("/a.db").unwrap();
    assert_eq!(code(db.execute_batch(&bulk_insert(20))), ErrorCode::SystemIoFailure);
    assert!(fs.read("/a.db").unwrap() == before);

    db.execute_batch(&format!("PRAGMA journal_mode=DELETE; {}", bulk_insert(20))).unwrap();
    db.execute_batch("VACUUM a INTO '/copy.db'").unwrap();
    assert_eq!(query::<i64>(&vfs.open("/copy.db").unwrap(), "SELECT count(*) FROM t"), 20);
}

#[test]
fn changing_one_row_writes_little_more_than_its_page() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = dir.path().join("pool");
    Pmfs::create(&path, 32 << 20).unwrap();
    let fs = Pmfs::options().emulate(Emulation::default()).open(&path).unwrap();
    let vfs = Vfs::register(&fs).unwrap();
    let db = vfs.open("/a.db").unwrap();
    db.execute_batch("CREATE TABLE t AS SELECT 10 AS n").unwrap();
    let written = || fs.info().counters.emulated_bytes_written.unwrap();
    let before = written();
    (0..70).for_each(|_| db.execute_batch("UPDATE t SET n = n + 1").unwrap());
    let per_commit = (written() - before) / 70;
    assert_eq!(per_commit < 4096 * 3 / 2, vfs.is_batching(), "{per_commit} bytes");
    assert_eq!(query::<i64>(&vfs.open("/a.db").unwrap(), "SELECT n FROM t"), 80);
}

#[test]
fn a_spilled_cache_uses_the_journal_and_then_batching_resumes() {
    for mode in ["NORMAL", "EXCLUSIVE"] {
        let (_fs, vfs) = pool();
        let db = vfs.open("/a.db").unwrap();
        db.execute_batch(&format!(
            "PRAGMA locking_mode={mode}; PRAGMA cache_size=10; CREATE TABLE t (x)"
        ))
        .unwrap();
        let before = vfs.counters().journal_writes;
        db.execute_batch(&format!("BEGIN; {} ROLLBACK; {}", bulk_insert(500), bulk_insert(300)))
            .unwrap();
        assert!(vfs.counters().journal_writes > before);
        assert_eq!(query::<i64>(&db, "SELECT count(*) FROM t"), 300);
        assert_commits_as_built(&vfs, &db);
    }
}

#[test]
fn attach_vacuum_and_temporary_tables_stay_in_the_pool_and_leave_no_litter() {
    let (fs, vfs) = pool();
    let db = vfs.open("a.db").unwrap();
    drop(vfs);
    db.execute_batch(&format!(
        "CREATE TABLE t (x); ATTACH 'b.db' AS b; CREATE TABLE b.u (x);
         BEGIN; {} INSERT INTO u SELECT x FROM t; COMMIT;
         PRAGMA temp.cache_size=10; CREATE TEMP TABLE sorted AS SELECT x FROM t ORDER BY x;
         DELETE FROM t; VACUUM;",
        bulk_insert(500)
    ))
    .unwrap();
    assert_eq!(query::<i64>(&db, "SELECT count(*) FROM u WHERE x IN sorted"), 500);
    assert_eq!(query::<String>(&db, "PRAGMA integrity_check"), "ok");
    assert_eq!((fs.read_dir("/").unwrap().count(), fs.metadata("/a.db").unwrap().len()), (2, 8192));
}

#[test]
fn a_full_pool_is_sqlite_full_and_loses_no_commit() {
    for setting in ["journal_mode=DELETE", "journal_mode=WAL", "locking_mode=EXCLUSIVE"] {
        let (fs, vfs) = pool();
        let db = vfs.open("/a.db").unwrap();
        db.execute_batch(&format!("PRAGMA {setting}; CREATE TABLE t (x)")).unwrap();
        let mut ballast = fs.create_unnamed("/").unwrap();
        while fs.space().available_bytes > 1 << 20 {
            ballast.write_all(&[0; 1 << 18]).unwrap();
        }
        let attempts = std::iter::repeat_with(|| db.execute_batch(&bulk_insert(50)));
        let (commits, refusal) = (0..).zip(attempts).find(|(_, outcome)| outcome.is_err()).unwrap();
        assert_eq!(code(refusal), ErrorCode::DiskFull);
        assert_eq!(query::<i64>(&db, "SELECT count(*) FROM t"), 50 * commits);

        drop(ballast);
        db.execute_batch(&bulk_insert(50)).unwrap();
        assert_eq!(query::<String>(&db, "PRAGMA integrity_check"), "ok");
    }
}

#[test]
fn a_database_in_a_snapshot_can_be_read_but_not_changed() {
    for (mode, close_first) in [("DELETE", false), ("WAL", false), ("WAL", true)] {
        let (fs, vfs) = pool();
        let db = vfs.open("/a.db").unwrap();
        db.execute_batch(&format!(
            "PRAGMA journal_mode={mode}; CREATE TABLE t (x); {}",
            bulk_insert(5)
        ))
        .unwrap();
        let _still_open = (!close_first).then_some(db);
        fs.create_snapshot("s").unwrap();
        vfs.open("/a.db").unwrap().execute_batch("DELETE FROM t").unwrap();

        let past = vfs.open("/.snapshots/s/a.db").unwrap();
        assert_eq!(query::<i64>(&past, "SELECT count(*) FROM t"), 5);
        assert_eq!(code(past.execute_batch("DELETE FROM t")), ErrorCode::ReadOnly);
    }
}

#[test]
fn what_is_no_database_is_refused() {
    let (fs, vfs) = pool();
    fs.write("/text", "not a database, though long enough to be taken for one".repeat(9)).unwrap();
    fs.symlink("loop", "/loop").unwrap();
    for path in ["/", "/missing/a.db", "/text/a.db", "/loop", &"n".repeat(300)] {
        assert_eq!(code(vfs.open(path)), ErrorCode::CannotOpen, "{path}");
    }
    assert_eq!(
        code(vfs.open("/text").unwrap().execute_batch("CREATE TABLE t (x)")),
        ErrorCode::NotADatabase
    );
}
