//! A SQLite database that the library's VFS and a stock SQLite on the embedded mount both want.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use pmfs::Pmfs;
use pmfs::sqlite::Vfs;
use pmfs::sqlite::rusqlite::{Connection, ErrorCode, OpenFlags, Result};
use pmfs_core::OpenOptions;
use pmfs_fuse::{MountOptions, mount};

use crate::rig::{self, PATIENCE, Rig, errno, wait_until};

const MODES: [&str; 2] = ["DELETE", "WAL"];
const INSERT: &str = "INSERT INTO t VALUES (randomblob(3000))";
const COUNT: &str = "SELECT count(*) FROM t";

macro_rules! require_sqlite3 {
    () => {
        require!(fuse);
        require!(rig::has_program("sqlite3"), "the sqlite3 program")
    };
}

/// A pool with `/a.db`, which has one row and is closed.
fn database(mode: &str) -> (Rig, Pmfs, Vfs) {
    let rig = Rig::formatted();
    let fs = rig.embed(OpenOptions::default());
    let vfs = Vfs::register(&fs).unwrap();
    let setup = format!("PRAGMA journal_mode={mode}; CREATE TABLE t (x); {INSERT}");
    vfs.open("/a.db").unwrap().execute_batch(&setup).unwrap();
    (rig, fs, vfs)
}

fn impatient(opened: Result<Connection>) -> Connection {
    let db = opened.unwrap();
    db.busy_timeout(Duration::ZERO).unwrap();
    db
}

fn count(db: &Connection) -> Result<i64> {
    db.query_row(COUNT, [], |row| row.get(0))
}

#[track_caller]
fn assert_busy<T: std::fmt::Debug>(outcome: Result<T>) {
    assert_eq!(outcome.unwrap_err().sqlite_error_code(), Some(ErrorCode::DatabaseBusy));
}

/// What the `sqlite3` program says, whether it succeeds or not.
fn sqlite3(rig: &Rig, database: &str, sql: &str) -> String {
    rig.sh(&format!("sqlite3 -init /dev/null '{database}' '{sql}' 2>&1 || true"))
}

#[track_caller]
fn assert_locked_out(rig: &Rig) {
    for sql in [INSERT, COUNT] {
        let said = sqlite3(rig, "mnt/a.db", sql);
        assert!(said.contains("database is locked"), "{sql}: {said}");
    }
}

#[test]
fn another_process_is_locked_out_until_the_vfs_closes_and_then_sees_every_row() {
    require_sqlite3!();
    for (mode, mount_first) in MODES.into_iter().flat_map(|mode| [(mode, true), (mode, false)]) {
        let (rig, fs, vfs) = database(mode);
        let early = mount_first.then(|| mount(&fs, &rig.root).unwrap());
        let db = vfs.open("/a.db").unwrap();
        db.execute_batch(INSERT).unwrap();
        let _mount = early.unwrap_or_else(|| mount(&fs, &rig.root).unwrap());
        assert_locked_out(&rig);

        rig.sh("cp mnt/a.db copy; grep -q 'SQLite format' mnt/a.db");
        assert!(fs::read(rig.dir.path().join("copy")).unwrap() == fs.read("/a.db").unwrap());
        db.execute_batch(INSERT).unwrap();
        drop(db);
        assert_eq!(sqlite3(&rig, "mnt/a.db", &format!("{INSERT}; {COUNT}")), "4\n");
        assert_eq!(count(&vfs.open("/a.db").unwrap()).unwrap(), 4);
    }
}

#[test]
fn the_vfs_waits_for_another_process_and_then_sees_its_rows() {
    require_sqlite3!();
    for mode in MODES {
        let (rig, fs, vfs) = database(mode);
        let _mount = mount(&fs, &rig.root).unwrap();
        let mut stock = Command::new("sqlite3")
            .args(["-init", "/dev/null"])
            .arg(rig.path("a.db"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut input = stock.stdin.take().unwrap();
        let mut output = BufReader::new(stock.stdout.take().unwrap()).lines();
        writeln!(input, "BEGIN IMMEDIATE; {INSERT}; {COUNT};").unwrap();
        assert_eq!(output.next().unwrap().unwrap(), "2");
        let db = impatient(vfs.open("/a.db"));
        assert_busy(count(&db));
        assert_busy(db.execute_batch(INSERT));

        writeln!(input, "COMMIT; {COUNT};").unwrap();
        assert_eq!(output.next().unwrap().unwrap(), "2");
        // In WAL mode the row is now only in the log.
        stock.kill().unwrap();
        stock.wait().unwrap();
        assert_eq!(count(&db).unwrap(), 2);
    }
}

#[test]
fn a_refused_claim_leaves_the_locks_of_this_process_alone() {
    require_sqlite3!();
    let (rig, fs, vfs) = database("DELETE");
    let _mount = mount(&fs, &rig.root).unwrap();
    let stock = impatient(Connection::open(rig.path("a.db")));
    stock.execute_batch(&format!("BEGIN IMMEDIATE; {INSERT}")).unwrap();
    let db = impatient(vfs.open("/a.db"));
    // Closing a descriptor of the file would drop this process's locks, and let the second in.
    assert_busy(count(&db));
    assert_busy(db.execute_batch(INSERT));
    assert!(sqlite3(&rig, "mnt/a.db", INSERT).contains("database is locked"));
    stock.execute_batch("COMMIT").unwrap();
    assert_eq!(count(&db).unwrap(), 2);
}

#[test]
fn an_idle_connection_on_the_mount_never_reads_what_the_kernel_had_cached() {
    require!(fuse);
    let (rig, fs, vfs) = database("DELETE");
    let _mount = mount(&fs, &rig.root).unwrap();
    let stock = impatient(Connection::open(rig.path("a.db")));
    for rows in 1..50 {
        assert_eq!(count(&stock).unwrap(), rows);
        let db = impatient(vfs.open("/a.db"));
        db.execute_batch(INSERT).unwrap();
        assert_busy(count(&stock));
    }
}

#[test]
fn no_committed_row_is_lost_while_both_sides_race_and_the_mount_comes_and_goes() {
    require_sqlite3!();
    for mode in MODES {
        let (rig, fs, vfs) = database(mode);
        let mut committed = 1;
        for _ in 0..4 {
            let done = AtomicBool::new(false);
            let outside = || {
                let start = Instant::now();
                let mut commits = 0;
                while !done.load(SeqCst) || commits == 0 {
                    assert!(start.elapsed() < PATIENCE, "the race does not end");
                    let uri = "file:mnt/a.db?mode=rw";
                    commits += i64::from(sqlite3(&rig, uri, INSERT).is_empty());
                }
                commits
            };
            let mut early = Some(vfs.open("/a.db").unwrap());
            assert_eq!(count(early.as_ref().unwrap()).unwrap(), committed);
            thread::scope(|scope| {
                let outside = scope.spawn(outside);
                let _mount = mount(&fs, &rig.root).unwrap();
                for _ in 0..20 {
                    let db = early.take().unwrap_or_else(|| vfs.open("/a.db").unwrap());
                    db.busy_timeout(PATIENCE).unwrap();
                    for _ in 0..5 {
                        committed += i64::from(db.execute_batch(INSERT).is_ok());
                        thread::sleep(Duration::from_millis(1));
                    }
                    drop(db);
                    thread::sleep(Duration::from_millis(3));
                }
                done.store(true, SeqCst);
                committed += outside.join().unwrap();
            });
        }
        let db = vfs.open("/a.db").unwrap();
        assert!(committed > 400);
        assert_eq!(count(&db).unwrap(), committed);
        let verdict = db.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0));
        assert_eq!(verdict.unwrap(), "ok");
    }
}

#[test]
fn a_read_only_mount_and_the_vfs_take_turns_at_opening() {
    require!(fuse);
    let (rig, fs, vfs) = database("DELETE");
    let _mount = MountOptions::new().read_only(true).mount(&fs, &rig.root).unwrap();
    let read = || Connection::open_with_flags(rig.path("a.db"), OpenFlags::SQLITE_OPEN_READ_ONLY);
    let stock = read().unwrap();
    assert_eq!(count(&stock).unwrap(), 1);
    let db = impatient(vfs.open("/a.db"));
    assert_busy(db.execute_batch(INSERT));

    drop(stock);
    db.busy_timeout(PATIENCE).unwrap();
    db.execute_batch(INSERT).unwrap();
    assert_eq!(errno(fs::File::open(rig.path("a.db"))), libc::EBUSY);
    drop(db);
    assert_eq!(count(&read().unwrap()).unwrap(), 2);
}

#[test]
fn a_database_is_guarded_under_every_name() {
    require_sqlite3!();
    let (rig, fs, vfs) = database("DELETE");
    fs.hard_link("/a.db", "/link.db").unwrap();
    let db = vfs.open("/link.db").unwrap();
    db.execute_batch(INSERT).unwrap();
    let first = mount(&fs, &rig.root).unwrap();
    assert_locked_out(&rig);
    first.unmount().unwrap();

    // The name that the VFS knows now leads to another file.
    fs.remove_file("/link.db").unwrap();
    fs.write("/link.db", b"").unwrap();
    let _second = mount(&fs, &rig.root).unwrap();
    assert_locked_out(&rig);
    assert_eq!(sqlite3(&rig, "mnt/link.db", "CREATE TABLE t (x)"), "");
}

#[test]
fn a_connection_closed_inside_a_transaction_lets_the_mount_in_afterwards() {
    require_sqlite3!();
    let (rig, fs, vfs) = database("DELETE");
    let _mount = mount(&fs, &rig.root).unwrap();
    let mut db = vfs.open("/a.db").ok();
    db.as_ref().unwrap().execute_batch(INSERT).unwrap();
    fs.transaction(|tx| tx.write("/note", b"").map(|()| drop(db.take()))).unwrap();
    wait_until("the lock is gone", || sqlite3(&rig, "mnt/a.db", COUNT) == "2\n");
}

#[test]
fn a_snapshot_of_a_live_database_is_read_through_the_mount_as_the_manual_says() {
    require_sqlite3!();
    for (mode, locking) in [("DELETE", "NORMAL"), ("WAL", "NORMAL"), ("WAL", "EXCLUSIVE")] {
        for read_only in [false, true] {
            let (rig, fs, vfs) = database(mode);
            let _mount = MountOptions::new().read_only(read_only).mount(&fs, &rig.root).unwrap();
            let db = vfs.open("/a.db").unwrap();
            db.execute_batch(&format!("PRAGMA locking_mode={locking}; {INSERT}")).unwrap();
            db.execute_batch(&format!("BEGIN; {INSERT}")).unwrap();
            fs.create_snapshot("live").unwrap();
            db.execute_batch("COMMIT").unwrap();

            let also_reading = vfs.open("/.snapshots/live/a.db").unwrap();
            assert_eq!(count(&also_reading).unwrap(), 2);
            assert_eq!(sqlite3(&rig, "mnt/.snapshots/live/a.db", COUNT), "2\n", "{mode} {locking}");

            drop(db);
            fs.create_snapshot("closed").unwrap();
            assert_eq!(rig.sh("ls mnt/.snapshots/closed"), "a.db\n");
            let uri = "file:mnt/.snapshots/closed/a.db?immutable=1";
            assert_eq!(sqlite3(&rig, uri, COUNT), "3\n");
        }
    }
}

#[test]
fn a_program_that_guards_a_database_can_be_killed() {
    const POOL_DIR: &str = "PMFS_TEST_VICTIM";
    require!(fuse);
    if let Some(dir) = std::env::var_os(POOL_DIR) {
        std::env::set_current_dir(dir).unwrap();
        let fs = Pmfs::open("pool").unwrap();
        let vfs = Vfs::register(&fs).unwrap();
        let _mount = mount(&fs, "mnt").unwrap();
        let held = vfs.open("/a.db").unwrap();
        held.execute_batch(INSERT).unwrap();
        println!("\nready");
        // The signal may come while a lock is being taken or given up.
        loop {
            vfs.open("/b.db").unwrap().execute_batch("PRAGMA user_version").unwrap();
        }
    }
    let (rig, ..) = database("WAL");
    for round in 0..5 {
        let mut victim = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env(POOL_DIR, rig.dir.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "ready"));
        thread::sleep(Duration::from_millis(round));
        victim.kill().unwrap();
        wait_until("it has died", || victim.try_wait().unwrap().is_some());
        assert_eq!(victim.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
    let vfs = Vfs::register(&rig.embed(OpenOptions::default())).unwrap();
    assert_eq!(count(&vfs.open("/a.db").unwrap()).unwrap(), 6);
}
