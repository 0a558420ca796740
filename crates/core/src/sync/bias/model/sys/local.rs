//! Thread-locals for loom's threads. Unlike with loom's own, a destructor can use the others.

use super::execution;
use std::any::Any;
use std::cell::Cell;
use std::convert::Infallible;
use std::mem::ManuallyDrop;
use std::ptr;
use std::rc::Rc;

macro_rules! model_thread_local {
    ($($(#[$doc:meta])* static $name:ident: $type:ty = const $first:block;)*) => {$(
        $(#[$doc])*
        static $name: $crate::sync::bias::model::sys::Local<$type> =
            $crate::sync::bias::model::sys::Local(|| $first);
    )*};
}
pub(crate) use model_thread_local as thread_local;

/// Holds the function that makes the first value.
pub struct Local<T>(pub fn() -> T);

/// One thread's value. Only [`end_thread`] runs its destructor, which may call into loom.
pub struct Value {
    thread: loom::thread::ThreadId,
    key: usize,
    contents: Rc<dyn Any>,
    destroy: fn(Rc<dyn Any>),
}

fn destroy<T: 'static>(contents: Rc<dyn Any>) {
    let contents = Rc::into_inner(contents.downcast::<ManuallyDrop<T>>().unwrap());
    drop(ManuallyDrop::into_inner(contents.unwrap()));
}

impl<T: 'static> Local<T> {
    pub fn with<R>(&'static self, look: impl FnOnce(&T) -> R) -> R {
        let thread = loom::thread::current().id();
        let key = ptr::from_ref(self).addr();
        let contents = execution::with(|execution| {
            let mut known = execution.locals.iter();
            if let Some(value) = known.find(|value| value.thread == thread && value.key == key) {
                return value.contents.clone();
            }
            let contents: Rc<dyn Any> = Rc::new(ManuallyDrop::new(self.0()));
            let destroy = destroy::<T>;
            execution.locals.push(Value { thread, key, contents: contents.clone(), destroy });
            contents
        });
        look(contents.downcast_ref::<ManuallyDrop<T>>().unwrap())
    }

    pub fn try_with<R>(&'static self, look: impl FnOnce(&T) -> R) -> Result<R, Infallible> {
        Ok(self.with(look))
    }
}

impl<T: Copy + 'static> Local<Cell<T>> {
    pub fn get(&'static self) -> T {
        self.with(Cell::get)
    }

    pub fn set(&'static self, value: T) {
        self.with(|cell| cell.set(value));
    }

    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

/// Drops this thread's values, the newest first.
pub fn end_thread() {
    let thread = loom::thread::current().id();
    let take_newest = |execution: &mut execution::Execution| {
        let index = execution.locals.iter().rposition(|local| local.thread == thread)?;
        Some(execution.locals.remove(index))
    };
    while let Some(local) = execution::with(take_newest) {
        (local.destroy)(local.contents);
    }
}
