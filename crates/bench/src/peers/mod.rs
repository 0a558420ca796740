//! The things being compared, and the places that they live in.

pub mod floor;
pub mod libpmfs;
pub mod media;
pub mod mount;
pub mod stage;
pub mod volume;
