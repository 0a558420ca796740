//! The commands that take a mount point. This process serves the mounts.

use crate::scratch::{Scratch, is_root, noise};

pub fn with_mount(options: &str, test: impl FnOnce(&Scratch)) {
    if !is_root("commands on a mount point") {
        return;
    }
    let scratch = Scratch::with_pool(options);
    scratch.ok("mkdir mnt");
    let mount = pmfs_fuse::mount(&scratch.open(), scratch.path("mnt")).unwrap();
    test(&scratch);
    mount.unmount().unwrap();
    scratch.ok("pmfs fsck pool");
}

#[test]
fn info_shows_a_mounts_counters() {
    with_mount("-L live", |scratch| {
        let info = scratch.ok("touch mnt/{a,b,c}; pmfs info --json mnt").json();
        assert_eq!((&info["label"], &info["mounted"]), (&"live".into(), &true.into()));
        assert!(info["counters"]["operations"].as_u64().unwrap() >= 3);
        scratch.ok("head -c 8192 /dev/zero >mnt/a; dd if=mnt/a iflag=direct bs=4k count=1");
        let counters = &scratch.ok("pmfs info --json mnt").json()["counters"];
        assert_eq!(
            (&counters["bytes_read"], &counters["bytes_written"]),
            (&4096.into(), &8192.into())
        );
        scratch.ok("pmfs info mnt").says("4.00 KiB read, 8.00 KiB written");
        scratch.ok("pmfs info --check mnt/");
        scratch.exits(8, "pmfs fsck --wait 0 pool");
        scratch.exits(1, "pmfs snapshot rollback mnt name").says("not mounted");
    });
}

#[test]
fn restart_says_why_it_cannot() {
    with_mount("", |scratch| {
        let info = scratch.ok("pmfs info --json mnt").json();
        assert_eq!(
            (&info["server_pid"], &info["restarts"]),
            (&std::process::id().into(), &0.into())
        );
        scratch.exits(1, "pmfs restart mnt").says("embeds its pool");
        scratch.exits_as_nobody(1, "pmfs restart mnt").says("only root");
        scratch.exits(1, "pmfs restart pool").says("needs a mount point");
        scratch.exits(1, "pmfs restart .").says("not where a pmfs pool is mounted");
    });
}

#[test]
fn snapshots_are_managed_through_the_mount() {
    with_mount("", |scratch| {
        scratch.ok("echo old >mnt/file; pmfs snapshot create mnt before; echo new >mnt/file");
        assert_eq!(scratch.read("mnt/.snapshots/before/file"), b"old\n");
        scratch.ok("pmfs snapshot list mnt").says("before");
        scratch.exits(1, "pmfs snapshot create mnt before").says("already");
        scratch.exits_as_nobody(1, "pmfs snapshot delete mnt before").says("only root");
        scratch.exits_as_nobody(0, "pmfs info mnt").says("healthy");
        scratch.ok("pmfs snapshot delete mnt before");
        assert_eq!(scratch.ok("ls mnt/.snapshots").out, "");
    });
}

#[test]
fn scrub_repairs_a_mounted_pool() {
    with_mount("--data parity", |scratch| {
        std::fs::write(scratch.path("mnt/file"), noise(8192, 1)).unwrap();
        scratch.damage(&noise(8192, 1));
        assert_eq!(scratch.ok("pmfs scrub --json mnt").json()["repaired"], 1);
        assert_eq!(scratch.ok("pmfs info --json mnt").json()["counters"]["data_repairs"], 1);
    });
}
