//! The manual's fstab lines, as systemd reads them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::rig::{self, Rig};

const GENERATOR: &str = "/lib/systemd/system-generators/systemd-fstab-generator";
const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/mounting.md");
const OTHER_LINES: &str = "/dev/pmem0 /pmem xfs dax 0 0\n/dev/pmem1 /pmem2 xfs dax 0 0\n";

/// The devices and mounts, other than the root, that a dump of a unit lists under `relation`.
fn dependencies<'a>(dump: &'a str, relation: &str) -> BTreeSet<&'a str> {
    let listed = dump.lines().filter_map(|line| line.trim().strip_prefix(relation));
    listed
        .filter_map(|rest| rest.split_whitespace().next())
        .filter(|unit| unit.ends_with(".device") || unit.ends_with(".mount"))
        .filter(|unit| *unit != "-.mount")
        .collect()
}

#[test]
fn each_line_of_the_manual_waits_for_what_holds_its_pool_and_for_nothing_else() {
    require!(Path::new(GENERATOR).exists() && rig::has_program("systemd-analyze"), "systemd");
    let both_devices = ["dev-dax0.0.device", "dev-dax1.0.device"];
    let expected: [(&str, &[&str]); 6] = [
        ("data", &["dev-dax0.0.device"]),
        ("files", &["pmem.mount"]),
        ("mirror", &["pmem.mount", "pmem2.mount"]),
        ("big", &both_devices),
        ("fast", &both_devices),
        ("scratch", &[]),
    ];
    let manual = fs::read_to_string(MANUAL).unwrap();
    let lines: Vec<_> = manual.lines().filter(|line| line.ends_with(" 0 0")).collect();
    assert_eq!(lines.len(), expected.len());

    let rig = Rig::empty();
    fs::write(rig.dir.path().join("fstab"), [OTHER_LINES, &lines.join("\n")].concat()).unwrap();
    rig.sh(&format!(
        "mkdir units; SYSTEMD_FSTAB=$PWD/fstab SYSTEMD_PROC_CMDLINE= {GENERATOR} units units units"
    ));
    for (name, units) in expected {
        // Only systemd itself adds the dependencies that follow from a unit's source.
        let dump = rig.sh(&format!(
            "SYSTEMD_UNIT_PATH=$PWD/units: SYSTEMD_LOG_LEVEL=debug \
             systemd-analyze verify --man=no {name}.mount"
        ));
        for relation in ["Requires:", "After:"] {
            let wanted = units.iter().copied().collect();
            assert_eq!(dependencies(&dump, relation), wanted, "/{name} {relation}");
        }
    }
}
