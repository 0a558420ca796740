//! info --prometheus, and the rules and units that the package brings.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use pmfs_core::Node;

use crate::mounted::with_mount;
use crate::scratch::{PROGRAM, Scratch, is_installed, noise};

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging");

/// The metrics of `target`, which promtool must accept.
#[track_caller]
fn metrics(scratch: &Scratch, target: &str) -> String {
    let page = scratch.ok(&format!("pmfs info --prometheus {target} | tee metrics")).out;
    if is_installed("promtool", "the format of the metrics") {
        scratch.ok("promtool check metrics <metrics");
    }
    page
}

/// The value of the one sample of `name` whose labels hold `text`.
#[track_caller]
fn value(page: &str, name: &str, text: &str) -> u64 {
    let is_wanted =
        |line: &&str| line.starts_with(&format!("pmfs_{name}{{")) && line.contains(text);
    let samples: Vec<_> = page.lines().filter(is_wanted).collect();
    assert_eq!(samples.len(), 1, "{name} with {text} in:\n{page}");
    samples[0].rsplit_once(' ').unwrap().1.parse().unwrap()
}

#[test]
fn metrics_are_well_formed_whatever_the_names_hold() {
    let scratch = Scratch::new();
    scratch.ok(r#"pmfs mkfs --size 64M -L 'a"}\# é' $'pool"\\\n\xff'"#);
    let page = metrics(&scratch, "pool*");
    assert_eq!(value(&page, "device_present", r#"label="a\"}\\\\# é""#), 1);
    assert_eq!(value(&page, "device_present", r#"pool\"\\\\\\n\\xff""#), 1);
    scratch.exits(2, "pmfs info --prometheus --json pool*");
}

#[test]
fn each_quota_has_its_own_metrics() {
    let scratch = Scratch::with_pool("");
    let fs = scratch.open();
    for (path, files) in [(&b"/plain"[..], None), (b"/odd\"\n\xff", Some(10))] {
        let path = OsStr::from_bytes(path);
        fs.create_dir(path).unwrap();
        let directory = Node::any(fs.metadata(path).unwrap().ino());
        fs.core().set_quota(directory, 1 << 20, files, &mut |_, _| ()).unwrap();
    }
    fs.write("/plain/file", noise(40_960, 1)).unwrap();
    fs.close().unwrap();

    let page = metrics(&scratch, "pool");
    let (plain, odd) = (r#"path="/plain""#, r#"path="/odd\"\\n\\xff""#);
    assert_eq!(value(&page, "quota_limit_bytes", plain), 1 << 20);
    assert_eq!(
        value(&page, "quota_used_bytes", plain) - value(&page, "quota_used_bytes", odd),
        40_960
    );
    assert_eq!(value(&page, "quota_used_files", plain), 2);
    // Only one of them limits its files.
    assert_eq!(value(&page, "quota_limit_files", ""), 10);
}

#[test]
fn metrics_show_a_missing_member() {
    let scratch = Scratch::new();
    scratch.ok("pmfs mkfs --size 64M --data mirror one two");
    assert_eq!(value(&metrics(&scratch, "one,two"), "alert", "missing_member"), 0);
    let page = metrics(&scratch, "one");
    assert_eq!(value(&page, "alert", "missing_member"), 1);
    assert_eq!(value(&page, "device_present", r#"member="2""#), 0);
}

#[test]
fn metrics_follow_what_happens_on_a_mount() {
    with_mount("--data parity", |scratch| {
        let before = metrics(scratch, "mnt");
        std::fs::write(scratch.path("mnt/file"), noise(1 << 20, 1)).unwrap();
        scratch.damage(&noise(512, 1));
        scratch.ok("pmfs scrub mnt; pmfs snapshot create mnt one");
        let after = metrics(scratch, "mnt");

        let both = |name, text| (value(&before, name, text), value(&after, name, text));
        for name in ["snapshots", "device_errors_total", "device_repairs_total"] {
            assert_eq!(both(name, ""), (0, 1), "{name}");
        }
        assert_eq!(both("alert", r#"kind="repairs""#), (0, 1));
        assert!(matches!(both("available_bytes", ""), (old, new) if new <= old - (1 << 20)));
        assert!(matches!(both("operations_total", ""), (old, new) if new > old));

        assert_eq!(both("written_bytes_total", ""), (0, 1 << 20));

        let (never, seconds) = both("last_scrub_timestamp_seconds", "");
        let date = scratch.ok(&format!("date -ud @{seconds} +%FT%TZ")).out;
        assert_eq!(scratch.ok("pmfs info --json mnt").json()["last_scrub"], date.trim());
        assert_eq!(never, 0);
        scratch.exits_as_nobody(0, "pmfs info --prometheus mnt").says("pmfs_mounted");
    });
}

#[test]
fn the_sample_rules_fire_when_they_should() {
    if is_installed("promtool", "the sample alert rules") {
        Scratch::new().ok(&format!(
            "cd '{PACKAGING}'; promtool check rules prometheus-rules.yml
             promtool test rules prometheus-rules.test.yml"
        ));
    }
}

#[test]
fn the_sample_rules_use_only_metrics_that_exist() {
    with_mount("", |scratch| {
        let page = metrics(scratch, "mnt");
        let used = scratch.ok(&format!(r"grep -o 'pmfs_\w*' '{PACKAGING}/prometheus-rules.yml'"));
        for name in used.out.lines() {
            assert!(page.contains(&format!("# TYPE {name} ")), "{name} is not in:\n{page}");
        }
    });
}

#[test]
fn systemd_accepts_the_scrub_units() {
    if is_installed("systemd-analyze", "the systemd units") {
        let verified = Scratch::new().ok(&format!(
            "cp '{PACKAGING}'/pmfs-scrub@.* .
             sed -i 's|^ExecStart=pmfs|ExecStart={PROGRAM}|' pmfs-scrub@.service
             systemd-analyze verify --man=no ./pmfs-scrub@srv-data.{{service,timer}}"
        ));
        // A setting that it does not understand is only a warning.
        assert!(!verified.err.contains("pmfs-scrub"), "{}", verified.err);
    }
}
