//! Times workers in interleaved rounds.

pub mod contender;
pub mod cores;
pub mod interrupt;
pub mod latency;
pub mod rounds;
pub mod worker;
