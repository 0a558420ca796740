//! One member of a tree, described without regard to where it comes from or goes.

use std::io::{self, Read};
use std::ops::Range;

use pmfs_core::{Kind, Time};

use super::BUFFER_SIZE;
use super::path::TreePath;
use super::xattr::Xattr;

pub const SET_ID_BITS: u32 = 0o6000;

pub struct Entry {
    pub path: TreePath,
    pub attributes: Attributes,
    pub body: Body,
}

pub struct Attributes {
    pub permissions: u32,
    pub uid: u32,
    pub gid: u32,
    pub accessed: Time,
    pub modified: Time,
    /// ACLs are among them, in the kernel's encoding.
    pub xattrs: Vec<Xattr>,
}

pub enum Body {
    Directory,
    File(Layout),
    Symlink(Vec<u8>),
    /// Another name for an earlier entry.
    HardLink(TreePath),
    Special {
        kind: Kind,
        rdev: u64,
    },
}

impl Body {
    pub fn data_len(&self) -> u64 {
        match self {
            Body::File(layout) => layout.data_len(),
            _ => 0,
        }
    }
}

/// Where a file has data. The runs ascend and lie within the size; the rest is holes.
pub struct Layout {
    pub size: u64,
    pub runs: Vec<Range<u64>>,
}

impl Layout {
    pub fn dense(size: u64) -> Self {
        Self { size, runs: std::iter::once(0..size).collect() }
    }

    /// Probes a file with `next_run`, which gives the first run at or after an offset.
    pub fn probe(
        size: u64,
        mut next_run: impl FnMut(u64) -> io::Result<Option<Range<u64>>>,
    ) -> io::Result<Self> {
        let mut runs = Vec::new();
        let mut offset = 0;
        while offset < size {
            let Some(run) = next_run(offset)? else { break };
            let run = run.start.max(offset)..run.end.min(size);
            if run.is_empty() {
                break;
            }
            offset = run.end;
            runs.push(run);
        }
        Ok(Self { size, runs })
    }

    pub fn data_len(&self) -> u64 {
        self.runs.iter().map(|run| run.end - run.start).sum()
    }

    pub fn has_holes(&self) -> bool {
        self.data_len() < self.size
    }

    /// Deals `data`, the runs back to back, to `write_at` in pieces.
    pub fn scatter(
        &self,
        data: &mut dyn Read,
        mut write_at: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; self.data_len().min(BUFFER_SIZE as u64) as usize];
        for run in &self.runs {
            for offset in run.clone().step_by(BUFFER_SIZE) {
                let piece = &mut buffer[..(run.end - offset).min(BUFFER_SIZE as u64) as usize];
                data.read_exact(piece)?;
                write_at(offset, piece)?;
            }
        }
        Ok(())
    }

    /// The inverse of `scatter`: the runs back to back, fetched with `read_at`.
    pub fn gather<F>(&self, read_at: F) -> impl Read + use<F>
    where
        F: FnMut(u64, &mut [u8]) -> io::Result<usize>,
    {
        let remaining = self.runs.iter().rev().filter(|run| !run.is_empty()).cloned().collect();
        Gather { remaining, read_at }
    }
}

struct Gather<F> {
    /// The next run is last.
    remaining: Vec<Range<u64>>,
    read_at: F,
}

impl<F: FnMut(u64, &mut [u8]) -> io::Result<usize>> Read for Gather<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(run) = self.remaining.last_mut() else { return Ok(0) };
        let wanted = (run.end - run.start).min(buffer.len() as u64) as usize;
        let read = (self.read_at)(run.start, &mut buffer[..wanted])?;
        if read == 0 && wanted > 0 {
            return Err(io::Error::other("the file shrank while it was being read"));
        }
        run.start += read as u64;
        if run.is_empty() {
            self.remaining.pop();
        }
        Ok(read)
    }
}
