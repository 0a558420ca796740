//! Directories laid out as the kernel's are, for hardware that no emulator has.

use super::*;
use crate::media::hardware::Hardware;

const REGION: &str = "ndbus0/region0";
const DEVICE: &str = "ndbus0/region0/dax0.1/dax0.0";
const DISK: &str = "ndbus0/region0/pfn0.1/block/pmem0";

/// A healthy NVDIMM of 64 MiB as an ordinary user sees it, with `changes`.
fn sysfs(changes: &[(&str, &str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let healthy = [
        ("ndbus0", "provider", "ACPI.NFIT"),
        ("ndbus0/nmem0/nfit", "flags", ""),
        (REGION, "namespace_seed", ""),
        (REGION, "devtype", "nd_pmem"),
        (REGION, "read_only", "0"),
        (REGION, "numa_node", "1"),
        (REGION, "size", "67108864"),
        (REGION, "mappings", "1"),
        (REGION, "mapping0", "nmem0,0,67108864,0"),
        ("ndbus0/region0/namespace0.0", "size", "67108864"),
        ("ndbus0/region0/dax0.1", "namespace", "namespace0.0"),
        (DEVICE, "size", "65011712"),
        (DISK, "badblocks", ""),
    ];
    for (directory, name, value) in healthy.iter().chain(changes) {
        let directory = root.path().join(directory);
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join(name), format!("{value}\n")).unwrap();
    }
    root
}

/// The same memory as devdax, and under a file system.
fn both_ways(root: &tempfile::TempDir) -> [Hardware; 2] {
    [
        Hardware::of_dax(&Dax(root.path().join(DEVICE))),
        Hardware::of_block(Block(root.path().join(DISK))),
    ]
}

#[test]
fn memory_that_only_looks_persistent_is_volatile() {
    assert_eq!(both_ways(&sysfs(&[])).map(|hardware| hardware.volatility), [None; 2]);
    for change in [
        (REGION, "read_only", "1"),
        (REGION, "devtype", "nd_volatile"),
        ("ndbus0/nmem0/nfit", "flags", "smart_notify not_armed "),
        ("ndbus0", "provider", "e820"),
    ] {
        let found = both_ways(&sysfs(&[change])).map(|hardware| hardware.volatility.is_some());
        assert_eq!(found, [true; 2], "{change:?}");
    }
    // A file system asks the hypervisor to flush, and a store to devdax cannot.
    let virtio = both_ways(&sysfs(&[("ndbus0", "provider", "virtio-pmem")]));
    assert_eq!(virtio.map(|hardware| hardware.volatility.is_some()), [true, false]);
}

#[test]
fn shutdowns_failures_and_persistent_caches_are_read_for_devdax_and_fsdax() {
    for counter in ["ndbus0/nmem0/nfit", "ndbus0/nmem0/cxl"] {
        let root = sysfs(&[
            (counter, "dirty_shutdown", "3"),
            ("ndbus0/nmem0/nfit", "flags", "save_fail flush_fail "),
            (REGION, "persistence_domain", "cpu_cache"),
        ]);
        for hardware in both_ways(&root) {
            assert_eq!(hardware.dirty_shutdowns(), Some(3));
            assert_eq!(hardware.failures(), ["save_fail", "flush_fail"]);
            assert!(hardware.has_persistent_caches());
        }
        assert_eq!(both_ways(&root)[1].numa_node, Some(1));
    }
}

#[test]
fn an_ordinary_user_gets_the_bad_blocks_or_a_refusal() {
    let bad_blocks = |changes: &[_]| Dax(sysfs(changes).path().join(DEVICE)).bad_blocks();
    let listed = (REGION, "badblocks", "0 2\n4095 2\n4104 1");
    let halved = ("ndbus0/region0/namespace0.0", "size", "33554432");
    let expected = [0..512, 4096..4608];
    assert_eq!(bad_blocks(&[listed]).unwrap(), expected);
    assert!(bad_blocks(&[halved]).unwrap().is_empty());
    assert!(bad_blocks(&[listed, halved]).unwrap_err().to_string().contains("as root"));
    let roots = [(REGION, "resource", "0x100000000"), (DEVICE, "resource", "0x100200000")];
    assert_eq!(bad_blocks(&[listed, halved, roots[0], roots[1]]).unwrap(), expected);
}

#[test]
fn a_partition_has_the_bad_blocks_of_its_part_of_the_disk() {
    let partition = "ndbus0/region0/pfn0.1/block/pmem0/pmem0p1";
    let root = sysfs(&[(DISK, "badblocks", "1 1\n2056 8"), (partition, "start", "2048")]);
    assert_eq!(Block(root.path().join(partition)).bad_blocks(), [Range { start: 4096, end: 8192 }]);
}
