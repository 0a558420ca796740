//! The engine of the pmfs file system; programs use the pmfs crate.
