//! The checkpoint: what a clean close knew, so that the next open need not read every log.
//!
//! It lies in a chain of free pages. Each starts with the address of the next, and the rest of
//! the pages together hold a `CheckpointHeader` and the five arrays that it counts, in order.
//! A `CheckpointTrailer` and its two arrays follow, unless the first release has written it.

use super::on_media;
use zerocopy::little_endian::{U32, U64, U128};

on_media!(CheckpointHeader, 40, {
    /// `U64`s with a bit for each page of the pool, set if it is allocatable and free.
    free_words: U64,
    groups: U64,
    shares: U64,
    graves: U64,
    corpses: U64,
});

on_media!(CheckpointTrailer, 16, {
    /// `U32`s: for each group, an epoch after which none of its inodes has changed.
    epochs: U64,
    loads: U64,
});

on_media!(
    /// What the inodes that have a quota's tag take.
    LoadRecord, 24, {
    quota: U64,
    pages: U64,
    files: U64,
});

on_media!(GroupRecord, 24, {
    address: U64,
    free_slots: U128,
});

on_media!(
    /// A page with several references. Being retired counts as one.
    ShareRecord, 16, {
    address: U64,
    extra_references: U64,
});

on_media!(
    /// A dead reference to a page, or a dead inode, that a snapshot in `birth..death` still sees.
    HeldRecord, 16, {
    /// The page's address, or the inode's number.
    subject: U64,
    birth: U32,
    death: U32,
});
