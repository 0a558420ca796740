//! What lies under a member, and whether that outlives the machine's power.

use super::sysfs::{Block, Dax, NdRegion};
use crate::format::PAGE;
use crate::os::{self, Extent, HostKind};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

#[derive(Clone, Default)]
pub struct Hardware {
    /// The NVDIMMs, if there are any.
    regions: Vec<NdRegion>,
    pub numa_node: Option<u32>,
    /// Why a power cut would lose even what has been flushed.
    pub volatility: Option<&'static str>,
}

impl Hardware {
    pub(super) fn volatile(why: &'static str) -> Hardware {
        Hardware { volatility: Some(why), ..Hardware::default() }
    }

    pub(super) fn of_dax(dax: &Dax) -> Hardware {
        let region = dax.region();
        let volatility = match &region {
            None => Some("it is ordinary or volatile CXL memory"),
            Some(region) if region.is_virtio() => Some("devdax cannot flush virtio-pmem"),
            Some(_) if !super::cpu::CAN_FLUSH => Some("pmfs cannot flush this CPU's caches"),
            Some(region) => region.volatility(),
        };
        Hardware { regions: region.into_iter().collect(), numa_node: dax.numa_node(), volatility }
    }

    pub(super) fn of_file(file: &File) -> io::Result<Hardware> {
        Ok(match os::host_file_system(file)?.kind {
            HostKind::Memory => Hardware::volatile("it lies in RAM"),
            // An overlay hides what is under it. But it passes this request on, and tmpfs refuses it.
            HostKind::Overlay if os::extents(file, 0..1).is_err() => {
                Hardware::volatile("it lies on an overlay that shows no disk under it")
            }
            HostKind::Overlay if os::has_mount_option(file, &["volatile", "fsync=volatile"]) => {
                Hardware::volatile("it lies on an overlay that ignores syncs")
            }
            _ => Block::find(file.metadata()?.dev()).map(Hardware::of_block).unwrap_or_default(),
        })
    }

    pub(super) fn of_block(block: Block) -> Hardware {
        let bottom = block.bottom();
        let regions: Vec<_> = bottom.iter().filter_map(Block::region).collect();
        let volatility = bottom.iter().find_map(|block| match block.backing_file() {
            // Opening a device could have effects.
            Some(path) if fs::metadata(&path).ok()?.is_file() => {
                Hardware::of_file(&File::open(path).ok()?).ok()?.volatility
            }
            _ if block.is_ram_disk() => Some("it lies on a RAM disk"),
            _ => block.region()?.volatility(),
        });
        let numa_node = regions.first().and_then(NdRegion::numa_node);
        let numa_node =
            numa_node.filter(|&node| regions.iter().all(|r| r.numa_node() == Some(node)));
        Hardware { regions, numa_node, volatility }
    }

    pub(super) fn has_persistent_caches(&self) -> bool {
        !self.regions.is_empty() && self.regions.iter().all(NdRegion::has_persistent_caches)
    }

    /// Summed over its NVDIMMs.
    pub fn dirty_shutdowns(&self) -> Option<u64> {
        self.regions.iter().flat_map(NdRegion::dirty_shutdowns).reduce(u64::saturating_add)
    }

    /// The kernel's words for what its NVDIMMs failed to do around the last shutdown.
    pub fn failures(&self) -> Vec<&'static str> {
        self.regions.iter().flat_map(NdRegion::failures).collect()
    }
}

/// The bytes of a file on fsdax that its disk lists as bad.
pub fn bad_blocks_in(file: &File) -> io::Result<Vec<Range<u64>>> {
    let listed = Block::find(file.metadata()?.dev()).map_or(Vec::new(), |disk| disk.bad_blocks());
    if listed.is_empty() {
        return Ok(listed);
    }
    Ok(within_file(&listed, &os::extents(file, 0..u64::MAX)?))
}

/// In whole pages, since the kernel maps no page that has a bad sector.
fn within_file(listed: &[Range<u64>], extents: &[Extent]) -> Vec<Range<u64>> {
    let overlap = |extent: &Extent, bad: &Range<u64>| {
        let offset = |at: u64| extent.logical + at.saturating_sub(extent.physical).min(extent.len);
        let (start, end) = (offset(bad.start), offset(bad.end));
        (start < end).then(|| start / PAGE * PAGE..end.next_multiple_of(PAGE))
    };
    extents.iter().flat_map(|extent| listed.iter().filter_map(|bad| overlap(extent, bad))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disks_bad_blocks_are_found_in_the_pages_of_a_file() {
        let extents = [
            Extent { logical: 0, physical: 100 * PAGE, len: 4 * PAGE },
            Extent { logical: 4 * PAGE, physical: 8 * PAGE, len: 2 * PAGE },
        ];
        let listed = [0..512, 9 * PAGE + 512..11 * PAGE, 101 * PAGE..101 * PAGE + 512];
        assert_eq!(within_file(&listed, &extents), [PAGE..2 * PAGE, 5 * PAGE..6 * PAGE]);
    }
}
