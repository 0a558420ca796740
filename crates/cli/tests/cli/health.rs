//! What the commands say about devices, and that it is true.

use std::os::unix::fs::FileExt;

use pmfs::Pmfs;
use serde_json::Value;

use crate::scratch::{Scratch, is_root, noise};

fn alerts(scratch: &Scratch, source: &str) -> Vec<String> {
    let check = scratch.ok(&format!("pmfs info --check --json {source} || [ $? = 3 ]")).json();
    let kind = |alert: &Value| alert["kind"].as_str().unwrap().to_owned();
    check["alerts"].as_array().unwrap().iter().map(kind).collect()
}

#[test]
fn a_grown_mirror_uses_only_what_it_can_keep_on_two_devices() {
    let scratch = Scratch::new();
    scratch.ok("pmfs mkfs --data mirror -s 32Mi a b; pmfs grow -s 48M a,b; pmfs grow -s +16M b,a");
    assert_eq!(scratch.ok("stat -c %s a b").out, "67108864\n67108864\n");
    scratch.ok("pmfs grow -s 32M --add c a,b").says("Unused        28.00 MiB");
    let paired = scratch.ok("pmfs grow --json -s 32M --add d a,b,c").json();
    assert!(paired["unpaired_bytes"] == 0 && paired["recovered"] == false);
    assert!(alerts(&scratch, "a,b,c,d").is_empty());
    scratch.exits(1, "pmfs grow -s +32M --add e a,b,c,d").says("\"+\"");
}

#[test]
fn a_mirror_that_began_on_one_device_is_an_alert_once_it_has_two() {
    let scratch = Scratch::with_pool("--data mirror");
    assert!(alerts(&scratch, "pool").is_empty());
    scratch.ok("pmfs grow -s 32M --add second pool");
    assert_eq!(alerts(&scratch, "pool,second"), ["unmirrored"]);
}

#[test]
fn a_mirror_is_read_although_the_source_lists_its_dead_member() {
    let scratch = Scratch::new();
    scratch.ok("mkdir in; seq 100000 >in/file; pmfs mkfs -s 32M --data mirror a b
                cp b stale; pmfs import a,b in; cp b short; truncate -s 20M short
                truncate -s 32M blank; head -c 32M /dev/urandom >garbled");
    for dead in ["absent", "blank", "garbled", "stale", "short"] {
        for source in [format!("a,{dead}"), format!("{dead},a")] {
            scratch.ok(&format!("pmfs cat {source} /file | cmp - in/file")).says(dead);
            let refused = scratch.exits(1, &format!("pmfs snapshot create {source} s"));
            assert!(!refused.says(dead).err.contains("mkfs"), "{}", refused.err);
        }
    }
    scratch.exits(1, "pmfs cat a,b,absent /file").says("absent");
    scratch.exits(1, "pmfs mkfs -qs 32M other; pmfs cat a,other /file").says("foreign");
    scratch.exits(1, "pmfs scrub a").says("member 2 of 2").says("/a is member 1");
}

#[test]
fn repairs_are_counted_against_their_device_until_a_clean_scrub() {
    let scratch = Scratch::new();
    scratch.ok("pmfs mkfs -s 32M --data mirror first pool");
    let fs =
        Pmfs::options().open_devices(["first", "pool"].map(|name| scratch.path(name))).unwrap();
    fs.write("/file", noise(4096, 1)).unwrap();
    fs.close().unwrap();
    scratch.damage(&noise(4096, 1));

    scratch.ok("pmfs scrub first,pool").says("/pool: repaired a page");
    let info = scratch.ok("pmfs info --json first,pool").json();
    assert_eq!([0, 1].map(|member| info["members"][member]["repairs"].clone()), [0, 1]);
    assert!(info["last_scrub"].is_string());
    assert_eq!(alerts(&scratch, "first,pool"), ["repairs"]);
    scratch.ok("pmfs scrub first,pool; pmfs info --check first,pool");
    scratch.ok("pmfs info first,pool").says("1 error, 1 repair");
}

#[test]
fn damage_that_a_read_met_is_an_alert_after_the_pool_is_closed() {
    let scratch = Scratch::with_pool("");
    scratch.open().write("/file", noise(4096, 1)).unwrap();
    scratch.damage(&noise(4096, 1));
    assert!(scratch.open().read("/file").is_err());
    assert_eq!(alerts(&scratch, "pool"), ["damage"]);
    scratch.open().remove_file("/file").unwrap();
    scratch.ok("pmfs scrub pool; pmfs info --check pool");
}

#[test]
fn a_full_pool_and_lost_stores_are_alerts() {
    let scratch = Scratch::with_pool("");
    let fs = scratch.open();
    let file = fs.create_file("/file").unwrap();
    file.allocate(0, fs.space().available_bytes).unwrap();
    fs.core().note_lost_stores(file.node());
    fs.close().unwrap();
    assert_eq!(alerts(&scratch, "pool"), ["lost_stores", "no_space"]);
    scratch.open().remove_file("/file").unwrap();
    scratch.ok("pmfs scrub pool; pmfs info --check pool");
}

#[test]
fn only_a_blank_device_gets_the_advice_to_format() {
    let scratch = Scratch::with_pool("");
    scratch.ok("cp pool wiped; cp pool torn; echo text >text; tar cf archive.tar text");
    for (name, len, skip) in [("wiped", 4096, 0), ("torn", 100, 16)] {
        let pool = std::fs::File::options().write(true).open(scratch.path(name)).unwrap();
        for superblock in [0, 32 << 20] {
            pool.write_all_at(&vec![0; len], superblock + skip).unwrap();
        }
    }
    for command in [
        "info text",
        "info wiped",
        "info torn",
        "import archive.tar pool",
        "snapshot create monday pool",
    ] {
        let printed = scratch.exits(1, &format!("pmfs {command}"));
        assert!(
            !printed.err.contains("mkfs") && !printed.err.contains("format"),
            "{}",
            printed.err
        );
    }
}

#[test]
fn help_is_a_subcommand() {
    let scratch = Scratch::new();
    scratch.ok("pmfs help").says("snapshot");
    scratch.ok("pmfs help snapshot create").says("Take a snapshot");
}

#[test]
fn a_label_never_picks_another_users_file() {
    if !is_root("a pool of another user's") {
        return;
    }
    let pool = tempfile::Builder::new().prefix("pmfs-cli-").tempfile_in("/dev/shm").unwrap();
    let (scratch, path) = (Scratch::new(), pool.path().display());
    let label = format!("owned-{}", std::process::id());
    scratch.ok(&format!("pmfs mkfs -s 32M -L {label} {path}; pmfs info LABEL={label}"));
    scratch
        .exits(1, &format!("chown 65534 {path}; pmfs info LABEL={label}"))
        .says("no file of yours");
    scratch.exits_as_nobody(0, &format!("pmfs info LABEL={label}"));
}

#[test]
fn ram_under_an_overlay_or_a_loop_device_is_not_called_durable() {
    if !is_root("mounting an overlay and a loop device") {
        return;
    }
    let verdicts = Scratch::new().ok("unshare -m bash -ec '
        mkdir ram lower merged loop; mount -t tmpfs none ram; mkdir ram/upper ram/work
        mount -t overlay none -o lowerdir=lower,upperdir=ram/upper,workdir=ram/work merged
        truncate -s 64M ram/image; mkfs.ext4 -q ram/image; mount -o loop ram/image loop
        for place in merged loop; do pmfs mkfs -s 32M $place/pool | grep Durability; done'");
    assert_eq!(verdicts.out.matches("not a power cut").count(), 2, "{}", verdicts.out);
}
