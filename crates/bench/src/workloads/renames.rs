//! Renames of a few files, back and forth, in a directory of many.

use super::paths::Paths;
use crate::harness::worker::Worker;
use crate::peers::volume::Volume;
use anyhow::{Result, ensure};

pub struct Renamer<'a> {
    volume: &'a Volume,
    /// The names that the busy files have, and those that they get in this lap.
    old: Paths,
    new: Paths,
    /// How many have been renamed in this lap.
    renamed: usize,
}

impl<'a> Renamer<'a> {
    /// Makes a directory of `files` files, of which `busy` will be renamed in turn.
    pub fn new(volume: &'a Volume, files: usize, busy: usize) -> Result<Self> {
        let paths = |kind, count| (0..count).map(|n| format!("d/{kind}{n:07}")).collect::<Paths>();
        paths('f', files).create(volume, &[])?;
        Ok(Renamer { volume, old: paths('f', busy), new: paths('g', busy), renamed: 0 })
    }
}

impl Worker for Renamer<'_> {
    #[inline]
    fn step(&mut self) -> Result<()> {
        if self.renamed == self.old.len() {
            std::mem::swap(&mut self.old, &mut self.new);
            self.renamed = 0;
        }
        self.volume.rename(&self.old[self.renamed], &self.new[self.renamed])?;
        self.renamed += 1;
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let latest = self.renamed - 1;
        let (old, new) = (&self.old[latest], &self.new[latest]);
        ensure!(!self.volume.exists(old)?, "{} is still there", old.display());
        ensure!(self.volume.exists(new)?, "{} is missing", new.display());
        Ok(())
    }
}
