//! Values that change a few times in a pool's life, and that every operation reads without a lock.
#![allow(unsafe_code)]

use parking_lot::Mutex;
use std::ops::Deref;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::{Arc, OnceLock};

/// The latest of some versions. The earlier ones stay, since a reader may still have one.
pub struct Current<T> {
    latest: AtomicPtr<T>,
    versions: Mutex<Vec<Arc<T>>>,
}

impl<T> Current<T> {
    /// Starts with one version.
    pub fn new(value: T) -> Current<T> {
        let value = Arc::new(value);
        Current { latest: Arc::as_ptr(&value).cast_mut().into(), versions: vec![value].into() }
    }

    pub(crate) fn replace(&self, value: T) {
        let (value, mut versions) = (Arc::new(value), self.versions.lock());
        versions.push(value.clone());
        self.latest.store(Arc::as_ptr(&value).cast_mut(), SeqCst);
    }
}

impl<T> Deref for Current<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: it points to one of the versions, and those live as long as `self`.
        unsafe { &*self.latest.load(Acquire) }
    }
}

/// An array that gets longer without moving.
pub struct Growing<T> {
    front: Box<[T]>,
    rest: OnceLock<Box<Growing<T>>>,
}

impl<T> Growing<T> {
    pub fn new(front: Box<[T]>) -> Growing<T> {
        Growing { front, rest: OnceLock::new() }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.front.get(index).or_else(|| self.get_from_rest(index))
    }

    #[inline(never)]
    fn get_from_rest(&self, index: usize) -> Option<&T> {
        self.rest.get()?.get(index - self.front.len())
    }

    /// `make` gives as many elements as it is asked for.
    pub fn lengthen(&self, len: usize, make: impl FnOnce(usize) -> Box<[T]>) {
        match (len.saturating_sub(self.front.len()), self.rest.get()) {
            (0, _) => {}
            (more, Some(rest)) => rest.lengthen(more, make),
            (more, None) => _ = self.rest.set(Growing::new(make(more)).into()),
        }
    }
}
