//! Moves money between two files and records it in a third. A crash keeps all three in step.

use std::io::{self, ErrorKind};

use pmfs::{Pmfs, Transaction};

fn main() -> io::Result<()> {
    let path = format!("/dev/shm/transaction-{}.pmfs", std::process::id());
    let fs = Pmfs::create(&path, 64 << 20)?;
    std::fs::remove_file(&path)?; // The pool lasts only as long as this example.

    fs.transaction(|tx| {
        tx.create_dir("/accounts")?;
        tx.write("/accounts/savings", "100")?;
        tx.write("/accounts/rent", "0")?;
        tx.create_new_file("/ledger")
    })?;

    transfer(&fs, "savings", "rent", 70)?;
    // This one has credited the rent by the time it fails, and that is undone.
    let refused = transfer(&fs, "savings", "rent", 70);
    println!("second transfer: {refused:?}");

    assert_eq!(fs.read("/accounts/savings")?, b"30");
    assert_eq!(fs.read("/accounts/rent")?, b"70");
    print!("{}", fs.read_to_string("/ledger")?);
    Ok(())
}

fn transfer(fs: &Pmfs, from: &str, to: &str, amount: i64) -> io::Result<()> {
    fs.transaction(|tx| {
        adjust(tx, to, amount)?;
        adjust(tx, from, -amount)?;
        tx.append("/ledger", format!("{amount} from {from} to {to}\n").as_bytes())
    })
}

fn adjust(tx: &Transaction<'_>, account: &str, change: i64) -> io::Result<()> {
    let path = format!("/accounts/{account}");
    let balance: i64 = tx.read_to_string(&path)?.parse().map_err(|_| ErrorKind::InvalidData)?;
    if balance + change < 0 {
        return Err(io::Error::other(format!("{account} holds only {balance}")));
    }
    tx.write(&path, (balance + change).to_string())
}
