//! An open file. `_files.py` makes `io` objects of it.

use std::fs::TryLockError;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::{Count, OpenFile};
use crate::buffer::{new_bytes, to_bytes, with_bytes, with_bytes_mut};
use crate::handle::{Handle, Shared};
use crate::map::{Map, Pages};
use crate::reports;
use crate::session::Session;

#[pyclass(frozen, module = "pmfs._native")]
pub struct File {
    file: Handle<pmfs::File>,
    session: Arc<Session>,
    #[pyo3(get)]
    pub name: Py<PyAny>,
}

impl File {
    pub fn new(file: pmfs::File, session: &Arc<Session>, name: Py<PyAny>) -> File {
        File { file: Handle::new(file), session: session.clone(), name }
    }

    #[inline]
    pub fn share(&self) -> PyResult<Shared<pmfs::File>> {
        self.file.share().ok_or_else(|| PyValueError::new_err("I/O operation on closed file"))
    }

    #[inline]
    fn run<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&pmfs::File) -> io::Result<T> + Send,
    ) -> PyResult<T> {
        let file = self.share()?;
        self.session.run(py, &[&self.name], || call(&file))
    }
}

#[pymethods]
impl File {
    fn close(&self) {
        self.file.close();
    }

    fn dup(&self, py: Python<'_>) -> PyResult<File> {
        let file = self.run(py, pmfs::File::try_clone)?;
        Ok(File::new(file, &self.session, self.name.clone_ref(py)))
    }

    fn read<'py>(&self, py: Python<'py>, size: Count) -> PyResult<Bound<'py, PyBytes>> {
        new_bytes(py, size.0, |memory| self.run(py, |mut file| file.read(memory)))
    }

    fn readinto(&self, buffer: &Bound<'_, PyAny>) -> PyResult<usize> {
        with_bytes_mut(buffer, |memory| self.run(buffer.py(), |mut file| file.read(memory)))
    }

    fn readall<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let mut contents = Vec::new();
        self.run(py, |mut file| file.read_to_end(&mut contents))?;
        to_bytes(py, &contents)
    }

    fn write(&self, data: &Bound<'_, PyAny>) -> PyResult<usize> {
        with_bytes(data, |bytes| self.run(data.py(), |mut file| file.write(bytes)))
    }

    fn seek(&self, py: Python<'_>, offset: i64, whence: i32) -> PyResult<u64> {
        // The library refuses what was negative, as Linux does.
        let start = offset.cast_unsigned();
        self.run(py, |mut file| {
            let to = match whence {
                libc::SEEK_SET => SeekFrom::Start(start),
                libc::SEEK_CUR => SeekFrom::Current(offset),
                libc::SEEK_END => SeekFrom::End(offset),
                libc::SEEK_DATA => SeekFrom::Start(file.next_data(start)?),
                libc::SEEK_HOLE => SeekFrom::Start(file.next_hole(start)?),
                _ => return Err(io::Error::from_raw_os_error(libc::EINVAL)),
            };
            file.seek(to)
        })
    }

    /// Reads up to `size` bytes at `offset`, and leaves the position alone.
    fn pread<'py>(
        &self,
        py: Python<'py>,
        size: Count,
        offset: Count,
    ) -> PyResult<Bound<'py, PyBytes>> {
        new_bytes(py, size.0, |memory| self.run(py, |file| file.read_at(memory, offset.0)))
    }

    /// Fills `buffer` from `offset` on. The count is short only at the end of the file.
    fn preadinto(&self, buffer: &Bound<'_, PyAny>, offset: Count) -> PyResult<usize> {
        with_bytes_mut(buffer, |memory| {
            self.run(buffer.py(), |file| file.read_at(memory, offset.0))
        })
    }

    /// Writes all of `data` at `offset`, atomically and durably, and leaves the position alone.
    fn pwrite(&self, data: &Bound<'_, PyAny>, offset: Count) -> PyResult<usize> {
        with_bytes(data, |bytes| self.run(data.py(), |file| file.write_at(bytes, offset.0)))
    }

    fn truncate(&self, py: Python<'_>, size: Count) -> PyResult<()> {
        self.run(py, |file| file.set_len(size.0))
    }

    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        self.run(py, pmfs::File::sync_all)
    }

    fn stat<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        reports::stat(py, &self.run(py, pmfs::File::metadata)?)
    }

    fn allocate(&self, py: Python<'_>, offset: Count, len: Count, keep_size: bool) -> PyResult<()> {
        let call = if keep_size { pmfs::File::allocate_keep_size } else { pmfs::File::allocate };
        self.run(py, |file| call(file, offset.0, len.0))
    }

    fn zero(&self, py: Python<'_>, offset: Count, len: Count, keep_size: bool) -> PyResult<()> {
        let call =
            if keep_size { pmfs::File::zero_range_keep_size } else { pmfs::File::zero_range };
        self.run(py, |file| call(file, offset.0, len.0))
    }

    fn punch_hole(&self, py: Python<'_>, offset: Count, len: Count) -> PyResult<()> {
        self.run(py, |file| file.punch_hole(offset.0, len.0))
    }

    fn copy_range(
        &self,
        py: Python<'_>,
        offset: Count,
        to: OpenFile,
        to_offset: Count,
        len: Count,
    ) -> PyResult<u64> {
        self.run(py, |file| file.copy_range(offset.0, &to.file, to_offset.0, len.0))
    }

    fn lock(&self, py: Python<'_>, shared: bool, blocking: bool) -> PyResult<()> {
        let would_block = |error| match error {
            TryLockError::WouldBlock => io::Error::from_raw_os_error(libc::EAGAIN),
            TryLockError::Error(error) => error,
        };
        self.run(py, |file| match (shared, blocking) {
            (false, true) => file.lock(),
            (true, true) => file.lock_shared(),
            (false, false) => file.try_lock().map_err(would_block),
            (true, false) => file.try_lock_shared().map_err(would_block),
        })
    }

    fn unlock(&self, py: Python<'_>) -> PyResult<()> {
        self.run(py, pmfs::File::unlock)
    }

    fn map(
        &self,
        py: Python<'_>,
        offset: Count,
        len: Option<Count>,
        writable: bool,
    ) -> PyResult<Map> {
        let size = self.run(py, pmfs::File::metadata)?.len();
        let offset = offset.0;
        let len = len.map_or(size.saturating_sub(offset), |len| len.0);
        let pages = self.run(py, |file| {
            Pages::new(file, offset, len, writable, &self.session).map_err(|error| {
                if error.raw_os_error() != Some(libc::EINVAL) {
                    return error;
                }
                let message = format!("cannot map {len} bytes at {offset} of a file of {size}");
                io::Error::new(error.kind(), message)
            })
        })?;
        Ok(Map::new(pages, self.name.clone_ref(py)))
    }
}
