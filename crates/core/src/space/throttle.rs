//! Limits how many threads write much to one device at a time: Optane slows down past four.

use parking_lot::{Condvar, Mutex};

/// Writes of fewer pages never wait.
pub const LARGE_WRITE_PAGES: usize = 16;

pub struct Throttle {
    vacancies: Mutex<usize>,
    vacated: Condvar,
}

pub struct Permit<'a>(&'a Throttle);

impl Throttle {
    pub fn new(writers: usize) -> Throttle {
        Throttle { vacancies: Mutex::new(writers), vacated: Condvar::new() }
    }

    /// The holder of a permit waits for nothing else.
    pub fn enter(&self) -> Permit<'_> {
        let mut vacancies = self.vacancies.lock();
        self.vacated.wait_while(&mut vacancies, |vacancies| *vacancies == 0);
        *vacancies -= 1;
        Permit(self)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *self.0.vacancies.lock() += 1;
        self.0.vacated.notify_one();
    }
}
