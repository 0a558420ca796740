//! The rules of the file operations. Each locks, checks, stages entries and publishes them.

mod acl;
mod allocate;
mod attributes;
mod create;
mod names;
mod placement;
mod read;
mod reflink;
mod rename;
mod small_write;
mod tail;
mod write;
mod writer;
mod xattr;

pub use allocate::Allocate;
pub use attributes::{SetAttributes, SetTime};
pub use create::NewInode;
pub use names::{list, lookup, require_name};
pub use read::Contents;
pub use rename::Rename;
pub use tail::Tail;
pub use write::{WriteFlags, pages_of};
pub use writer::{Piece, Writer};
pub use xattr::SetXattr;
