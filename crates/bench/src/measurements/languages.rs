//! What calling from another language costs. The peer is Rust, on a pool of the same kind.

use super::Measurement;
use crate::harness::contender::Contender;
use crate::harness::interrupt;
use crate::harness::rounds::compare;
use crate::harness::worker::Worker;
use crate::peers::libpmfs::CFile;
use crate::peers::stage::Stage;
use crate::results::Series;
use crate::run::Unavailable;
use crate::workloads::content::{Buffer, MIB, PAGE};
use anyhow::{Result, ensure};
use std::io;
use std::os::unix::fs::FileExt;

pub fn group() -> Vec<Measurement> {
    let about = "4 KiB random write and fsync, through the C library";
    vec![Measurement::new("languages/c-write-4k", about, c_write).on_request()]
}

fn c_write(stage: &Stage) -> Result<Vec<Series>> {
    let setup = stage.setup();
    ensure!(
        setup.emulation.is_none() && setup.buffer.is_none() && stage.options.routine.is_none(),
        Unavailable("it takes none of --emulate, --buffer and --routine".into())
    );
    // First, so that its pool has been faulted in by the time that Rust's has been waited for.
    let medium = stage.medium(setup)?;
    let c_file = CFile::create_in(medium.path())?;
    let rust = stage.library("Rust", setup)?;
    let rust_file = rust.fs()?.create_new_file("/blocks")?;

    let len = stage.scale.working_set;
    let contenders = vec![
        Contender::solo("C", Writer::fill(c_file, CFile::sync_all, len)?).moving(PAGE),
        Contender::solo("Rust", Writer::fill(rust_file, pmfs::File::sync_all, len)?).moving(PAGE),
    ];
    compare(stage.pace, contenders)
}

/// Overwrites random pages of a file. It is compiled once for each language, so neither pays for
/// choosing between them.
struct Writer<F, S> {
    file: F,
    sync: S,
    pages: u64,
    page: Buffer,
    /// Of the latest step.
    offset: u64,
    rng: fastrand::Rng,
}

impl<F: FileExt, S: Fn(&F) -> io::Result<()>> Writer<F, S> {
    fn fill(file: F, sync: S, len: u64) -> Result<Self> {
        let filling = Buffer::new(2 * MIB);
        for offset in (0..len).step_by(filling.len()) {
            interrupt::check()?;
            file.write_all_at(&filling, offset)?;
        }
        let rng = fastrand::Rng::with_seed(0);
        Ok(Writer { file, sync, pages: len / PAGE as u64, page: Buffer::new(PAGE), offset: 0, rng })
    }
}

impl<F: FileExt, S: Fn(&F) -> io::Result<()>> Worker for Writer<F, S> {
    fn prepare(&mut self) -> Result<u64> {
        // New data for each pass shows a lost write.
        self.rng.fill(&mut self.page);
        Ok(u64::MAX)
    }

    #[inline]
    fn step(&mut self) -> Result<()> {
        self.offset = self.rng.u64(..self.pages) * PAGE as u64;
        self.file.write_all_at(&self.page, self.offset)?;
        Ok((self.sync)(&self.file)?)
    }

    fn check(&mut self) -> Result<()> {
        let mut found = [0; PAGE];
        self.file.read_exact_at(&mut found, self.offset)?;
        ensure!(found == *self.page, "the write at {} does not read back", self.offset);
        Ok(())
    }
}
