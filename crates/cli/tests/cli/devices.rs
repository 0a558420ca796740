//! Growing, replacing and remirroring, mounted and not.

use pmfs::Pmfs;

use crate::scratch::{Scratch, is_root};

/// A mirror on `a` and `b` that holds `f`.
fn mirror() -> Scratch {
    let scratch = Scratch::in_memory();
    scratch
        .ok("chmod 755 .; pmfs mkfs --data mirror --size 32M a b; mkdir in mnt; seq 100000 >in/f");
    scratch.ok("pmfs import a,b in");
    scratch
}

#[test]
fn a_mount_grows_and_moves_to_other_devices() {
    if !is_root("changing the devices of a mount") {
        return;
    }
    let scratch = mirror();
    let fs = Pmfs::options().open_devices([scratch.path("a"), scratch.path("b")]).unwrap();
    let mount = pmfs_fuse::mount(&fs, scratch.path("mnt")).unwrap();
    scratch.exits(1, "fallocate -l 40M mnt/large");
    scratch.ok(
        "pmfs grow mnt --size +16M; pmfs grow mnt --size 32M --add c,d; fallocate -l 60M mnt/large",
    );
    scratch.ok("pmfs replace mnt a $'e\\xff'").says("member 1 is now e\\xff");
    let report = scratch.ok("cd mnt; pmfs replace --json . 3 ../g").json();
    assert_eq!((&report["member"], &report["repaired"]), (&3.into(), &0.into()));

    scratch.ok(": >b; cat mnt/f >mnt/copy");
    scratch.exits(3, "pmfs info --check mnt").says("member 2 of 4 is missing");
    scratch.exits(1, "pmfs grow mnt --size +16M").says("replace that first");
    scratch.exits(1, "pmfs replace mnt 2 mnt/inside").says("in the pool itself");
    scratch.exits(1, "pmfs replace mnt 2 in/f").says("holds other data");
    scratch.exits(1, "unshare -m pmfs replace mnt 2 b").says("container");
    scratch.exits_as_nobody(1, "pmfs replace mnt 2 b").says("only root");
    scratch.ok("pmfs replace mnt b b; pmfs info --check mnt");
    mount.unmount().unwrap();
    fs.close().unwrap();
    scratch.ok("all=$'e\\xff',b,g,d; pmfs fsck $all; pmfs cat $all /copy | cmp - in/f");
}

#[test]
fn an_unmounted_mirror_gets_a_device_for_the_one_that_is_gone() {
    let scratch = mirror();
    scratch.exits(1, "pmfs replace a 1 c").says("lacks member 2");
    scratch.ok("pmfs info --check a,b; rm b");
    scratch.exits(8, "pmfs fsck a").says("missing");
    scratch.ok("pmfs fsck --degraded a; pmfs replace a,b b c; pmfs fsck a,c");
    scratch.ok("pmfs cat c /f | cmp - in/f");
}

#[test]
fn what_could_not_be_read_is_listed() {
    let scratch = Scratch::with_pool("");
    scratch.ok("mkdir in; seq 100000 >in/f; pmfs import pool in");
    scratch.damage(&scratch.read("in/f")[..4096]);
    scratch.exits(3, "pmfs replace pool 1 new").says("/f: bytes 0..4096 are lost");
}

#[test]
fn a_mirror_that_began_on_one_device_is_made_whole() {
    let scratch = Scratch::in_memory();
    scratch
        .ok("pmfs mkfs --data mirror --size 96M a; mkdir in; seq 100000 >in/f; pmfs import a in");
    scratch.exits(1, "pmfs remirror a").says("one device");
    scratch.ok("pmfs grow a --size 32M --add b");
    scratch.exits(3, "pmfs info --check a,b").says("pmfs remirror");
    scratch.exits(3, "pmfs remirror a,b").says("still has both copies");
    scratch.ok("pmfs grow a,b --size 32M --add c; pmfs remirror a,b,c; pmfs info --check a,b,c");
    scratch.ok("pmfs fsck a,b,c; for rest in a,b a,c b,c; do pmfs cat $rest /f | cmp - in/f; done");
}
