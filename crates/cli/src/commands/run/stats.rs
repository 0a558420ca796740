//! The counts of `pmfs run --stats`.
//!
//! They lie in System V shared memory, which a program finds by its number even after it has closed
//! its descriptors or become another user, and which nobody can shorten under it.

#![allow(unsafe_code)]

use std::io::{self, Write};
use std::process::Command;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use nix::errno::Errno;
use pmfs_link::stats::{Call, Counts, Outcome, VARIABLE};

pub struct Stats {
    id: i32,
    counts: &'static Counts,
}

impl Stats {
    pub fn new() -> Result<Stats> {
        // SAFETY: the kernel picks unused addresses, and fills them with zeros, which are counts.
        // They stay mapped, and the memory goes once the last process has.
        let made = || unsafe {
            let id = Errno::result(libc::shmget(libc::IPC_PRIVATE, size_of::<Counts>(), 0o666))?;
            let counts = Errno::result(libc::shmat(id, ptr::null(), 0));
            libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
            counts.map(|counts| Stats { id, counts: &*counts.cast() })
        };
        made().context("cannot make shared memory for --stats")
    }

    pub fn add_to<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.env(&*VARIABLE.to_string_lossy(), self.id.to_string())
    }

    pub fn report(&self, out: &mut impl Write) -> io::Result<()> {
        let mut lines = Vec::new();
        for (call, name) in Call::ALL {
            let count =
                |outcome: Outcome| self.counts[call as usize][outcome as usize].load(Relaxed);
            let total = Outcome::ALL
                .iter()
                .fold(0, |sum: u64, &(outcome, _)| sum.saturating_add(count(outcome)));
            let mut outcomes = Outcome::ALL.iter().map(|&(outcome, words)| (count(outcome), words));
            if let Some((fast, words)) = outcomes.next().filter(|_| total > 0) {
                lines.push(format!("{name}: {fast} of {total} {words}"));
                let others = outcomes.filter(|&(count, _)| count > 0);
                lines.extend(others.map(|(count, words)| format!("  {count} {words}")));
            }
        }
        if lines.is_empty() {
            lines.push("no read, write or sync on a pmfs mount went through the library".into());
            lines.push("  a program that is static or set-id, or that uses stdio, mmap or io_uring, makes none".into());
        }
        lines.iter().try_for_each(|line| writeln!(out, "pmfs run: {line}"))
    }
}
