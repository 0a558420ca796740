//! Starting and stopping `pmfs-fuse`.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use pmfs_core::OpenOptions;
use pmfs_fuse::control::Control;

use crate::rig::{self, DAEMON, NOBODY, Rig, errno, noise, open_rw, wait_until};

/// Runs the daemon beside the pool, expects it to fail, and returns what it said.
fn refusal(rig: &Rig, arguments: &str) -> String {
    let output =
        Command::new(DAEMON).args(arguments.split(' ')).current_dir(&rig.dir).output().unwrap();
    assert!(!output.status.success(), "{arguments} was accepted");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn it_returns_once_ready_and_keeps_neither_pipes_nor_directory() {
    require!(fuse);
    let rig = Rig::empty();
    // The shell's output ends only when every copy of its pipes is closed, descriptor 7 included.
    rig.sh("$DAEMON pool mnt --create 64MiB 7>&1; echo hello >mnt/greeting");
    assert_eq!(rig.sh("findmnt -no SOURCE,FSTYPE -r mnt"), "pool fuse.pmfs\n");
    // The second daemon finds the first still closing the pool, which it must not create anew.
    rig.sh("fusermount3 -uz mnt; $DAEMON pool mnt/ --create 64M -o wait=120");
    assert_eq!(fs::read(rig.path("greeting")).unwrap(), b"hello\n");
    rig.sh("fusermount3 -uz mnt");
    rig.finish();
}

#[test]
fn umount_and_signals_close_the_pool_cleanly_and_drain_the_buffer() {
    require!(fuse);
    let mut rig = Rig::formatted();
    for (round, signal) in
        [None, Some(Signal::SIGINT), Some(Signal::SIGTERM)].into_iter().enumerate()
    {
        rig.mount("buffer=4M");
        let data = noise(round as u64, 30_000);
        fs::write(rig.path("file"), &data).unwrap();
        let _in_use = signal.map(|_| open_rw(rig.path("file")));
        match signal {
            Some(signal) => kill(rig.daemon_pid(), signal).unwrap(),
            None => drop(rig.sh("fusermount3 -uz mnt")),
        }
        rig.expect_clean_exit();
        let fs = rig.embed(OpenOptions::default());
        assert!(!fs.core().info().recovered);
        assert!(fs.read("/file").unwrap() == data);
    }
    rig.finish();
}

#[test]
fn bad_input_is_refused_with_its_cause_and_changes_nothing() {
    require!(fuse);
    let rig = Rig::formatted();
    rig.sh("truncate -s 64M blank; head -c 8M pool >short");
    let before = rig.sh("cksum pool blank short");
    for (arguments, cause) in [
        ("blank mnt", "pmfs mkfs"),
        ("blank mnt --create 64M", "pmfs mkfs"),
        ("short mnt", "short"),
        ("absent mnt", "absent"),
        ("new mnt --create 4k", "small"),
        ("new nowhere --create 64M", "mkdir"),
        ("pool blank", "must be a directory"),
        ("pool mnt -o ro,frobnicate", "\"frobnicate\""),
        ("pool mnt -o require_durable", "pool"),
        ("pool mnt -o remount,ro", "not where a pmfs pool is mounted"),
    ] {
        let message = refusal(&rig, arguments);
        assert!(message.contains(cause), "{arguments}: {message}");
    }
    assert!(!rig.is_mounted() && !rig.dir.path().join("new").exists());
    assert_eq!(rig.sh("cksum pool blank short"), before);
}

#[test]
fn a_new_path_is_one_file_whatever_punctuation_it_has() {
    require!(fuse);
    let rig = Rig::empty();
    for source in ["a:b", "c,d", "pmfs:e:f,g", "$PWD/mnt:1"] {
        rig.sh(&format!("$DAEMON {source} mnt --create 32M; echo kept >mnt/file"));
        rig.sh(&format!("fusermount3 -uz mnt; $DAEMON {source} mnt -o create=32M,wait=120"));
        assert_eq!(rig.sh("cat mnt/file; fusermount3 -uz mnt"), "kept\n");
    }
    assert_eq!(rig.sh("ls"), "a:b\nc,d\ne:f,g\nmnt\nmnt:1\n");
}

#[test]
fn no_new_pool_stands_in_for_one_that_has_lost_a_member() {
    require!(fuse);
    let rig = Rig::empty();
    rig.sh("$DAEMON $PWD/a,$PWD/b mnt --create 32M; fusermount3 -uz mnt; rm b");
    let message = refusal(&rig, "a,b mnt --create 32M -o wait=120");
    assert!(
        message.contains("is not created") && message.contains("b does not exist"),
        "{message}"
    );
    assert_eq!(rig.sh("ls"), "a\nmnt\n");
}

#[test]
fn a_refused_mount_leaves_no_new_file() {
    require!(fuse);
    let rig = Rig::empty();
    assert!(refusal(&rig, "new mnt --create 32M -o require_durable").contains("power cut"));
    assert_eq!(rig.sh("ls"), "mnt\n");

    // This time the pool opens, and it is the kernel that is out of reach.
    require!(rig::can_unshare_mounts(), "mount namespaces");
    let script = "mount --bind /dev/null /dev/fuse; ! $DAEMON new mnt --create 32M 2>&1";
    assert!(rig.sh(&format!("unshare --mount sh -euc '{script}'")).contains("cannot mount"));
    assert_eq!(rig.sh("ls"), "mnt\n");
}

#[test]
fn a_live_mount_and_a_pool_in_use_are_refused() {
    require!(fuse);
    let rig = Rig::mounted();
    rig.sh("mkdir other");
    assert!(refusal(&rig, "pool mnt").contains("already mounted"));
    assert!(refusal(&rig, "pool other -o wait=0").contains("process"));
    rig.finish();
}

#[test]
fn a_read_only_mount_changes_no_byte_even_after_a_crash() {
    require!(fuse);
    let mut rig = Rig::mounted();
    fs::write(rig.path("file"), b"kept").unwrap();
    rig.kill();
    let before = rig.sh("cksum pool");
    rig.mount("ro");
    assert_eq!(fs::read(rig.path("file")).unwrap(), b"kept");
    assert_eq!(errno(fs::write(rig.path("file"), b"")), libc::EROFS);
    assert_eq!(errno(fs::create_dir(rig.path("dir"))), libc::EROFS);
    rig.stop();
    assert_eq!(rig.sh("cksum pool"), before);
}

#[test]
fn several_devices_mount_in_any_order_and_a_missing_one_is_refused() {
    require!(fuse);
    let rig = Rig::empty();
    rig.sh("$DAEMON $PWD/a,$PWD/b mnt --create 32M");
    rig.sh("head -c 36M /dev/urandom | tee mnt/file | cksum >sum");
    assert_eq!(Control::open(&rig.root).unwrap().info().unwrap().members.len(), 2);
    rig.sh("fusermount3 -uz mnt; $DAEMON pmfs:b,a mnt -o wait=120; cksum <mnt/file | cmp - sum");
    assert_eq!(rig.sh("findmnt -no SOURCE mnt; fusermount3 -uz mnt"), "pmfs:b,a\n");
    assert!(refusal(&rig, "a mnt -o wait=120").contains("missing"));
}

#[test]
fn tuning_options_reach_the_pool() {
    require!(fuse);
    let rig =
        Rig::mounted_with("buffer=2m,emulate=optane,writers=2,routine=portable,threads=1,spin=0");
    let info = Control::open(&rig.root).unwrap().info().unwrap();
    assert_eq!((info.buffer_size, info.routine), (Some(2 << 20), pmfs_core::Routine::Portable));
    rig.sh("head -c 5M /dev/urandom | tee copy >mnt/file; dd if=mnt/file iflag=direct bs=1M | cmp - copy");
    rig.finish();
}

#[test]
fn no_thread_keeps_spinning_once_requests_stop() {
    require!(fuse);
    let rig = Rig::mounted();
    let is_asleep =
        |task: &Path| fs::read_to_string(task.join("stat")).unwrap_or_default().contains(") S ");
    let processes = [rig.daemon_pid(), rig.server_pid()];
    // One request and a steady stream of them are followed by different kinds of spin.
    for writes in [1, 20_000] {
        rig.sh(&format!("dd if=/dev/zero of=mnt/file bs=1 count={writes}"));
        wait_until("every thread sleeps", || {
            let tasks = processes.map(|pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap());
            let mut tasks = tasks.into_iter().flatten();
            tasks.all(|task| is_asleep(&task.unwrap().path()))
        });
    }
}

#[test]
fn an_ordinary_user_mounts_through_fusermount3() {
    require!(root);
    require!(rig::as_nobody(&[], rig::can_open_fuse), "a /dev/fuse that ordinary users may open");
    let rig = Rig::empty();
    rig.sh("cp $DAEMON pmfs-fuse");
    for path in [rig.dir.path(), &rig.root] {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let script = "./pmfs-fuse pool mnt --create 64M; echo mine >mnt/file; findmnt -no FSTYPE mnt
                  fusermount3 -uz mnt";
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-euc", script])
        .current_dir(&rig.dir)
        .uid(NOBODY)
        .gid(NOBODY)
        .output()
        .unwrap();
    assert!(output.status.success() && output.stdout == b"fuse.pmfs\n", "{output:?}");
    rig.sh("$DAEMON pool mnt -o wait=120");
    assert_eq!(fs::metadata(rig.path("file")).unwrap().uid(), NOBODY);
}
