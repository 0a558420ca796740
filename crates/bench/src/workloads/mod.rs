//! The work that is timed, written once for every peer.

pub mod ageing;
pub mod blocks;
pub mod content;
pub mod fileset;
pub mod names;
pub mod nest;
pub mod pairs;
pub mod paths;
pub mod personality;
pub mod renames;
