//! Owning the library's objects from Python, which may close one that other threads are using.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

/// Keeps a value alive. The last one drops it with the GIL released, since that may wait.
pub struct Shared<T: Send + Sync>(Option<Arc<T>>);

impl<T: Send + Sync> Shared<T> {
    pub fn new(value: T) -> Self {
        Shared(Some(Arc::new(value)))
    }

    /// How many others keep it alive.
    pub fn others(&self) -> usize {
        self.0.as_ref().map_or(0, |value| Arc::strong_count(value) - 1)
    }
}

impl<T: Send + Sync> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Shared(self.0.clone())
    }
}

impl<T: Send + Sync> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl<T: Send + Sync> Drop for Shared<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(last) = self.0.take().and_then(Arc::into_inner) {
            Python::try_attach(|py| py.detach(|| drop(last)));
        }
    }
}

/// A value that can be closed. Calls that are under way keep it until they return.
///
/// Its lock is taken only with the GIL held, so nobody waits for it and no fork leaves it locked.
pub struct Handle<T: Send + Sync>(Mutex<Option<Shared<T>>>);

impl<T: Send + Sync> Handle<T> {
    pub fn new(value: T) -> Self {
        Handle(Mutex::new(Some(Shared::new(value))))
    }

    /// `None` once it is closed.
    #[inline]
    pub fn share(&self) -> Option<Shared<T>> {
        self.slot().clone()
    }

    pub fn is_closed(&self) -> bool {
        self.slot().is_none()
    }

    pub fn is_in_use(&self) -> bool {
        self.slot().as_ref().is_some_and(|value| value.others() > 0)
    }

    pub fn close(&self) {
        // Not dropped under the lock: the drop releases the GIL.
        let value = self.slot().take();
        drop(value);
    }

    #[inline]
    fn slot(&self) -> MutexGuard<'_, Option<Shared<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
