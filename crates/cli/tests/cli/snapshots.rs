//! Snapshots of an unmounted pool.

use crate::scratch::{Scratch, noise};

#[test]
fn a_snapshot_keeps_the_old_contents_until_it_is_deleted() {
    let scratch = Scratch::with_pool("");
    scratch.open().write("/file", noise(1 << 20, 1)).unwrap();
    scratch.ok("pmfs snapshot create pool monday");
    scratch.open().write("/file", "new").unwrap();

    scratch.ok("pmfs export pool out --from /.snapshots/monday");
    assert!(scratch.read("out/file") == noise(1 << 20, 1));
    let list = scratch.ok("pmfs snapshot list --json pool").json();
    assert_eq!(list[0]["name"], "monday");
    assert!(list[0]["exclusive_bytes"].as_u64().unwrap() >= 1 << 20);

    scratch.ok("pmfs snapshot delete pool monday; pmfs fsck pool");
    assert_eq!(scratch.ok("pmfs ls pool /.snapshots").out, "");
}

#[test]
fn rollback_returns_to_the_newest_snapshot_only() {
    let scratch = Scratch::with_pool("");
    for name in ["first", "second"] {
        scratch.open().write("/file", name).unwrap();
        scratch.ok(&format!("pmfs snapshot create pool {name}"));
    }
    scratch.exits(1, "pmfs snapshot rollback pool first").says("newer");
    assert_eq!(scratch.ok("pmfs cat pool /file").out, "second");

    scratch
        .ok("pmfs snapshot delete pool second; pmfs snapshot rollback pool first; pmfs fsck pool");
    assert_eq!(scratch.ok("pmfs cat pool /file").out, "first");
}

#[test]
fn a_bad_name_is_explained() {
    let scratch = Scratch::with_pool("");
    scratch.ok("pmfs snapshot create pool taken");
    scratch.exits(1, "pmfs snapshot create pool taken").says("already");
    for name in ["a/b", "..", "''", &"n".repeat(256)] {
        scratch.exits(1, &format!("pmfs snapshot create pool {name}")).says("1 to 255 bytes");
    }
    scratch.exits(1, "pmfs snapshot delete pool absent").says("snapshot list");
    scratch.exits(1, "pmfs snapshot rollback pool absent").says("absent");
}
