//! Errors as C has them: an errno, and a message that the thread keeps.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::{error, fmt, io};

use libc::{EACCES, EAGAIN, EBUSY, ECONNREFUSED, EDQUOT, EEXIST, EFBIG, EINVAL, EIO, EISDIR};
use libc::{ENAMETOOLONG, ENOENT, ENOMEM, ENOSPC, ENOTCONN, ENOTDIR, EOPNOTSUPP, EROFS, ETIMEDOUT};

#[derive(Clone, Debug)]
pub struct Failure {
    pub errno: c_int,
    pub message: String,
}

thread_local! {
    static LATEST: RefCell<Option<(c_int, CString)>> = const { RefCell::new(None) };
}

/// Says why this thread's latest failed call failed, or is empty if none has.
///
/// The text lasts until another of the thread's calls fails.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_errmsg() -> *const c_char {
    let latest = LATEST.try_with(|latest| latest.borrow().as_ref().map(|(_, text)| text.as_ptr()));
    latest.ok().flatten().unwrap_or(c"".as_ptr())
}

#[cold]
pub fn refusal(errno: c_int, message: impl fmt::Display) -> io::Error {
    io::Error::other(Failure { errno, message: message.to_string() })
}

/// Says which file an error is about.
#[cold]
pub fn about(subject: impl fmt::Display, error: io::Error) -> io::Error {
    let Failure { errno, message } = error.into();
    refusal(errno, format_args!("{subject}: {message}"))
}

/// Runs a callback. Unless it returns 0, it has failed with the errno that it left.
pub fn call_back(callback: impl FnOnce() -> c_int) -> io::Result<()> {
    set_errno(0);
    let status = callback();
    if status == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    if error.raw_os_error() == Some(0) {
        return Err(refusal(libc::ECANCELED, format_args!("the callback returned {status}")));
    }
    let latest = LATEST.try_with(|latest| latest.borrow().clone()).ok().flatten();
    Err(match latest {
        Some((errno, text)) if Some(errno) == error.raw_os_error() => {
            refusal(errno, text.to_string_lossy())
        }
        _ => error,
    })
}

impl Failure {
    /// It sets errno last, because freeing memory may change it.
    pub fn report(self) {
        let text = CString::new(self.message.replace('\0', "\\0")).unwrap_or_default();
        drop(self.message);
        _ = LATEST.try_with(|latest| latest.replace(Some((self.errno, text))));
        set_errno(self.errno);
    }
}

fn set_errno(errno: c_int) {
    // SAFETY: it is this thread's own variable.
    unsafe { *libc::__errno_location() = errno }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        error.downcast().unwrap_or_else(|error| {
            let errno = error.raw_os_error().unwrap_or_else(|| errno_of(error.kind()));
            let message = error.to_string().replace(&format!(" (os error {errno})"), "");
            Failure { errno, message }
        })
    }
}

/// For errors that have a message in place of a number, as those of opening a pool do.
fn errno_of(kind: io::ErrorKind) -> c_int {
    #[rustfmt::skip]
    let errnos = [
        EACCES, EAGAIN, EBUSY, ECONNREFUSED, EDQUOT, EEXIST, EFBIG, EINVAL, EISDIR, ENAMETOOLONG,
        ENOENT, ENOMEM, ENOSPC, ENOTCONN, ENOTDIR, EOPNOTSUPP, EROFS, ETIMEDOUT,
    ];
    match kind {
        // As mount(2) says of a device that holds no such file system.
        io::ErrorKind::InvalidData => EINVAL,
        _ => errnos
            .into_iter()
            .find(|&errno| io::Error::from_raw_os_error(errno).kind() == kind)
            .unwrap_or(EIO),
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl error::Error for Failure {}
