//! Translates the kernel's requests into calls on the pool. File-system rules live in the pool.
//!
//! A node id is the pool's inode number, and each lookup that the kernel counts is one pin, so an
//! inode and its number last as long as the kernel knows them. The kernel checks permissions and
//! keeps the locks.

mod atime;
mod attributes;
mod by_handle;
mod caller;
mod contents;
mod fast;
mod gate;
mod holes;
mod listing;
mod mapped;
mod names;
mod opens;
mod requests;
mod servers;
mod set_id;
mod succession;
mod xattrs;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use fuser::{INodeNo, InitFlags, KernelConfig, Request};
use pmfs::server::Server;
use pmfs::server::ledger::Ledger;
use pmfs::server::ledger::ticket::{self, Ticket};
use pmfs_core::{Atime, Node, Pool, Stat};

use crate::control;
use crate::mount::{Settings, Succession};
use crate::view::{Invalidator, KernelView, Notifier};
pub use atime::AccessTimes;
pub use by_handle::OwnMount;
pub use caller::Caller;
pub use gate::OpenGate;
pub use mapped::{MappedStores, WHOLE_FILE};
pub use servers::{DEFAULT_SPIN, Servers};
use set_id::Writers;
pub use succession::{Agreement, ROLL_CALL};

/// How long the kernel may trust a name or an attribute. It is told of every change sooner.
const TTL: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_REQUEST: u32 = 1 << 20;

/// The write-back cache is missing on purpose: a write must be durable when it returns.
/// So is atomic `O_TRUNC`: the kernel can still refuse an open after it has sent the request.
const CAPABILITIES: InitFlags = InitFlags::FUSE_ASYNC_DIO
    .union(InitFlags::FUSE_CACHE_SYMLINKS)
    .union(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP)
    .union(InitFlags::FUSE_DONT_MASK)
    .union(InitFlags::FUSE_DO_READDIRPLUS)
    .union(InitFlags::FUSE_EXPORT_SUPPORT)
    .union(InitFlags::FUSE_HANDLE_KILLPRIV_V2)
    .union(InitFlags::FUSE_HAS_IOCTL_DIR)
    .union(InitFlags::FUSE_PARALLEL_DIROPS)
    .union(InitFlags::FUSE_POSIX_ACL)
    .union(InitFlags::FUSE_READDIRPLUS_AUTO);

/// The ways back to the kernel, which exist only once the pool is mounted.
pub struct Kernel {
    pub notifier: Notifier,
    pub servers: Arc<Servers>,
    pub mount: Arc<OwnMount>,
}

#[derive(Clone)]
pub struct Adapter {
    /// The kernel knows of the changes that it asks for, so these leave no notices.
    pool: Pool,
    /// For those that go round the kernel.
    library: Pool,
    view: Arc<KernelView>,
    invalidator: Arc<Invalidator>,
    server: Arc<Server>,
    keys: Arc<fast::Keys>,
    kernel: Arc<OnceLock<Kernel>>,
    control: Arc<control::Server>,
    mapped: Arc<MappedStores>,
    writers: Arc<Writers>,
    atime: Arc<AccessTimes>,
    gate: Arc<dyn OpenGate>,
    /// Whether the process that serves the mount may also use it.
    is_embedded: bool,
    fsync: Fsync,
    /// Before Linux 6.6, a direct file has no shared `mmap` and leaves others' cached pages stale.
    has_direct_io: bool,
    can_skip_opendir: bool,
    opens: Arc<opens::Opens>,
    /// If the mount can pass to a successor.
    ledger: Option<&'static Ledger>,
    agreement: Arc<OnceLock<Agreement>>,
}

/// What is left for `fsync` to do, which is fixed for the life of the mount.
#[derive(Clone, Copy, PartialEq)]
enum Fsync {
    Nothing,
    DrainBuffer,
    SyncPool,
}

impl Adapter {
    pub fn new(
        library: Pool,
        server: Arc<Server>,
        gate: Arc<dyn OpenGate>,
        kernel: Arc<OnceLock<Kernel>>,
        settings: &Settings,
        succession: Option<&Succession>,
    ) -> Self {
        let ledger = succession.map(|succession| succession.ledger);
        let (pool, info) = (library.as_watcher(), library.info());
        let fsync = if info.needs_sync_all() {
            Fsync::SyncPool
        } else if info.buffer_size.is_some() {
            Fsync::DrainBuffer
        } else {
            Fsync::Nothing
        };
        let view = Arc::new(KernelView::new(pool.clone(), ledger));
        let mapped = Arc::new(MappedStores::new(pool.clone(), view.clone(), kernel.clone()));
        let invalidator =
            Arc::new(Invalidator::new(pool.clone(), view.clone(), mapped.clone(), kernel.clone()));
        let atime = Arc::new(AccessTimes::new(settings.flags));
        let control = control::Server::new(
            pool.clone(),
            mapped.clone(),
            atime.clone(),
            invalidator.clone(),
            succession.cloned(),
        );
        Self {
            control: Arc::new(control),
            keys: Arc::default(),
            writers: Arc::default(),
            is_embedded: settings.is_embedded,
            has_direct_io: false,
            can_skip_opendir: false,
            opens: Arc::default(),
            agreement: Arc::default(),
            ledger,
            pool,
            library,
            view,
            invalidator,
            server,
            kernel,
            mapped,
            atime,
            gate,
            fsync,
        }
    }

    pub fn mapped_stores(&self) -> Arc<MappedStores> {
        Arc::clone(&self.mapped)
    }

    pub fn invalidator(&self) -> Arc<Invalidator> {
        Arc::clone(&self.invalidator)
    }

    /// The kernel releases and forgets nothing when it is cut off.
    pub fn let_go(&self) {
        self.mapped.release_all();
        self.view.forget_all();
    }

    fn negotiate(&mut self, config: &mut KernelConfig) {
        let mut agreed = CAPABILITIES & config.capabilities();
        if self.atime.for_file(0) == Atime::Strict {
            agreed.remove(InitFlags::FUSE_CACHE_SYMLINKS);
        }
        self.mapped.meet_kernel(config.kernel_abi());
        // None of these can be refused: they are within what the kernel offered and fuser allows.
        let _ = config.add_capabilities(agreed);
        let _ = config.set_max_write(MAX_REQUEST);
        let _ = config.set_max_background(64);
        self.can_skip_opendir = config.capabilities().contains(InitFlags::FUSE_NO_OPENDIR_SUPPORT);
        self.has_direct_io = agreed.contains(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP);
        self.agreement.get_or_init(|| Agreement::new(config, agreed));
    }

    /// Runs a request whose caller waits for it.
    fn serve(&self, header: &Request, operation: &str, ino: INodeNo, request: impl FnOnce()) {
        self.run(operation, ino, true, || {
            if self.take_ticket(header) {
                request();
            } else {
                let ino = ino.0;
                log::error!("{operation} on inode {ino} keeps crashing, and was answered with EIO");
            }
        });
    }

    /// Runs a request whose caller has gone on to other things.
    fn serve_unawaited(&self, operation: &str, ino: INodeNo, request: impl FnOnce()) {
        self.run(operation, ino, false, request);
    }

    /// If the request panics, its reply is dropped, which answers EIO.
    fn run(&self, operation: &str, ino: INodeNo, awaited: bool, request: impl FnOnce()) {
        let servers = &self.kernel.wait().servers;
        servers.begin(awaited);
        if catch_unwind(AssertUnwindSafe(request)).is_err() {
            log::error!("{operation} on inode {} panicked and was answered with EIO", ino.0);
        }
        ticket::end();
        servers.end();
    }

    /// Finishes a request that waits for other requests. On a thread that serves them, it could
    /// leave none to do so. If the thread cannot start or panics, the dropped reply answers EIO.
    fn serve_apart(&self, request: impl FnOnce(&Self) + Send + 'static) {
        let adapter = self.clone();
        let (ticket, apart) = (Ticket::take(), self.kernel.wait().servers.begin_apart());
        let finish = move || {
            ticket.give();
            request(&adapter);
            ticket::end();
            drop(apart);
        };
        if let Err(error) = thread::Builder::new().name("pmfs-request".into()).spawn(finish) {
            log::error!("cannot start a thread, so a request was answered with EIO: {error}");
        }
    }

    /// How long the kernel may cache these attributes.
    fn attribute_ttl(&self, stat: &Stat) -> Duration {
        let is_fleeting = self.mapped.may_hide_all_data(stat);
        if is_fleeting { Duration::ZERO } else { self.ttl(INodeNo(stat.node.ino)) }
    }

    /// How long the kernel may cache what it knows of an inode, such as a directory's names.
    fn ttl(&self, ino: INodeNo) -> Duration {
        // Snapshots come and go behind the kernel's back.
        if ino.0 == Node::SNAPSHOTS.ino { Duration::ZERO } else { TTL }
    }

    fn expire_attributes(&self, ino: INodeNo) {
        self.kernel.wait().notifier.expire_attributes(ino.0);
    }
}

/// The kernel holds a pin on every inode that it names, so any generation is the right one.
fn node(ino: INodeNo) -> Node {
    Node::any(ino.0)
}

fn errno(error: pmfs_core::Errno) -> fuser::Errno {
    fuser::Errno::from_i32(error.0)
}
