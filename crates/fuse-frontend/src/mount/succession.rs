//! A mount that outlives the process that serves it.
//!
//! The keeper has the connection to the kernel. A server starts halted, whether it is the first or a
//! successor, and halts again to hand over.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use fuser::Session;
use nix::mount::{MntFlags, MsFlags};
use pmfs::Pmfs;
use pmfs::server::ledger::{Deposit, Ledger, Shelf};
use pmfs_core::Durability;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::stand_in::{RollCall, reattach};
use super::{MountPoint, Mounted, Settings, Watch, attach, explain};
use crate::adapter::{Adapter, Agreement, OwnMount, WHOLE_FILE};
use crate::control::Restarts;
use crate::view::resend_requests;

/// The keys of the mount's shelf. This one has `/dev/fuse`, the agreement and the device number.
pub const CONNECTION: u64 = 0;
/// The mount's flags, once a remount has changed them.
const FLAGS: u64 = 1;
/// The inodes that other processes had mapped at the hand-over.
const MAPPED: u64 = 2;

/// How long the calls that are under way get to finish.
const PATIENCE: Duration = Duration::from_secs(10);

/// A server's ties to its keeper.
#[derive(Clone)]
pub struct Succession {
    pub ledger: &'static Ledger,
    pub restarts: Arc<Restarts>,
    /// The socket that the ledger's vault uses.
    pub socket: RawFd,
}

impl Succession {
    pub fn keep_flags(&self, flags: MsFlags) -> io::Result<()> {
        self.keep(FLAGS, flags.bits(), None)
    }

    fn keep(&self, key: u64, value: impl Serialize, file: Option<&OwnedFd>) -> io::Result<()> {
        let bytes = postcard::to_stdvec(&value).map_err(io::Error::other)?;
        self.ledger.vault.put(Shelf::Mount, key, &bytes, file.map(AsFd::as_fd).as_slice())
    }
}

/// What a predecessor has left on the mount's shelf.
struct Inherited {
    connection: OwnedFd,
    agreement: Agreement,
    device: Option<u64>,
    flags: Option<MsFlags>,
    mapped: Vec<u64>,
}

impl Inherited {
    fn take(ledger: &Ledger) -> io::Result<Option<Self>> {
        fn value<T: DeserializeOwned>(shelf: &[Deposit], key: u64) -> io::Result<Option<T>> {
            let found = shelf.iter().find(|deposit| deposit.key == key);
            found.map(|it| postcard::from_bytes(&it.bytes).map_err(io::Error::other)).transpose()
        }
        let shelf = ledger.vault.inherit(Shelf::Mount);
        let Some((agreement, device)) = value(&shelf, CONNECTION)? else { return Ok(None) };
        let flags = value(&shelf, FLAGS)?.map(MsFlags::from_bits_retain);
        let mapped = value(&shelf, MAPPED)?.unwrap_or_default();
        let connection = shelf.into_iter().flat_map(|deposit| deposit.files).next();
        let connection =
            connection.ok_or_else(|| io::Error::other("the keeper lacks /dev/fuse"))?;
        Ok(Some(Self { connection, agreement, device, flags, mapped }))
    }
}

/// How the kernel's caches may be wrong, as the predecessor has left them.
#[derive(Default)]
struct Aftermath {
    /// It died without a hand-over.
    has_crashed: bool,
    /// It lost writes, or had made changes that the kernel may not know of.
    is_disturbed: bool,
    /// Not all the names that those changed were written down.
    has_unknown_names: bool,
    mapped: Vec<u64>,
}

pub struct KeptMount {
    pub mounted: Mounted,
    succession: Succession,
    threads: usize,
    aftermath: Aftermath,
}

impl KeptMount {
    /// Mounts the pool, or takes the predecessor's mount over. Nothing is served until
    /// [`Self::begin`]. After an error the process must exit, and drop nothing of the pool.
    pub fn start(
        fs: &Pmfs,
        point: MountPoint,
        mut settings: Settings,
        succession: Succession,
        has_crashed: bool,
    ) -> io::Result<Self> {
        let Some(inherited) = Inherited::take(succession.ledger)? else {
            return Self::mount(fs, point, settings, succession);
        };
        if has_crashed && !inherited.agreement.can_resend() {
            return Err(io::Error::other("this kernel cannot resend requests; Linux 6.9 can"));
        }
        settings.flags = inherited.flags.unwrap_or(settings.flags);
        if fs.info().read_only {
            settings.flags |= MsFlags::MS_RDONLY;
        } else if settings.flags.contains(MsFlags::MS_RDONLY) {
            fs.core().set_read_only(true)?;
        }
        let aftermath = Aftermath::assess(fs, succession.ledger, has_crashed, inherited.mapped)?;

        // If it ended now, it would end the clients' sessions, which the next server may yet take.
        let watch = ManuallyDrop::new(Arc::new(Watch::start(fs, &settings, Some(&succession))?));
        watch.adapter.inherit(aftermath.is_disturbed);
        watch.routes.server.inherit_sessions();
        fs.core().finish_takeover();
        let (adapter, threads) = (watch.adapter.clone(), settings.threads);
        let session = reattach(adapter, &inherited.connection, inherited.agreement, threads)?;
        let mount = OwnMount::new(point.path().into(), inherited.device, Some(succession.socket));
        let mounted = start_halted(&watch, session, mount, point, &settings, &succession)?;
        drop(ManuallyDrop::into_inner(watch));
        Ok(Self { mounted, succession, threads, aftermath })
    }

    fn mount(
        fs: &Pmfs,
        point: MountPoint,
        mut settings: Settings,
        succession: Succession,
    ) -> io::Result<Self> {
        if fs.info().read_only {
            settings.flags |= MsFlags::MS_RDONLY;
        }
        let watch = Arc::new(Watch::start(fs, &settings, Some(&succession))?);
        let session = attach::attach(watch.adapter.clone(), &point, &settings)?;
        let start = || {
            let (device, connection) =
                (point.pmfs_device()?, session.as_fd().try_clone_to_owned()?);
            succession.keep(CONNECTION, (watch.adapter.agreement(), device), Some(&connection))?;
            let mount = OwnMount::new(point.path().into(), device, Some(succession.socket));
            start_halted(&watch, session, mount, point.clone(), &settings, &succession)
        };
        let mounted = start().inspect_err(|_| drop(point.detach(MntFlags::MNT_FORCE)))?;
        Ok(Self { mounted, succession, threads: settings.threads, aftermath: Aftermath::default() })
    }

    /// Begins to serve, and puts right what the predecessor has left.
    pub fn begin(&self) {
        let (Mounted { kernel, routes, .. }, aftermath) = (&self.mounted, &self.aftermath);
        let kernel = kernel.wait();
        if aftermath.has_crashed {
            resend_requests(&kernel.notifier.device);
        }
        kernel.servers.resume();
        routes.mount_locks.inherit(self.succession.ledger, || routes.server.inherit_locks());
        routes.server.resume();

        aftermath.mapped.iter().for_each(|&ino| _ = kernel.notifier.drop_pages(ino, &WHOLE_FILE));
        if aftermath.has_unknown_names {
            kernel.notifier.doubt_all_names();
        }
        // A client's change must not return before the kernel has dropped what it made stale.
        if aftermath.is_disturbed {
            routes.invalidator.expire_all(true);
        }
        routes.server.recall_clients();
        if aftermath.has_crashed && !aftermath.is_disturbed {
            routes.invalidator.expire_all(false);
        }
    }

    /// Finishes what is under way, and takes nothing new. [`Self::resume`] must follow a failure.
    pub fn halt(&self) -> io::Result<()> {
        let Mounted { kernel, routes, .. } = &self.mounted;
        let is_busy = |what| {
            let message = format!("{what} has not finished in {} seconds", PATIENCE.as_secs());
            io::Error::new(io::ErrorKind::ResourceBusy, message)
        };
        // Clients first: their calls wait for requests, and requests for their transactions.
        if !routes.server.halt(PATIENCE) {
            return Err(is_busy("a client's call"));
        }
        self.succession.keep(MAPPED, routes.invalidator.mapped_inodes(), None)?;
        let servers = &kernel.wait().servers;
        servers.ask_to_halt();
        if servers.wait_for_halt(self.threads, PATIENCE) {
            Ok(())
        } else {
            Err(is_busy("a request"))
        }
    }

    pub fn resume(&self) {
        let Mounted { kernel, routes, .. } = &self.mounted;
        kernel.wait().servers.resume();
        routes.server.resume();
        routes.server.recall_clients();
    }
}

impl Aftermath {
    /// Comes before anything is written.
    fn assess(
        fs: &Pmfs,
        ledger: &'static Ledger,
        has_crashed: bool,
        mapped: Vec<u64>,
    ) -> io::Result<Self> {
        let (pool, info) = (fs.core(), fs.core().info());
        ledger.tickets.settle_appends(pool);
        let lost = ledger.unsynced.inherit(pool);
        if !has_crashed {
            return Ok(Self { mapped, ..Self::default() });
        } else if lost > 0 {
            log::warn!("{lost} files have lost buffered writes; the next fsync of each fails");
        }
        // A write that is not made again may have been asked to reach the disk.
        if info.needs_sync_all() {
            pool.sync_all().map_err(|error| explain(error.into(), "cannot sync the pool"))?;
        }
        let has_changes = ledger.tickets.has_unanswered_changes();
        Ok(Self {
            has_crashed,
            is_disturbed: has_changes || lost > 0,
            // Where a fence can fail, a name is noted only after its commit.
            has_unknown_names: has_changes && info.durability == Durability::Msync,
            mapped: Vec::new(),
        })
    }
}

fn start_halted(
    watch: &Arc<Watch>,
    session: Session<Adapter>,
    mount: OwnMount,
    point: MountPoint,
    settings: &Settings,
    succession: &Succession,
) -> io::Result<Mounted> {
    let servers = &watch.meet_kernel(&session, mount, settings.spin)?.servers;
    servers.ask_to_halt();
    let roll_call = RollCall::begin(&session)?;
    let mounted = Mounted::serve(watch.clone(), session, point, Some(succession.ledger))?;
    roll_call.call(settings.threads)?;
    if !servers.wait_for_roll_call(settings.threads, PATIENCE) {
        // Those that did start would take the socket's end for the mount's.
        std::mem::forget(roll_call);
        return Err(io::Error::other("cannot start the threads that serve requests"));
    }
    roll_call.end().map(|()| mounted)
}
