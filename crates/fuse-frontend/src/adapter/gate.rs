//! Lets whoever shares the pool follow the files that are open on the mount, and refuse some.

use pmfs_core::Result;

/// `flags` are those of open(2). Each `open` that succeeds is followed by one `release`.
pub trait OpenGate: Send + Sync {
    fn open(&self, ino: u64, flags: i32) -> Result<()>;
    fn release(&self, ino: u64, flags: i32);
}
