//! Advisory locks on whole files.

use std::fs::TryLockError;
use std::io;

use super::File;
use crate::calls::Lock;
use crate::locks::Hold;

pub(super) struct Locked {
    hold: Hold,
    is_exclusive: bool,
}

/// # Locks
///
/// They are those of [`std::fs::File`], and so of flock(2). One excludes the locks of other open
/// files: in this process, in connected ones, and on a mount of the pool. It ends when the file and
/// its clones are dropped. While the pool is mounted, taking one in a transaction gives EDEADLK.
impl File {
    /// Waits for an exclusive lock.
    pub fn lock(&self) -> io::Result<()> {
        self.take_lock(true, true)
    }

    /// Waits for a shared lock.
    pub fn lock_shared(&self) -> io::Result<()> {
        self.take_lock(false, true)
    }

    /// Takes an exclusive lock, unless another file has any.
    pub fn try_lock(&self) -> Result<(), TryLockError> {
        self.take_lock(true, false).map_err(as_try_lock_error)
    }

    /// Takes a shared lock, unless another file has an exclusive one.
    pub fn try_lock_shared(&self) -> Result<(), TryLockError> {
        self.take_lock(false, false).map_err(as_try_lock_error)
    }

    /// Gives up the lock, if it has one.
    pub fn unlock(&self) -> io::Result<()> {
        let description = self.position.lock().share();
        let locked = description.lock.lock().take();
        locked.map_or(Ok(()), |locked| Ok(locked.hold.release_for_all()?))
    }

    /// As with flock(2), a lock of the other kind is given up first.
    fn take_lock(&self, is_exclusive: bool, waits: bool) -> io::Result<()> {
        let description = self.position.lock().share();
        let lock = if waits { Some(description.lock.lock()) } else { description.lock.try_lock() };
        let mut lock = lock.ok_or(io::ErrorKind::WouldBlock)?;
        if let Some(other) = lock.take_if(|locked| locked.is_exclusive != is_exclusive) {
            other.hold.release_for_all()?;
        }
        if lock.is_none() {
            let number = self.call(Lock { file: self.opened, is_exclusive, waits })?;
            *lock = Some(Locked { hold: Hold::new(self, number), is_exclusive });
        }
        Ok(())
    }
}

fn as_try_lock_error(error: io::Error) -> TryLockError {
    match error.kind() {
        io::ErrorKind::WouldBlock => TryLockError::WouldBlock,
        _ => TryLockError::Error(error),
    }
}
