//! ls and cat.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, UNIX_EPOCH};

use crate::scratch::{Scratch, noise};

#[test]
fn ls_sorts_names_and_escapes_what_a_terminal_would_obey() {
    let scratch = Scratch::with_pool("");
    scratch.ok(r"mkdir in; touch in/b in/a in/$'c\e[2J\n\xff'; pmfs import pool in");
    let listing = scratch.ok("pmfs ls pool").out;
    assert!(listing.starts_with("a\nb\nc"), "{listing}");
    assert_eq!(listing.lines().count(), 3);
    assert!(listing.bytes().all(|byte| byte == b'\n' || byte.is_ascii_graphic()), "{listing:?}");
}

#[test]
fn a_long_listing_shows_the_attributes() {
    let scratch = Scratch::with_pool("");
    let fs = scratch.open();
    fs.write("/file", "12345").unwrap();
    fs.symlink("file", "/link").unwrap();
    fs.chown("/file", Some(7), Some(8)).unwrap();
    fs.set_permissions("/file", Permissions::from_mode(0o4641)).unwrap();
    let times = pmfs::FileTimes::new().set_modified(UNIX_EPOCH - Duration::from_millis(500));
    fs.set_times("/file", times).unwrap();
    fs.close().unwrap();

    let listing = scratch.ok("pmfs ls -l pool / | tr -s ' '");
    listing.says("-rwSr----x 1 7 8 5 1969-12-31T23:59:59Z file\n").says("link -> file\n");
    let listing = scratch.ok("pmfs ls --json pool /file").json();
    assert_eq!(listing[0]["mode"], "4641");
    assert_eq!(listing[0]["modified"], "1969-12-31T23:59:59.500000000Z");
}

#[test]
fn cat_follows_links_within_the_pool() {
    let scratch = Scratch::with_pool("");
    std::fs::write(scratch.path("host-file"), "host").unwrap();
    let fs = scratch.open();
    fs.write("/file", noise(300_000, 1)).unwrap();
    fs.symlink("../../file", "/link").unwrap();
    fs.symlink(scratch.path("host-file"), "/outside").unwrap();
    fs.close().unwrap();

    scratch.ok("pmfs cat pool file /link >both");
    assert!(scratch.read("both") == noise(300_000, 1).repeat(2));
    scratch.exits(1, "pmfs cat pool /outside").says("No such file");
    scratch.exits(1, "pmfs cat pool /").says("not a regular file");
    assert_eq!(scratch.exits(141, "pmfs cat pool /file | true").err, "");
}

#[test]
fn reading_a_crashed_pool_changes_no_byte() {
    let scratch = Scratch::with_pool("");
    let fs = scratch.open();
    fs.write("/file", "acknowledged").unwrap();
    fs.core().abandon();

    let before = scratch.read("pool");
    scratch.ok("pmfs cat pool /file").says("acknowledged");
    scratch.ok("pmfs info pool").says("not closed cleanly");
    scratch.ok("pmfs ls -l pool; pmfs snapshot list pool; pmfs fsck -n pool; pmfs export pool out");
    assert!(scratch.read("pool") == before);
}
