//! Maps, through the buffer protocol.

#![allow(unsafe_code)]

mod inheritance;
mod pages;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyMemoryView, PyTuple};

use crate::arguments::Count;
use crate::buffer::with_bytes;
use crate::handle::{Handle, Shared};
pub use inheritance::make_inherited_private;
pub use pages::Pages;

/// A range of a file in the pool's own memory, for `memoryview`, `numpy.frombuffer` and their like.
#[pyclass(frozen, module = "pmfs")]
pub struct Map {
    pages: Handle<Pages>,
    name: Py<PyAny>,
    has_refused_ndarray: AtomicBool,
}

impl Map {
    pub fn new(pages: Pages, name: Py<PyAny>) -> Map {
        Map { pages: Handle::new(pages), name, has_refused_ndarray: false.into() }
    }

    fn pages(&self) -> PyResult<Shared<Pages>> {
        self.pages.share().ok_or_else(|| PyValueError::new_err("the map is closed"))
    }

    /// `numpy.ndarray(buffer=map)` releases its view and keeps the address, so nothing would stop
    /// `close`. It asks for any contiguous writable bytes, and if refused, for read-only ones.
    fn refuse_bare_ndarray(&self, flags: c_int) -> PyResult<()> {
        let is_first_try = flags == ffi::PyBUF_ANY_CONTIGUOUS | ffi::PyBUF_WRITABLE;
        let follows_refusal = self.has_refused_ndarray.swap(is_first_try, Relaxed);
        if is_first_try || (follows_refusal && flags == ffi::PyBUF_ANY_CONTIGUOUS) {
            return Err(PyBufferError::new_err(
                "this array would not keep the map open; pass memoryview(map) as its buffer, \
                 or use numpy.frombuffer",
            ));
        }
        Ok(())
    }
}

#[pymethods]
impl Map {
    /// Ends the map. BufferError while a view or an array of it is alive.
    fn close(&self) -> PyResult<()> {
        if self.pages.is_in_use() {
            return Err(PyBufferError::new_err(
                "cannot close a map while an array or a view of it is alive; delete that first",
            ));
        }
        self.pages.close();
        Ok(())
    }

    #[getter]
    fn closed(&self) -> bool {
        self.pages.is_closed()
    }

    #[getter]
    fn writable(&self) -> PyResult<bool> {
        Ok(self.pages()?.is_writable())
    }

    /// Makes the stores to a range of the map durable; by default, to all of it.
    #[pyo3(signature = (offset = Count(0), length = None))]
    #[pyo3(text_signature = "($self, offset=0, length=None)")]
    fn persist(&self, py: Python<'_>, offset: Count, length: Option<Count>) -> PyResult<()> {
        let pages = self.pages()?;
        let start = offset.0 as usize;
        let end = length.map_or(pages.len, |length| start + length.0 as usize);
        pages.session.run(py, &[&self.name], || pages.persist(start..end))
    }

    /// Copies `data` to `offset` in the map, and makes it durable.
    fn write_persist(&self, data: &Bound<'_, PyAny>, offset: Count) -> PyResult<()> {
        let pages = self.pages()?;
        with_bytes(data, |bytes| {
            let write = || pages.write_persist(offset.0 as usize, bytes);
            pages.session.run(data.py(), &[&self.name], write)
        })
    }

    fn __len__(&self) -> PyResult<usize> {
        Ok(self.pages()?.len)
    }

    /// As with `mmap`, a slice is a copy.
    fn __getitem__<'py>(
        this: &Bound<'py, Self>,
        index: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let item = PyMemoryView::from(this)?.get_item(index)?;
        if item.is_instance_of::<PyMemoryView>() { item.call_method0("tobytes") } else { Ok(item) }
    }

    fn __setitem__(
        this: &Bound<'_, Self>,
        index: &Bound<'_, PyAny>,
        value: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        PyMemoryView::from(this)?.set_item(index, value)
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().pages()?;
        Ok(this)
    }

    #[pyo3(signature = (kind, *_rest))]
    #[pyo3(text_signature = "($self, kind, /, *rest)")]
    fn __exit__(&self, kind: &Bound<'_, PyAny>, _rest: &Bound<'_, PyTuple>) -> PyResult<()> {
        // A traceback keeps the block's arrays alive, and that must not hide its exception.
        self.close().or_else(|busy| if kind.is_none() { Err(busy) } else { Ok(()) })
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        this.get().refuse_bare_ndarray(flags)?;
        let export = Bound::new(this.py(), Export(this.get().pages()?))?;
        // SAFETY: the view is the one that Python has passed.
        unsafe { Export::__getbuffer__(export, view, flags) }
    }

    /// numpy keeps its view only of an object that has this method.
    unsafe fn __releasebuffer__(&self, _view: *mut ffi::Py_buffer) {}
}

/// The owner of one view. Some libraries release a view and keep only its owner, so it is this
/// object's life, and not the view's, that keeps the pages.
#[pyclass(frozen, module = "pmfs._native")]
struct Export(Shared<Pages>);

#[pymethods]
impl Export {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let pages = &this.get().0;
        let (first, len) = (pages.first().cast(), pages.len as isize);
        let read_only = c_int::from(!pages.is_writable());
        // SAFETY: Python has passed the view, which takes a reference to what keeps the pages.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), first, len, read_only, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
