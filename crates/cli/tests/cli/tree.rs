//! A host directory with one of everything, and a description by which to compare its copies.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{SeekFrom, XattrFlags, lgetxattr, llistxattr, seek, setxattr};

use crate::scratch::{Scratch, is_root, noise};

/// Grants user 1234 `rw-` and group 10 `r--`. The 10 is a newline, which trips naive tar readers.
pub const ACL: &[u8] = b"\x02\0\0\0\
    \x01\0\x07\0\xff\xff\xff\xff\x02\0\x06\0\xd2\x04\0\0\x04\0\x05\0\xff\xff\xff\xff\
    \x08\0\x04\0\x0a\0\0\0\x10\0\x07\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff";

/// Makes `tree` in the scratch directory.
pub fn plant(scratch: &Scratch) {
    scratch.ok(r#"
        mkdir tree && cd tree
        long=$(printf 'n%.0s' {1..255})
        mkdir -p empty shared "deep/$long/$long"
        echo far >"deep/$long/$long/$long"
        ln "deep/$long/$long/$long" far-link
        ln -s "deep/$long/$long" far-symlink
        ln -s /nowhere dangling
        ln -P dangling dangling-link
        echo odd >$'odd\n\xff\e[1m name'
        echo inside >shared/without-acl
        touch nothing acl
        mkfifo fifo
        truncate -s 1G hole
    "#);
    let at = |name: &str| scratch.path("tree").join(name);
    fs::write(at("large"), noise((2 << 20) + 123, 1)).unwrap();
    let sparse = File::create(at("sparse")).unwrap();
    for run in 0..40 {
        sparse.write_all_at(&noise(4096, run), (run + 1) << 30).unwrap();
    }
    sparse.write_all_at(b"the end", 1 << 40).unwrap();

    for (path, name, value) in [
        ("large", "user.binary", &b"\0\n\xff=\n"[..]),
        ("large", "user.a=b%3D", b""),
        ("empty", "user.note", b"on a directory"),
        ("acl", "system.posix_acl_access", ACL),
        ("shared", "system.posix_acl_default", ACL),
    ] {
        setxattr(at(path), name, value, XattrFlags::empty()).unwrap();
    }
    if is_root("copying owners and devices") {
        scratch.ok("cd tree; mknod char c 1 3; mknod block b 259 70000; chown 3000000:7 large
                    chown -h 12:34 dangling shared");
    }
    scratch.ok("cd tree; chmod 6751 large; chmod 3770 shared; chmod 500 empty
                touch -d '1950-01-02 03:04:05.123456789' nothing
                touch -h -d '2300-01-01 00:00:00.5' dangling deep");
}

/// One line for each name under `top`, holding everything that a copy must keep.
pub fn describe(top: &Path) -> Vec<String> {
    let (mut lines, mut first_names) = (Vec::new(), HashMap::new());
    let mut pending = vec![PathBuf::from(".")];
    while let Some(name) = pending.pop() {
        let path = top.join(&name);
        let stat = fs::symlink_metadata(&path).unwrap();
        if stat.is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|e| name.join(e.unwrap().file_name())));
            pending.sort();
        }
        let first_name = first_names.entry(stat.ino()).or_insert(name.clone());
        let owner = (stat.uid(), stat.gid());
        lines.push(format!(
            "{name:?} = {first_name:?} {:o} {owner:?} {} {:?} {:?} {:?} {:?}",
            stat.mode(),
            stat.rdev(),
            (stat.mtime(), stat.mtime_nsec()),
            fs::read_link(&path).ok(),
            stat.is_file().then(|| (stat.len(), runs(&path))),
            xattrs(&path),
        ));
    }
    lines
}

#[track_caller]
pub fn assert_same(original: &Path, copy: &Path) {
    let (original, copy) = (describe(original), describe(copy));
    for (original, copy) in original.iter().zip(&copy) {
        assert_eq!(original, copy);
    }
    assert_eq!(original.len(), copy.len());
}

/// Where each run of data starts, and a hash of it.
fn runs(path: &Path) -> Vec<(u64, u64)> {
    let (file, mut runs, mut end) = (File::open(path).unwrap(), Vec::new(), 0);
    while let Ok(start) = seek(&file, SeekFrom::Data(end)) {
        end = seek(&file, SeekFrom::Hole(start)).unwrap();
        let (mut bytes, mut hasher) = (vec![0; (end - start) as usize], DefaultHasher::new());
        file.read_exact_at(&mut bytes, start).unwrap();
        bytes.hash(&mut hasher);
        runs.push((start, hasher.finish()));
    }
    runs
}

fn xattrs(path: &Path) -> Vec<String> {
    let (mut names, mut value) = ([0u8; 4096], [0u8; 4096]);
    let len = llistxattr(path, &mut names[..]).unwrap();
    let names = names[..len].split(|&byte| byte == 0).filter(|name| !name.is_empty());
    let mut xattrs: Vec<_> = names
        .map(|name| {
            let len = lgetxattr(path, name, &mut value[..]).unwrap();
            format!("{}={}", name.escape_ascii(), value[..len].escape_ascii())
        })
        .collect();
    xattrs.sort();
    xattrs
}
