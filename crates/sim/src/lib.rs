//! A power-failure simulator under the unchanged pmfs core.
//!
//! A [`Machine`] owns devices that live in ordinary memory. It records every store, flush and fence
//! of a run as a [`Trace`], then shows a check the images that a power cut could have left, by the
//! rules of the hardware:
//!
//! - Only an aligned 8-byte store is atomic.
//! - Cached stores to one line persist in order; any dirty line may be evicted at any time.
//! - A flush counts only once the same thread has fenced.
//! - Non-temporal stores persist in any subset of their words until their thread fences.
//! - What a thread stores after a fence, even a plain unlock, no other sees before the fence ends.
//! - A process kill keeps the cache; a power cut may follow it.
//!
//! Programs use it through `pmfs::sim`. The [`Emulator`], which slows a medium down, watches a pool
//! through the same tap.

#![forbid(unsafe_code)]

mod emulator;
mod failure;
mod in_flight;
mod machine;
mod medium;
mod metronome;
mod survivors;
mod trace;

pub use emulator::{Emulation, Emulator};
pub use failure::{Failure, catch_panic};
pub use machine::{Machine, Search};
pub use metronome::Metronome;
pub use trace::{Recording, Trace};
