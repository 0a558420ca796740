//! Operations on names, by path, over empty files in the order of their creation.

use super::paths::Paths;
use crate::harness::contender::Contender;
use crate::harness::worker::Worker;
use crate::peers::stage::Peer;
use crate::peers::volume::{Open, Volume};
use anyhow::{Result, ensure};
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq)]
pub enum NameOperation {
    Create,
    Stat,
    Rename,
    Unlink,
    /// Reads the whole directory.
    List,
    /// Creates, stats and unlinks one file, which leaves the directory the size it was.
    Cycle,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Directories {
    Private,
    Shared,
}

/// Puts `files` files on the peer, divided among the threads.
pub fn contender<'a>(
    peer: &'a Peer,
    operation: NameOperation,
    files: usize,
    threads: usize,
    directories: Directories,
) -> Result<Contender<'a>> {
    let each = (files / threads).max(1);
    let entries = if directories == Directories::Shared { each * threads } else { each };
    let worker = |thread| {
        let directory = format!("d{}", if directories == Directories::Shared { 0 } else { thread });
        let paths =
            |kind| (0..each).map(|n| format!("{directory}/{kind}{thread}-{n:07}")).collect();
        let (present, absent): (Paths, Paths) = (paths('f'), paths('g'));
        present.create(peer.for_setup(), &[])?;
        let (volume, directory) = (&peer.volume, directory.into());
        Ok(NameWorker {
            volume,
            operation,
            directory,
            entries,
            present,
            absent,
            next: 0,
            latest: 0,
        })
    };
    let contender = Contender::team(&peer.name, (0..threads).map(worker).collect::<Result<_>>()?);
    Ok(contender.counting(if operation == NameOperation::List { entries } else { 1 }))
}

struct NameWorker<'a> {
    volume: &'a Volume,
    operation: NameOperation,
    directory: PathBuf,
    entries: usize,
    /// The names that exist, and as many that do not, when a pass starts.
    present: Paths,
    absent: Paths,
    next: usize,
    latest: usize,
}

impl Worker for NameWorker<'_> {
    /// Undoes the pass before.
    fn prepare(&mut self) -> Result<u64> {
        let volume = self.volume;
        let done = self.present.iter().zip(self.absent.iter()).take(self.next);
        for (present, absent) in done {
            match self.operation {
                NameOperation::Create => volume.unlink(absent)?,
                NameOperation::Rename => volume.rename(absent, present)?,
                NameOperation::Unlink => drop(volume.open(present, Open::Create)?),
                NameOperation::Stat | NameOperation::List | NameOperation::Cycle => break,
            }
        }
        match self.operation {
            NameOperation::Stat | NameOperation::List | NameOperation::Cycle => Ok(u64::MAX),
            NameOperation::Create | NameOperation::Rename | NameOperation::Unlink => {
                self.next = 0;
                Ok(self.present.len() as u64)
            }
        }
    }

    #[inline]
    fn step(&mut self) -> Result<()> {
        let index = if self.next == self.present.len() { 0 } else { self.next };
        (self.latest, self.next) = (index, index + 1);
        let (volume, present, absent) = (self.volume, &self.present, &self.absent);
        match self.operation {
            NameOperation::Create => drop(volume.open(&absent[index], Open::Create)?),
            NameOperation::Stat => ensure!(volume.size_of(&present[index])? == 0, "wrong size"),
            NameOperation::Rename => volume.rename(&present[index], &absent[index])?,
            NameOperation::Unlink => volume.unlink(&present[index])?,
            NameOperation::List => {
                let listed = volume.list(&self.directory)?;
                ensure!(listed == self.entries, "listed {listed} of {} entries", self.entries);
            }
            NameOperation::Cycle => {
                drop(volume.open(&absent[index], Open::Create)?);
                ensure!(volume.size_of(&absent[index])? == 0, "wrong size");
                volume.unlink(&absent[index])?;
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let expected = match self.operation {
            NameOperation::Create => [true, true],
            NameOperation::Rename => [false, true],
            NameOperation::Unlink => [false, false],
            NameOperation::Stat | NameOperation::List | NameOperation::Cycle => [true, false],
        };
        for (paths, expected) in [&self.present, &self.absent].into_iter().zip(expected) {
            let path = &paths[self.latest];
            let problem = if expected { "is missing" } else { "is still there" };
            ensure!(self.volume.exists(path)? == expected, "{} {problem}", path.display());
        }
        Ok(())
    }
}
