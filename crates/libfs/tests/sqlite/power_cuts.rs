//! The bank keeps its total on every image that a power cut could leave.

use pmfs::sim::Simulation;
use pmfs::sqlite::Vfs;

use crate::{bank, query};

const TRANSFERS: i64 = 4;

/// The cuts start at the empty database, whose first commit always needs a journal.
fn cut_transfers(settings: &str) {
    let report = Simulation::new().samples(4).run(
        |fs, progress| {
            let db = Vfs::register(fs)?.open("/bank.db")?;
            db.execute_batch(settings)?;
            bank::create(&db)?;
            progress.acknowledge();
            for n in 0..TRANSFERS {
                bank::transfer(&db, n)?;
                progress.acknowledge();
            }
            Ok(())
        },
        |fs, acknowledged| {
            let db = Vfs::register(fs)?.open("/bank.db")?;
            let created = query::<i64>(&db, "SELECT count(*) FROM sqlite_schema") > 0;
            let commits = if created { 1 + bank::audit(&db)? as usize } else { 0 };
            assert!(
                (acknowledged..=acknowledged + 1).contains(&commits),
                "{commits} of {acknowledged} commits"
            );
            Ok(())
        },
    );
    let images = report.unwrap_or_else(|failure| panic!("{failure}")).images();
    println!("{images} crash images with {settings:?}");
    assert!(images > 100);
}

#[test]
fn with_the_defaults() {
    cut_transfers("");
}

#[test]
fn with_an_exclusive_lock_and_syncing_off() {
    cut_transfers("PRAGMA locking_mode=EXCLUSIVE; PRAGMA synchronous=OFF");
}

#[test]
fn with_a_cache_that_spills() {
    cut_transfers("PRAGMA cache_size=1; PRAGMA cache_spill=1");
}

#[test]
fn with_the_journal_turned_off() {
    cut_transfers("PRAGMA journal_mode=OFF");
}

#[test]
fn with_the_journal_in_memory_and_a_cache_that_spills() {
    cut_transfers("PRAGMA journal_mode=MEMORY; PRAGMA cache_size=1; PRAGMA cache_spill=1");
}

#[test]
fn with_a_wal_and_its_checkpoints() {
    cut_transfers("PRAGMA journal_mode=WAL; PRAGMA wal_autocheckpoint=12");
}

#[test]
fn across_two_attached_databases() {
    let open = |fs: &pmfs::Pmfs| {
        let db = Vfs::register(fs)?.open("/a.db")?;
        db.execute_batch("ATTACH '/b.db' AS b").map(|()| db)
    };
    let create = "CREATE TABLE here AS SELECT 100 AS n; CREATE TABLE b.there AS SELECT 0 AS n";
    let transfer = "BEGIN; UPDATE here SET n = n - 30; UPDATE there SET n = n + 30; COMMIT";
    let report = Simulation::new().samples(4).setup(|fs| Ok(open(fs)?.execute_batch(create)?)).run(
        |fs, _| Ok(open(fs)?.execute_batch(transfer)?),
        |fs, _| {
            assert_eq!(query::<i64>(&open(fs)?, "SELECT here.n + there.n FROM here, there"), 100);
            Ok(())
        },
    );
    assert!(report.unwrap_or_else(|failure| panic!("{failure}")).images() > 100);
}
