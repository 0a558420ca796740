//! How reports and messages look. Reports go to standard output, messages to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;

use chrono::{DateTime, SecondsFormat};
use clap::Args;
use indicatif::HumanBytes;
use pmfs_core::{Escaped, Time};
use serde::Serialize;

use crate::progress;

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Report in JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints `report` as JSON, or else `lines`.
    pub fn print(
        self,
        report: &impl Serialize,
        lines: impl IntoIterator<Item: Display>,
    ) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            serde_json::to_writer_pretty(&mut out, report)?;
            writeln!(out)?;
        } else {
            lines.into_iter().try_for_each(|line| writeln!(out, "{line}"))?;
        }
        out.flush()
    }
}

pub fn warn(message: impl Display) {
    // With standard error gone there is nobody left to tell.
    let _ = progress::suspend(|| writeln!(io::stderr(), "pmfs: {message}"));
}

/// Shows what the pool has to say, such as which file it found damaged.
pub fn install_logger() {
    struct Logger;
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            warn(record.args());
        }
        fn flush(&self) {}
    }
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

/// A name or path, safe to print on a terminal.
pub fn shown(name: impl AsRef<std::ffi::OsStr>) -> String {
    Escaped(name.as_ref().as_bytes()).to_string()
}

pub fn size(bytes: u64) -> String {
    HumanBytes(bytes).to_string()
}

/// RFC 3339 in UTC, or `@SECONDS` for a time that no calendar reaches.
pub fn timestamp(time: Time, precision: SecondsFormat) -> String {
    match DateTime::from_timestamp(time.seconds, time.nanos) {
        Some(time) => time.to_rfc3339_opts(precision, true),
        None => format!("@{}", time.seconds),
    }
}

/// Such as "1 file" or "2 files".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
