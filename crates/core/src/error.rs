//! The kinds of failure: of one attempt, of a file operation, and of a pool as a whole.

use std::{fmt, io};

/// The outcome of a file operation, unless another error type is named.
pub type Result<T, E = Errno> = std::result::Result<T, E>;

/// A file operation's failure, as Linux numbers it. The details of an `EIO` go to the log.
#[derive(
    Clone, Copy, PartialEq, Eq, Debug, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
#[error("{}", io::Error::from_raw_os_error(self.0))]
pub struct Errno(pub i32);

macro_rules! errnos {
    ($($name:ident)*) => { impl Errno { $(pub(crate) const $name: Errno = Errno(libc::$name);)* } };
}
errnos!(E2BIG EACCES EBADF EBUSY ECANCELED EDEADLK EEXIST EFBIG EINVAL EIO EISDIR EMLINK);
errnos!(ENAMETOOLONG ENODATA ENOENT ENOMEM ENOSPC ENOTDIR ENOTEMPTY ENXIO EOPNOTSUPP EOVERFLOW);
errnos!(EDQUOT EPERM ERANGE EROFS ESTALE EXDEV);

/// Why an attempt at an operation ended early. All but `Failed` may be cured, and tried again.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Stop {
    Failed(Errno),
    /// It needs a lock or a name that it must not wait for.
    Contended,
    /// Its stores met memory that has been lost.
    BadMemory,
    NoSpace,
    /// It frees as much as it takes, and dead entries have filled even the reserve.
    NoReserve,
    /// No slot is free for a new inode.
    NoSlot,
    /// The identities that the superblock allows for are used up.
    NoIdentity,
}

pub type Attempt<T> = Result<T, Stop>;

impl From<Errno> for Stop {
    #[inline(always)]
    fn from(errno: Errno) -> Stop {
        rare();
        Stop::Failed(errno)
    }
}

/// What a caller is told if there is no cure.
impl From<Stop> for Errno {
    fn from(stop: Stop) -> Errno {
        match stop {
            Stop::Failed(errno) => errno,
            Stop::Contended => Errno::EDEADLK,
            Stop::BadMemory => Errno::EIO,
            Stop::NoSpace | Stop::NoReserve | Stop::NoSlot => Errno::ENOSPC,
            Stop::NoIdentity => Errno::EOVERFLOW,
        }
    }
}

/// Marks a branch as seldom taken. The compiler otherwise halves the odds at every check, and after
/// a few takes the rest of an operation for cold, and inlines nothing there.
#[cold]
#[inline(always)]
pub(crate) fn rare() {}

/// Returns `condition`, which seldom holds.
#[inline(always)]
pub(crate) fn rarely(condition: bool) -> bool {
    if condition {
        rare();
    }
    condition
}

/// Fails with `errno` unless `condition` holds.
#[inline(always)]
pub(crate) fn require(condition: bool, errno: Errno) -> Result<()> {
    if rarely(!condition) { Err(errno) } else { Ok(()) }
}

impl From<Errno> for io::Error {
    fn from(errno: Errno) -> Self {
        io::Error::from_raw_os_error(errno.0)
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        Errno(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

/// A failure to format, open or grow a pool. The message names the cause and the way out.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct PoolError {
    /// What went wrong, for programs.
    pub kind: PoolErrorKind,
    message: String,
}

/// The causes of a [`PoolError`].
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum PoolErrorKind {
    /// There is no such device, pool or snapshot.
    NotFound,
    /// The device holds no pool.
    Unformatted,
    /// Formatting would destroy data.
    Occupied,
    /// The device is shorter than the pool on it.
    Truncated,
    /// A later release wrote the pool.
    NewerFormat,
    /// Another process has the pool open.
    Busy,
    /// The size is too small, too large or missing.
    BadSize,
    /// The backing file system cannot hold the pool.
    NoRoom,
    /// A member is missing, repeated, stale or foreign.
    Members,
    /// Durability was required, and the backing has none.
    Volatile,
    /// Something is lost in both of its copies.
    Damaged,
    /// A stream is damaged or cut off, or does not fit the pool that it is for.
    Stream,
    /// The request makes no sense.
    Invalid,
    /// A system call failed with this errno.
    Io(i32),
}

impl PoolError {
    /// An error with this message.
    pub fn new(kind: PoolErrorKind, message: impl Into<String>) -> Self {
        PoolError { kind, message: message.into() }
    }

    pub(crate) fn io(doing: impl fmt::Display, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let kind = match error.raw_os_error().unwrap_or(libc::EIO) {
            libc::ENOENT => PoolErrorKind::NotFound,
            errno => PoolErrorKind::Io(errno),
        };
        PoolError::new(kind, format!("cannot {doing}: {error}"))
    }
}

/// Returns a [`PoolError`] of the given kind, with a formatted message.
macro_rules! refuse {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::PoolError::new($crate::PoolErrorKind::$kind, format!($($message)*)))
    };
}
pub(crate) use refuse;

impl From<PoolError> for io::Error {
    fn from(error: PoolError) -> Self {
        use PoolErrorKind::*;
        let kind = match error.kind {
            NotFound => io::ErrorKind::NotFound,
            Unformatted | Truncated | Damaged | Stream => io::ErrorKind::InvalidData,
            Occupied => io::ErrorKind::AlreadyExists,
            NewerFormat | Volatile => io::ErrorKind::Unsupported,
            Busy => io::ErrorKind::ResourceBusy,
            BadSize | Members | Invalid => io::ErrorKind::InvalidInput,
            NoRoom => io::ErrorKind::StorageFull,
            Io(errno) => io::Error::from_raw_os_error(errno).kind(),
        };
        io::Error::new(kind, error)
    }
}
