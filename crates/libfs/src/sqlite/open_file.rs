//! One file as one connection has it open: a database, a journal or a log.

use std::ffi::{c_int, c_void};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rusqlite::ffi;

use super::backend::{Backend, Outcome, result_code};
use super::batch::Batch;
use super::first_page::FirstPage;
use super::lock::Held;
use super::shared::Shared;
use super::wal_index::WalUser;
use crate::File;

pub(super) struct OpenFile {
    pub backend: Arc<Backend>,
    /// Dropped before `file`, which keeps the claimed inode's number from being reused.
    shared: Arc<Shared>,
    file: File,
    /// SQLite's open flags.
    flags: c_int,
    batch: Batch,
    first_page: FirstPage,
    held: Held,
    wal_user: WalUser,
    /// Whether a crash during this commit's writes outside a batch could be recovered from.
    is_recoverable: bool,
}

impl OpenFile {
    pub fn new(backend: Arc<Backend>, file: File, path: Option<&Path>, flags: c_int) -> Self {
        let database = path.filter(|_| flags & ffi::SQLITE_OPEN_MAIN_DB != 0);
        let shared = database.map_or_else(Arc::default, |_| Shared::of(&file));
        Self {
            backend,
            file,
            flags,
            batch: Batch::default(),
            first_page: FirstPage::default(),
            shared,
            held: Held::default(),
            wal_user: WalUser::default(),
            is_recoverable: false,
        }
    }

    pub fn read(&self, buf: &mut [u8], offset: u64) -> Outcome {
        if self.first_page.read(&self.file, buf, offset) {
            return Ok(());
        }
        let count = self.file.read_at(buf, offset).map_err(|_| ffi::SQLITE_IOERR_READ)?;
        if count < buf.len() {
            buf[count..].fill(0);
            return Err(ffi::SQLITE_IOERR_SHORT_READ);
        }
        Ok(())
    }

    pub fn write(&mut self, data: &[u8], offset: u64) -> Outcome {
        if self.batch.is_open() {
            let part = match offset {
                0 => self.first_page.replace(&self.file, data),
                _ => 0..data.len(),
            };
            self.batch.add(offset + part.start as u64, &data[part]);
            return Ok(());
        }
        if self.flags & ffi::SQLITE_OPEN_MAIN_JOURNAL != 0 {
            self.backend.journal_writes.fetch_add(1, Relaxed);
        }
        self.file
            .write_all_at(data, offset)
            .map_err(|error| result_code(error, ffi::SQLITE_IOERR_WRITE))
    }

    /// Whether a write now, with no journal open, could leave a database torn.
    pub fn would_tear(&mut self) -> bool {
        if self.is_recoverable || self.flags & ffi::SQLITE_OPEN_MAIN_DB == 0 {
            return false;
        }
        // An empty database has nothing to lose. `VACUUM INTO` fills one with no journal.
        self.is_recoverable = self.size() == Ok(0);
        !self.is_recoverable
    }

    /// A checkpoint that is cut short is made again from the log.
    pub fn begin_checkpoint(&mut self) {
        self.is_recoverable = true;
    }

    pub fn end_commit(&mut self) {
        self.is_recoverable = false;
    }

    pub fn truncate(&self, size: u64) -> Outcome {
        self.file.set_len(size).map_err(|error| result_code(error, ffi::SQLITE_IOERR_TRUNCATE))
    }

    pub fn sync(&self) -> Outcome {
        self.file.sync_all().map_err(|_| ffi::SQLITE_IOERR_FSYNC)
    }

    pub fn size(&self) -> Outcome<u64> {
        Ok(self.file.metadata().map_err(|_| ffi::SQLITE_IOERR_FSTAT)?.len())
    }

    pub fn characteristics(&self) -> c_int {
        let batch = if self.batches() { ffi::SQLITE_IOCAP_BATCH_ATOMIC } else { 0 };
        batch
            | ffi::SQLITE_IOCAP_SAFE_APPEND
            | ffi::SQLITE_IOCAP_SEQUENTIAL
            | ffi::SQLITE_IOCAP_POWERSAFE_OVERWRITE
            | ffi::SQLITE_IOCAP_SUBPAGE_READ
    }

    pub fn batches(&self) -> bool {
        self.backend.batching && self.flags & ffi::SQLITE_OPEN_MAIN_DB != 0
    }

    pub fn begin_batch(&mut self) {
        self.is_recoverable = true;
        self.first_page.begin_batch();
        self.batch.begin();
    }

    pub fn commit_batch(&mut self) -> Outcome {
        self.batch
            .commit(&self.file)
            .map_err(|error| result_code(error, ffi::SQLITE_IOERR_COMMIT_ATOMIC))?;
        self.first_page.committed(&self.file);
        self.backend.batch_commits.fetch_add(1, Relaxed);
        Ok(())
    }

    pub fn abandon_batch(&mut self) {
        self.batch.end();
    }

    pub fn lock(&mut self, level: c_int) -> Outcome {
        self.shared.claim(&self.file)?;
        self.shared.lock.raise(&mut self.held, level)
    }

    pub fn unlock(&mut self, level: c_int) {
        self.shared.lock.lower(&mut self.held, level);
    }

    pub fn is_reserved(&self) -> bool {
        self.shared.lock.is_reserved()
    }

    pub fn map_wal_index(&mut self, region: usize, size: usize, extend: bool) -> *mut c_void {
        self.shared.wal_index.map(&mut self.wal_user, region, size, extend)
    }

    pub fn lock_wal_index(&mut self, first: c_int, count: c_int, flags: c_int) -> Outcome {
        let (index, user) = (&self.shared.wal_index, &mut self.wal_user);
        let locks = (((1u32 << count) - 1) << first) as u8;
        if flags & ffi::SQLITE_SHM_UNLOCK != 0 {
            index.unlock(user, locks);
            Ok(())
        } else if flags & ffi::SQLITE_SHM_SHARED != 0 {
            index.lock_shared(user, locks)
        } else {
            index.lock_exclusive(user, locks)
        }
    }

    pub fn unmap_wal_index(&mut self) {
        self.shared.wal_index.leave(&mut self.wal_user);
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.unmap_wal_index();
        self.unlock(ffi::SQLITE_LOCK_NONE);
    }
}
