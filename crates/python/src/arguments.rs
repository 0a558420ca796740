//! Paths, sizes and offsets as Python gives them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use crate::file::File;
use crate::handle::Shared;

/// A `str`, `bytes` or `PathLike`.
pub struct Name {
    path: PathBuf,
    /// The `str` or `bytes` that it came from.
    pub spelling: Py<PyAny>,
}

impl Name {
    /// Spells `other` as this was spelt: as `bytes` or as `str`.
    pub fn spell<'py>(&self, py: Python<'py>, other: &OsStr) -> PyResult<Bound<'py, PyAny>> {
        if self.spelling.bind(py).is_instance_of::<PyBytes>() {
            Ok(PyBytes::new(py, other.as_bytes()).into_any())
        } else {
            Ok(other.into_pyobject(py)?.into_any())
        }
    }

    pub fn as_os_str(&self) -> &OsStr {
        self.path.as_os_str()
    }
}

impl AsRef<Path> for Name {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl FromPyObject<'_, '_> for Name {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let spelling = if object.is_instance_of::<PyString>() {
            object.to_owned()
        } else {
            let py = object.py();
            py.import(intern!(py, "os"))?.call_method1(intern!(py, "fspath"), (object,))?
        };
        let path: OsString = match spelling.cast::<PyBytes>() {
            Ok(bytes) => OsStr::from_bytes(bytes.as_bytes()).into(),
            Err(_) => spelling.extract()?,
        };
        if path.as_bytes().contains(&0) {
            return Err(PyValueError::new_err("embedded null byte"));
        }
        Ok(Name { path: path.into(), spelling: spelling.unbind() })
    }
}

/// A path, or an open file.
pub enum Target {
    Path(Name),
    Open(OpenFile),
}

impl Target {
    pub fn spelling(&self) -> &Py<PyAny> {
        match self {
            Target::Path(name) => &name.spelling,
            Target::Open(file) => &file.spelling,
        }
    }
}

impl FromPyObject<'_, '_> for Target {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if !object.is_instance_of::<PyString>() && object.hasattr(intern!(object.py(), "_file"))? {
            object.extract().map(Target::Open)
        } else {
            object.extract().map(Target::Path)
        }
    }
}

/// Evaluates `$call` with `$it` as the library's form of a [`Target`], which is one of three types.
macro_rules! with_target {
    ($target:expr, |$it:ident| $call:expr) => {
        with_target!($target, true, |$it| $call)
    };
    ($target:expr, $follow_symlinks:expr, |$it:ident| $call:expr) => {
        match &$target {
            $crate::arguments::Target::Path($it) if $follow_symlinks => $call,
            $crate::arguments::Target::Path(name) => {
                let $it = pmfs::NoFollow(name);
                $call
            }
            $crate::arguments::Target::Open(open) => {
                let $it = &*open.file;
                $call
            }
        }
    };
}
pub(crate) use with_target;

/// One of the package's `io` objects.
pub struct OpenFile {
    pub file: Shared<pmfs::File>,
    pub spelling: Py<PyAny>,
}

impl FromPyObject<'_, '_> for OpenFile {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        let Some(native) = object.getattr_opt(intern!(py, "_file"))? else {
            let found = object.get_type().name()?;
            return Err(PyTypeError::new_err(format!("expected a file of a pool, not {found}")));
        };
        let native = native.cast::<File>()?.get();
        Ok(OpenFile { file: native.share()?, spelling: native.name.clone_ref(py) })
    }
}

/// An offset or a length in bytes.
#[derive(Clone, Copy)]
pub struct Count(pub u64);

impl FromPyObject<'_, '_> for Count {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let count: i64 = object.extract()?;
        let negative = |_| PyValueError::new_err(format!("negative offset or size: {count}"));
        u64::try_from(count).map(Count).map_err(negative)
    }
}

/// A number of bytes, or text such as `"4G"`.
#[derive(Clone, Copy)]
pub struct Size(pub u64);

impl FromPyObject<'_, '_> for Size {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.cast::<PyString>() {
            Ok(text) => pmfs_core::parse_size(text.to_str()?).map_err(PyValueError::new_err),
            Err(_) => object.extract().map(|Count(bytes)| bytes),
        }
        .map(Size)
    }
}
