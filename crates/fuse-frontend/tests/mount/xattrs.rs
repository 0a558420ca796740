//! Whatever a mount lists can be read and removed.

use pmfs_core::Files;
use std::path::Path;

use pmfs_core::OpenOptions;
use rustix::fs::{XattrFlags, lgetxattr, llistxattr, lremovexattr, setxattr};

use crate::rig::{Rig, as_nobody, errno, has_program, open_rw};

fn list(path: &Path) -> Vec<String> {
    let mut bytes = vec![0; 1 << 16];
    let len = llistxattr(path, &mut bytes[..]).unwrap();
    str::from_utf8(&bytes[..len]).unwrap().split_terminator('\0').map(String::from).collect()
}

fn get(path: &Path, name: &str) -> rustix::io::Result<String> {
    let mut bytes = [0; 300];
    let len = lgetxattr(path, name, &mut bytes)?;
    Ok(str::from_utf8(&bytes[..len]).unwrap().into())
}

/// `file` and `link` have attributes that Linux could not have set. Each holds its own name.
fn with_foreign_attributes() -> Rig {
    let mut rig = Rig::formatted();
    let fs = rig.embed(OpenOptions::default());
    fs.write("/file", b"text").unwrap();
    fs.symlink("file", "/link").unwrap();
    let pool = fs.core();
    for path in [&b"file"[..], b"link"] {
        let node = pool.lookup_stat(pmfs_core::Node::ROOT, path, false).unwrap().node;
        for name in ["com.apple.quarantine", "system.other", "user.own", &"n".repeat(255)] {
            let name = name.as_bytes();
            pool.set_xattr(node, name, name, pmfs_core::SetXattr::Any, false).unwrap();
        }
    }
    drop(fs);
    rig.mount("defaults");
    rig
}

#[test]
fn attributes_outside_the_namespaces_of_linux_can_be_read_and_removed() {
    require!(fuse);
    let rig = with_foreign_attributes();
    let file = rig.path("file");
    assert_eq!(get(&file, "com.apple.quarantine").unwrap(), "com.apple.quarantine");
    assert_eq!(list(&file), ["user.com.apple.quarantine", "user.system.other", "user.own"]);
    setxattr(&file, "user.com.apple.quarantine", b"changed", XattrFlags::REPLACE).unwrap();
    assert_eq!(get(&file, "com.apple.quarantine").unwrap(), "changed");

    for path in [&file, &rig.path("link")] {
        for name in list(path) {
            get(path, &name).unwrap();
            lremovexattr(path, &name).unwrap();
        }
        assert_eq!(list(path), [""; 0]);
    }
    lremovexattr(&file, "n".repeat(255)).unwrap();
    assert_eq!(errno(get(&file, "com.apple.quarantine")), libc::EOPNOTSUPP);
    rig.finish();
}

#[test]
fn removing_a_foreign_attribute_takes_the_right_to_write() {
    require!(root);
    let rig = with_foreign_attributes();
    for name in ["com.apple.quarantine", "system.other", "user.system.other"] {
        assert!(as_nobody(&[], || lremovexattr(rig.path("file"), name)).is_err(), "{name}");
    }
    assert_eq!(list(&rig.path("file")).len(), 3);
}

#[test]
fn rsync_copies_foreign_attributes() {
    require!(fuse);
    require!(has_program("rsync"), "rsync");
    let rig = with_foreign_attributes();
    rig.sh("rsync -aX mnt/file mnt/link mnt/copy/");
    let copied = get(&rig.path("copy/file"), "user.com.apple.quarantine");
    assert_eq!(copied.unwrap(), "com.apple.quarantine");
}

#[test]
fn root_without_the_right_to_read_trusted_attributes_is_not_shown_them() {
    require!(root);
    require!(has_program("setpriv") && has_program("python3"), "setpriv and python3");
    let rig = Rig::mounted();
    setxattr(&rig.root, "trusted.note", b"y", XattrFlags::empty()).unwrap();
    let list = "python3 -c 'import os; print(os.listxattr(\"mnt\"))'";
    assert_eq!(rig.sh(&format!("setpriv --bounding-set -sys_admin {list}")), "[]\n");
}

#[test]
fn an_attribute_that_would_make_the_list_unreadable_is_refused() {
    require!(fuse);
    let rig = Rig::mounted();
    let path = rig.path("file");
    drop(open_rw(&path));
    let set = |n| setxattr(&path, format!("user.{n:0250}"), b"", XattrFlags::empty());
    // Each name takes 256 bytes of the 64 KiB that the kernel can list.
    (0..255).try_for_each(set).unwrap();
    assert_eq!(errno((255..300).try_for_each(set)), libc::ENOSPC);
    assert!(list(&path).len() >= 255);
    set(0).unwrap();
    rig.finish();
}
