//! Cloned files, handles to directories, and opening a pool that may not exist yet.

use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use libc::{EBADF, ENOENT, ENOTDIR, EROFS};
use pmfs::{FormatOptions, Pmfs};

use crate::scratch::{MIB, POOL_SIZE, Scratch, errno, names, noise, shm_dir};

#[test]
fn clones_share_a_position_and_keep_a_removed_file() {
    let fs = Scratch::new();
    let free = fs.settled_free_bytes();
    let mut first = fs.create_file("/f").unwrap();
    first.write_all(b"ab").unwrap();
    fs.remove_file("/f").unwrap();
    let mut second = first.try_clone().unwrap();
    second.write_all(b"cd").unwrap();
    first.write_all(&noise(1, MIB)).unwrap();
    let mut third = second.try_clone().unwrap();
    first.seek(SeekFrom::Start(1)).unwrap();
    drop(first);
    let mut bytes = [0; 3];
    third.read_exact(&mut bytes).unwrap();
    assert_eq!((&bytes, second.stream_position().unwrap()), (b"bcd", 4));
    drop((second, third));
    assert_eq!(fs.settled_free_bytes(), free);
}

#[test]
fn clones_on_many_threads_never_write_over_one_another() {
    let fs = Scratch::new();
    let file = fs.create_file("/f").unwrap();
    std::thread::scope(|threads| {
        for byte in 1..=4 {
            let file = &file;
            threads.spawn(move || {
                (0..500).for_each(|_| file.try_clone().unwrap().write_all(&[byte; 10]).unwrap());
            });
        }
    });
    assert_eq!(file.metadata().unwrap().len(), 20_000);
    assert_eq!(errno(fs.open_file("/f").unwrap().try_clone().unwrap().write(b"x")), EBADF);
}

#[test]
fn relative_paths_start_at_the_handles_directory_wherever_it_goes() {
    let fs = Scratch::new();
    for dir in ["/sub", "/a/b/sub"] {
        fs.create_dir_all(dir).unwrap();
        fs.write(format!("{dir}/f"), dir).unwrap();
    }
    let dir = fs.open_dir("/a").unwrap().open_dir("b").unwrap();
    assert_eq!(fs.read("sub/f").unwrap(), b"/sub");
    assert_eq!(dir.read("sub/f").unwrap(), b"/a/b/sub");
    assert_eq!(dir.read("/sub/f").unwrap(), b"/sub");

    fs.rename("/a/b", "/moved").unwrap();
    dir.create_dir_all("x/y").unwrap();
    dir.transaction(|tx| tx.write("x/y/new", "new").and(tx.rename("sub/f", "../out"))).unwrap();
    assert_eq!(fs.read("/moved/x/y/new").unwrap(), b"new");
    assert_eq!(names(&dir, ".."), ["a", "moved", "out", "sub"]);
    assert_eq!(dir.canonicalize("x/../sub").unwrap(), Path::new("/moved/sub"));
    let file = dir.open_file("x/y/new").unwrap();
    assert_eq!(fs.transaction(|tx| tx.read(&file)).unwrap(), b"new");
    assert_eq!(errno(dir.open_dir("x/y/new")), ENOTDIR);

    fs.remove_dir_all("/moved").unwrap();
    fs.create_dir("/moved").unwrap();
    assert_eq!(errno(dir.write("f", "")), ENOENT);
    assert_eq!(errno(dir.canonicalize(".")), ENOENT);
    assert!(names(&fs, "/moved").is_empty());
}

#[test]
fn a_handle_into_a_snapshot_reads_the_past() {
    let fs = Scratch::new();
    fs.create_dir("/d").unwrap();
    fs.write("/d/f", "old").unwrap();
    fs.create_snapshot("s").unwrap();
    fs.write("/d/f", "new").unwrap();
    let dir = fs.open_dir("/.snapshots/s/d").unwrap();
    assert_eq!(dir.read("f").unwrap(), b"old");
    assert_eq!(errno(dir.write("f", "")), EROFS);
    assert_eq!(dir.canonicalize("f").unwrap(), Path::new("/.snapshots/s/d/f"));
}

#[test]
fn all_who_open_or_create_at_once_get_one_pool() {
    let dir = shm_dir();
    let path = dir.path().join("a,b");
    std::thread::scope(|threads| {
        for name in ["0", "1", "2", "3"] {
            let path = &path;
            threads.spawn(move || {
                let mut options = Pmfs::options();
                options.wait(Duration::from_secs(60));
                let fs = options.open_or_create(path, FormatOptions::new().size(POOL_SIZE));
                fs.unwrap().write(name, "").unwrap();
            });
        }
    });
    let fs = Pmfs::open_or_create(&path, 2 * POOL_SIZE).unwrap();
    assert_eq!(names(&fs, "/"), ["0", "1", "2", "3"]);
    let file = path.metadata().unwrap();
    assert_eq!((file.len(), file.permissions().mode() & 0o777), (POOL_SIZE, 0o600));
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[test]
fn open_or_create_overwrites_nothing_and_leaves_nothing_when_it_fails() {
    let dir = shm_dir();
    let refusal = |name: &str, size| {
        let message = Pmfs::open_or_create(dir.path().join(name), size).unwrap_err().to_string();
        assert!(message.contains(name) && !message.contains("/proc"), "{message}");
    };
    std::fs::write(dir.path().join("notes"), "mine").unwrap();
    refusal("notes", POOL_SIZE);
    refusal("tiny", 4096);
    refusal("missing/pool", POOL_SIZE);
    let unmade = Pmfs::options()
        .read_only(true)
        .open_or_create(dir.path().join("pool"), FormatOptions::new().size(POOL_SIZE));
    assert_eq!(unmade.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(std::fs::read(dir.path().join("notes")).unwrap(), b"mine");
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}
