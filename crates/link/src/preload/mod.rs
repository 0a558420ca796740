//! The library that `pmfs run` preloads.
//!
//! It invents no descriptor, keeps none open, handles no path and has no offset of its own. It only
//! offers a call to the server first, and makes the real one unless that has been done in full.

#![allow(unsafe_code)]

mod channels;
mod descriptors;
pub mod hooks;
mod io;
mod maps;
mod process;
