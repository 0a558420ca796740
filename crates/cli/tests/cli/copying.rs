//! import and export of directories.

use std::os::unix::fs::MetadataExt;

use rustix::fs::{XattrFlags, setxattr};

use crate::scratch::{NOBODY, Scratch, is_root, noise};
use crate::tree::{ACL, assert_same, plant};

#[test]
fn a_tree_comes_out_as_it_went_in() {
    let scratch = Scratch::with_pool("");
    plant(&scratch);
    drop(std::os::unix::net::UnixListener::bind(scratch.path("tree/socket")).unwrap());
    scratch.ok("pmfs import pool tree; pmfs fsck pool; pmfs export pool out");
    assert_same(&scratch.path("tree"), &scratch.path("out"));

    scratch.ok("pmfs export pool out.tar").says("cannot hold a socket");
}

#[test]
fn access_times_are_kept() {
    let scratch = Scratch::with_pool("");
    scratch.ok("mkdir in; echo x >in/file; touch -a -d @1000.5 in/file; pmfs import pool in
                pmfs export pool out.tar; pmfs import pool out.tar --into again
                pmfs export pool out --from again");
    let stat = scratch.path("out/file").metadata().unwrap();
    assert_eq!((stat.atime(), stat.atime_nsec()), (1000, 500_000_000));
}

#[test]
fn the_default_acl_of_a_destination_does_not_leak_into_the_copy() {
    let scratch = Scratch::with_pool("");
    plant(&scratch);
    scratch.open().set_xattr("/", "system.posix_acl_default", ACL).unwrap();
    scratch.ok("mkdir out");
    setxattr(scratch.path("out"), "system.posix_acl_default", ACL, XattrFlags::empty()).unwrap();

    scratch.ok("pmfs import pool tree --into a/b; pmfs export pool out/copy --from /a/b");
    assert_same(&scratch.path("tree"), &scratch.path("out/copy"));
}

#[test]
fn import_merges_directories_and_replaces_files() {
    let scratch = Scratch::with_pool("");
    scratch.ok("mkdir -p one/d two/d; echo old >one/d/both; ln one/d/both one/d/link
                echo new >two/d/both; ln -s d one/e; mkdir two/e; touch two/e/own
                pmfs import pool one; pmfs import pool two; pmfs fsck pool");
    assert_eq!(scratch.ok("pmfs cat pool d/both d/link").out, "new\nold\n");
    assert_eq!(scratch.ok("pmfs ls pool e").out, "own\n");

    scratch
        .exits(1, "mkdir three; touch three/d; pmfs import pool three")
        .says("d: Directory not empty");
}

#[test]
fn a_full_pool_stops_the_import_and_keeps_the_old_file_whole() {
    let scratch = Scratch::with_pool("");
    scratch.open().write("/file", "old").unwrap();
    scratch.ok("mkdir in");
    std::fs::write(scratch.path("in/file"), noise(1 << 20, 1).repeat(70)).unwrap();

    scratch.exits(1, "pmfs import pool in").says("No space left").says("pmfs grow");
    assert_eq!(scratch.ok("pmfs cat pool /file").out, "old");
    assert_eq!(scratch.ok("pmfs info --json pool").json()["inodes"], 2);
    scratch.ok("pmfs fsck pool");
}

#[test]
fn a_pool_is_not_imported_into_itself() {
    let scratch = Scratch::with_pool("");
    scratch.ok("touch other; pmfs import pool .").says("the pool itself");
    assert_eq!(scratch.ok("pmfs ls pool").out, "other\n");
}

#[test]
fn a_directory_called_snapshots_is_imported_anywhere_but_at_the_root() {
    let scratch = Scratch::with_pool("");
    scratch.exits(1, "mkdir -p in/.snapshots/old; pmfs import pool in").says("--into");
    scratch.ok("pmfs import pool in --into below");
    assert_eq!(scratch.ok("pmfs ls pool below/.snapshots").out, "old\n");
}

#[test]
fn export_overwrites_nothing() {
    let scratch = Scratch::with_pool("");
    scratch.ok("mkdir -p in/d out elsewhere; touch in/d/file; pmfs import pool in
                ln -s ../elsewhere out/d; echo precious >old.tar");
    scratch.exits(1, "pmfs export pool out").says("not empty");
    scratch.exits(1, "pmfs export pool old.tar").says("exists");
    scratch.exits(1, "pmfs export pool pool");
    assert_eq!(scratch.ok("ls elsewhere; cat old.tar; pmfs ls pool").out, "precious\nd\n");
}

#[test]
fn export_changes_nothing_that_a_link_points_to() {
    let scratch = Scratch::with_pool("");
    scratch.ok("echo mine >outside; chmod 600 outside; touch -d @5 outside");
    scratch.open().symlink(scratch.path("outside"), "/link").unwrap();
    scratch.ok("pmfs export pool out");
    assert_eq!(scratch.ok("stat -c '%a %Y' outside").out, "600 5\n");
}

#[test]
fn an_ordinary_user_exports_closed_directories_and_gets_no_set_id_programs() {
    if !is_root("exporting as another user") {
        return;
    }
    let scratch = Scratch::with_pool("");
    scratch.ok("mkdir -p in/closed; echo x >in/closed/program; chmod 4555 in/closed/program
                ln in/closed/program in/link; chmod 0 in/closed; pmfs import pool in; chmod 444 pool");
    scratch.exits_as_nobody(0, "pmfs export pool out");
    let shown = scratch.ok("stat -c '%a %u' out/closed out/closed/program out/link").out;
    assert_eq!(shown, format!("0 {NOBODY}\n555 {NOBODY}\n555 {NOBODY}\n"));
}
