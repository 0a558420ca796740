//! When a change to a file clears its set-uid and set-gid bits.
//!
//! Before a write, `fallocate` or `copy_file_range` that takes a privilege away, the kernel sends a
//! `SETATTR` that changes nothing. So it does for `chown(-1, -1)`. The request does not say why.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use fuser::INodeNo;
use parking_lot::Mutex;
use pmfs_core::{Files, Result};

use super::caller::{Caller, Capability};
use super::{Adapter, node};

pub const CAPABILITY_XATTR: &[u8] = b"security.capability";

/// The files that are open for writing.
#[derive(Default)]
pub struct Writers(Mutex<HashMap<u64, Writer>>);

#[derive(Default)]
struct Writer {
    opens: usize,
    /// The thread that has removed the file's capabilities since the last `SETATTR`.
    capability_remover: Option<u32>,
}

impl Writers {
    pub fn open(&self, ino: INodeNo) {
        self.0.lock().entry(ino.0).or_default().opens += 1;
    }

    pub fn release(&self, ino: INodeNo) {
        if let Entry::Occupied(mut writer) = self.0.lock().entry(ino.0) {
            writer.get_mut().opens -= 1;
            if writer.get().opens == 0 {
                writer.remove();
            }
        }
    }

    pub fn note_capability_removal(&self, ino: INodeNo, caller: Caller) {
        if let Some(writer) = self.0.lock().get_mut(&ino.0) {
            writer.capability_remover = Some(caller.thread);
        }
    }

    pub fn take_capability_removal(&self, ino: INodeNo, caller: Caller) -> bool {
        let remover = self.0.lock().get_mut(&ino.0).and_then(|file| file.capability_remover.take());
        remover == Some(caller.thread)
    }
}

impl Adapter {
    /// Whether the file has a set-gid bit that the caller could not have set.
    pub(super) fn forfeits_set_gid(&self, caller: Caller, ino: INodeNo) -> Result<bool> {
        let stat = self.pool.stat(node(ino))?;
        Ok(stat.permissions & libc::S_ISGID != 0
            && !caller.is_member(stat.gid)
            && !caller.has(Capability::KeepSetId))
    }
}
