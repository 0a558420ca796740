//! Owners, ACLs and extended attributes that a copy cannot take as they are.

use std::os::unix::fs::MetadataExt;

use pmfs_core::{Device, Files, Node, OpenOptions, Pool, SetXattr};

use crate::blocks::*;
use crate::scratch::{NOBODY, is_root};

/// Revision 2, granting `CAP_CHOWN`.
const CAPABILITY: &str =
    "SCHILY.xattr.security.capability=\0\0\0\x02\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

#[test]
fn an_acl_that_names_a_stranger_loses_only_that_entry() {
    let acl = "SCHILY.acl.access=user::rwx,user:no-such-user:rwx,user:7:r--,\
               group::---,mask::r-x,other::---";
    let scratch = packed([records(b'x', &[acl]), directory("d"), file("d/a")]);
    scratch.exits(1, "pmfs import pool in.tar").says("d: its ACL names the user no-such-user");

    scratch.ok("mkdir theirs; tar -C theirs -xpf in.tar --acls; pmfs export pool ours
                diff <(cd theirs; stat -c '%a %u %g %Y' d d/a) <(cd ours; stat -c '%a %u %g %Y' d d/a)");
    scratch
        .ok("pmfs export pool - --from d")
        .says("user::rwx\nuser:7:r--\ngroup::---\nmask::r-x\nother::---\n");
}

#[test]
fn a_directory_whose_access_cannot_be_read_is_closed_to_others() {
    for (spoiled, cause) in [
        (vec![records(b'x', &["SCHILY.acl.access=what"]), directory("d")], "malformed ACL"),
        (vec![records(b'x', &["uid=x"]), directory("d")], "malformed owner"),
        (vec![records(b'x', &["gid=4294967295"]), directory("d")], "malformed group"),
        (vec![directory("d").with(MODE, "9")], "malformed mode"),
        (vec![member(b'x', "@", b"99 a=b\n"), directory("d")], "malformed pax record"),
    ] {
        let scratch = packed(spoiled.into_iter().chain([file("d/a")]));
        scratch.exits(1, "pmfs import pool in.tar").says(cause);
        assert_eq!(scratch.open().metadata("/d").unwrap().mode() & 0o7777, 0o700, "{cause}");
        assert_eq!(scratch.ok("pmfs cat pool d/a").out, "d/a");
    }
}

#[test]
fn a_malformed_time_costs_only_the_time() {
    let scratch = packed([records(b'x', &["mtime=soon"]), directory("d"), file("d/a")]);
    compare(&scratch, 2, 1).says("d: malformed time");
}

#[test]
fn attributes_that_linux_cannot_read_are_left_out() {
    let user = || records(b'x', &["SCHILY.xattr.user.note=1"]);
    let mixed = [
        "SCHILY.xattr.com.apple.quarantine=1",
        "SCHILY.xattr.system.other=1",
        "SCHILY.xattr.user.=1",
        "SCHILY.xattr.security.capability=1",
        "SCHILY.xattr.user.kept=1",
    ];
    assert_imported_as_gnu_tar_unpacks([
        records(b'x', &mixed),
        file("a"),
        records(b'x', &mixed),
        directory("d"),
        user(),
        member(b'2', "symlink", b"").to("a"),
        user(),
        member(b'6', "fifo", b""),
    ])
    .says("a: com.apple.quarantine left out");
}

#[test]
fn an_attribute_that_fails_does_not_cost_the_others() {
    let too_long = format!("SCHILY.xattr.user.{}=1", "n".repeat(300));
    let scratch = packed([records(b'x', &[&too_long, "SCHILY.xattr.user.kept=1"]), file("a")]);
    compare(&scratch, 0, 1).says("cannot set user.nnn");
}

#[test]
fn a_pool_that_holds_foreign_attributes_is_exported() {
    let scratch = packed([records(b'x', &["SCHILY.xattr.user.kept=1"]), file("a")]);
    scratch.ok("pmfs import pool in.tar");
    let pool = Pool::open(&[Device::Path(scratch.path("pool"))], &OpenOptions::default()).unwrap();
    let (node, _) = pool.lookup(Node::ROOT, b"a").unwrap();
    pool.set_xattr(node, b"com.apple.quarantine", b"1", SetXattr::Any, false).unwrap();
    pool.close().unwrap();
    drop(pool);

    scratch.ok("pmfs export pool out").says("a: com.apple.quarantine left out");
    assert_eq!(rustix::fs::getxattr(scratch.path("out/a"), "user.kept", &mut [0u8; 9]), Ok(1));
    scratch.ok("pmfs export pool -").says("SCHILY.xattr.com.apple.quarantine=1");
}

#[test]
fn an_ordinary_users_import_is_that_users_and_grants_no_privilege() {
    if !is_root("importing as another user") {
        return;
    }
    let own = [&format!("uid={NOBODY}")[..], &format!("gid={NOBODY}")];
    let scratch = packed([
        directory("d"),
        records(b'x', &[CAPABILITY, "SCHILY.xattr.trusted.a=1", "SCHILY.xattr.user.a=1"]),
        file("d/program").with(MODE, "0006755"),
        records(b'x', &own),
        file("d/own").with(MODE, "0004755"),
    ]);
    scratch
        .ok("chmod 666 pool; chmod 644 in.tar; mkdir -m 755 in; install -m 4755 /dev/null in/host");
    scratch.exits_as_nobody(0, "pmfs import pool in.tar; pmfs import pool in --into d/copy");
    scratch.ok("pmfs import pool in.tar --into by-root");

    let fs = scratch.open();
    for (path, mode) in
        [("/d", 0o750), ("/d/program", 0o755), ("/d/own", 0o4755), ("/d/copy/host", 0o755)]
    {
        let stat = fs.metadata(path).unwrap();
        assert_eq!(
            (stat.uid(), stat.gid(), stat.mode() & 0o7777),
            (NOBODY, NOBODY, mode),
            "{path}"
        );
    }
    assert_eq!(fs.list_xattrs("/d/program").unwrap(), ["user.a"]);
    assert_eq!(fs.list_xattrs("/by-root/d/program").unwrap().len(), 3);
}
