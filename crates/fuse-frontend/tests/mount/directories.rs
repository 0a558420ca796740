//! Names, listings and file handles.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::thread;

use rustix::fs::{CWD, Dir, RenameFlags, renameat_with};

use crate::rig::{Rig, errno, has_program};

#[test]
fn a_listing_has_each_survivor_once_while_other_names_come_and_go() {
    require!(fuse);
    let rig = Rig::mounted();
    for n in 0..1000 {
        File::create(rig.path(format!("stays-{n}"))).unwrap();
        File::create(rig.path(format!("goes-{n}"))).unwrap();
    }
    let mut seen = BTreeMap::<_, u32>::new();
    for (n, entry) in fs::read_dir(&rig.root).unwrap().enumerate() {
        *seen.entry(entry.unwrap().file_name()).or_default() += 1;
        if n < 1000 {
            fs::remove_file(rig.path(format!("goes-{n}"))).unwrap();
            File::create(rig.path(format!("comes-{n}"))).unwrap();
        }
    }
    assert!(seen.values().all(|&times| times == 1));
    assert_eq!(seen.keys().filter(|name| name.as_bytes().starts_with(b"stays")).count(), 1000);

    for entry in fs::read_dir(&rig.root).unwrap() {
        fs::remove_file(entry.unwrap().path()).unwrap();
    }
    assert_eq!(fs::read_dir(&rig.root).unwrap().count(), 0);
    rig.finish();
}

#[test]
fn rewinding_shows_new_names() {
    require!(fuse);
    let rig = Rig::mounted();
    let mut dir = Dir::new(File::open(&rig.root).unwrap()).unwrap();
    assert_eq!(dir.by_ref().count(), 2);
    File::create(rig.path("new")).unwrap();
    dir.rewind();
    let names: Vec<_> = dir.map(|entry| entry.unwrap().file_name().to_owned()).collect();
    assert_eq!(names, [c".", c"..", c"new"]);
}

#[test]
fn a_name_is_any_bytes_up_to_255() {
    require!(fuse);
    let mut rig = Rig::mounted();
    let name: Vec<u8> = (1..=255).map(|byte| if byte == b'/' { 0xff } else { byte }).collect();
    fs::write(rig.path(OsStr::from_bytes(&name)), b"").unwrap();
    assert_eq!(errno(File::create(rig.path("x".repeat(256)))), libc::ENAMETOOLONG);
    rig.remount();
    assert_eq!(
        fs::read_dir(&rig.root).unwrap().next().unwrap().unwrap().file_name().as_bytes(),
        name
    );
    rig.finish();
}

#[test]
fn rename_honours_its_flags() {
    require!(root);
    let mut rig = Rig::mounted();
    rig.sh("cd mnt; mkdir d; printf a >a; printf b >d/b");
    let rename = |from, to, flags| renameat_with(CWD, rig.path(from), CWD, rig.path(to), flags);
    assert_eq!(errno(rename("a", "d/b", RenameFlags::NOREPLACE)), libc::EEXIST);
    rename("a", "d/b", RenameFlags::EXCHANGE).unwrap();
    rename("a", "c", RenameFlags::WHITEOUT | RenameFlags::NOREPLACE).unwrap();
    rig.remount();
    assert_eq!(rig.sh("cat mnt/d/b mnt/c"), "ab");
    let whiteout = fs::metadata(rig.path("a")).unwrap();
    assert!(whiteout.file_type().is_char_device() && whiteout.rdev() == 0);
    rig.finish();
}

#[test]
fn racing_renames_never_move_a_directory_into_itself() {
    require!(fuse);
    let rig = Rig::mounted();
    rig.sh("mkdir mnt/a mnt/b");
    thread::scope(|scope| {
        for (home, away) in [("a", "b/a"), ("b", "a/b")] {
            let (home, away) = (rig.path(home), rig.path(away));
            scope.spawn(move || {
                for _ in 0..500 {
                    if fs::rename(&home, &away).is_ok() {
                        fs::rename(&away, &home).unwrap();
                    }
                }
            });
        }
    });
    assert_eq!(rig.sh("find mnt | sort"), "mnt\nmnt/a\nmnt/b\n");
    rig.finish();
}

#[test]
fn special_files_keep_their_kind_and_number() {
    require!(root);
    let mut rig = Rig::mounted();
    rig.sh("cd mnt; mkfifo fifo; mknod zero c 1 5; mknod block b 4095 1048575");
    std::os::unix::net::UnixListener::bind(rig.path("socket")).unwrap();
    rig.remount();
    let kinds = rig.sh("cd mnt; stat -c '%F %t:%T' *; head -c 3 zero");
    let expected =
        "block special file fff:fffff\nfifo 0:0\nsocket 0:0\ncharacter special file 1:5\n\0\0\0";
    assert_eq!(kinds, expected);
    rig.finish();
}

#[test]
fn programs_run_from_the_mount_and_locks_exclude() {
    require!(fuse);
    require!(has_program("flock"), "flock");
    let rig = Rig::mounted();
    assert_eq!(rig.sh("cp /bin/sh mnt/sh; mnt/sh -c 'echo running'"), "running\n");
    assert_eq!(
        rig.sh("flock mnt/lock flock -n mnt/lock true || echo held; flock -n mnt/lock echo free"),
        "held\nfree\n"
    );
}

/// What the kernel's NFS server gives to its clients.
#[repr(C)]
struct Handle {
    len: u32,
    kind: i32,
    bytes: [u8; 128],
}

#[allow(unsafe_code)]
impl Handle {
    fn of(file: &File) -> Self {
        let (mut handle, mut mount) = (Self { len: 128, kind: 0, bytes: [0; 128] }, 0);
        let (call, fd) = (libc::SYS_name_to_handle_at, file.as_raw_fd());
        // SAFETY: `handle` has the layout of `file_handle` and the room that it claims.
        let status = unsafe {
            libc::syscall(
                call,
                fd,
                c"".as_ptr(),
                &raw mut handle,
                &raw mut mount,
                libc::AT_EMPTY_PATH,
            )
        };
        assert_eq!(status, 0, "{}", io::Error::last_os_error());
        handle
    }

    fn open(&self, rig: &Rig) -> io::Result<File> {
        let root = File::open(&rig.root)?;
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: the kernel only reads the handle, and the descriptor that it returns is new.
        unsafe {
            match libc::syscall(libc::SYS_open_by_handle_at, root.as_raw_fd(), self, flags) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(File::from_raw_fd(fd as i32)),
            }
        }
    }
}

#[test]
fn file_handles_work_after_a_remount_and_go_stale_with_their_file() {
    require!(root);
    let mut rig = Rig::mounted();
    rig.sh("cd mnt; printf doomed >doomed; mkdir -p a/b; printf kept >a/b/kept");
    let [doomed, kept, dir] =
        ["doomed", "a/b/kept", "a/b"].map(|name| Handle::of(&File::open(rig.path(name)).unwrap()));
    fs::remove_file(rig.path("doomed")).unwrap();
    rig.remount();
    assert_eq!(errno(doomed.open(&rig)), libc::ESTALE);
    rig.sh("cd mnt; seq 200 | xargs touch");
    rig.remount();

    let mut text = String::new();
    kept.open(&rig).unwrap().read_to_string(&mut text).unwrap();
    assert_eq!(text, "kept");
    let dir = dir.open(&rig).unwrap();
    assert_eq!(
        fs::read_link(format!("/proc/self/fd/{}", dir.as_raw_fd())).unwrap(),
        rig.path("a/b")
    );
    assert_eq!(errno(doomed.open(&rig)), libc::ESTALE);
    rig.finish();
}
