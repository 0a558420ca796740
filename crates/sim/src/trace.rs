//! Recording what a run sends to the medium.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use pmfs_core::{Barrier, Device, FormatOptions, OpenOptions, Tap};

use crate::medium::WORD;

#[derive(Debug)]
pub(crate) struct Store {
    pub thread: ThreadId,
    pub device: usize,
    pub offset: usize,
    pub bytes: Vec<u8>,
    pub cached: bool,
}

#[derive(Debug)]
pub(crate) enum Event {
    Store(Store),
    Flush { thread: ThreadId, device: usize, offset: usize, len: usize, why: Barrier },
    Fence { thread: ThreadId, why: Barrier },
    Mark(u64),
    Kill,
    SkipToHere,
}

/// Everything that one run sent to the medium, in order.
#[derive(Debug)]
pub struct Trace {
    pub(crate) events: Vec<Event>,
}

impl Trace {
    /// The device, offset and length of each store, in order.
    pub fn ranges_stored(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        self.stores().map(|store| (store.device, store.offset, store.bytes.len()))
    }

    pub(crate) fn stores(&self) -> impl Iterator<Item = &Store> {
        self.events.iter().filter_map(|event| match event {
            Event::Store(store) => Some(store),
            _ => None,
        })
    }
}

/// A run in progress: the devices to use, and the tap that must see all traffic to them.
#[derive(Debug)]
pub struct Recording {
    devices: Vec<Device>,
    recorder: Arc<Recorder>,
}

impl Recording {
    pub(crate) fn start(devices: Vec<Device>) -> Self {
        Self { devices, recorder: Arc::default() }
    }

    pub(crate) fn finish(self) -> Trace {
        Trace { events: std::mem::take(&mut self.recorder.events()) }
    }

    /// The machine's devices. Pass them, or a prefix of them, in this order.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The tap to give to whatever writes to the devices.
    pub fn tap(&self) -> Arc<dyn Tap> {
        self.recorder.clone()
    }

    /// Options that format under the tap, with a geometry small enough to open in microseconds.
    pub fn format_options(&self, seed: u64) -> FormatOptions {
        FormatOptions {
            force: true,
            chunk_size: Some(128 << 10),
            lanes: Some(4),
            seed: Some(seed),
            tap: Some(self.tap()),
            ..FormatOptions::default()
        }
    }

    /// Options that open under the tap, without background threads.
    pub fn open_options(&self) -> OpenOptions {
        OpenOptions { no_threads: true, tap: Some(self.tap()), ..OpenOptions::default() }
    }

    /// Notes a point in the run, such as "this operation has returned". A check is told the marks
    /// that came before its cut.
    pub fn mark(&self, mark: u64) {
        self.recorder.events().push(Event::Mark(mark));
    }

    /// Spares the run so far from cuts and kills: it only set the scene.
    pub fn skip_to_here(&self) {
        self.recorder.events().push(Event::SkipToHere);
    }

    /// Notes that the process died here: no later fence covers its stores unless they are flushed.
    pub fn note_kill(&self) {
        self.recorder.events().push(Event::Kill);
    }
}

thread_local!(static THREAD: ThreadId = thread::current().id());

#[derive(Debug, Default)]
struct Recorder(Mutex<Vec<Event>>);

impl Recorder {
    fn events(&self) -> MutexGuard<'_, Vec<Event>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tap for Recorder {
    fn store(&self, device: usize, offset: u64, bytes: &[u8], cached: bool) {
        let (thread, offset) = (THREAD.with(|id| *id), offset as usize);
        assert!((offset | bytes.len()).is_multiple_of(WORD), "stores are reported in whole words");
        let store = Store { thread, device, offset, bytes: bytes.to_vec(), cached };
        self.events().push(Event::Store(store));
    }

    fn flush(&self, device: usize, offset: u64, len: usize, why: Barrier) {
        let (thread, offset) = (THREAD.with(|id| *id), offset as usize);
        self.events().push(Event::Flush { thread, device, offset, len, why });
    }

    fn fence(&self, why: Barrier) {
        self.events().push(Event::Fence { thread: THREAD.with(|id| *id), why });
    }
}
