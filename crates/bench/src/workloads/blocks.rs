//! Reads, overwrites and appends of one size, in large files.

use super::content::{Buffer, MIB, fill_from, is_filled_from, word_at};
use crate::harness::contender::Contender;
use crate::harness::interrupt;
use crate::harness::worker::{InTurn, Worker};
use crate::peers::floor::{Libpmem, RawMapping};
use crate::peers::stage::{Floor, LIBPMEM, MEMCPY, Peer, Stage};
use crate::peers::volume::{File, Open, Volume};
use anyhow::{Result, ensure};
use std::path::Path;

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Order {
    Random,
    Sequential,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Access {
    Read(Order),
    /// With an fsync after each write.
    Write(Order),
    UnsyncedWrite,
    /// With an fsync after each append.
    Append,
}

#[derive(Clone, Copy)]
enum Home<'a> {
    Volume(&'a Volume),
    Floor(&'a RawMapping, Option<&'a Libpmem>),
}

/// Files of one length on one peer.
pub struct BlockFiles<'a> {
    pub peer: &'a str,
    home: Home<'a>,
    count: usize,
    len: u64,
    to_read: Open,
}

impl<'a> BlockFiles<'a> {
    /// Spreads `total` bytes over `count` files, which are left empty for appends.
    pub fn on(peer: &'a Peer, access: Access, count: usize, total: u64) -> Result<Self> {
        let files = Self::new(&peer.name, Home::Volume(&peer.volume), count, total);
        for index in 0..count {
            let file = peer.for_setup().open(Path::new(&name_of(index)), Open::Create)?;
            if access != Access::Append {
                files.fill(&file, index)?;
            }
        }
        Ok(files)
    }

    /// A file that the caller has made, to be overwritten.
    pub fn existing(peer: &'a Peer, len: u64) -> Self {
        Self::new(&peer.name, Home::Volume(&peer.volume), 1, len)
    }

    /// Those that another process has made.
    pub fn found_in(volume: &'a Volume, count: usize, total: u64, is_direct: bool) -> Self {
        let to_read = if is_direct { Open::ReadDirectly } else { Open::Read };
        BlockFiles { to_read, ..Self::new("", Home::Volume(volume), count, total) }
    }

    fn on_floor(stage: &'a Stage, floor: &'a Floor, access: Access, count: usize) -> Result<Self> {
        let home = Home::Floor(&floor.mapping, stage.libpmem.as_ref());
        let files = Self::new(access.floor(), home, count, stage.scale.working_set);
        for index in 0..count {
            files.fill(&files.open(index, Open::Write)?, index)?;
        }
        Ok(files)
    }

    fn new(peer: &'a str, home: Home<'a>, count: usize, total: u64) -> Self {
        let len = (total / count as u64 / 4096 * 4096).max(4096);
        BlockFiles { peer, home, count, len, to_read: Open::Read }
    }

    fn fill(&self, file: &File, index: usize) -> Result<()> {
        let mut buffer = Buffer::new(2 * MIB);
        for offset in (0..self.len).step_by(buffer.len()) {
            interrupt::check()?;
            let len = buffer.len().min((self.len - offset) as usize);
            fill_from(self.base_of(index) + offset, &mut buffer[..len]);
            file.write_at(&buffer[..len], offset)?;
        }
        Ok(file.sync()?)
    }

    /// Reads every byte once, so that a mount's page cache is as warm as it will get.
    pub fn read_through(&self) -> Result<()> {
        for index in 0..self.count {
            let mut reader = self.worker(Access::Read(Order::Sequential), MIB, index)?;
            (0..reader.blocks).try_for_each(|_| reader.step())?;
        }
        Ok(())
    }

    fn base_of(&self, index: usize) -> u64 {
        index as u64 * self.len
    }

    fn open(&self, index: usize, how: Open) -> Result<File<'a>> {
        Ok(match self.home {
            Home::Volume(volume) => volume.open(Path::new(&name_of(index)), how)?,
            Home::Floor(mapping, lib) => {
                File::Floor(mapping.file(self.base_of(index), self.len, lib))
            }
        })
    }

    /// Threads take the files in turn, so they share only if there are more threads than files.
    pub fn contender(&self, access: Access, size: usize, threads: usize) -> Result<Contender<'a>> {
        let workers = (0..threads).map(|thread| self.worker(access, size, thread));
        Ok(Contender::team(self.peer, workers.collect::<Result<_>>()?).moving(size))
    }

    /// One thread that takes a step on each file in turn.
    pub fn over_all_files(&self, access: Access, size: usize) -> Result<Contender<'a>> {
        let workers = (0..self.count).map(|index| self.worker(access, size, index));
        let in_turn = InTurn::new(workers.collect::<Result<_>>()?);
        Ok(Contender::solo(self.peer, in_turn).moving(size))
    }

    pub fn worker(&self, access: Access, size: usize, thread: usize) -> Result<BlockWorker<'a>> {
        let (index, blocks) = (thread % self.count, self.len / size as u64);
        ensure!(blocks > 0, "the working set is too small for blocks of {size} bytes");
        let how = match access {
            Access::Read(_) => self.to_read,
            Access::Write(_) | Access::UnsyncedWrite => Open::Write,
            Access::Append => Open::Append,
        };
        Ok(BlockWorker {
            file: self.open(index, how)?,
            access,
            buffer: Buffer::new(size),
            base: self.base_of(index),
            blocks,
            next_block: 0,
            offset: 0,
            rng: fastrand::Rng::with_seed(thread as u64),
            passes: 0,
        })
    }
}

pub fn name_of(index: usize) -> String {
    format!("blocks-{index}")
}

impl Access {
    fn floor(self) -> &'static str {
        if matches!(self, Access::Read(_)) { MEMCPY } else { LIBPMEM }
    }
}

/// Gives `measure` the working set, as `count` files, on each peer and on the floor.
pub fn beside_the_floor<T>(
    stage: &Stage,
    access: Access,
    count: usize,
    measure: impl FnOnce(&[BlockFiles]) -> Result<T>,
) -> Result<T> {
    let peers = stage.peers(stage.setup())?;
    let floor = stage.has_floor(access.floor()).then(|| stage.floor()).transpose()?;
    let on_peer = |peer| BlockFiles::on(peer, access, count, stage.scale.working_set);
    let on_floor = |floor| BlockFiles::on_floor(stage, floor, access, count);
    let files = peers.iter().map(on_peer).chain(floor.iter().map(on_floor));
    measure(&files.collect::<Result<Vec<_>>>()?)
}

pub struct BlockWorker<'a> {
    file: File<'a>,
    access: Access,
    buffer: Buffer,
    /// The file was filled from this position.
    base: u64,
    blocks: u64,
    next_block: u64,
    /// Of the latest step.
    offset: u64,
    rng: fastrand::Rng,
    passes: u64,
}

impl BlockWorker<'_> {
    #[inline]
    fn advance(&mut self, order: Order) -> u64 {
        let block = match order {
            Order::Random => self.rng.u64(..self.blocks),
            Order::Sequential => self.next_block,
        };
        self.next_block = if block + 1 == self.blocks { 0 } else { block + 1 };
        self.offset = block * self.buffer.len() as u64;
        self.offset
    }
}

impl Worker for BlockWorker<'_> {
    fn prepare(&mut self) -> Result<u64> {
        // New data for each pass shows a lost write. It is the same on every thread, so that it
        // does not matter which of them wrote a shared block last.
        self.passes += 1;
        fastrand::Rng::with_seed(self.passes).fill(&mut self.buffer);
        if self.access != Access::Append {
            return Ok(u64::MAX);
        }
        self.file.truncate()?;
        self.next_block = 0;
        Ok(self.blocks)
    }

    #[inline]
    fn step(&mut self) -> Result<()> {
        match self.access {
            Access::Read(order) => {
                let offset = self.advance(order);
                let read = self.file.read_at(&mut self.buffer, offset)?;
                let starts_right = self.buffer.first_chunk() == Some(&word_at(self.base + offset));
                ensure!(read == self.buffer.len() && starts_right, "read wrong data at {offset}");
            }
            Access::Write(order) => {
                let offset = self.advance(order);
                self.file.write_at(&self.buffer, offset)?;
                self.file.sync()?;
            }
            Access::UnsyncedWrite => {
                let offset = self.advance(Order::Random);
                self.file.write_at(&self.buffer, offset)?;
            }
            Access::Append => {
                let end = self.advance(Order::Sequential);
                self.file.append(&self.buffer, end)?;
                self.file.sync()?;
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let offset = self.offset;
        if let Access::Read(_) = self.access {
            ensure!(
                is_filled_from(self.base + offset, &self.buffer),
                "read wrong data at {offset}"
            );
        } else {
            let mut found = vec![0; self.buffer.len()];
            let read = self.file.read_at(&mut found, offset)?;
            ensure!(found[..read] == *self.buffer, "the write at {offset} does not read back");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::FileExt;

    /// One step on a file of one block, with a byte changed before or after it.
    fn step_with_damage(access: Access, damage_first: bool) -> Result<()> {
        let directory = tempfile::tempdir()?;
        let volume = Volume::directory(directory.path())?;
        let files = BlockFiles::new("test", Home::Volume(&volume), 1, 4096);
        files.fill(&volume.open(Path::new(&name_of(0)), Open::Create)?, 0)?;
        let file = std::fs::File::options().write(true).open(directory.path().join(name_of(0)))?;
        let mut worker = files.worker(access, 4096, 0)?;
        worker.prepare()?;
        if damage_first {
            file.write_all_at(b"damage", 3000)?;
        }
        worker.step()?;
        file.write_all_at(b"damage", 3000)?;
        worker.check()
    }

    #[test]
    fn a_wrong_byte_in_a_read_is_reported() {
        step_with_damage(Access::Read(Order::Random), false).unwrap();
        let error = step_with_damage(Access::Read(Order::Random), true).unwrap_err();
        assert_eq!(error.to_string(), "read wrong data at 0");
    }

    #[test]
    fn a_write_that_does_not_read_back_is_reported() {
        for access in [Access::Write(Order::Random), Access::UnsyncedWrite, Access::Append] {
            let error = step_with_damage(access, false).unwrap_err();
            assert_eq!(error.to_string(), "the write at 0 does not read back");
        }
    }
}
