//! The life of a mount: attach it, serve it on threads, take it down.

mod attach;
mod kernel_lock;
mod locks;
mod point;
mod stand_in;
mod succession;
pub mod table;
mod write_back;

use std::ffi::OsString;
use std::fmt::Display;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;
use std::{io, thread};

use fuser::Session;
use nix::mount::{MntFlags, MsFlags};
use parking_lot::{Condvar, Mutex};
use pmfs::Pmfs;
use pmfs::locks::Locks;
use pmfs::server::Server;
use pmfs::server::ledger::Ledger;
use pmfs_core::Pool;

use crate::adapter::{Adapter, DEFAULT_SPIN, Kernel, OwnMount, Servers};
use crate::view::{Invalidator, Notifier};
use locks::{Link, MountLocks};
pub use point::MountPoint;
pub use succession::{CONNECTION, KeptMount, Succession};
use write_back::WriteBack;

/// How long a detached mount gets to finish its requests.
const GRACE: Duration = Duration::from_secs(5);
/// How often the kernel's pages of writable maps are dropped, and how often it is asked whether
/// there are any.
const MAP_INTERVALS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(100)];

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
    /// Whether the process that serves it may also use it.
    pub is_embedded: bool,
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
            is_embedded: false,
        }
    }
}

/// A mount that is being served.
pub struct Mounted {
    point: MountPoint,
    device: Option<u64>,
    kernel: Arc<OnceLock<Kernel>>,
    routes: Arc<OtherRoutes>,
    write_back: Arc<WriteBack>,
    end: Arc<End>,
}

/// What ties the mount to the library's users and to connected processes.
struct OtherRoutes {
    server: Arc<Server>,
    invalidator: Arc<Invalidator>,
    locks: Arc<Locks>,
    mount_locks: Arc<MountLocks>,
}

impl OtherRoutes {
    /// Ends the connections, and gives up the locks, which would keep the mount in use.
    fn leave(&self) {
        self.server.stop();
        self.mount_locks.stop();
        self.locks.share_with(None);
    }
}

/// While it lives, the pool's changes are made known to the kernel.
struct Watch {
    pool: Pool,
    adapter: Adapter,
    kernel: Arc<OnceLock<Kernel>>,
    routes: Arc<OtherRoutes>,
}

impl Watch {
    fn start(fs: &Pmfs, settings: &Settings, succession: Option<&Succession>) -> io::Result<Watch> {
        let (locks, pool) = (fs.locks()?.clone(), fs.core().clone());
        let server = match succession {
            Some(succession) => Server::start_kept(fs, settings.spin, succession.ledger),
            None => Server::start(fs, settings.spin),
        }?;
        let (mount_locks, kernel) = (Arc::new(MountLocks::new()), Arc::new(OnceLock::new()));
        let adapter = Adapter::new(
            pool.clone(),
            server.clone(),
            mount_locks.clone(),
            kernel.clone(),
            settings,
            succession,
        );
        let invalidator = adapter.invalidator();
        if pool.set_watcher(Some(invalidator.clone())).is_err() {
            server.stop();
            let message = "the pool is already mounted; \"mount --bind\" shows it in more places";
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
        }
        locks.add_mount(&(mount_locks.clone() as _));
        Ok(Watch {
            pool,
            adapter,
            kernel,
            routes: Arc::new(OtherRoutes { server, invalidator, locks, mount_locks }),
        })
    }

    /// Opens the ways back to the kernel.
    fn meet_kernel(
        &self,
        session: &Session<Adapter>,
        mount: OwnMount,
        spin: Duration,
    ) -> io::Result<&Kernel> {
        let servers = Servers::new(session.as_fd().try_clone_to_owned()?, spin);
        let notifier =
            Notifier { device: session.as_fd().try_clone_to_owned()?, fuser: session.notifier() };
        Ok(self.kernel.get_or_init(|| Kernel { notifier, servers, mount: Arc::new(mount) }))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.routes.leave();
        self.adapter.let_go();
        self.pool.set_mount_point("".as_ref());
        _ = self.pool.set_watcher(None);
    }
}

/// Set once the kernel has let go of the mount and the last request has been answered.
#[derive(Default)]
struct End {
    reached: Mutex<bool>,
    signal: Condvar,
}

impl Mounted {
    /// Returns when the mount is ready. `point` must have been cleared.
    pub fn start(fs: &Pmfs, point: MountPoint, mut settings: Settings) -> io::Result<Self> {
        if fs.info().read_only {
            settings.flags |= MsFlags::MS_RDONLY;
        }
        let watch = Watch::start(fs, &settings, None)?;
        let session = attach::attach(watch.adapter.clone(), &point, &settings)?;
        let serve = || {
            let mount = OwnMount::new(point.path().into(), point.pmfs_device()?, None);
            watch.meet_kernel(&session, mount, settings.spin)?;
            Self::serve(Arc::new(watch), session, point.clone(), None)
        };
        serve().inspect_err(|_| drop(point.detach(MntFlags::MNT_FORCE)))
    }

    /// Starts the threads.
    fn serve(
        watch: Arc<Watch>,
        session: Session<Adapter>,
        point: MountPoint,
        ledger: Option<&'static Ledger>,
    ) -> io::Result<Self> {
        let (kernel, routes) = (watch.kernel.clone(), watch.routes.clone());
        let write_back = WriteBack::install(&watch.pool, watch.adapter.mapped_stores());
        watch.pool.set_mount_point(point.path());
        let end = Arc::new(End::default());
        let ended = Arc::clone(&end);
        thread::Builder::new().name("pmfs-session".into()).spawn(move || {
            follow_maps_during(&watch.routes.invalidator, || session.run());
            drop(watch);
            *ended.reached.lock() = true;
            ended.signal.notify_all();
        })?;
        let (mount, invalidator) = (kernel.wait().mount.clone(), routes.invalidator.clone());
        let device = mount.device;
        routes.mount_locks.serve(Link { mount, invalidator, ledger });
        routes.locks.share_with(Some(routes.mount_locks.clone()));
        Ok(Self { point, device, kernel, routes, write_back, end })
    }

    pub fn point(&self) -> &MountPoint {
        &self.point
    }

    /// Returns once the mount shows every store that was made through a writable map.
    pub fn follow_maps(&self) {
        self.routes.invalidator.follow_maps();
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
        self.routes.leave();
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

fn follow_maps_during(invalidator: &Invalidator, serve: impl FnOnce() -> io::Result<()>) {
    let (serving, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let follow = move || {
            let pause = || MAP_INTERVALS[usize::from(!invalidator.follow_maps())];
            while ended.recv_timeout(pause()) == Err(mpsc::RecvTimeoutError::Timeout) {}
        };
        let follower = thread::Builder::new().name("pmfs-maps".into()).spawn_scoped(scope, follow);
        if let Err(error) = follower.and_then(|_| serve()) {
            log::error!("the mount stopped: {error}");
        }
        drop(serving);
    });
}

/// Puts what was being tried, or what to do, before an error.
pub fn explain(error: io::Error, context: impl Display) -> io::Error {
    io::Error::new(error.kind(), format!("{context}: {error}"))
}
