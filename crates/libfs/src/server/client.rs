//! A connected process, as the server knows it: who it is, and what it has open.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use pmfs_core::{Errno, Identity, Node, Pool, Result, Stat};

use super::Server;
use super::gate::Gate;
use super::ledger::{Ledger, Row, ticket};
use super::limits::{Budget, Charge, MAX_OPEN_FILES, Resource};
use super::succession::Terms;
use crate::file::{Flags, Opened};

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
    /// Where its open files and locks are written down, and under which number.
    pub ledger: Option<&'static Ledger>,
    pub session: u64,
    budget: Arc<Budget>,
    gate: Arc<Gate>,
    files: Mutex<OpenFiles>,
    has_gone: AtomicBool,
}

#[derive(Default)]
struct OpenFiles {
    /// An entry for each time that it is open, which is also one of the inode's pins.
    opens: BTreeMap<Opened, Vec<Option<FileRow>>>,
    total: usize,
}

/// One open of a file, in the ledger. It is erased before its pin is given up.
pub(super) struct FileRow(Row);

impl FileRow {
    /// The number of the call that opened it; or else any that no other has.
    pub const ID: usize = 0;
    pub const INODE: usize = 2;

    fn new(ledger: &'static Ledger, id: u64, session: u64, Opened { node, flags }: Opened) -> Self {
        Self(ledger.client_files.add(&[id, session, node.ino, node.generation, flags.0 as u64]))
    }

    fn file(&self) -> Opened {
        let [_, _, ino, generation, flags] = self.0.values();
        Opened { node: Node { ino, generation }, flags: Flags(flags as i32) }
    }
}

impl OpenFiles {
    fn add(&mut self, file: Opened, row: Option<FileRow>) {
        self.total += 1;
        self.opens.entry(file).or_default().push(row);
    }
}

impl Client {
    pub(super) fn new(server: &Server, terms: &Terms) -> Self {
        Self {
            credentials: terms.credentials(),
            rules: server.rules,
            is_read_only: terms.is_read_only,
            ledger: server.ledger,
            session: terms.id(),
            budget: server.budget.clone(),
            gate: server.gate.clone(),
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

    /// Whether a call may go on waiting. It would keep a restart waiting too.
    pub fn may_wait(&self) -> bool {
        ticket::excuse();
        !self.has_gone() && !self.gate.is_closed()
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
        let row = |ledger| Some(FileRow::new(ledger, ticket::call()?, self.session, file));
        files.add(file, self.ledger.and_then(row));
        Ok(())
    }

    pub fn require_open(&self, file: Opened) -> Result<()> {
        if self.files.lock().opens.contains_key(&file) { Ok(()) } else { Err(Errno(libc::EBADF)) }
    }

    /// The file that a call has opened.
    pub fn opened_by(&self, call: u64) -> Option<Opened> {
        let files = self.files.lock();
        let mut rows = files.opens.values().flatten().flatten();
        rows.find(|row| row.0.get(FileRow::ID) == call).map(FileRow::file)
    }

    /// Hands a pin back, unless it fails.
    pub fn remove(&self, file: Opened) -> Result<()> {
        let mut files = self.files.lock();
        let opens = files.opens.get_mut(&file).ok_or(Errno(libc::EBADF))?;
        // The oldest, since the call that made the newest may yet come again.
        if let Some(row) = opens.swap_remove(0) {
            // From here on, a successor takes the file for closed and the call for made.
            ticket::note(row.0.get(FileRow::ID));
        }
        if opens.is_empty() {
            files.opens.remove(&file);
        }
        files.total -= 1;
        Ok(())
    }

    /// Opens the files that `parent` has open.
    pub(super) fn copy_files(&self, parent: &Client, pool: &Pool) {
        let (theirs, mut files) = (parent.files.lock(), self.files.lock());
        for (&file, opens) in &theirs.opens {
            pool.pin_again(file.node, opens.len() as u64);
            for _ in opens {
                // The session's number is random, and no call has one as low as these.
                let id = (self.session >> 2) + files.total as u64 + 1;
                files.add(file, self.ledger.map(|it| FileRow::new(it, id, self.session, file)));
            }
        }
    }

    /// Opens the files that it had open with the server's predecessor.
    pub(super) fn inherit_files(&self, rows: Vec<Row>, pool: &Pool) {
        for row in rows.into_iter().map(FileRow) {
            pool.inherit_pins(row.file().node.ino, 1);
            self.files.lock().add(row.file(), Some(row));
        }
    }

    /// Closes its files, and lets it open no more.
    pub fn end(&self, pool: &Pool) {
        self.has_gone.store(true, SeqCst);
        let files = std::mem::take(&mut *self.files.lock());
        for (file, opens) in files.opens {
            let count = opens.len() as u64;
            drop(opens);
            pool.unpin(file.node, count);
        }
    }
}
