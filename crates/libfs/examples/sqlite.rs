//! Keeps a SQLite database in a pool: `cargo run --example sqlite --features sqlite`.

use pmfs::Pmfs;
use pmfs::sqlite::Vfs;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = format!("/dev/shm/sqlite-{}.pmfs", std::process::id());
    let fs = Pmfs::create(&path, 64 << 20)?;
    std::fs::remove_file(&path)?; // The pool lasts only as long as this example.

    let vfs = Vfs::register(&fs)?;
    let db = vfs.open("/readings.db")?;
    if !vfs.is_batching() {
        eprintln!(
            "build with LIBSQLITE3_FLAGS=-DSQLITE_ENABLE_BATCH_ATOMIC_WRITE to skip the journal"
        );
    }

    db.execute_batch("CREATE TABLE readings (id INTEGER PRIMARY KEY, value INTEGER)")?;
    let before = vfs.counters();
    let mut insert = db.prepare("INSERT INTO readings (value) VALUES (?)")?;
    for value in 1..=1000 {
        insert.execute([value])?; // Each is a durable commit of its own.
    }

    let sum: i64 = db.query_row("SELECT sum(value) FROM readings", [], |row| row.get(0))?;
    assert_eq!(sum, 500_500);
    println!(
        "1000 commits, {} journal writes",
        vfs.counters().journal_writes - before.journal_writes
    );
    Ok(())
}
