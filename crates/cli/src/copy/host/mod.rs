//! A directory of the host, as a source and as a sink.

mod cursor;
mod sink;
mod source;

pub use sink::HostSink;
pub use source::HostTree;
