//! Lets whoever shares the pool follow the files that are open on the mount, and refuse some.

use std::fmt::Debug;
use std::sync::Arc;

use fuser::INodeNo;
use pmfs_core::Result;

use super::Adapter;

/// `flags` are those of open(2). Each `open` that succeeds is followed by one `release`.
pub trait OpenGate: Debug + Send + Sync {
    fn open(&self, ino: u64, flags: i32) -> Result<()>;
    fn release(&self, ino: u64, flags: i32);
}

impl Adapter {
    pub fn with_gate(mut self, gate: Option<Arc<dyn OpenGate>>) -> Self {
        self.gate = gate;
        self
    }

    /// Must be the last step of an open that can fail.
    pub(super) fn enter_gate(&self, ino: INodeNo, flags: i32) -> Result<()> {
        self.gate.as_ref().map_or(Ok(()), |gate| gate.open(ino.0, flags))
    }

    pub(super) fn leave_gate(&self, ino: INodeNo, flags: i32) {
        if let Some(gate) = &self.gate {
            gate.release(ino.0, flags);
        }
    }
}
