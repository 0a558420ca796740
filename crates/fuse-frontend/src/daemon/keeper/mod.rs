//! The process that was started. It holds what must outlive a server, and starts each of those.
//!
//! It has one thread and does little, since the mount ends with it.

mod child;
mod refuse;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use pmfs::server::ledger::Shelf;

use super::background::Starting;
use super::server::ending_signals;
use super::wire::{Message, Order, Place, Turn};
use crate::mount::CONNECTION;
use child::{Child, Program, Unreaped};

/// It gives up after so many servers in a row that have not served for so long.
const MAX_EARLY_DEATHS: u32 = 25;
const EARLY: Duration = Duration::from_millis(100);
/// How long the installed program gets to say that it is ready.
const READY_WITHIN: Duration = Duration::from_secs(10);

struct Keeper {
    order: Order,
    takes_over: bool,
    /// Where this program was found, and where a newer one may be by now.
    installed: PathBuf,
    /// What the last server that served was running. A crash must not bring an upgrade.
    proven: Program,
    starting: Option<Starting>,
    deposits: BTreeMap<Place, (Vec<u8>, Vec<OwnedFd>)>,
    signals: SignalFd,
    /// The one that has asked for the mount to end.
    ending: Option<Signal>,
    /// It is ready, and waits for the hand-over.
    successor: Option<Child>,
    /// It has handed over. Freeing its memory takes a core, so that waits until the pause is over.
    predecessor: Option<Child>,
    dead: Unreaped,
    /// How many servers have served.
    servers: u64,
    has_crashed: bool,
    failure: Option<String>,
    early_deaths: u32,
}

/// How a server's turn has ended.
enum Exit {
    Unmounted(Option<String>),
    HandedOver,
    /// It said why.
    Failed(String),
    Died,
}

/// Returns when the mount has ended.
pub fn keep(order: Order, takes_over: bool, starting: Option<Starting>) -> io::Result<()> {
    // Servers inherit both. Each client has a socket, and each of its threads a channel.
    ending_signals().thread_block()?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let mut keeper = Keeper {
        order,
        takes_over,
        installed: child::path_of_this_program()?,
        proven: Program::This,
        starting,
        deposits: BTreeMap::new(),
        signals: SignalFd::with_flags(&ending_signals(), flags)?,
        ending: None,
        successor: None,
        predecessor: None,
        dead: Unreaped::default(),
        servers: 0,
        has_crashed: false,
        failure: None,
        early_deaths: 0,
    };
    let outcome = keeper.run();
    keeper.let_go();
    outcome
}

impl Keeper {
    fn run(&mut self) -> io::Result<()> {
        let mut server = Child::start(&self.proven, &self.order)?;
        loop {
            let exit = self.attend(&mut server);
            let (pid, served) = (server.pid, server.serving_since.map(|since| since.elapsed()));
            let is_upgrade = served.is_none() && server.is_upgrade;
            match exit {
                Exit::HandedOver => self.dead.kill(self.predecessor.replace(server)),
                _ => self.dead.kill(Some(server)),
            }
            match exit {
                Exit::Unmounted(error) => {
                    return error.map_or(Ok(()), |it| Err(io::Error::other(it)));
                }
                Exit::HandedOver => self.has_crashed = false,
                Exit::Failed(reason) if is_upgrade => self.fail_restart(reason),
                Exit::Died if is_upgrade => self.fail_restart("the new server died".into()),
                Exit::Failed(reason) if self.servers == 0 => return Err(io::Error::other(reason)),
                Exit::Failed(reason) => {
                    return give_up(format_args!("none can take over: {reason}"));
                }
                Exit::Died => self.note_death(pid, served)?,
            }
            server = match self.successor.take() {
                Some(successor) => successor,
                None => Child::start(&self.proven, &self.order)?,
            };
        }
    }

    fn note_death(&mut self, pid: nix::unistd::Pid, served: Option<Duration>) -> io::Result<()> {
        if self.servers == 0 || !self.takes_over {
            return Err(io::Error::other(format!("the server, pid {pid}, has died")));
        }
        let is_early = served.is_none_or(|time| time < EARLY);
        self.early_deaths = if is_early { self.early_deaths + 1 } else { 0 };
        if self.early_deaths == MAX_EARLY_DEATHS {
            return give_up(format_args!("so have {MAX_EARLY_DEATHS} in a row as they started"));
        }
        log::warn!("the server, pid {pid}, has died; another takes over");
        if self.successor.is_some() {
            self.dismiss_successor();
            self.fail_restart("the server died during the hand-over".into());
        }
        Ok(())
    }

    fn fail_restart(&mut self, reason: String) {
        log::error!("cannot restart: {reason}");
        self.failure = Some(reason);
    }

    /// Answers a server for as long as it is one.
    fn attend(&mut self, server: &mut Child) -> Exit {
        if let Some(signal) = self.ending {
            server.signal(signal);
        }
        if server.is_upgrade && self.give_turn(server).is_err() {
            return Exit::Died;
        }
        loop {
            match self.answer(server) {
                Ok(None) => {}
                Ok(Some(exit)) => return exit,
                Err(_) => return Exit::Died,
            }
        }
    }

    fn answer(&mut self, server: &mut Child) -> io::Result<Option<Exit>> {
        let (message, files) = server.receive(Some(&self.signals), || {
            if server.serving_since.is_some_and(|since| since.elapsed() > EARLY) {
                self.dead.kill(self.predecessor.take());
            }
            self.dead.reap();
            let signal = self.signals.read_signal()?.map(|info| info.ssi_signo as i32);
            if let Some(signal) = signal.map(Signal::try_from).transpose()? {
                self.ending = Some(signal);
                server.signal(signal);
            }
            Ok(())
        })?;
        match message {
            Message::Failed(reason) => return Ok(Some(Exit::Failed(reason))),
            Message::HandedOver => return Ok(Some(Exit::HandedOver)),
            Message::Ended(error) => return Ok(Some(Exit::Unmounted(error))),
            Message::Ready => self.give_turn(server),
            Message::Put { files: sent, .. } if sent != files.len() => server.send(&false, &[]),
            Message::Put { place, bytes, .. } => {
                self.deposits.insert(place, (bytes, files));
                server.send(&true, &[])
            }
            Message::Remove { place } => {
                self.deposits.remove(&place);
                server.send(&(), &[])
            }
            Message::Serving => self.note_serving(server).and_then(|()| server.send(&(), &[])),
            Message::FindSuccessor => {
                let failure = self.find_successor().err();
                server.send(&failure, &[])
            }
            Message::DismissSuccessor => {
                self.dismiss_successor();
                server.send(&(), &[])
            }
        }
        .map(|()| None)
    }

    fn give_turn(&self, server: &Child) -> io::Result<()> {
        let turn = Turn {
            restarts: self.servers,
            has_crashed: self.has_crashed,
            failure: self.failure.clone(),
            deposits: self.deposits.len(),
        };
        server.send(&turn, &[])?;
        self.deposits.iter().try_for_each(|(place, (bytes, files))| {
            server.send(&(place, bytes), &files.iter().map(AsFd::as_fd).collect::<Vec<_>>())
        })
    }

    fn note_serving(&mut self, server: &mut Child) -> io::Result<()> {
        if server.is_upgrade {
            self.proven = Program::Open(File::open(format!("/proc/{}/exe", server.pid))?);
        }
        self.starting.take().map_or(Ok(()), Starting::ready)?;
        server.serving_since = Some(Instant::now());
        self.servers += 1;
        // Until it hands over.
        self.has_crashed = true;
        Ok(())
    }

    fn find_successor(&mut self) -> Result<(), String> {
        self.failure = None;
        let shown = self.installed.display();
        let mut child = Child::start(&Program::Installed(self.installed.clone()), &self.order)
            .map_err(|error| format!("cannot run {shown}: {error}"))?;
        let start = Instant::now();
        let is_late = || start.elapsed() > READY_WITHIN;
        let wait = || if is_late() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) };
        let reason = match child.receive(None, wait) {
            Ok((Message::Ready, _)) => {
                child.is_upgrade = true;
                self.successor = Some(child);
                return Ok(());
            }
            Ok((Message::Failed(reason), _)) => reason,
            _ if is_late() => format!("it was not ready in {} seconds", READY_WITHIN.as_secs()),
            _ => "it ended without a word, as one from before restarts would".into(),
        };
        self.dead.kill(Some(child));
        Err(format!("{shown} cannot take over: {reason}"))
    }

    fn dismiss_successor(&mut self) {
        self.dead.kill(self.successor.take());
    }

    /// Unlocks the pool, and cuts off whoever still uses the mount.
    fn let_go(&mut self) {
        self.dismiss_successor();
        self.dead.kill(self.predecessor.take());
        let connection = self.deposits.remove(&(Shelf::Mount as u8, CONNECTION));
        self.deposits.clear();
        let device = connection.and_then(|(_, mut files)| files.pop());
        refuse::requests_until(device, || self.dead.reap());
    }
}

fn give_up(why: std::fmt::Arguments<'_>) -> io::Result<()> {
    Err(io::Error::other(format!("the server has gone, and {why}; mount the pool again")))
}
