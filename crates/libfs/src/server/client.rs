//! A connected process, as the server knows it: who it is, and what it has open.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use pmfs_core::{Errno, Identity, Pool, Result, Stat};

use super::limits::{Budget, Charge, MAX_OPEN_FILES, Resource};
use crate::file::Opened;

/// The capabilities that matter to a file system, by their numbers.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "capabilities(7) has them")]
pub enum Capability {
    Chown = 0,
    OverrideModes = 1,
    ReadAnything = 2,
    OwnAnything = 3,
    KeepSetId = 4,
    SystemAdmin = 21,
    MakeDevices = 27,
    SetFileCapabilities = 31,
}

/// Who a thread is to the kernel's file systems.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// Its user and groups.
    pub identity: Identity,
    /// A bit for each that it has in the server's user namespace.
    pub capabilities: u64,
}

impl Credentials {
    /// With every capability.
    pub fn root() -> Self {
        Self { identity: Identity { uid: 0, gid: 0, groups: Vec::new() }, capabilities: u64::MAX }
    }

    /// Whether it has this one.
    #[inline]
    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities >> capability as u32 & 1 != 0
    }
}

/// What holds for every client of a mount.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    /// The user who mounted it.
    pub owner: u32,
    pub syncs_whole_pool: bool,
    pub protects_hardlinks: bool,
    pub protects_symlinks: bool,
    pub protects_regular: u8,
}

impl Rules {
    pub fn of(pool: &Pool) -> Rules {
        let level = |name: &str| {
            let setting = std::fs::read_to_string(format!("/proc/sys/fs/protected_{name}"));
            setting.ok().and_then(|setting| setting.trim().parse().ok()).unwrap_or(1)
        };
        Rules {
            owner: nix::unistd::geteuid().as_raw(),
            syncs_whole_pool: pool.info().needs_sync_all(),
            protects_hardlinks: level("hardlinks") > 0,
            protects_symlinks: level("symlinks") > 0,
            protects_regular: level("regular"),
        }
    }
}

pub(crate) struct Client {
    pub credentials: Credentials,
    pub rules: Rules,
    /// It came by a read-only mount.
    pub is_read_only: bool,
    budget: Arc<Budget>,
    files: Mutex<OpenFiles>,
    has_gone: AtomicBool,
}

#[derive(Clone, Default)]
struct OpenFiles {
    /// How often each is open, which is also its share of the inode's pins.
    counts: BTreeMap<Opened, u64>,
    total: usize,
}

impl Client {
    pub fn new(
        credentials: Credentials,
        rules: Rules,
        is_read_only: bool,
        budget: Arc<Budget>,
    ) -> Self {
        Self {
            credentials,
            rules,
            is_read_only,
            budget,
            files: Mutex::default(),
            has_gone: false.into(),
        }
    }

    pub fn uid(&self) -> u32 {
        self.credentials.identity.uid
    }

    #[inline]
    pub fn can(&self, capability: Capability) -> bool {
        self.credentials.has(capability)
    }

    pub fn owns(&self, file: &Stat) -> bool {
        file.uid == self.uid() || self.can(Capability::OwnAnything)
    }

    pub fn has_gone(&self) -> bool {
        self.has_gone.load(SeqCst)
    }

    pub fn charge_thread(&self) -> Result<Charge> {
        self.budget.charge(self.uid(), Resource::Threads, 1)
    }

    pub fn charge_memory(&self, bytes: u64) -> Result<Charge> {
        self.budget.charge_memory(self.uid(), bytes)
    }

    /// Comes before an open, which may create a file.
    pub fn require_room(&self) -> Result<()> {
        if self.files.lock().total < MAX_OPEN_FILES { Ok(()) } else { Err(Errno(libc::EMFILE)) }
    }

    /// Takes over a pin, unless it fails.
    pub fn add(&self, file: Opened) -> Result<()> {
        let mut files = self.files.lock();
        if self.has_gone() {
            return Err(Errno(libc::ENOTCONN));
        }
        files.total += 1;
        *files.counts.entry(file).or_default() += 1;
        Ok(())
    }

    pub fn require_open(&self, file: Opened) -> Result<()> {
        if self.files.lock().counts.contains_key(&file) { Ok(()) } else { Err(Errno(libc::EBADF)) }
    }

    /// Hands a pin back, unless it fails.
    pub fn remove(&self, file: Opened) -> Result<()> {
        let mut files = self.files.lock();
        let left = files.counts.remove(&file).ok_or(Errno(libc::EBADF))? - 1;
        files.counts.extend((left > 0).then_some((file, left)));
        files.total -= 1;
        Ok(())
    }

    /// A client with the same files open.
    pub fn fork(&self, pool: &Pool) -> Client {
        let child = Client::new(
            self.credentials.clone(),
            self.rules,
            self.is_read_only,
            self.budget.clone(),
        );
        let files = self.files.lock();
        files.counts.iter().for_each(|(file, &count)| pool.pin_again(file.node, count));
        *child.files.lock() = files.clone();
        child
    }

    /// Closes its files, and lets it open no more.
    pub fn end(&self, pool: &Pool) {
        self.has_gone.store(true, SeqCst);
        let files = std::mem::take(&mut *self.files.lock());
        files.counts.into_iter().for_each(|(file, count)| pool.unpin(file.node, count));
    }
}
