//! Copies a tree from a source to a sink, each a pool, a mount, a host directory or a tar stream.
//!
//! A source turns what it finds into [`Entry`] values and hands them to a [`Copier`]. An entry that
//! fails is reported and the copy goes on, so that one bad file does not cost the whole backup.

mod entry;
pub mod host;
mod path;
pub mod pool;
pub mod tar;
mod walk;
mod xattr;

use std::io::{self, ErrorKind, Read};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use pmfs_core::{Escaped, Kind};
use serde::Serialize;

use crate::output::{self, Format, count, size};
use crate::progress;
use entry::{Attributes, Body, Entry};
use path::TreePath;
pub use walk::{Tree, walk};
use xattr::Xattr;

/// How much file data moves at once.
const BUFFER_SIZE: usize = 1 << 20;

/// Where entries go. A sink never follows a symbolic link, so no entry can land outside it.
pub trait Sink {
    /// Whether entries can still be added after one has failed.
    const SURVIVES_FAILURE: bool = true;

    /// Whether there is a way to represent a socket.
    const HOLDS_SOCKETS: bool = true;

    /// Whether a sealed directory can bar the way to those below it. Such a sink has its
    /// directories sealed last to first, which is right if parents came before their children.
    const ENFORCES_MODES: bool = false;

    /// Why an entry with this body must do without the attribute, if it must.
    fn objection(&self, xattr: &Xattr, body: &Body) -> Option<&'static str>;

    /// Adds one entry. For a file, `data` yields its runs back to back.
    fn add(&mut self, entry: &Entry, data: &mut dyn Read) -> io::Result<()>;

    /// Gives a directory its attributes, once nothing more will be added to it: earlier, its
    /// mode could forbid the additions, its default ACL leak into them and its time be lost.
    fn seal(&mut self, directory: &TreePath, attributes: &Attributes) -> io::Result<()>;

    fn finish(self) -> io::Result<()>;
}

#[derive(Default, Serialize)]
pub struct Summary {
    entries: u64,
    bytes: u64,
    failed: Vec<Omission>,
    ignored: Vec<Omission>,
}

impl Summary {
    /// Prints the summary if there is a `format`, and fails if any entry did.
    pub fn report(self, format: Option<Format>) -> Result<()> {
        if let Some(format) = format {
            let line = format!("copied {} and {}", count(self.entries, "name"), size(self.bytes));
            format.print(&self, [line])?;
        }
        let failed = self.failed.len() as u64;
        ensure!(failed == 0, "{} could not be copied in full", count(failed, "name"));
        Ok(())
    }
}

#[derive(Serialize)]
struct Omission {
    path: String,
    reason: String,
}

pub struct Copier<S> {
    sink: S,
    unsealed: Vec<(TreePath, Attributes)>,
    progress: ProgressBar,
    summary: Summary,
}

impl<S: Sink> Copier<S> {
    pub fn new(sink: S) -> Self {
        let progress = progress::open_ended("copying");
        Self { sink, unsealed: Vec::new(), progress, summary: Summary::default() }
    }

    /// Returns whether the entry was added, or an error if the copy cannot go on.
    fn add(&mut self, mut entry: Entry, data: impl Read) -> Result<bool> {
        if matches!(entry.body, Body::Special { kind: Kind::Socket, .. }) && !S::HOLDS_SOCKETS {
            self.ignore(&entry.path, "left out: an archive cannot hold a socket");
            return Ok(false);
        }
        self.drop_unfit_xattrs(&mut entry);
        let added = self.sink.add(&entry, &mut self.progress.wrap_read(data));
        match added {
            Ok(()) => {
                self.summary.entries += 1;
                self.summary.bytes += entry.body.data_len();
                if let Body::Directory = entry.body {
                    self.unsealed.push((entry.path, entry.attributes));
                }
                Ok(true)
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
            {
                let advice = "make room (\"pmfs grow\" enlarges a pool) and copy again";
                bail!("stopped at {}: {error}; {advice}", entry.path)
            }
            Err(error) if S::SURVIVES_FAILURE => {
                self.fail(&entry.path, error);
                Ok(false)
            }
            Err(error) => Err(error).with_context(|| format!("stopped at {}", entry.path)),
        }
    }

    fn drop_unfit_xattrs(&mut self, Entry { path, attributes, body }: &mut Entry) {
        // A further name takes the attributes that the file has.
        if let Body::HardLink(_) = body {
            return;
        }
        for xattr in std::mem::take(&mut attributes.xattrs) {
            match self.sink.objection(&xattr, body) {
                Some(why) => {
                    self.ignore(&path, &format!("{} left out: {why}", Escaped(&xattr.name)));
                }
                None => attributes.xattrs.push(xattr),
            }
        }
    }

    fn fail(&mut self, path: impl ToString, reason: impl ToString) {
        let omission = self.announce(path, reason);
        self.summary.failed.push(omission);
    }

    /// Leaves out something that no copy should hold. That is no failure.
    fn ignore(&mut self, path: impl ToString, reason: &str) {
        let omission = self.announce(path, reason);
        self.summary.ignored.push(omission);
    }

    fn announce(&self, path: impl ToString, reason: impl ToString) -> Omission {
        let (path, reason) = (path.to_string(), reason.to_string());
        output::warn(format_args!("{path}: {reason}"));
        Omission { path, reason }
    }

    pub fn finish(mut self) -> Result<Summary> {
        // Children before their parents, where that matters. Elsewhere the order stays, so that
        // of two entries for one directory the later wins.
        if S::ENFORCES_MODES {
            self.unsealed.reverse();
        }
        for (directory, attributes) in std::mem::take(&mut self.unsealed) {
            if let Err(error) = self.sink.seal(&directory, &attributes) {
                self.fail(directory, error);
            }
        }
        self.sink.finish().context("cannot finish the copy")?;
        Ok(self.summary)
    }
}
