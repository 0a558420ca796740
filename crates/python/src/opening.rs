//! Making, opening and connecting to pools, and changing those that are closed.

use std::io;
use std::time::Duration;

use pmfs::{FormatOptions, GrowOptions, Pmfs, PoolOptions, Protection};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{Name, Size};
use crate::error::os_error;
use crate::pool::Pool;
use crate::session::Session;

fn run<T: Send>(
    py: Python<'_>,
    source: &Name,
    call: impl FnOnce() -> io::Result<T> + Send,
) -> PyResult<T> {
    py.detach(call).map_err(|error| os_error(py, &error, &[&source.spelling]))
}

fn pool_options(given: &Bound<'_, PyDict>) -> PyResult<PoolOptions> {
    let mut options = PoolOptions::new();
    options.racy_buffers(true);
    for (name, value) in given {
        match name.extract()? {
            "read_only" => options.read_only(value.extract()?),
            "degraded" => options.degraded(value.extract()?),
            "require_durable" => options.require_durable(value.extract()?),
            "msync" => options.msync(value.extract()?),
            "relatime" => options.relatime(value.extract()?),
            "write_buffer" => options.write_buffer(value.extract::<Size>()?.0),
            "cache" => options.cache(value.extract::<Size>()?.0),
            "writers_per_device" => options.writers_per_device(value.extract()?),
            "emulate" => options.emulate(value.extract::<&str>()?.parse().map_err(invalid)?),
            "wait" => options.wait(Duration::try_from_secs_f64(value.extract()?).map_err(invalid)?),
            "umask" => options.umask(value.extract()?),
            "owner" => {
                let (uid, gid) = value.extract()?;
                options.owner(uid, gid)
            }
            unknown => return Err(PyTypeError::new_err(format!("no pool option '{unknown}'"))),
        };
    }
    Ok(options)
}

fn invalid(why: impl ToString) -> PyErr {
    PyValueError::new_err(why.to_string())
}

fn format_options(size: Option<Size>, label: &str, protection: &str) -> PyResult<FormatOptions> {
    let protection = match protection {
        "checksums" => Protection::Checksums,
        "parity" => Protection::Parity,
        "mirror" => Protection::Mirror,
        _ => return Err(invalid("protection must be 'checksums', 'parity' or 'mirror'")),
    };
    let mut options = FormatOptions::new();
    options.label(label).protection(protection);
    if let Some(Size(bytes)) = size {
        options.size(bytes);
    }
    Ok(options)
}

/// Opens a pool that exists.
#[pyfunction]
pub fn open_pool<'py>(source: Name, options: &Bound<'py, PyDict>) -> PyResult<Bound<'py, Pool>> {
    let py = options.py();
    let options = pool_options(options)?;
    Pool::wrap(py, run(py, &source, || options.open(&source))?, Session::opened())
}

/// Makes a pool in a new file and opens it; or with `exist_ok`, opens the one that is there.
#[pyfunction]
pub fn create_pool<'py>(
    path: Name,
    size: Size,
    label: &str,
    protection: &str,
    exist_ok: bool,
    options: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, Pool>> {
    let py = options.py();
    let new = format_options(Some(size), label, protection)?;
    let options = pool_options(options)?;
    let fs = run(py, &path, || match exist_ok {
        true => options.open_or_create(&path, &new),
        false => new.format([&path]).and_then(|()| options.open_devices([&path])),
    })?;
    Pool::wrap(py, fs, Session::opened())
}

/// Connects to a mount.
#[pyfunction]
pub fn connect(py: Python<'_>, path: Name) -> PyResult<Bound<'_, Pool>> {
    Pool::wrap(py, run(py, &path, || Pmfs::connect(&path))?, Session::connected())
}

/// Makes one empty pool over all these files or dax devices, and leaves it closed.
#[pyfunction]
#[pyo3(signature = (*devices, size = None, label = "", protection = "checksums", force = false))]
pub fn format(
    py: Python<'_>,
    devices: Vec<Name>,
    size: Option<Size>,
    label: &str,
    protection: &str,
    force: bool,
) -> PyResult<()> {
    let first = devices.first().ok_or_else(|| invalid("a pool needs at least one device"))?;
    let mut options = format_options(size, label, protection)?;
    run(py, first, || options.force(force).format(&devices))
}

/// Enlarges a closed pool's last file to `size`, or adds devices to it.
#[pyfunction]
#[pyo3(signature = (source, *devices, size = None, force = false))]
pub fn grow(
    py: Python<'_>,
    source: Name,
    devices: Vec<Name>,
    size: Option<Size>,
    force: bool,
) -> PyResult<()> {
    let mut options = GrowOptions::new();
    if let Some(Size(bytes)) = size {
        options.size(bytes);
    }
    for device in &devices {
        options.add_device(device);
    }
    run(py, &source, || options.force(force).grow(&source))
}

/// Takes a closed pool back to its newest snapshot, discarding every change since.
#[pyfunction]
pub fn rollback(py: Python<'_>, source: Name, snapshot: Name) -> PyResult<()> {
    run(py, &source, || Pmfs::rollback(&source, snapshot.as_os_str()))
}
