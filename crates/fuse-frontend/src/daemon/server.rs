//! The process that has the pool open and serves the mount, from its turn to its end.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::sys::signal::{SigSet, Signal};
use pmfs::Pmfs;
use pmfs::server::ledger::Ledger;
use pmfs_core::{Errno, Escaped, Files, Node, Pool};

use super::custody::{KeeperLink, PoolKeeper};
use super::options::Options;
use super::wire::{self, Message};
use super::{background, heap, source};
use crate::control::Restarts;
use crate::mount::{KeptMount, MountPoint, Settings, Succession, explain};

/// With the keeper's version after it, this makes the program a server. The socket is its input.
pub const SUCCESSOR_FLAG: &str = "--successor=";
const UNMAP_PATIENCE: Duration = Duration::from_secs(5);

/// Every thread has these blocked, the pool's too, so only one that waits for them gets them.
pub fn ending_signals() -> SigSet {
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])
}

enum Event {
    Restart,
    End,
}

struct Server {
    keeper: &'static KeeperLink,
    pool: Pool,
    pool_keeper: Arc<PoolKeeper>,
    mount: Arc<KeptMount>,
    restarts: Arc<Restarts>,
    events: mpsc::Receiver<Event>,
    source: String,
}

/// `version` is the keeper's.
pub fn run(socket: UnixStream, version: &str) -> ! {
    let keeper = KeeperLink::new(socket);
    let ours = wire::version();
    if version != ours {
        let reason = format!("its state has version {ours}, and the mount's has {version}");
        keeper.leave(&Message::Failed(format!("{reason}; unmount, and mount again")));
    }
    let serve = move || {
        keeper.leave(&match Server::start(keeper) {
            Ok(server) => Message::Ended(server.serve().err().map(|error| error.to_string())),
            Err(error) => Message::Failed(error.to_string()),
        })
    };
    // The keeper watches this thread to learn of the process's death, so it must be free to die.
    match thread::Builder::new().name("pmfs-server".into()).spawn(serve) {
        Ok(thread) => drop(thread.join()),
        Err(error) => keeper.leave(&Message::Failed(format!("cannot start a thread: {error}"))),
    }
    std::process::abort()
}

impl Server {
    fn start(keeper: &'static KeeperLink) -> io::Result<Server> {
        let order = keeper.order()?;
        let mut options =
            Options::parse(&order.options, order.is_sloppy).map_err(io::Error::other)?;
        options.create = order.create;
        let point = MountPoint::known(order.mount_point.into());

        let turn = keeper.wait_for_turn()?;
        let ledger = Ledger::open(keeper)?;
        let pool_keeper = Arc::new(PoolKeeper::new(ledger));
        options.open.keeper = Some(pool_keeper.clone());
        let (pool, new_files) = match &pool_keeper.devices {
            None => source::open(&order.source, &options)?,
            Some(devices) => (Pool::open(devices, &options.open)?, Default::default()),
        };

        let (sender, events) = mpsc::channel();
        let asked = sender.clone();
        let begin = move || _ = asked.send(Event::Restart);
        let restarts = Arc::new(Restarts::new(turn.restarts, turn.failure, begin));
        let succession =
            Succession { ledger, restarts: restarts.clone(), socket: keeper.as_raw_fd() };
        let settings = Settings { source: order.source.clone(), ..options.mount };
        let fs = Pmfs::from_core(pool.clone());
        let start = || {
            let mount =
                Arc::new(KeptMount::start(&fs, point, settings, succession, turn.has_crashed)?);
            watch_for_the_end(&mount, sender).map(|()| mount)
        };
        let mount = match start() {
            // Closing the pool would delete the files that are open and have no name.
            Err(error) if turn.restarts > 0 => keeper.leave(&Message::Failed(error.to_string())),
            started => started?,
        };
        new_files.keep();
        announce(&pool, &order.source, mount.mounted.point(), turn.restarts);
        if order.is_background && turn.restarts == 0 {
            background::detach()?;
        }
        let source = Escaped(order.source.as_bytes()).to_string();
        Ok(Server { keeper, pool, pool_keeper, mount, restarts, events, source })
    }

    /// Returns after an unmount or a signal.
    fn serve(self) -> io::Result<()> {
        self.keeper.ask::<()>(&Message::Serving, &[])?;
        self.mount.begin();
        let mut trimmer = heap::Trimmer::default();
        loop {
            match self.events.recv_timeout(heap::INTERVAL) {
                Ok(Event::End) => break,
                Ok(Event::Restart) => {
                    let reason = self.hand_over();
                    log::error!("cannot restart: {reason}");
                    self.restarts.fail(reason.to_string());
                }
                Err(_) => trimmer.tick(&self.pool),
            }
        }
        let written_back = self.mount.mounted.write_back();
        if let Err(error) = self.mount.mounted.stop() {
            log::warn!("{error}; closing the pool all the same");
        }
        close(&self.pool)
            .map_err(|error| explain(error.into(), "cannot close the pool cleanly"))?;
        log::info!("closed {}", self.source);
        written_back
    }

    /// Returns only if this server is to carry on.
    fn hand_over(&self) -> io::Error {
        if let Err(error) = self.pool_keeper.require_paths() {
            return error;
        }
        match self.keeper.ask::<Option<String>>(&Message::FindSuccessor, &[]) {
            Ok(None) => {}
            Ok(Some(reason)) => return io::Error::other(reason),
            Err(error) => return error,
        }
        // Most of the write buffer can go while callers still do. The rest reports any error.
        if self.pool.info().buffer_size.is_some() {
            _ = self.pool.sync_all();
        }
        let error = match self.mount.halt().map(|()| self.pool.hand_over()) {
            Ok(Ok(())) => self.keeper.leave(&Message::HandedOver),
            Ok(Err(busy @ Errno(libc::EBUSY))) => explain(busy.into(), "a job is using the pool"),
            Ok(Err(error)) if self.pool.stat(Node::ROOT).is_ok() => {
                explain(error.into(), "cannot write the buffer back")
            }
            Ok(Err(error)) => {
                log::error!("cannot hand the pool over, so the next server recovers it: {error}");
                std::process::exit(1)
            }
            Err(error) => error,
        };
        _ = self.keeper.ask::<()>(&Message::DismissSuccessor, &[]);
        self.mount.resume();
        error
    }
}

fn watch_for_the_end(mount: &Arc<KeptMount>, events: mpsc::Sender<Event>) -> io::Result<()> {
    let (mount, unmounted) = (Arc::clone(mount), events.clone());
    thread::Builder::new().name("pmfs-unmount".into()).spawn(move || {
        mount.mounted.wait();
        unmounted.send(Event::End)
    })?;
    thread::Builder::new().name("pmfs-signals".into()).spawn(move || {
        if let Ok(signal) = ending_signals().wait() {
            log::info!("unmounting on {signal}");
        }
        events.send(Event::End)
    })?;
    Ok(())
}

/// Other processes may still map its files. It is then left as after a crash, with nothing lost,
/// and cannot be opened to write until they have let go.
fn close(pool: &Pool) -> pmfs_core::Result<()> {
    let start = Instant::now();
    loop {
        match pool.close() {
            Err(Errno(libc::EBUSY)) if start.elapsed() < UNMAP_PATIENCE => {
                thread::sleep(Duration::from_millis(20));
            }
            busy @ Err(Errno(libc::EBUSY)) => {
                log::warn!("another process still maps a file of the pool");
                return pool.sync_all().and(busy);
            }
            closed => return closed,
        }
    }
}

fn announce(pool: &Pool, source: &OsStr, point: &MountPoint, restarts: u64) {
    let info = pool.info();
    let source = Escaped(source.as_bytes());
    if let Some(reason) = &info.read_only_reason {
        log::warn!("{source} is read-only: {reason}");
    }
    let recovered = if info.recovered { "recovered and " } else { "" };
    let verb = if restarts == 0 { "mounted" } else { "took over" };
    log::info!("{recovered}{verb} {source} on {point}: {}", info.guarantee());
}
