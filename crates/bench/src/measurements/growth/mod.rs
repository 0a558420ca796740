//! The same work at one size and at ten times that size, be it of data or of history.

mod depth;
mod fsck;
mod history;
mod rotation;
mod size;
mod tenfold;

use super::Measurement;

const BASE: &str = "base";

pub fn group() -> Vec<Measurement> {
    let parts = [
        size::measurements(),
        rotation::measurements(),
        history::measurements(),
        fsck::measurements(),
        depth::measurements(),
    ];
    parts.into_iter().flatten().map(Measurement::on_request).collect()
}
