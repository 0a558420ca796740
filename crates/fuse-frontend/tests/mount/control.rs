//! Snapshots, scrubbing and reports on a live mount.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};

use pmfs_fuse::control::Control;

use crate::rig::{Rig, as_nobody, chmod, errno, has_program, noise, open_rw};

#[test]
fn snapshots_appear_and_vanish_at_once_and_are_read_only() {
    require!(fuse);
    let rig = Rig::mounted_with("buffer=4M");
    let control = Control::open(&rig.root).unwrap();
    let past = rig.path(".snapshots/monday/file");
    for version in ["first", "second"] {
        fs::write(rig.path("file"), version).unwrap();
        assert_eq!(errno(fs::read(&past)), libc::ENOENT);
        control.create_snapshot(b"monday").unwrap();
        fs::write(rig.path("file"), b"later").unwrap();

        assert_eq!(fs::read_to_string(&past).unwrap(), version);
        assert_eq!(rig.sh("ls -A mnt mnt/.snapshots"), "mnt:\nfile\n\nmnt/.snapshots:\nmonday\n");
        assert_eq!(errno(fs::File::options().append(true).open(&past)), libc::EROFS);
        assert_eq!(errno(fs::remove_file(&past)), libc::EROFS);
        assert_eq!(errno(control.create_snapshot(b"monday")), libc::EEXIST);
        control.delete_snapshot(b"monday").unwrap();
    }
    assert_eq!(errno(control.delete_snapshot(b"monday")), libc::ENOENT);
    assert_eq!(errno(control.create_snapshot(&[b'x'; 9000])), libc::ENAMETOOLONG);
    rig.finish();
}

#[test]
fn backup_tools_keep_the_versions_of_a_hard_linked_file_apart() {
    require!(fuse);
    require!(has_program("rsync"), "rsync");
    let mut rig = Rig::mounted();
    rig.sh("touch mnt/file; ln mnt/file mnt/link");
    for version in ["one", "two"] {
        fs::write(rig.path("file"), version).unwrap();
        Control::open(&rig.root).unwrap().create_snapshot(version.as_bytes()).unwrap();
    }
    rig.sh("cp -a mnt/.snapshots by-cp; rsync -aH mnt/.snapshots/ by-rsync
            mkdir by-tar; tar -C mnt/.snapshots -c one two | tar -C by-tar -x");
    for copy in ["by-cp", "by-rsync", "by-tar"] {
        let script = format!("cd {copy}; test one/file -ef one/link; cat one/file one/link two/*");
        assert_eq!(rig.sh(&script), "oneonetwotwo");
    }
    assert!(
        rig.sh("cd mnt/.snapshots; diff -rq one two || true")
            .contains("one/file and two/file differ")
    );

    let numbers = |rig: &Rig| {
        ["file", ".snapshots/one/file", ".snapshots/two/file"]
            .map(|name| fs::metadata(rig.path(name)).unwrap().ino())
    };
    let before = numbers(&rig);
    rig.remount();
    assert_eq!(numbers(&rig), before);
    rig.sh("chmod -R u+w by-*");
    rig.finish();
}

#[test]
fn a_list_of_a_thousand_snapshots_arrives_whole() {
    require!(fuse);
    let rig = Rig::mounted();
    let control = Control::open(&rig.root).unwrap();
    let names: Vec<_> = (0..1000).map(|n| [n.to_string().as_bytes(), b"\xff\n"].concat()).collect();
    names.iter().for_each(|name| control.create_snapshot(name).unwrap());
    assert!(control.snapshots().unwrap().into_iter().map(|snapshot| snapshot.name).eq(names));
    assert_eq!(fs::read_dir(rig.path(".snapshots")).unwrap().count(), 1000);
    rig.finish();
}

#[test]
fn other_users_may_look_but_not_manage_or_read_what_was_private() {
    require!(root);
    let rig = Rig::mounted();
    chmod(&rig.root, 0o777);
    rig.sh("cd mnt; echo public >public; echo secret >secret; chmod 644 public; chmod 600 secret");
    let roots = Control::open(&rig.root).unwrap();
    roots.create_snapshot(b"s").unwrap();
    as_nobody(&[], || {
        // A descriptor that root opened lends no rights.
        for control in [&Control::open(&rig.root).unwrap(), &roots] {
            assert_eq!(control.info().unwrap().snapshots, 1);
            assert_eq!(errno(control.create_snapshot(b"mine")), libc::EPERM);
            assert_eq!(errno(control.delete_snapshot(b"s")), libc::EPERM);
            assert_eq!(errno(control.scrub(&mut |_, _| true)), libc::EPERM);
            assert_eq!(errno(control.usage()), libc::EPERM);
        }
        assert_eq!(fs::read(rig.path(".snapshots/s/public")).unwrap(), b"public\n");
        assert_eq!(errno(fs::read(rig.path(".snapshots/s/secret"))), libc::EACCES);
    });
}

#[test]
fn any_path_on_a_mount_leads_to_it_and_no_other_does() {
    require!(fuse);
    let rig = Rig::mounted();
    fs::create_dir(rig.path("dir")).unwrap();
    assert_eq!(Control::open(rig.path("dir")).unwrap().mount_point(), rig.root);
    assert_eq!(Control::open(rig.dir.path()).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_damaged_page_is_eio_for_that_page_alone_and_scrub_names_its_file() {
    require!(fuse);
    let mut rig = Rig::mounted();
    let data = noise(3, 5 * 4096);
    fs::write(rig.path("victim"), &data).unwrap();
    rig.stop();
    let image = fs::read(&rig.pool).unwrap();
    let page = image.chunks(4096).position(|page| page == &data[8192..12288]).unwrap();
    open_rw(&rig.pool).write_all_at(b"scribble", page as u64 * 4096).unwrap();

    rig.mount("defaults");
    let (file, mut buffer) = (open_rw(rig.path("victim")), [0; 8192]);
    for offset in [0, 12288] {
        file.read_exact_at(&mut buffer, offset as u64).unwrap();
        assert!(buffer == data[offset..][..8192]);
    }
    assert_eq!(errno(file.read_at(&mut buffer, 8192)), libc::EIO);
    let control = Control::open(&rig.root).unwrap();
    let damaged = control.scrub(&mut |_, _| true).unwrap().damaged;
    assert!(damaged.len() == 1 && damaged[0].path == b"/victim", "{damaged:?}");

    file.write_all_at(&data, 0).unwrap();
    assert!(control.scrub(&mut |_, _| true).unwrap().damaged.is_empty());
    rig.finish();
}

#[test]
fn one_scrub_runs_at_a_time_and_can_be_cancelled() {
    require!(fuse);
    // A slow medium, so that the scrub is seen running.
    let rig = Rig::mounted_with("emulate=optane");
    fs::write(rig.path("file"), noise(4, 32 << 20)).unwrap();
    let [first, second] = [(); 2].map(|()| Control::open(&rig.root).unwrap());
    let mut cancel = |_, _| {
        assert_eq!(errno(second.scrub(&mut |_, _| true)), libc::EBUSY);
        false
    };
    crate::rig::wait_until("a scrub is cancelled", || {
        first.scrub(&mut cancel).is_err_and(|error| error.raw_os_error() == Some(libc::ECANCELED))
    });
    assert!(second.scrub(&mut |_, _| true).unwrap().bytes >= 32 << 20);
    rig.finish();
}
