//! Wakes a background job before its time.

use parking_lot::{Condvar, Mutex};
use std::time::Duration;

#[derive(Default)]
pub struct Bell {
    has_rung: Mutex<bool>,
    sound: Condvar,
}

impl Bell {
    pub fn ring(&self) {
        *self.has_rung.lock() = true;
        self.sound.notify_one();
    }

    /// Returns at once if it has rung since the last call.
    pub fn wait(&self, longest: Duration) {
        let mut has_rung = self.has_rung.lock();
        self.sound.wait_while_for(&mut has_rung, |has_rung| !*has_rung, longest);
        *has_rung = false;
    }
}
