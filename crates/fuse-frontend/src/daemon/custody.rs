//! The keeper, as a server sees it: the vault of the ledger, and what outlives the pool's process.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

use parking_lot::Mutex;
use pmfs::server::ledger::{Deposit, Ledger, Shelf, Vault, ticket};
use pmfs_core::{Device, Escaped, Keeper, Legacy, Node, Receipt};
use serde::de::DeserializeOwned;

use super::wire::{self, Message, Order, Place, Turn};

pub struct KeeperLink {
    socket: Mutex<UnixStream>,
    inherited: Mutex<HashMap<u8, Vec<Deposit>>>,
}

impl KeeperLink {
    pub fn new(socket: UnixStream) -> &'static Self {
        Box::leak(Box::new(Self { socket: socket.into(), inherited: Mutex::default() }))
    }

    pub fn as_raw_fd(&self) -> RawFd {
        self.socket.lock().as_raw_fd()
    }

    pub fn order(&self) -> io::Result<Order> {
        Ok(wire::receive(&self.socket.lock(), || Ok(()))?.0)
    }

    /// Returns when the predecessor has gone.
    pub fn wait_for_turn(&self) -> io::Result<Turn> {
        let turn: Turn = self.ask(&Message::Ready, &[])?;
        for _ in 0..turn.deposits {
            let received = wire::receive::<(Place, _)>(&self.socket.lock(), || Ok(()))?;
            let (((shelf, key), bytes), files) = received;
            self.inherited.lock().entry(shelf).or_default().push(Deposit { key, bytes, files });
        }
        Ok(turn)
    }

    pub fn ask<T: DeserializeOwned>(
        &self,
        message: &Message,
        files: &[BorrowedFd],
    ) -> io::Result<T> {
        let socket = self.socket.lock();
        wire::send(&socket, message, files)?;
        Ok(wire::receive(&socket, || Ok(()))?.0)
    }

    /// Waits to be killed, and drops nothing. No other thread reaches the keeper from now on.
    pub fn leave(&self, last_words: &Message) -> ! {
        let socket = self.socket.lock();
        _ = wire::send(&socket, last_words, &[])
            .and_then(|()| wire::receive::<()>(&socket, || Ok(())));
        std::process::exit(0)
    }
}

impl Vault for KeeperLink {
    fn put(&self, shelf: Shelf, key: u64, bytes: &[u8], files: &[BorrowedFd]) -> io::Result<()> {
        let place = (shelf as u8, key);
        let put = Message::Put { place, bytes: bytes.to_vec(), files: files.len() };
        if self.ask(&put, files)? {
            Ok(())
        } else {
            Err(io::Error::from_raw_os_error(libc::EMFILE))
        }
    }

    fn remove(&self, shelf: Shelf, key: u64) {
        // It fails only if the keeper has gone, and this process is then killed.
        _ = self.ask::<()>(&Message::Remove { place: (shelf as u8, key) }, &[]);
    }

    fn inherit(&self, shelf: Shelf) -> Vec<Deposit> {
        self.inherited.lock().remove(&(shelf as u8)).unwrap_or_default()
    }
}

pub struct PoolKeeper {
    ledger: &'static Ledger,
    /// What the predecessor had open.
    pub devices: Option<Vec<Device>>,
    legacy: Mutex<Option<Legacy>>,
    pinned_by_clients: HashSet<u64>,
    /// What a successor will open, and the files that those paths have led to.
    held: Mutex<Vec<(PathBuf, Option<FileId>)>>,
}

type FileId = (u64, u64);

/// A device may get a new node, which is as good as the old.
fn file_at(path: &Path) -> Option<FileId> {
    let found = path.metadata().ok()?;
    Some(if found.is_file() { (found.dev(), found.ino()) } else { (found.rdev(), 0) })
}

impl PoolKeeper {
    pub fn new(ledger: &'static Ledger) -> Self {
        let records = ledger.vault.inherit(Shelf::Pool).into_iter();
        let records = records.map(|deposit| (deposit.key, deposit.bytes)).collect();
        let held = ledger.vault.inherit(Shelf::Devices).pop();
        let device = |path: &[u8]| Device::Path(std::ffi::OsString::from_vec(path.into()).into());
        let devices =
            held.as_ref().map(|held| held.bytes.split(|&it| it == 0).map(device).collect());
        let locks = held.map(|held| held.files.into_iter().map(File::from).collect());
        let legacy = locks.map(|locks| Legacy { locks, records }).into();
        let pinned_by_clients = ledger.pinned_by_clients();
        Self { ledger, devices, legacy, pinned_by_clients, held: Mutex::default() }
    }

    /// Fails if a successor would not find the pool.
    pub fn require_paths(&self) -> io::Result<()> {
        let held = self.held.lock();
        let Some((path, _)) = held.iter().find(|(path, file)| file_at(path) != *file) else {
            return Ok(());
        };
        let shown = Escaped(path.as_os_str().as_bytes());
        Err(io::Error::other(format!("{shown} has been moved or removed; put it back first")))
    }
}

impl Keeper for PoolKeeper {
    fn committing(&self, receipt: Receipt) {
        ticket::committing(receipt);
    }

    fn buffering(&self, node: Node, appended: Option<Range<u64>>) {
        self.ledger.unsynced.add(node);
        appended.into_iter().for_each(|bytes| ticket::appending(node.ino, bytes));
    }

    fn drained(&self, ino: u64) {
        self.ledger.unsynced.remove(ino);
    }

    fn keep(&self, key: u64, record: Option<&[u8]>) -> pmfs_core::Result<()> {
        match record {
            Some(bytes) => self.ledger.vault.put(Shelf::Pool, key, bytes, &[])?,
            None => self.ledger.vault.remove(Shelf::Pool, key),
        }
        Ok(())
    }

    fn hold(&self, paths: &[PathBuf], files: &[&File]) -> pmfs_core::Result<()> {
        // A successor has another working directory.
        let paths = paths.iter().map(std::path::absolute).collect::<io::Result<Vec<_>>>()?;
        *self.held.lock() = paths.iter().map(|path| (path.clone(), file_at(path))).collect();
        let paths: Vec<_> = paths.iter().map(|path| path.as_os_str().as_bytes()).collect();
        let files: Vec<_> = files.iter().map(AsFd::as_fd).collect();
        Ok(self.ledger.vault.put(Shelf::Devices, 0, &paths.join(&0), &files)?)
    }

    fn legacy(&self) -> Option<Legacy> {
        self.legacy.lock().take()
    }

    fn is_pinned(&self, ino: u64) -> bool {
        self.ledger.inodes.get(ino).load(Relaxed) != 0 || self.pinned_by_clients.contains(&ino)
    }

    fn settle(&self, took_effect: &dyn Fn(Receipt) -> bool) {
        self.ledger.tickets.settle(took_effect);
    }
}

impl fmt::Debug for PoolKeeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolKeeper").finish_non_exhaustive()
    }
}
