//! mkfs, info and grow.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::scratch::{Scratch, noise};

#[test]
fn info_describes_what_mkfs_made() {
    let scratch = Scratch::new();
    let made = scratch.ok("pmfs mkfs --json -s 64MiB -L 'my pool' --data Parity pool").json();
    scratch.open().write("/file", noise(1 << 20, 1)).unwrap();

    let info = scratch.ok("pmfs info --json pool").json();
    assert_eq!(info["uuid"], made["uuid"]);
    assert_eq!(info["label"], "my pool");
    assert_eq!(info["protection"], "parity");
    assert_eq!(info["members"][0]["bytes"], 64 << 20);
    assert_eq!(info["inodes"], 2);
    assert_eq!(info["usage"]["data"], 1 << 20);
    scratch.ok("pmfs info pool").says(made["uuid"].as_str().unwrap()).says("file data   1.00 MiB");
    assert_eq!(scratch.ok("pmfs info --check pool").out, "healthy\n");
}

#[test]
fn a_pool_in_shared_memory_is_found_by_label_and_called_volatile() {
    let pool = tempfile::Builder::new().prefix("pmfs-cli-").tempfile_in("/dev/shm").unwrap();
    let (scratch, label) = (Scratch::new(), format!("test-{}", std::process::id()));
    let mkfs = format!("pmfs mkfs --json -s 32M -L {label} {}", pool.path().display());
    let made = scratch.ok(&mkfs).json();
    assert_eq!(made["survives_power_cut"], false);

    let uuid = made["uuid"].as_str().unwrap();
    scratch.ok(&format!("pmfs info LABEL={label}")).says(uuid);
    scratch.ok(&format!("pmfs info UUID={uuid}")).says(&label);
    scratch.ok(&format!("pmfs fsck pmfs:LABEL={label}"));
}

#[test]
fn sizes_are_taken_as_people_type_them() {
    let scratch = Scratch::new();
    for size in ["32M", "32m", "32MiB", "32MB", "0.03125G", "33554432"] {
        scratch.ok(&format!("rm -f pool; pmfs mkfs -q --size {size} pool"));
        assert_eq!(scratch.path("pool").metadata().unwrap().len(), 32 << 20, "{size}");
    }
    scratch.exits(2, "pmfs mkfs --size lots other").says("lots");
}

#[test]
fn mkfs_destroys_nothing_without_force() {
    let scratch = Scratch::with_pool("");
    std::fs::write(scratch.path("foreign"), noise(4096, 1)).unwrap();
    scratch.ok("truncate -s 32M foreign");
    for name in ["pool", "foreign"] {
        let before = scratch.read(name);
        scratch.exits(1, &format!("pmfs mkfs {name}")).says(name).says("-f");
        assert!(scratch.read(name) == before);
        scratch.ok(&format!("pmfs mkfs -f {name}; pmfs fsck {name}"));
    }
}

#[test]
fn a_refused_mkfs_leaves_no_file() {
    let scratch = Scratch::new();
    scratch.exits(1, "pmfs mkfs --size 1M pool").says("small");
    scratch.exits(1, "pmfs mkfs --size 1000T pool").says("pool");
    scratch.exits(1, "pmfs mkfs pool").says("give a size");
    assert!(!scratch.path("pool").exists());
}

#[test]
fn what_is_no_pool_is_refused_with_the_way_out() {
    let scratch = Scratch::with_pool("");
    scratch.ok("truncate -s 32M blank; truncate -s 48M pool; mkdir directory");
    scratch.exits(1, "pmfs info blank").says("pmfs mkfs");
    scratch.exits(1, "pmfs info absent").says("absent");
    scratch.exits(1, "pmfs info directory").says("findmnt");
    scratch.exits(1, "pmfs ls directory").says("not mounted");
    scratch.exits(1, "pmfs info pool").says("pool");
    scratch.exits(3, "pmfs info --check pool");
}

#[test]
fn a_command_waits_for_a_closing_pool_and_gives_up_on_a_busy_one() {
    let scratch = Scratch::with_pool("");
    let holder = scratch.open();
    scratch.exits(1, "pmfs mkfs -f --wait 0 pool").says("another process");
    scratch.exits(1, "pmfs info --wait 0 pool").says("mount point");

    let mut fsck = scratch.shell("pmfs fsck --wait 600 pool");
    let mut fsck = fsck.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let notice = BufReader::new(fsck.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(notice.contains("waiting"), "{notice}");
    holder.close().unwrap();
    assert!(fsck.wait().unwrap().success());
}

#[test]
fn a_missing_member_is_an_alert_and_a_mirror_can_still_be_read() {
    let scratch = Scratch::new();
    scratch.ok("mkdir in; seq 100000 >in/file
                pmfs mkfs --size 32M --data mirror a b; pmfs import b,a in; pmfs info --check a,b");
    for member in ["a", "b"] {
        let check = scratch.exits(3, &format!("pmfs info --check --json {member}")).json();
        assert_eq!(check["alerts"][0]["kind"], "missing_member");
        scratch.ok(&format!("pmfs cat {member} /file | cmp - in/file"));
        scratch.exits(1, &format!("pmfs snapshot create {member} name")).says("missing");
    }
    scratch.exits(3, "pmfs mkfs -q --size 32M c,d; pmfs info --check c").says("missing");
}

#[test]
fn grow_adds_space_and_keeps_the_files() {
    let scratch = Scratch::with_pool("");
    scratch.open().write("/file", "kept").unwrap();
    let available = |script: &str| scratch.ok(script).json()["available_bytes"].as_u64().unwrap();

    let before = available("pmfs info --json pool");
    let enlarged = available("pmfs grow --json --size 96M pool");
    let extended = available("pmfs grow --json --size 32M --add second pool");
    assert!(enlarged > before + (24 << 20) && extended > enlarged + (24 << 20));
    scratch.exits(1, "pmfs grow --size 16M pool,second");
    scratch.exits(2, "pmfs grow pool,second").says("--size");
    assert_eq!(scratch.ok("pmfs cat second,pool /file").out, "kept");
    scratch.ok("pmfs fsck pool,second");
}
