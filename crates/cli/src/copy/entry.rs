//! One member of a tree, described without regard to where it comes from or goes.

use std::fmt;
use std::io::{self, Read};
use std::ops::Range;

use pmfs_core::{Escaped, Kind, Time};

use super::BUFFER_SIZE;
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

/// A path below the top of a tree. No name in it is empty, `.` or `..`, so it cannot lead out.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TreePath(Vec<u8>);

impl TreePath {
    /// Reads a path as tar does: a leading `/` means the top of the tree.
    pub fn parse(text: &[u8]) -> io::Result<Self> {
        let mut path = Self::default();
        for name in text.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")) {
            path.push(name)?;
        }
        Ok(path)
    }

    pub fn push(&mut self, name: &[u8]) -> io::Result<()> {
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
            let message = format!("refused: \"{}\" could lead out of the tree", Escaped(name));
            return Err(io::Error::other(message));
        }
        if !self.0.is_empty() {
            self.0.push(b'/');
        }
        self.0.extend_from_slice(name);
        Ok(())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
    }

    /// The parent and the last name. The top of the tree has neither.
    pub fn split(&self) -> io::Result<(TreePath, &[u8])> {
        match self.0.iter().rposition(|&byte| byte == b'/') {
            Some(slash) => Ok((Self(self.0[..slash].to_vec()), &self.0[slash + 1..])),
            None if self.0.is_empty() => Err(io::ErrorKind::IsADirectory.into()),
            None => Ok((Self::default(), &self.0)),
        }
    }
}

impl fmt::Display for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0.is_empty() { f.write_str(".") } else { Escaped(&self.0).fmt(f) }
    }
}
