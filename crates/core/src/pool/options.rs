//! The choices made when a pool is formatted, or its devices change.

use crate::{Device, Protection, Tap};
use std::sync::Arc;

/// How to format.
#[derive(Clone, Debug, Default)]
pub struct FormatOptions {
    /// The size of each member. A file is created or lengthened to it. By default, all there is.
    pub size: Option<u64>,
    /// Overwrites whatever the devices hold.
    pub force: bool,
    /// A name for `LABEL=` to find, of up to 64 bytes.
    pub label: String,
    /// What protects file data.
    pub protection: Protection,
    /// 2 MiB, unless a test wants a power of two down to 128 KiB.
    pub chunk_size: Option<u64>,
    /// How many operations can commit at once: 64, or fewer.
    pub lanes: Option<u32>,
    /// Makes the key and the identifiers repeat, for tests.
    pub seed: Option<u64>,
    /// The root directory's user and group. By default, the caller's.
    pub owner: Option<(u32, u32)>,
    /// Sees every store.
    pub tap: Option<Arc<dyn Tap>>,
}

/// How to grow.
#[derive(Clone, Debug, Default)]
pub struct Growth {
    /// The size of each added device. If none is added, the new size of the last member; or, in a
    /// mirrored pool, of every smaller one.
    pub size: Option<u64>,
    /// `size` is what those members gain.
    pub is_relative: bool,
    /// Devices to add.
    pub add: Vec<Device>,
    /// Overwrites whatever the added devices hold.
    pub force: bool,
}

/// One member of a pool.
#[derive(Clone, Debug)]
pub enum MemberName {
    /// By its device.
    Device(Device),
    /// By its number, from 1.
    Number(usize),
}

/// Which device takes which member's place.
#[derive(Clone, Debug)]
pub struct Replacement {
    /// The member.
    pub old: MemberName,
    /// A file is created, or lengthened, to the member's size.
    pub new: Device,
    /// Overwrites whatever `new` holds.
    pub force: bool,
}
