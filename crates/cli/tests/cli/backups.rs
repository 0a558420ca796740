//! Comparing, sending, receiving and restoring snapshots, and who may.

use pmfs::Pmfs;

use crate::scratch::{NOBODY, Scratch, noise};
use crate::served::with_served_pool;
use crate::tree::{assert_same, plant};

#[test]
fn a_difference_lists_each_kind_of_change() {
    let scratch = Scratch::with_pool("");
    let fs = scratch.open();
    fs.create_dir("/dir").unwrap();
    for path in ["/dir/inner", "/gone", "/kept", "/written"] {
        fs.write(path, "old").unwrap();
    }
    fs.create_snapshot("old").unwrap();
    fs.rename("/dir", "/moved").unwrap();
    fs.remove_file("/gone").unwrap();
    fs.write("/written", "new").unwrap();
    fs.create_snapshot("new").unwrap();
    fs.write("/line\nbreak", "").unwrap();
    fs.close().unwrap();

    let between = "- /gone\nR /dir/ -> /moved/\nM /written\n";
    assert_eq!(scratch.ok("pmfs snapshot diff pool old new").out, between);
    assert_eq!(scratch.ok("pmfs snapshot diff pool new").out, "+ /line\\nbreak\n");
    assert_eq!(scratch.ok("pmfs snapshot diff --json pool old new").json()[1]["from"], "/dir");
    scratch.exits(1, "pmfs snapshot diff pool absent").says("no snapshot \"absent\"");
}

#[test]
fn several_snapshots_are_weighed_and_deleted_together() {
    let scratch = Scratch::with_pool("");
    scratch.open().write("/file", noise(1 << 20, 1)).unwrap();
    scratch.ok("pmfs snapshot create pool a; pmfs snapshot create pool b");
    scratch.open().remove_file("/file").unwrap();
    let freed = |names: &str| {
        scratch.ok(&format!("pmfs snapshot delete -n --json pool {names}")).json()["data_bytes"]
            .clone()
    };
    assert_eq!([freed("a"), freed("a b")], [0, 1 << 20]);
    scratch.exits(1, "pmfs snapshot delete pool a absent").says("absent");
    scratch.ok("pmfs snapshot delete pool a b a");
    assert!(scratch.open().snapshots().is_empty());
}

#[test]
fn a_mount_sends_to_a_pool_and_that_back_to_a_mount() {
    with_served_pool(|scratch, fs| {
        plant(scratch);
        scratch
            .ok("cp -a tree mnt/; head -c 9M /dev/urandom >mnt/large; pmfs mkfs --size 64M spare");
        scratch
            .ok("pmfs snapshot create mnt/large one; pmfs send mnt/tree one | pmfs receive spare");
        scratch.ok("echo more >>mnt/large; mv mnt/tree mnt/moved; pmfs snapshot create mnt two");
        let sent = scratch.ok("pmfs send mnt two --base one --json 2>&1 >difference").json();
        assert!(sent["bytes"].as_u64().unwrap() < 8192, "{sent}");
        scratch.ok("pmfs receive spare <difference; pmfs fsck spare").says("received two");
        scratch.exits(141, "pmfs send mnt one | head -c 1 >/dev/null");

        scratch.ok("mkdir there; pmfs mkfs --size 64M third; pmfs send spare one >whole");
        let third = Pmfs::open(scratch.path("third")).unwrap();
        let mount = pmfs_fuse::mount(&third, scratch.path("there")).unwrap();
        scratch.exits(1, "head -c 5M whole | pmfs receive there").says("cut off");
        assert_eq!(scratch.ok("ls there").out, "");
        scratch.ok(
            "pmfs send spare one --resume \"$(pmfs receive --token there)\" | pmfs receive there",
        );
        assert_same(&scratch.path("tree"), &scratch.path("there/tree"));
        scratch.exits(1, "pmfs receive there <whole").says("already");

        let increment = "pmfs send spare two --base one >next; pmfs receive there <next";
        scratch.exits(1, &format!("exec 3<there/large; {increment}")).says("open or mapped");
        scratch.ok(&format!("cat there/large >/dev/null; {increment}; cmp there/large mnt/large"));
        assert_eq!(scratch.ok("ls there").out, "large\nmoved\n");
        assert!(third.read("/large").unwrap() == fs.read("/large").unwrap());
        mount.unmount().unwrap();
    });
}

#[test]
fn one_directory_is_restored_on_a_live_mount_and_newer_snapshots_stay() {
    with_served_pool(|scratch, _| {
        scratch
            .ok("cd mnt; mkdir db web; echo old | tee db/a db/b web/a; pmfs snapshot create . old");
        scratch.ok("cd mnt; echo new | tee db/a db/c web/a; rm db/b; pmfs snapshot create . new");
        scratch
            .exits(1, "exec 3<mnt/db/a; pmfs snapshot restore mnt/db old")
            .says("open or mapped");
        scratch.ok("exec 3<mnt/web/a; cat mnt/db/*; pmfs snapshot restore mnt/db old");
        assert_eq!(scratch.ok("cd mnt; grep . */*").out, "db/a:old\ndb/b:old\nweb/a:new\n");
        scratch.ok("rm -r mnt/web; pmfs snapshot restore mnt old mnt/web; grep old mnt/web/a");
        scratch.ok("rm -r mnt/db; ln -s web mnt/db; touch mnt/web/precious");
        for arguments in ["mnt old mnt/db", "mnt/db old", "mnt/web/../db/ old"] {
            scratch.exits(1, &format!("pmfs snapshot restore {arguments}")).says("restore /db:");
        }
        scratch.ok("pmfs snapshot restore mnt new; diff -r mnt mnt/.snapshots/new");
        scratch.exits(1, "pmfs snapshot restore mnt old /absent").says("has no directory /absent");
    });
}

#[test]
fn a_group_may_take_snapshots_and_delete_its_own_and_no_more() {
    with_served_pool(|scratch, _| {
        scratch.ok("pmfs snapshot create mnt roots");
        scratch.exits_as_nobody(1, "pmfs snapshot create mnt mine").says("only root");
        scratch.ok(&format!("pmfs snapshot allow mnt {NOBODY}"));
        scratch
            .exits_as_nobody(0, "for name in mine next; do pmfs snapshot create mnt $name; done");
        scratch
            .exits_as_nobody(0, "pmfs snapshot delete -n mnt mine; pmfs snapshot delete mnt mine");
        let commands = [
            "snapshot delete mnt roots",
            "snapshot diff mnt next",
            "snapshot restore mnt next",
            "snapshot allow mnt 0",
            "send mnt next",
            "receive mnt </dev/null",
        ];
        for command in commands {
            scratch.exits_as_nobody(1, &format!("pmfs {command}")).says("only root");
        }
        scratch.ok(&format!("pmfs snapshot allow mnt {NOBODY} --revoke"));
        scratch.exits_as_nobody(1, "pmfs snapshot delete mnt next");
    });
}
