//! Checks and repairs pmfs pools.
