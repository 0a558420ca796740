//! Checks on what C passes.

use std::io;
use std::mem::MaybeUninit;
use std::path::Path;
use std::ptr::NonNull;

use libc::{EINVAL, off_t};

use crate::failure::{about, refusal};
use crate::memory::Text;

#[inline(always)]
pub fn required<T>(pointer: Option<T>, name: &str) -> io::Result<T> {
    pointer.ok_or_else(|| refusal(EINVAL, format_args!("the {name} is NULL")))
}

#[inline(always)]
pub fn not_null<T>(pointer: *const T, name: &str) -> io::Result<()> {
    required(NonNull::new(pointer.cast_mut()), name).map(drop)
}

#[inline(always)]
pub fn unsigned(number: off_t, name: &str) -> io::Result<u64> {
    u64::try_from(number).map_err(|_| refusal(EINVAL, format_args!("the {name} is negative")))
}

#[cold]
pub fn unknown(name: &str, value: impl std::fmt::LowerHex) -> io::Error {
    refusal(EINVAL, format_args!("{value:#x} is not valid as the {name}"))
}

/// Fills in a structure of the caller's. `find` does not run if there is none.
pub fn fill<T>(
    result: Option<&mut MaybeUninit<T>>,
    find: impl FnOnce() -> io::Result<T>,
) -> io::Result<()> {
    let result = required(result, "place for the result")?;
    result.write(find()?);
    Ok(())
}

/// Runs `act`, and names the path in its error.
pub fn at_path<T>(path: Option<&Text>, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = required(path, "path")?.as_path();
    act(path).map_err(|error| about(path.display(), error))
}

pub fn at_paths(
    from: Option<&Text>,
    to: Option<&Text>,
    act: impl FnOnce(&Path, &Path) -> io::Result<()>,
) -> io::Result<()> {
    let from = required(from, "first path")?.as_path();
    let to = required(to, "second path")?.as_path();
    act(from, to)
        .map_err(|error| about(format_args!("{} to {}", from.display(), to.display()), error))
}
