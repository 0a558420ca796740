//! A directory of the host or of a mounted pool, as a source and as a sink.

mod cursor;
mod inode;
mod merge;
mod mount;
mod sink;
mod source;

pub use cursor::path_of;
pub use merge::MountSink;
pub use mount::Mount;
pub use sink::HostSink;
pub use source::HostTree;
