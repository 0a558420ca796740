//! The C library: each function converts its arguments, calls the `pmfs` crate, and converts the
//! answer. The comments on exported items become those of `pmfs.h`.
//!
//! Most pointers arrive as `Option<&T>` or `Option<Box<T>>`, so that NULL must be dealt with and
//! nothing else needs `unsafe`. A pointer with a length becomes a slice in [`memory`], on the
//! promise that C makes to any such function.

#![allow(unsafe_code, reason = "every exported name is `unsafe(no_mangle)`")]

mod arguments;
mod boundary;
mod failure;
mod memory;

// The header has them in this order, which the blank lines keep from being sorted.
mod pool;

mod report;

mod file;

mod transfer;

mod names;

mod dir;

mod attributes;

mod xattr;

mod transaction;

mod steps;

mod map;

mod snapshot;

mod sim;
