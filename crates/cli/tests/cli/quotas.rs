//! Quotas, as an operator sets them and as programs meet them.

use pmfs::Pmfs;

use crate::scratch::{Scratch, noise};
use crate::served::{Puppet, program, with_served_pool};

const EXCEEDED: &str = "Disk quota exceeded";

#[test]
fn a_tree_of_an_unmounted_pool_is_limited_listed_and_freed() {
    let scratch = Scratch::with_pool("");
    scratch.open().create_dir("/shop").unwrap();
    scratch.open().write("/shop/old", noise(1 << 20, 1)).unwrap();
    scratch.ok("pmfs quota set pool /shop 2M --files 10").says("/shop");
    let listed = &scratch.ok("pmfs quota list --json pool").json()[0];
    assert_eq!([&listed["used_bytes"], &listed["limit_bytes"]], [1 << 20, 2 << 20]);
    assert_eq!([&listed["used_files"], &listed["limit_files"]], [2, 10]);
    scratch.ok("mkdir in; head -c 2M /dev/urandom >in/new");
    scratch.exits(1, "pmfs import pool in --into /shop").says(EXCEEDED);

    scratch.exits(1, "pmfs quota set pool 2M").says("name a directory of it");
    scratch.exits(1, "pmfs quota set pool /shop/old 2M").says("Not a directory");
    scratch.exits(1, "pmfs quota remove pool /").says("none of its own");
    scratch.ok("pmfs quota remove pool /shop; pmfs import pool in --into /shop; pmfs fsck pool");
}

#[test]
fn every_route_meets_the_limit_and_df_shows_it() {
    with_served_pool(|scratch, fs| {
        scratch.ok("mkdir -p mnt/shop/deep; pmfs quota set mnt/shop 1M");
        scratch.ok("head -c 1020K /dev/urandom >mnt/shop/deep/full");
        let df = scratch.ok("df -k --output=size,used,avail mnt/shop/deep | tail -1").out;
        assert_eq!(df.split_whitespace().collect::<Vec<_>>(), ["1024", "1020", "4"]);

        let dd = "dd if=/dev/zero of=mnt/shop/more bs=8k count=1";
        for command in [dd, &format!("{dd} oflag=direct"), &format!("pmfs run -- {dd}")] {
            scratch.exits(1, command).says(EXCEEDED);
        }
        scratch.exits(1, "fallocate -l 8k mnt/shop/more").says(EXCEEDED);
        scratch.exits(1, "cp mnt/shop/deep/full mnt/shop/more").says(EXCEEDED);
        for fs in [fs, &Pmfs::connect(scratch.path("mnt")).unwrap()] {
            let refusal = fs.write("/shop/more", [1; 8192]).unwrap_err();
            assert_eq!(refusal.raw_os_error(), Some(libc::EDQUOT));
        }
        assert_eq!(Pmfs::connect(scratch.path("mnt/shop")).unwrap().space().total_bytes, 1 << 20);

        // The kernel has taken these stores, so they must not vanish.
        scratch.ok("truncate -s 64k mnt/shop/more");
        let mut mapper = Puppet::start(
            scratch,
            &format!("'{}' mnt/shop/more", program(scratch, "puppet").display()),
        );
        for line in ["map 0 65536", "store 0 65536 7"] {
            mapper.ask(line);
        }
        assert_eq!(mapper.ask("sync"), "0");
        assert_eq!(fs.read("/shop/more").unwrap(), [7; 65536]);
        drop(mapper);

        scratch.ok("mv mnt/shop/deep/full mnt/; rm mnt/shop/more");
        scratch.ok("until pmfs quota list --json mnt/shop | grep -q '\"used_bytes\": 0'; do sleep .1; done");
        scratch.exits_as_nobody(1, "pmfs quota remove mnt/shop").says("only root");
        let seen = scratch.exits_as_nobody(0, "pmfs quota list mnt");
        assert!(!seen.says("(inode ").out.contains("shop"));
    });
}
