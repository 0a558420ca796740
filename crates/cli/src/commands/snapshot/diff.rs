use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use clap::Args;
use pmfs_core::{Change, ChangeKind, Escaped, Kind};
use serde::Serialize;

use crate::output::Format;
use crate::progress;
use crate::target::{Access, Target};

/// List what was added, removed, modified and renamed since a snapshot
///
/// Each line starts with +, -, M or R, and a directory's path ends in a slash. What lies in a renamed
/// directory is not listed for that, and neither is a change of access time.
#[derive(Args)]
pub struct Diff {
    #[command(flatten)]
    target: Target,
    /// The snapshot to start from
    old: OsString,
    /// The snapshot to compare it with; the present if there is none
    new: Option<OsString>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Listed {
    change: &'static str,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    is_directory: bool,
    #[serde(skip)]
    sign: char,
}

impl Diff {
    pub fn run(self) -> Result<()> {
        let (old, new) = (self.old.as_bytes(), self.new.as_ref().map(|name| name.as_bytes()));
        let changes = self.target.connect(Access::Read)?.job(
            progress::counted("comparing"),
            |mount, report| mount.diff(old, new, report),
            |pool, report| pool.diff(old, new, report),
        )?;
        let listed: Vec<_> = changes.into_iter().map(Listed::from).collect();
        Ok(self.format.print(&listed, &listed)?)
    }
}

impl From<Change> for Listed {
    fn from(Change { path, kind, file_kind }: Change) -> Self {
        let (sign, change, from) = match kind {
            ChangeKind::Added => ('+', "added", None),
            ChangeKind::Removed => ('-', "removed", None),
            ChangeKind::Modified => ('M', "modified", None),
            ChangeKind::Renamed(from) => ('R', "renamed", Some(Escaped(&from).to_string())),
        };
        let is_directory = file_kind == Kind::Directory;
        Self { change, path: Escaped(&path).to_string(), from, is_directory, sign }
    }
}

impl fmt::Display for Listed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sign, path, .. } = self;
        let slash = if self.is_directory && path != "/" { "/" } else { "" };
        match &self.from {
            Some(from) => write!(f, "{sign} {from}{slash} -> {path}{slash}"),
            None => write!(f, "{sign} {path}{slash}"),
        }
    }
}
