//! `-N`: mounts in another mount namespace.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sched::{CloneFlags, setns};
use pmfs_core::Escaped;

use crate::mount::explain;

/// Takes a process id or a namespace's file, as mount(8) does. Must come before the first thread.
pub fn enter(namespace: &Path) -> io::Result<()> {
    let pid = namespace.to_str().and_then(|text| text.parse::<u32>().ok());
    let file = pid.map_or(namespace.to_owned(), |pid| format!("/proc/{pid}/ns/mnt").into());
    let entered = File::open(file).and_then(|file| Ok(setns(file, CloneFlags::CLONE_NEWNS)?));
    let shown = Escaped(namespace.as_os_str().as_bytes());
    entered
        .map_err(|error| explain(error, format_args!("cannot enter the mount namespace {shown}")))
}
