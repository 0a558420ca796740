//! The devices' bytes, with an undo log, so that an image costs only what it changes.
//!
//! Invariant: outside a run, each device equals its shadow. A run writes to the devices alone, and
//! the shadows supply the bytes that take its stores back.

use std::sync::Arc;

use pmfs_core::{Device, Memory};

/// The unit that persists atomically.
pub(crate) const WORD: usize = 8;
/// The unit that the cache flushes and evicts.
pub(crate) const LINE: usize = 64;

#[derive(Debug)]
pub(crate) struct Medium {
    memories: Vec<Arc<Memory>>,
    shadows: Vec<Vec<u8>>,
    /// Device and offset of each write, and where its old bytes start in `old_bytes`.
    undo: Vec<(usize, usize, usize)>,
    old_bytes: Vec<u8>,
}

/// A state that [`Medium::rewind`] can return to.
#[derive(Clone, Copy)]
pub(crate) struct Savepoint(usize);

impl Medium {
    /// Devices full of garbage: zeros would hide every read of bytes that were never written.
    pub fn new(sizes: &[usize], rng: &mut fastrand::Rng) -> Self {
        let (mut memories, mut shadows) = (Vec::new(), Vec::new());
        for &size in sizes {
            let mut garbage = vec![0; size];
            rng.fill(&mut garbage);
            let memory = Memory::new(size);
            memory.write(0, &garbage);
            memories.push(memory);
            shadows.push(garbage);
        }
        Self { memories, shadows, undo: Vec::new(), old_bytes: Vec::new() }
    }

    pub fn devices(&self) -> Vec<Device> {
        self.memories.iter().cloned().map(Device::Memory).collect()
    }

    pub fn bytes(&self, device: usize) -> &[u8] {
        &self.shadows[device]
    }

    pub fn write(&mut self, device: usize, offset: usize, bytes: &[u8]) {
        let shadow = &mut self.shadows[device][offset..][..bytes.len()];
        self.undo.push((device, offset, self.old_bytes.len()));
        self.old_bytes.extend_from_slice(shadow);
        shadow.copy_from_slice(bytes);
        self.memories[device].write(offset, bytes);
    }

    /// Takes back a store that a run made to the device.
    pub fn take_back(&self, device: usize, offset: usize, len: usize) {
        self.memories[device].write(offset, &self.shadows[device][offset..][..len]);
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint(self.undo.len())
    }

    pub fn rewind(&mut self, to: Savepoint) {
        for (device, offset, start) in self.undo.drain(to.0..).rev() {
            let old = &self.old_bytes[start..];
            self.shadows[device][offset..][..old.len()].copy_from_slice(old);
            self.memories[device].write(offset, old);
            self.old_bytes.truncate(start);
        }
    }

    /// The device and offset of the first byte that breaks the module's invariant.
    pub fn first_stray_byte(&self) -> Option<(usize, usize)> {
        let mut block = [0; 4096];
        for (device, (memory, shadow)) in self.memories.iter().zip(&self.shadows).enumerate() {
            for (expected, offset) in shadow.chunks(block.len()).zip((0..).step_by(block.len())) {
                let found = &mut block[..expected.len()];
                memory.read(offset, found);
                if found != expected {
                    let same = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
                    return Some((device, offset + same));
                }
            }
        }
        None
    }
}
