//! The library's descriptions as `os.stat_result` and the data classes of `_reports.py`.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use pmfs::{DefragReport, FileType, Info, Metadata, ScrubReport, Snapshot, Space, Usage};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyType};

type Report<'py> = PyResult<Bound<'py, PyAny>>;

/// An instance of `$class`, with the fields copied from `$source` and then those that are computed.
macro_rules! report {
    ($py:expr, $class:ident, $source:expr, [$($copied:ident),*] $(, $field:ident = $value:expr)*) => {{
        let fields = PyDict::new($py);
        $(fields.set_item(stringify!($copied), &$source.$copied)?;)*
        $(fields.set_item(stringify!($field), $value)?;)*
        $py.import("pmfs._reports")?.getattr(stringify!($class))?.call((), Some(&fields))
    }};
}

pub fn stat<'py>(py: Python<'py>, file: &Metadata) -> Report<'py> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let named = PyDict::new(py);
    let times = [
        ("st_atime", "st_atime_ns", file.atime(), file.atime_nsec()),
        ("st_mtime", "st_mtime_ns", file.mtime(), file.mtime_nsec()),
        ("st_ctime", "st_ctime_ns", file.ctime(), file.ctime_nsec()),
    ];
    for (in_seconds, in_nanos, seconds, nanos) in times {
        named.set_item(in_seconds, seconds as f64 + nanos as f64 * 1e-9)?;
        named.set_item(in_nanos, i128::from(seconds) * 1_000_000_000 + i128::from(nanos))?;
    }
    named.set_item("st_blksize", file.blksize())?;
    named.set_item("st_blocks", file.blocks())?;
    named.set_item("st_rdev", file.rdev())?;
    let indexed = (
        file.mode(),
        file.ino(),
        file.dev(),
        file.nlink(),
        file.uid(),
        file.gid(),
        file.size(),
        file.atime(),
        file.mtime(),
        file.ctime(),
    );
    CLASS.import(py, "os", "stat_result")?.call1((indexed, named))
}

/// As in `st_mode`.
pub fn type_bits(kind: FileType) -> u32 {
    match kind {
        _ if kind.is_dir() => libc::S_IFDIR,
        _ if kind.is_symlink() => libc::S_IFLNK,
        _ if kind.is_fifo() => libc::S_IFIFO,
        _ if kind.is_socket() => libc::S_IFSOCK,
        _ if kind.is_char_device() => libc::S_IFCHR,
        _ if kind.is_block_device() => libc::S_IFBLK,
        _ => libc::S_IFREG,
    }
}

pub fn snapshot<'py>(py: Python<'py>, snapshot: &Snapshot) -> Report<'py> {
    let path = snapshot.path().into_os_string();
    report!(py, Snapshot, snapshot, [name, created, exclusive_bytes], path = path)
}

pub fn space<'py>(py: Python<'py>, space: &Space) -> Report<'py> {
    report!(py, Space, space, [total_bytes, free_bytes, available_bytes, inodes, free_inodes])
}

pub fn usage<'py>(py: Python<'py>, usage: &Usage) -> Report<'py> {
    report!(py, Usage, usage, [data, metadata, snapshots, redundancy, retired, reserve, available])
}

pub fn defrag<'py>(py: Python<'py>, done: &DefragReport) -> Report<'py> {
    report!(py, DefragReport, done, [moved_bytes, whole_bytes_before, whole_bytes, free_bytes])
}

pub fn scrub<'py>(py: Python<'py>, done: &ScrubReport) -> Report<'py> {
    let damaged = PyDict::new(py);
    for file in &done.damaged {
        let ranges: Vec<_> = file.ranges.iter().map(|range| (range.start, range.end)).collect();
        damaged.set_item(file.path.as_os_str(), ranges)?;
    }
    report!(py, ScrubReport, done, [inodes, bytes, repaired], damaged = damaged)
}

#[rustfmt::skip]
pub fn info<'py>(py: Python<'py>, info: &Info) -> Report<'py> {
    let describe = |device: &pmfs::DeviceInfo| {
        report!(py, DeviceInfo, device, [
            path, size, numa_node, new_dirty_shutdowns, errors, repairs, holds_both_copies
        ])
    };
    let counters = report!(py, Counters, info.counters, [
        operations, transactions, logs_cleaned, metadata_repairs, data_repairs, unrepairable,
        dropped_operations, retired_pages, known_damage, buffered_bytes, cache_bytes,
        emulated_bytes_written
    ])?;
    report!(py, Info, info,
        [
            uuid, label, format_version, copy_routine, read_only, read_only_reason, recovered,
            write_buffer, last_scrub, unpaired_bytes
        ],
        protection = info.protection.to_string(),
        durability = info.durability.to_string(),
        survives_power_cut = info.durability.survives_power_cut(),
        devices = info.devices.iter().map(describe).collect::<PyResult<Vec<_>>>()?,
        counters = counters
    )
}
