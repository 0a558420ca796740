//! The library's errors as `OSError`, which picks its subclass by the errno.

use std::io::{self, ErrorKind};

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;

/// The files that a call is about, as its caller spelt them.
pub type Names<'a> = &'a [&'a Py<PyAny>];

#[cold]
pub fn os_error(py: Python<'_>, error: &io::Error, names: Names<'_>) -> PyErr {
    let errno = error.raw_os_error().unwrap_or_else(|| errno_of(error.kind()));
    let message = message_of(error);
    let name = |index: usize| names.get(index).map(|name| name.clone_ref(py));
    match name(0) {
        None => PyOSError::new_err((errno, message)),
        first => PyOSError::new_err((errno, message, first, py.None(), name(1))),
    }
}

fn message_of(error: &io::Error) -> String {
    let text = error.to_string();
    let Some(errno) = error.raw_os_error() else { return text };
    let text = text.trim_end_matches(&format!(" (os error {errno})"));
    match errno {
        libc::EDEADLK => format!("{text}; inside a transaction, go through the transaction"),
        _ => text.to_owned(),
    }
}

/// For the errors that have a message of their own.
fn errno_of(kind: ErrorKind) -> i32 {
    match kind {
        ErrorKind::AlreadyExists => libc::EEXIST,
        ErrorKind::ConnectionRefused => libc::ECONNREFUSED,
        ErrorKind::InvalidData | ErrorKind::InvalidInput => libc::EINVAL,
        ErrorKind::IsADirectory => libc::EISDIR,
        ErrorKind::NotADirectory => libc::ENOTDIR,
        ErrorKind::NotConnected => libc::ENOTCONN,
        ErrorKind::NotFound => libc::ENOENT,
        ErrorKind::OutOfMemory => libc::ENOMEM,
        ErrorKind::PermissionDenied => libc::EACCES,
        ErrorKind::ReadOnlyFilesystem => libc::EROFS,
        ErrorKind::ResourceBusy => libc::EBUSY,
        ErrorKind::StorageFull => libc::ENOSPC,
        ErrorKind::Unsupported => libc::EOPNOTSUPP,
        ErrorKind::WouldBlock => libc::EAGAIN,
        _ => libc::EIO,
    }
}
