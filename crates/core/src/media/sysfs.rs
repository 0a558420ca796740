//! What the kernel publishes about a dax device.

use super::Durability;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

const SECTOR: u64 = 512;

/// A dax device's directory in sysfs.
pub struct Dax(PathBuf);

impl Dax {
    /// `None` if the character device `number` is not a dax device.
    pub fn find(number: u64) -> Option<Dax> {
        let link = format!("/sys/dev/char/{}:{}", libc::major(number), libc::minor(number));
        let directory = fs::canonicalize(link).ok()?;
        let subsystem = fs::canonicalize(directory.join("subsystem")).ok()?;
        subsystem.ends_with("dax").then_some(Dax(directory))
    }

    pub fn directory(&self) -> &Path {
        &self.0
    }

    pub fn size(&self) -> Option<u64> {
        number(&self.0.join("size"))
    }

    pub fn alignment(&self) -> u64 {
        self.inherited("align").unwrap_or(2 << 20)
    }

    pub fn numa_node(&self) -> Option<u32> {
        self.inherited("numa_node")?.try_into().ok()
    }

    /// Only an NVDIMM region is persistent: a dax device over plain or CXL RAM has none.
    pub fn durability(&self) -> Durability {
        let Some(region) = self.region() else { return Durability::Process };
        let text = |name| fs::read_to_string(region.join(name)).unwrap_or_default();
        match (text("devtype").trim(), text("persistence_domain").trim()) {
            ("nd_volatile", _) => Durability::Process,
            (_, "cpu_cache") => Durability::Fence,
            _ => Durability::Flush,
        }
    }

    /// The device's bad bytes. The kernel lists them in sectors from the start of the region.
    pub fn bad_blocks(&self) -> Vec<Range<u64>> {
        let listed = || {
            let region = self.region()?;
            let start =
                self.inherited("resource")?.checked_sub(number(&region.join("resource"))?)?;
            Some(parse_bad_blocks(&fs::read_to_string(region.join("badblocks")).ok()?, start))
        };
        listed().unwrap_or_default()
    }

    /// Summed over the NVDIMMs that the region interleaves.
    pub fn dirty_shutdowns(&self) -> Option<u64> {
        let region = self.region()?;
        let count = |index| {
            let mapping = fs::read_to_string(region.join(format!("mapping{index}"))).ok()?;
            let dimm = region.parent()?.join(mapping.split(',').next()?);
            number(&dimm.join("nfit/dirty_shutdown"))
        };
        (0..number(&region.join("mappings"))?).filter_map(count).reduce(u64::saturating_add)
    }

    fn region(&self) -> Option<&Path> {
        self.0.ancestors().find(|directory| directory.join("namespace_seed").exists())
    }

    /// Older kernels keep some attributes on the parent.
    fn inherited(&self, name: &str) -> Option<u64> {
        self.0.ancestors().take(2).find_map(|directory| number(&directory.join(name)))
    }
}

fn number(path: &Path) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    match text.trim().strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.trim().parse().ok(),
    }
}

fn parse_bad_blocks(list: &str, device_start: u64) -> Vec<Range<u64>> {
    let offset = |sector: u64| sector.saturating_mul(SECTOR).saturating_sub(device_start);
    let parse = |line: &str| {
        let (first, count) = line.split_once(' ')?;
        let (first, count) = (first.parse::<u64>().ok()?, count.parse().ok()?);
        Some(offset(first)..offset(first.saturating_add(count)))
    };
    list.lines().filter_map(parse).filter(|range| !range.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn bad_blocks_are_moved_from_the_region_to_the_device() {
        let ranges = super::parse_bad_blocks("0 2\n7 2\n16 1\n", 4096);
        assert_eq!(ranges, [0..512, 4096..4608]);
    }
}
