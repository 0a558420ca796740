//! Several connections, with SQLite's locking rules.

use std::thread;
use std::time::Duration;

use pmfs::Pmfs;
use pmfs::sqlite::Vfs;
use pmfs::sqlite::rusqlite::{Connection, ErrorCode::DatabaseBusy, OpenFlags};

use crate::{bank, code, pool, query};

fn impatient(vfs: &Vfs, path: &str) -> Connection {
    let db = vfs.open(path).unwrap();
    db.busy_timeout(Duration::ZERO).unwrap();
    db
}

#[test]
fn one_writer_waits_for_readers_and_keeps_new_ones_out() {
    let (fs, vfs) = pool();
    fs.symlink("a.db", "/alias").unwrap();
    let writer = impatient(&vfs, "/alias");
    let reader = impatient(&vfs, "/a.db");
    let latecomer = impatient(&Vfs::register(&fs).unwrap(), "a.db");
    writer.execute_batch("CREATE TABLE t (x); BEGIN; INSERT INTO t VALUES (1)").unwrap();
    assert_eq!(code(reader.execute_batch("BEGIN IMMEDIATE")), DatabaseBusy);
    reader.execute_batch("BEGIN").unwrap();
    assert_eq!(query::<i64>(&reader, "SELECT count(*) FROM t"), 0);

    assert_eq!(code(writer.execute_batch("COMMIT")), DatabaseBusy);
    assert_eq!(code(latecomer.execute_batch("DELETE FROM t")), DatabaseBusy);
    drop(reader);
    writer.execute_batch("COMMIT").unwrap();
    assert_eq!(query::<i64>(&latecomer, "SELECT count(*) FROM t"), 1);
}

#[test]
fn a_wal_reader_keeps_its_view_while_the_writer_goes_on() {
    let (fs, vfs) = pool();
    let (writer, reader) = (impatient(&vfs, "/a.db"), impatient(&vfs, "/a.db"));
    assert_eq!(query::<String>(&writer, "PRAGMA journal_mode=WAL"), "wal");
    bank::create(&writer).unwrap();
    reader.execute_batch("BEGIN").unwrap();
    assert_eq!(bank::audit(&reader).unwrap(), 0);
    // Enough frames for a second region of the index.
    (0..1200).for_each(|n| bank::transfer(&writer, n).unwrap());
    assert_eq!(
        query::<i64>(&writer, "PRAGMA wal_checkpoint(TRUNCATE)"),
        1,
        "the reader must block it"
    );
    assert_eq!(bank::audit(&reader).unwrap(), 0);

    reader.execute_batch("COMMIT").unwrap();
    assert_eq!(bank::audit(&reader).unwrap(), 1200);
    drop((writer, reader));
    assert_eq!(fs.read_dir("/").unwrap().count(), 1);
}

#[test]
fn threads_transfer_and_audit_at_once() {
    for mode in ["DELETE", "WAL"] {
        let (_fs, vfs) = pool();
        let db = vfs.open("/bank.db").unwrap();
        db.execute_batch(&format!("PRAGMA journal_mode={mode}")).unwrap();
        bank::create(&db).unwrap();
        let work = || {
            let db = vfs.open("/bank.db").unwrap();
            db.busy_timeout(Duration::from_secs(120)).unwrap();
            for n in 0..100 {
                bank::transfer(&db, n).unwrap();
                assert!(bank::audit(&db).unwrap() > n);
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
        assert_eq!(bank::audit(&db).unwrap(), 400);
    }
}

#[test]
fn a_database_replaced_while_a_connection_is_idle_is_noticed() {
    let (fs, vfs) = pool();
    let db = vfs.open("/bank.db").unwrap();
    bank::create(&db).unwrap();
    bank::transfer(&db, 0).unwrap();
    let backup = fs.read("/bank.db").unwrap();
    (1..5).for_each(|n| bank::transfer(&db, n).unwrap());
    fs.write("/bank.db", backup).unwrap();
    bank::transfer(&db, 4).unwrap();
    assert_eq!(bank::audit(&vfs.open("/bank.db").unwrap()).unwrap(), 2);
}

#[test]
fn the_pool_closes_with_its_last_connection() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = dir.path().join("pool");
    let vfs = Vfs::register(&Pmfs::create(&path, 32 << 20).unwrap()).unwrap();
    let name = vfs.name().to_owned();
    let by_name =
        || Connection::open_with_flags_and_vfs("/a.db", OpenFlags::default(), name.as_str());
    let db = by_name().unwrap();
    drop(vfs);
    bank::create(&db).unwrap();
    assert!(Pmfs::open(&path).is_err());
    drop(db);
    assert!(by_name().is_err());
    assert!(!Pmfs::open(&path).unwrap().info().recovered);
}
