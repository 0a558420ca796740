mod allow;
mod delete;
mod diff;
mod restore;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, anyhow};
use chrono::SecondsFormat;
use clap::Subcommand;
use pmfs_core::{Escaped, OpenOptions, Pool};
use serde::Serialize;

use crate::output::{Format, shown, size, timestamp};
use crate::target::{Access, Connection, Target, Unmounted};

/// Take, list, compare, restore and delete snapshots
///
/// A snapshot appears, read-only, under .snapshots/NAME at the root of the pool. On a mount, only
/// root and the user who mounted it may do more than list them, unless they allow a group to take some.
#[derive(Subcommand)]
pub enum Snapshot {
    /// Take a snapshot
    Create {
        #[command(flatten)]
        target: Target,
        /// What to call it
        name: OsString,
    },
    /// List the snapshots, oldest first, with the space that deleting each would free
    List {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        format: Format,
    },
    Delete(delete::Delete),
    Diff(diff::Diff),
    Restore(restore::Restore),
    Allow(allow::Allow),
    /// Return an unmounted pool to a snapshot, discarding every change since
    ///
    /// The snapshot stays. Newer snapshots must be deleted first.
    Rollback {
        #[command(flatten)]
        pool: Unmounted,
        /// The snapshot
        name: OsString,
    },
}

impl Snapshot {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create { target, name } => {
                let pool = target.connect(Access::Write)?;
                let taken = pool.create_snapshot(name.as_bytes());
                taken.map_err(|error| explain("take", &name, name_mapper(&pool, error)))?;
                Ok(pool.close()?)
            }
            Self::Delete(command) => command.run(),
            Self::Diff(command) => command.run(),
            Self::Restore(command) => command.run(),
            Self::Allow(command) => command.run(),
            Self::List { target, format } => list(&target, format),
            Self::Rollback { pool, name } => {
                let (devices, options) = (pool.devices()?, OpenOptions::default());
                Ok(pool.patience.retry(|| Pool::rollback(&devices, name.as_bytes(), &options))?)
            }
        }
    }
}

#[derive(Serialize)]
struct Listed {
    name: String,
    created: String,
    exclusive_bytes: u64,
}

fn list(target: &Target, format: Format) -> Result<()> {
    let snapshots = target.connect(Access::Read)?.snapshots()?;
    let snapshots: Vec<_> = snapshots
        .iter()
        .map(|snapshot| Listed {
            name: Escaped(&snapshot.name).to_string(),
            created: timestamp(snapshot.created, SecondsFormat::Secs),
            exclusive_bytes: snapshot.exclusive_bytes,
        })
        .collect();

    let row = |created: &str, held: &str, name: &str| format!("{created:20}  {held:>11}  {name}");
    let rows = snapshots.iter().map(|s| row(&s.created, &size(s.exclusive_bytes), &s.name));
    Ok(format.print(&snapshots, [row("CREATED", "EXCLUSIVE", "NAME")].into_iter().chain(rows))?)
}

fn name_mapper(pool: &Connection, error: io::Error) -> io::Error {
    let info = (error.raw_os_error() == Some(libc::EBUSY)).then(|| pool.info().ok()).flatten();
    info.as_ref().and_then(|(info, _)| info.writable_maps.first()).map_or(error, |map| {
        let (holder, inode) = (map.holder_in_words(), map.ino);
        io::Error::other(format!(
            "{holder} has inode {inode} mapped for writing; try again when it is done"
        ))
    })
}

fn explain(verb: &str, name: &OsString, error: io::Error) -> anyhow::Error {
    let reason = match error.raw_os_error() {
        Some(libc::EEXIST) => "there is one of that name already",
        Some(libc::ENOENT) if !name.is_empty() => {
            "there is none; \"pmfs snapshot list\" shows them"
        }
        Some(libc::ENOENT | libc::EINVAL | libc::ENAMETOOLONG) => {
            "a name has 1 to 255 bytes, no \"/\", and is neither \".\" nor \"..\""
        }
        Some(libc::EBUSY) => "a program has a file mapped for writing; try again when it is done",
        _ if error.kind() == io::ErrorKind::PermissionDenied => {
            &format!("{error}, or a group that they allow to take snapshots and delete its own")
        }
        _ => &error.to_string(),
    };
    anyhow!("cannot {verb} the snapshot \"{}\": {reason}", shown(name))
}
