//! Resolving paths and listing directories, also while they change.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::thread;

use libc::{EBUSY, EEXIST, EINVAL, ELOOP, ENOENT, ENXIO};
use pmfs::{OpenOptions, Pmfs};

use crate::scratch::{Scratch, errno, names, shm_dir};

#[test]
fn the_root_is_where_relative_paths_and_absolute_links_start() {
    let fs = Scratch::new();
    fs.create_dir_all("a/b").unwrap();
    fs.write("/etc", "ours").unwrap();
    fs.symlink("/etc", "/a/b/link").unwrap();
    for path in ["etc", "/../../etc", "a/b/link", "//a/./b/../../etc"] {
        assert_eq!(fs.read(path).unwrap(), b"ours", "{path}");
        assert_eq!(fs.canonicalize(path).unwrap(), Path::new("/etc"));
    }
    assert_eq!(errno(fs.create_dir("/")), EEXIST);
    assert_eq!(errno(fs.remove_dir("/")), EBUSY);
    assert_eq!(errno(fs.remove_dir_all("/")), EBUSY);
    assert_eq!(errno(fs.rename("/", "/x")), EBUSY);
    assert_eq!(errno(fs.metadata("")), ENOENT);
    assert_eq!(errno(fs.write("/a\0b", "")), EINVAL);
    assert_eq!(names(&fs, "/"), ["a", "etc"]);
}

#[test]
fn names_are_any_bytes() {
    let fs = Scratch::new();
    let bytes: Vec<u8> = (1..=255).map(|byte| if byte == b'/' { b'_' } else { byte }).collect();
    let name = OsStr::from_bytes(&bytes);
    fs.write(name, "x").unwrap();
    let fs = fs.crash();
    let entry = fs.read_dir("/").unwrap().next().unwrap().unwrap();
    assert_eq!(entry.file_name(), name);
    assert_eq!(fs.read(entry.path()).unwrap(), b"x");
}

#[test]
fn forty_links_are_followed_whether_or_not_the_prefix_is_cached() {
    let fs = Scratch::new();
    fs.symlink(".", "/here").unwrap();
    fs.write("/file", "").unwrap();
    fs.symlink("file", "/link").unwrap();
    for _ in 0..2 {
        fs.metadata("/here".repeat(40) + "/file").unwrap();
        assert_eq!(errno(fs.metadata("/here".repeat(40) + "/link")), ELOOP);
        assert_eq!(errno(fs.metadata("/here".repeat(41) + "/file")), ELOOP);
    }
}

#[test]
fn a_path_never_leads_to_where_it_used_to() {
    let fs = Scratch::new();
    let read = |path| fs.read_to_string(path).unwrap();
    let elsewhere = |change: &(dyn Fn() -> std::io::Result<()> + Sync)| {
        thread::scope(|scope| scope.spawn(change).join()).unwrap().unwrap();
    };
    for dir in ["a", "b"] {
        fs.create_dir_all(format!("/{dir}/sub")).unwrap();
        fs.write(format!("/{dir}/sub/name"), dir).unwrap();
    }
    fs.symlink("a", "/link").unwrap();
    assert_eq!(read("/link/sub/name"), "a");
    elsewhere(&|| fs.symlink("b", "/next").and_then(|()| fs.rename("/next", "/link")));
    assert_eq!(read("/link/sub/name"), "b");
    elsewhere(&|| fs.exchange("/a", "/b"));
    assert_eq!(read("/link/sub/name"), "a");
    elsewhere(&|| fs.transaction(|tx| tx.exchange("/a", "/b")));
    assert_eq!(read("/link/sub/name"), "b");
    elsewhere(&|| fs.write("/file", "").and_then(|()| fs.rename("/file", "/link")));
    assert_eq!(errno(fs.read("/link/sub/name")), libc::ENOTDIR);

    fs.create_dir("/empty").unwrap();
    let _held_open = fs.open_file("/empty").unwrap();
    assert!(!fs.exists("/empty/name").unwrap());
    elsewhere(&|| fs.remove_dir("/empty").and_then(|()| fs.create_dir("/empty")));
    fs.write("/empty/name", "").unwrap();
    assert_eq!(names(&fs, "/empty"), ["name"]);
}

#[test]
fn two_pools_in_one_thread_keep_their_paths_apart() {
    let (one, two) = (Scratch::new(), Scratch::new());
    two.create_dir("/padding").unwrap();
    for (fs, text) in [(&one, "one"), (&two, "two")] {
        fs.create_dir("/dir").unwrap();
        fs.write("/dir/file", text).unwrap();
    }
    assert_eq!(one.read("/dir/file").unwrap(), b"one");
    assert_eq!(two.read("/dir/file").unwrap(), b"two");
    assert_eq!(errno(two.link_file(&one.open_file("/dir/file").unwrap(), "/x")), libc::EXDEV);
}

#[test]
fn a_file_being_replaced_is_never_missing_or_stale() {
    let fs = Scratch::new();
    fs.create_dir("/dir").unwrap();
    fs.write("/dir/config", [0; 100]).unwrap();
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 0..3000 {
                fs.write("/dir/next", [round as u8; 100]).unwrap();
                fs.rename("/dir/next", "/dir/config").unwrap();
            }
        });
        while !writer.is_finished() {
            let contents = fs.read("/dir/config").unwrap();
            assert_eq!(contents, [contents[0]; 100]);
            assert_eq!(fs.open_file("/dir/config").unwrap().metadata().unwrap().len(), 100);
        }
    });
}

#[test]
fn racing_creators_and_removers_see_only_linux_errors() {
    let fs = Scratch::new();
    let race = || {
        for _ in 0..1000 {
            let outcomes = [
                fs.create_dir_all("/a/b"),
                OpenOptions::new().append(true).create(true).open(&fs, "/a/b/f").map(drop),
                fs.write("/a/b/f", "x"),
                fs.remove_dir_all("/a"),
            ];
            for error in outcomes.into_iter().filter_map(Result::err) {
                assert!(
                    matches!(error.raw_os_error(), Some(ENOENT | EEXIST | libc::ENOTEMPTY)),
                    "{error}"
                );
            }
        }
    };
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(race))));
}

#[test]
fn a_listing_has_each_surviving_entry_once_while_others_come_and_go() {
    let fs = Scratch::new();
    for n in 0..1000 {
        fs.write(format!("stays-{n}"), "").unwrap();
        fs.write(format!("goes-{n}"), "").unwrap();
    }
    let mut seen = HashSet::new();
    for (n, entry) in fs.read_dir("/").unwrap().enumerate() {
        assert!(seen.insert(entry.unwrap().file_name()));
        if n < 1000 {
            fs.rename(format!("goes-{n}"), format!("comes-{n}")).unwrap();
        }
    }
    assert!((0..1000).all(|n| seen.contains(OsStr::new(&format!("stays-{n}")))));
}

#[test]
fn remove_dir_all_takes_wide_and_deep_trees_but_follows_no_link() {
    let fs = Scratch::new();
    fs.create_dir_all("/kept/inside").unwrap();
    fs.create_dir_all("/top".to_owned() + &"/d".repeat(2000)).unwrap();
    fs.symlink("/kept", "/top/link").unwrap();
    (0..700).for_each(|n| fs.write(format!("/top/{n}"), "").unwrap());
    fs.remove_dir_all("/top").unwrap();
    assert_eq!(names(&fs, "/"), ["kept"]);
    assert_eq!(names(&fs, "/kept"), ["inside"]);
}

#[test]
fn special_files_and_whiteouts_are_kept_but_not_opened() {
    let fs = Scratch::new();
    fs.mknod("/fifo", libc::S_IFIFO | 0o600, 0).unwrap();
    fs.mknod("/socket", libc::S_IFSOCK | 0o600, 0).unwrap();
    fs.mknod("/disk", libc::S_IFBLK | 0o600, libc::makedev(8, 1)).unwrap();
    fs.write("/covered", "x").unwrap();
    fs.rename_whiteout("/covered", "/moved").unwrap();
    let fs = fs.crash();
    let found = |path| fs.metadata(path).unwrap();
    assert!(found("/fifo").file_type().is_fifo() && found("/socket").file_type().is_socket());
    assert!(
        found("/disk").file_type().is_block_device()
            && found("/disk").rdev() == libc::makedev(8, 1)
    );
    assert!(found("/covered").file_type().is_char_device() && found("/covered").rdev() == 0);
    assert_eq!(fs.read("/moved").unwrap(), b"x");
    assert_eq!(errno(fs.open_file("/fifo")), ENXIO);
    assert_eq!(errno(fs.write("/disk", "x")), ENXIO);
}

#[test]
#[ignore = "needs 16 GB of memory"]
fn a_directory_holds_ten_million_entries() {
    const ENTRIES: usize = 10_000_000;
    let dir = shm_dir();
    let path = dir.path().join("pool");
    let fs = Pmfs::create(&path, 12 << 30).unwrap();
    (0..ENTRIES).for_each(|n| drop(fs.create_file(n.to_string()).unwrap()));
    fs.core().abandon();
    drop(fs);

    let fs = Pmfs::open(&path).unwrap();
    let mut times_listed = vec![0u8; ENTRIES];
    for entry in fs.read_dir("/").unwrap() {
        let entry = entry.unwrap();
        times_listed[entry.name().to_str().unwrap().parse::<usize>().unwrap()] += 1;
        fs.remove_file(entry.path()).unwrap();
    }
    assert!(times_listed.iter().all(|&times| times == 1));
    assert!(names(&fs, "/").is_empty());
}
