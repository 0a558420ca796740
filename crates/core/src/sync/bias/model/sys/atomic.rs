//! Atomics that can be made in a constant, as loom's cannot. Each finds one of loom's by its address.

use super::execution;
use super::local::thread_local;
use loom::sync::atomic::AtomicU64;
use std::cell::{Cell, RefCell};
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::Ordering;

pub type AtomicBool = Atomic<bool>;
pub type AtomicI64 = Atomic<i64>;
pub type AtomicU16 = Atomic<u16>;
pub type AtomicUsize = Atomic<usize>;

thread_local! {
    /// The address and the value of each load.
    static LOADS: RefCell<Vec<(usize, u64)>> = const { RefCell::new(Vec::new()) };
    static REPEATS: Cell<bool> = const { Cell::new(false) };
}

/// Holds its first value, which loom's word stands for by zero.
pub struct Atomic<T>(T);

pub trait Word: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

impl Word for bool {
    fn to_bits(self) -> u64 {
        self.into()
    }

    fn from_bits(bits: u64) -> bool {
        bits != 0
    }
}

macro_rules! words {
    ($($integer:ty),*) => {$(
        impl Word for $integer {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

words!(i64, u16, usize);

impl<T: Word> Atomic<T> {
    pub const fn new(first: T) -> Self {
        Atomic(first)
    }

    pub fn load(&self, order: Ordering) -> T {
        if execution::omits(execution::Omission::SecondLook) {
            return self.decode(self.load_or_repeat(order));
        }
        self.decode(self.word().load(order))
    }

    pub fn store(&self, value: T, order: Ordering) {
        self.word().store(self.encode(value), order);
    }

    pub fn swap(&self, value: T, order: Ordering) -> T {
        self.decode(self.word().swap(self.encode(value), order))
    }

    pub fn compare_exchange(&self, old: T, new: T, won: Ordering, lost: Ordering) -> Result<T, T> {
        let outcome = self.word().compare_exchange(self.encode(old), self.encode(new), won, lost);
        outcome.map(|bits| self.decode(bits)).map_err(|bits| self.decode(bits))
    }

    fn load_or_repeat(&self, order: Ordering) -> u64 {
        let address = ptr::from_ref(self).addr();
        let latest = LOADS.with(|loads| loads.borrow().iter().rfind(|at| at.0 == address).copied());
        if let (true, Some((_, bits))) = (REPEATS.replace(false), latest) {
            return bits;
        }
        let bits = self.word().load(order);
        LOADS.with(|loads| loads.borrow_mut().push((address, bits)));
        bits
    }

    fn encode(&self, value: T) -> u64 {
        value.to_bits() ^ self.0.to_bits()
    }

    fn decode(&self, bits: u64) -> T {
        T::from_bits(bits ^ self.0.to_bits())
    }

    fn word(&self) -> Rc<AtomicU64> {
        word_at(ptr::from_ref(self).addr())
    }
}

pub fn word_at(address: usize) -> Rc<AtomicU64> {
    execution::with(|execution| {
        if !execution.addresses.contains(&address) {
            execution.addresses.push(address);
        }
        let index = execution.addresses.iter().position(|&known| known == address).unwrap();
        execution.words.get(index).expect("the model needs more words").clone()
    })
}

/// Makes this thread's next load give what it last loaded from there.
pub fn repeat_next_load() {
    REPEATS.set(true);
}
