//! A directory in a pool, as a source and as a sink.

mod cursor;
mod importer;
mod sink;
mod source;

pub use sink::PoolSink;
pub use source::PoolTree;
