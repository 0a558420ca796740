//! Transactions that write a page to each of two files.

use super::blocks::name_of;
use super::content::{Buffer, PAGE};
use crate::harness::worker::Worker;
use anyhow::{Result, ensure};
use pmfs::{File, OpenOptions, Pmfs, Transaction};
use std::os::unix::fs::FileExt;

/// Which of the library's methods runs them.
#[derive(Clone, Copy)]
pub enum Form {
    Transaction,
    Transact,
}

pub struct PairWriter<'a> {
    fs: &'a Pmfs,
    form: Form,
    files: [File; 2],
    offsets: [u64; 2],
    pages: u64,
    data: Buffer,
    rng: fastrand::Rng,
}

impl<'a> PairWriter<'a> {
    /// On the block files `first` and `first + 1`.
    pub fn new(fs: &'a Pmfs, first: usize, form: Form) -> Result<Self> {
        let open = |index| OpenOptions::new().read(true).write(true).open(fs, name_of(index));
        let files = [open(first)?, open(first + 1)?];
        let (pages, rng) =
            (files[0].metadata()?.len() / PAGE as u64, fastrand::Rng::with_seed(first as u64));
        Ok(PairWriter { fs, form, files, offsets: [0; 2], pages, data: Buffer::new(PAGE), rng })
    }
}

impl Worker for PairWriter<'_> {
    fn prepare(&mut self) -> Result<u64> {
        self.rng.fill(&mut self.data);
        Ok(u64::MAX)
    }

    fn step(&mut self) -> Result<()> {
        self.offsets = self.offsets.map(|_| self.rng.u64(..self.pages) * PAGE as u64);
        let changes = |tx: &Transaction<'_>| {
            tx.write_all_at(&self.files[0], &self.data, self.offsets[0])?;
            tx.write_all_at(&self.files[1], &self.data, self.offsets[1])
        };
        Ok(match self.form {
            Form::Transaction => self.fs.transaction(changes),
            Form::Transact => self.fs.transact(changes),
        }?)
    }

    fn check(&mut self) -> Result<()> {
        let mut found = [0; PAGE];
        for (file, offset) in self.files.iter().zip(self.offsets) {
            file.read_exact_at(&mut found, offset)?;
            ensure!(found == *self.data, "the write at {offset} does not read back");
        }
        Ok(())
    }
}
