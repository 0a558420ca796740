//! Directories inside one another, to any depth.
//!
//! A nest grows and shrinks at its top, so no path is long and no descriptor stays open.

use crate::peers::volume::Volume;
use std::io::Result;
use std::path::Path;

const TOP: &str = "d";
const SECOND: &str = "d/d";
const ASIDE: &str = "aside";

pub fn build(volume: &Volume, depth: u64) -> Result<()> {
    let [top, second, aside] = [TOP, SECOND, ASIDE].map(Path::new);
    volume.make_directories(top)?;
    for _ in 1..depth {
        volume.rename(top, aside)?;
        volume.make_directories(top)?;
        volume.rename(aside, second)?;
    }
    Ok(())
}

/// Returns how deep it was.
pub fn remove(volume: &Volume) -> Result<u64> {
    let [top, second, aside] = [TOP, SECOND, ASIDE].map(Path::new);
    let mut depth = 0;
    while volume.exists(top)? {
        if volume.exists(second)? {
            volume.rename(second, aside)?;
            volume.remove_directory(top)?;
            volume.rename(aside, top)?;
        } else {
            volume.remove_directory(top)?;
        }
        depth += 1;
    }
    Ok(depth)
}
