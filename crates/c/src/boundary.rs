//! Where a result, an error or a panic becomes a return value of C's.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ptr};

use libc::{off_t, ssize_t};

use crate::failure::{Failure, refusal};

/// The whole body of every exported function.
#[inline(always)]
pub fn answer<T: Answer>(work: impl FnOnce() -> io::Result<T>) -> T::InC {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return value.into_c(),
        Ok(Err(error)) => fail(error),
        Err(panic) => fail(describe(panic)),
    }
    T::FAILED
}

#[cold]
#[inline(never)]
fn fail(error: io::Error) {
    Failure::from(error).report();
}

#[cold]
fn describe(panic: Box<dyn Any + Send>) -> io::Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    refusal(libc::EIO, format_args!("a bug in pmfs stopped the call: {text}"))
}

pub trait Answer {
    type InC;
    const FAILED: Self::InC;

    fn into_c(self) -> Self::InC;
}

impl Answer for () {
    type InC = c_int;
    const FAILED: c_int = -1;

    fn into_c(self) -> c_int {
        0
    }
}

macro_rules! numbers {
    ($($rust:ty => $c:ty),*) => {$(
        impl Answer for $rust {
            type InC = $c;
            const FAILED: $c = -1;

            fn into_c(self) -> $c {
                self as $c
            }
        }
    )*};
}

numbers!(bool => c_int, usize => ssize_t, u64 => off_t);

impl<T> Answer for Box<T> {
    type InC = Option<Box<T>>;
    const FAILED: Self::InC = None;

    fn into_c(self) -> Self::InC {
        Some(self)
    }
}

impl Answer for *mut c_void {
    type InC = Self;
    const FAILED: Self = ptr::null_mut();

    fn into_c(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::failure::pmfs_errmsg;

    #[test]
    fn a_panic_becomes_eio_with_its_message() {
        assert_eq!(answer::<()>(|| panic!("page {} is \0 lost", 7)), -1);
        assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::EIO));
        // SAFETY: no other call fails while the text is in use.
        let message = unsafe { CStr::from_ptr(pmfs_errmsg()) };
        assert_eq!(message, c"a bug in pmfs stopped the call: page 7 is \\0 lost");
    }
}
