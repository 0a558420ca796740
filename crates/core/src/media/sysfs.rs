//! What the kernel publishes about persistent memory.

use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

const SECTOR: u64 = 512;

/// The directory of a region: NVDIMMs that are interleaved as one.
#[derive(Clone)]
pub struct NdRegion(PathBuf);

impl NdRegion {
    /// The region in which the device with this directory lies.
    fn around(device: &Path) -> Option<NdRegion> {
        let region = device.ancestors().find(|above| above.join("namespace_seed").exists());
        region.map(|region| NdRegion(region.into()))
    }

    fn bus(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    fn dimms(&self) -> impl Iterator<Item = PathBuf> {
        (0..number(&self.0.join("mappings")).unwrap_or(0)).filter_map(|index| {
            let mapping = text(&self.0.join(format!("mapping{index}")));
            Some(self.bus().join(mapping.split_once(',')?.0))
        })
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.dimms().any(|dimm| text(&dimm.join("nfit/flags")).split(' ').any(|word| word == flag))
    }

    /// Why nothing in it outlives the machine's power, if that is so.
    pub fn volatility(&self) -> Option<&'static str> {
        if text(&self.0.join("devtype")) == "nd_volatile" {
            Some("the firmware calls it volatile")
        } else if text(&self.bus().join("provider")) == "e820" {
            Some("it is memory that was set aside, as by memmap=")
        } else if text(&self.0.join("read_only")) == "1" || self.has_flag("not_armed") {
            Some("its NVDIMM is not armed, or its region is read-only")
        } else {
            None
        }
    }

    /// Whether only a request to the hypervisor makes stores durable.
    pub fn is_virtio(&self) -> bool {
        text(&self.bus().join("provider")) == "virtio-pmem"
    }

    pub fn has_persistent_caches(&self) -> bool {
        text(&self.0.join("persistence_domain")) == "cpu_cache"
    }

    pub fn numa_node(&self) -> Option<u32> {
        number(&self.0.join("numa_node"))?.try_into().ok()
    }

    /// The count of each NVDIMM or CXL device that keeps one.
    pub fn dirty_shutdowns(&self) -> impl Iterator<Item = u64> {
        self.dimms().filter_map(|dimm| {
            ["nfit", "cxl"].iter().find_map(|kind| number(&dimm.join(kind).join("dirty_shutdown")))
        })
    }

    /// What an NVDIMM failed to do around the machine's last shutdown.
    pub fn failures(&self) -> impl Iterator<Item = &'static str> {
        ["save_fail", "flush_fail", "restore_fail"].into_iter().filter(|flag| self.has_flag(flag))
    }
}

/// The directory of a dax device.
pub struct Dax(PathBuf);

impl Dax {
    /// `None` if the character device `number` is not a dax device.
    pub fn find(number: u64) -> Option<Dax> {
        let directory = directory_of("char", number)?;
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

    /// A dax device over plain or volatile CXL memory has none.
    pub fn region(&self) -> Option<NdRegion> {
        NdRegion::around(&self.0)
    }

    /// The device's bad bytes. The kernel lists them in sectors from the start of the region.
    pub fn bad_blocks(&self) -> io::Result<Vec<Range<u64>>> {
        let Some(region) = self.region() else { return Ok(Vec::new()) };
        let list = text(&region.0.join("badblocks"));
        if list.is_empty() {
            return Ok(Vec::new());
        }
        let start = self.start_in(&region).ok_or_else(|| {
            let message = "its region has bad blocks, and only root can read where it lies among \
                           them; open it as root, or make \"resource\" readable in sysfs for the \
                           device and its region";
            io::Error::new(io::ErrorKind::PermissionDenied, message)
        })?;
        Ok(parse_bad_blocks(&list, start))
    }

    fn start_in(&self, region: &NdRegion) -> Option<u64> {
        if let Some((own, regions)) =
            self.inherited("resource").zip(number(&region.0.join("resource")))
        {
            return own.checked_sub(regions);
        }
        // Anyone can read sizes. A device ends with its namespace, unless alignment cuts it short.
        let namespace = text(&self.0.parent()?.join("namespace"));
        let whole = number(&region.0.join("size"))?;
        let ends_with_region = number(&region.0.join(namespace).join("size")) == Some(whole)
            && self.alignment() <= 2 << 20
            && whole.is_multiple_of(2 << 20);
        whole.checked_sub(self.size()?).filter(|_| ends_with_region)
    }

    /// Older kernels keep some attributes on the parent.
    fn inherited(&self, name: &str) -> Option<u64> {
        self.0.ancestors().take(2).find_map(|directory| number(&directory.join(name)))
    }
}

/// The directory of a block device or a partition.
pub struct Block(PathBuf);

impl Block {
    pub fn find(number: u64) -> Option<Block> {
        directory_of("block", number).map(Block)
    }

    /// Its first byte in its disk, and that disk's directory.
    fn within_disk(&self) -> (u64, &Path) {
        match (number(&self.0.join("start")), self.0.parent()) {
            (Some(sector), Some(disk)) => (sector * SECTOR, disk),
            _ => (0, &self.0),
        }
    }

    /// The devices at the bottom of a stack such as the device mapper's.
    pub fn bottom(self) -> Vec<Block> {
        let slaves = fs::read_dir(self.within_disk().1.join("slaves")).into_iter().flatten();
        let slaves = slaves.filter_map(|entry| fs::canonicalize(entry.ok()?.path()).ok());
        let below: Vec<_> = slaves.map(Block).flat_map(Block::bottom).collect();
        if below.is_empty() { vec![self] } else { below }
    }

    pub fn region(&self) -> Option<NdRegion> {
        NdRegion::around(&self.0)
    }

    pub fn is_ram_disk(&self) -> bool {
        let name = self.within_disk().1.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("ram") || name.starts_with("zram")
    }

    /// The file behind a loop device.
    pub fn backing_file(&self) -> Option<PathBuf> {
        let path = text(&self.within_disk().1.join("loop/backing_file"));
        (!path.is_empty()).then(|| path.into())
    }

    pub fn bad_blocks(&self) -> Vec<Range<u64>> {
        let (start, disk) = self.within_disk();
        parse_bad_blocks(&text(&disk.join("badblocks")), start)
    }
}

fn directory_of(kind: &str, number: u64) -> Option<PathBuf> {
    fs::canonicalize(format!("/sys/dev/{kind}/{}:{}", libc::major(number), libc::minor(number)))
        .ok()
}

/// Empty if there is no such attribute.
fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

fn number(path: &Path) -> Option<u64> {
    let text = text(path);
    match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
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
mod tests;
