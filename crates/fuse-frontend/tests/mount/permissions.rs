//! Other users on root's mount.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FallocateFlags, StatxFlags, XattrFlags};
use rustix::fs::{fallocate, getxattr, listxattr, setxattr};

use crate::rig::{NOBODY, Rig, as_nobody, chmod, errno, has_program, open_rw};

/// The mode as the kernel has it cached, which is what exec goes by.
fn mode(path: impl AsRef<Path>) -> u16 {
    let stat = rustix::fs::statx(CWD, path.as_ref(), AtFlags::empty(), StatxFlags::MODE);
    stat.unwrap().stx_mode & 0o7777
}

#[test]
fn modes_sticky_bits_and_set_gid_directories_hold_for_other_users() {
    require!(root);
    let rig = Rig::mounted();
    rig.sh("cd mnt; umask 077; touch private; mkdir -m 1777 sticky; touch sticky/roots
            mkdir team; chgrp 42 team; chmod 2777 team");
    as_nobody(&[], || {
        assert_eq!(errno(fs::read(rig.path("private"))), libc::EACCES);
        assert_eq!(errno(File::create(rig.path("new"))), libc::EACCES);
        assert_eq!(errno(fs::remove_file(rig.path("sticky/roots"))), libc::EPERM);
        fs::create_dir(rig.path("team/dir")).unwrap();
    });
    let dir = fs::metadata(rig.path("team/dir")).unwrap();
    assert_eq!((dir.uid(), dir.gid(), dir.mode() & 0o2000), (NOBODY, 42, 0o2000));
    rig.finish();
}

#[test]
fn every_way_of_changing_a_file_clears_its_set_id_bits() {
    require!(root);
    let rig = Rig::mounted();
    let path = rig.path("program");
    let existing = || File::options().read(true).write(true).open(&path).unwrap();
    let changes: [(&str, &(dyn Fn() + Sync)); 5] = [
        ("write", &|| existing().write_all(b"x").unwrap()),
        ("append", &|| File::options().append(true).open(&path).unwrap().write_all(b"x").unwrap()),
        ("truncate", &|| existing().set_len(1).unwrap()),
        ("O_TRUNC", &|| drop(File::options().write(true).truncate(true).open(&path).unwrap())),
        ("fallocate", &|| fallocate(existing(), FallocateFlags::empty(), 0, 100).unwrap()),
    ];
    for (name, change) in changes {
        fs::write(&path, b"program").unwrap();
        chmod(&path, 0o6777);
        change();
        assert_eq!(mode(&path), 0o6777, "{name} by root");
        as_nobody(&[], change);
        assert_eq!(mode(&path), 0o777, "{name}");
    }
    chmod(&path, 0o6777);
    chown(&path, Some(NOBODY), None).unwrap();
    assert_eq!(mode(&path), 0o777);
}

#[test]
fn a_write_removes_file_capabilities() {
    require!(root);
    let rig = Rig::mounted();
    let path = rig.path("program");
    let capability: Vec<u8> =
        [0x0200_0001u32, 1 << 13, 0, 0, 0].iter().flat_map(|n| n.to_le_bytes()).collect();
    for mut file in [open_rw(&path), File::options().append(true).open(&path).unwrap()] {
        setxattr(&path, "security.capability", &capability, XattrFlags::empty()).unwrap();
        file.write_all(b"x").unwrap();
        assert_eq!(errno(getxattr(&path, "security.capability", &mut [0; 64])), libc::ENODATA);
    }
}

#[test]
fn trusted_attributes_are_listed_only_to_root() {
    require!(root);
    let rig = Rig::mounted();
    setxattr(&rig.root, "trusted.overlay.opaque", b"y", XattrFlags::empty()).unwrap();
    assert_eq!(listxattr(&rig.root, &mut [0; 64]), Ok(23));
    assert_eq!(as_nobody(&[], || listxattr(&rig.root, &mut [0; 64])), Ok(0));
}

#[test]
fn acls_are_enforced_and_inherited() {
    require!(root);
    require!(has_program("setfacl"), "setfacl");
    let mut rig = Rig::mounted();
    rig.sh("cd mnt; mkdir -m 755 dir; setfacl -d -m u:65534:rw,o::- dir; umask 077; echo text >dir/file");
    rig.remount();
    assert_eq!(mode(rig.path("dir/file")), 0o660);
    as_nobody(&[], || fs::write(rig.path("dir/file"), b"mine").unwrap());
    chmod(rig.path("dir/file"), 0o640);
    as_nobody(&[], || {
        assert_eq!(fs::read(rig.path("dir/file")).unwrap(), b"mine");
        assert_eq!(errno(fs::write(rig.path("dir/file"), b"")), libc::EACCES);
    });
    rig.finish();
}

#[test]
fn setting_an_acl_keeps_set_gid_only_for_members_of_the_group() {
    require!(root);
    require!(has_program("setfacl"), "setfacl");
    let rig = Rig::mounted();
    rig.sh("cd mnt; touch file; chown 65534:42 file; setfacl -m u:7:r file; chmod 2755 file");
    let (path, name, mut acl) = (rig.path("file"), "system.posix_acl_access", [0; 128]);
    let len = getxattr(&path, name, &mut acl).unwrap();
    for (groups, expected) in [([42], 0o2755), ([43], 0o755)] {
        as_nobody(&groups, || setxattr(&path, name, &acl[..len], XattrFlags::empty()).unwrap());
        assert_eq!(mode(&path), expected);
    }
}
