//! Drives a real pool with the model's operations, and reads back what it holds.

pub mod connected;
pub mod devices;
pub mod driver;
pub mod generate;
pub mod op;
pub mod rig;
pub mod search;
pub mod session;
pub mod tree;
