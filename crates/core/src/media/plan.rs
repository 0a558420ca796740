//! How a map was put together, so that another process can make the same one.

use std::ops::Range;

/// A part of a device, and where it lies in a map's address space.
#[derive(Clone, Debug)]
pub struct Placed {
    /// Where it lies.
    pub range: Range<usize>,
    /// Its index in [`Pool::device_paths`](crate::Pool::device_paths).
    pub device: usize,
    /// Where it starts in that.
    pub offset: u64,
    /// Whether it must be mapped with `MAP_SYNC`.
    pub is_synchronous: bool,
}

/// An address space. What is neither placed nor copied is zeros.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Its length.
    pub len: usize,
    /// What its start must be a multiple of.
    pub alignment: usize,
    /// Where the first byte that was asked for lies.
    pub lead: usize,
    /// The parts that are the medium itself.
    pub placed: Vec<Placed>,
    /// Pages that exist nowhere in one piece, and where they go.
    pub copied: Vec<(usize, Box<[u8]>)>,
    /// Whether only `msync` makes a store durable.
    pub needs_msync: bool,
}
