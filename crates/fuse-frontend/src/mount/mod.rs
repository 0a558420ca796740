//! The life of a mount: attach it, serve it on threads, take it down.

mod attach;
mod point;
pub mod table;
mod write_back;

use std::ffi::OsString;
use std::fmt::Display;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use fuser::Notifier;
use nix::mount::{MntFlags, MsFlags};
use parking_lot::{Condvar, Mutex};
use pmfs_core::Pool;

use crate::adapter::{
    Adapter, DEFAULT_SPIN, Kernel, Lookups, MappedStores, OpenGate, OwnMount, Servers,
};
pub use point::MountPoint;
use write_back::WriteBack;

/// How long a detached mount gets to finish its requests.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Settings {
    /// What `findmnt` and `df` show.
    pub source: OsString,
    pub flags: MsFlags,
    pub allow_other: bool,
    pub threads: usize,
    pub spin: Duration,
    /// Options for the kernel's security module, such as `context=...`.
    pub labels: Vec<String>,
    pub open_gate: Option<Arc<dyn OpenGate>>,
}

impl Default for Settings {
    fn default() -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Self {
            source: "pmfs".into(),
            flags: MsFlags::empty(),
            allow_other: nix::unistd::geteuid().is_root(),
            threads: cores.clamp(4, 16),
            spin: DEFAULT_SPIN,
            labels: Vec::new(),
            open_gate: None,
        }
    }
}

/// A mount that is being served.
pub struct Mounted {
    point: MountPoint,
    device: Option<u64>,
    notifier: Notifier,
    write_back: Arc<WriteBack>,
    end: Arc<End>,
}

/// Set once the kernel has let go of the mount and the last request has been answered.
#[derive(Default)]
struct End {
    reached: Mutex<bool>,
    signal: Condvar,
}

impl Mounted {
    /// Returns when the mount is ready. `point` must have been cleared.
    pub fn start(
        pool: &Pool,
        lookups: Arc<Lookups>,
        point: MountPoint,
        mut settings: Settings,
    ) -> io::Result<Self> {
        if pool.info().read_only {
            settings.flags |= MsFlags::MS_RDONLY;
        }
        let kernel = Arc::new(OnceLock::new());
        let adapter = Adapter::new(pool.clone(), lookups, Arc::clone(&kernel), settings.flags)
            .with_gate(settings.open_gate.take());
        let mapped = adapter.mapped_stores();
        let session = attach::attach(adapter, &point, &settings)?;
        let notifier = session.notifier();
        let end = Arc::new(End::default());

        let serve = || {
            let device = point.pmfs_device()?;
            let servers = Servers::new(session.as_fd().try_clone_to_owned()?, settings.spin);
            let mount = OwnMount::new(point.path().into(), device);
            kernel.get_or_init(|| Kernel { notifier: session.notifier(), servers, mount });
            let (end, pool) = (Arc::clone(&end), pool.clone());
            pool.set_mount_point(point.path());
            thread::Builder::new().name("pmfs-session".into()).spawn(move || {
                if let Err(error) = session.run() {
                    log::error!("the mount stopped: {error}");
                }
                { pool }.set_mount_point("".as_ref());
                *end.reached.lock() = true;
                end.signal.notify_all();
            })?;
            io::Result::Ok(device)
        };
        let device = serve().inspect_err(|_| drop(point.detach(MntFlags::MNT_FORCE)))?;
        let write_back = WriteBack::install(pool, mapped);
        Ok(Self { point, device, notifier, write_back, end })
    }

    pub fn point(&self) -> &MountPoint {
        &self.point
    }

    pub fn notifier(&self) -> &Notifier {
        &self.notifier
    }

    pub fn mapped_stores(&self) -> Arc<MappedStores> {
        self.write_back.mapped_stores()
    }

    /// Brings the stores that were made through shared maps into the pool.
    pub fn write_back(&self) -> io::Result<()> {
        self.write_back.run().map_err(|error| {
            explain(
                error.into(),
                format_args!("cannot keep the stores through mmap on {}", self.point),
            )
        })
    }

    /// Blocks until someone has unmounted it.
    pub fn wait(&self) {
        self.end.signal.wait_while(&mut self.end.reached.lock(), |reached| !*reached);
    }

    /// Unmounts, cutting off whoever still uses the mount if this process is allowed to.
    pub fn stop(&self) -> io::Result<()> {
        if *self.end.reached.lock() {
            return Ok(());
        }
        let written_back = self.write_back();
        // The path may lead to another mount by now, which is not ours to remove.
        if self.point.pmfs_device()? == self.device {
            self.point.detach(MntFlags::MNT_FORCE)?;
        }
        if self.ends_within(GRACE) {
            return written_back;
        }
        // Those who could not be cut off have gone on storing.
        written_back.and(self.write_back())?;
        let message = format!("the mount on {} is still in use", self.point);
        Err(io::Error::new(io::ErrorKind::ResourceBusy, message))
    }

    fn ends_within(&self, time: Duration) -> bool {
        let mut reached = self.end.reached.lock();
        self.end.signal.wait_while_for(&mut reached, |reached| !*reached, time);
        *reached
    }
}

/// Puts what was being tried, or what to do, before an error.
pub fn explain(error: io::Error, context: impl Display) -> io::Error {
    io::Error::new(error.kind(), format!("{context}: {error}"))
}
