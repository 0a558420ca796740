//! A workload whose every commit changes several pages and keeps one total.

use pmfs::sqlite::rusqlite::{Connection, Result};

const ACCOUNTS: i64 = 12;

/// Wide rows spread the accounts over several pages.
pub fn create(db: &Connection) -> Result<()> {
    db.execute_batch(&format!(
        "BEGIN;
         CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER, notes BLOB);
         CREATE TABLE transfers (amount INTEGER, receipt BLOB);
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ACCOUNTS})
         INSERT INTO accounts SELECT i, 100, zeroblob(1500) FROM n;
         COMMIT;"
    ))
}

pub fn transfer(db: &Connection, n: i64) -> Result<()> {
    let (from, to, amount) = (n % ACCOUNTS + 1, (n * 5 + 7) % ACCOUNTS + 1, n % 9 + 1);
    db.execute_batch(&format!(
        "BEGIN IMMEDIATE;
         UPDATE accounts SET balance = balance - {amount} WHERE id = {from};
         INSERT INTO transfers VALUES ({amount}, zeroblob(1500));
         UPDATE accounts SET balance = balance + {amount} WHERE id = {to};
         COMMIT;"
    ))
}

/// Asserts that the database is sound and the money is all there. Returns the number of transfers.
pub fn audit(db: &Connection) -> Result<i64> {
    assert_eq!(db.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0))?, "ok");
    let sql = "SELECT sum(balance), (SELECT count(*) FROM transfers) FROM accounts";
    let (total, transfers): (i64, i64) = db.query_row(sql, [], |row| row.try_into())?;
    assert_eq!(total, 100 * ACCOUNTS);
    Ok(transfers)
}
