//! `Pmfs::connect`, against the daemon.

use std::fs::{self, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use pmfs::sqlite::Vfs;
use pmfs::{File, Pmfs};

use crate::rig::{self, NOBODY, Rig, as_nobody, chmod, errno, noise, open_rw, wait_until};

#[test]
fn the_directory_that_was_named_is_the_root() {
    require!(fuse);
    let rig = Rig::mounted();
    rig.sh("cd mnt; mkdir top; echo secret >outside; ln -s /outside top/a; ln -s ../outside top/b");
    let fs = Pmfs::connect(rig.path("top")).unwrap();
    for way_out in ["/../outside", "a", "b", "/.snapshots"] {
        assert_eq!(errno(fs.read(way_out)), libc::ENOENT, "{way_out}");
    }
    fs.create_dir("/dir").unwrap();
    fs.open_dir("/dir").unwrap().write("file", noise(1, 3 << 20)).unwrap();
    assert!(fs::read(rig.path("top/dir/file")).unwrap() == noise(1, 3 << 20));
    assert_eq!(fs.canonicalize("dir/../dir/file").unwrap(), Path::new("/dir/file"));

    let refusal = Pmfs::connect(rig.dir.path()).unwrap_err().to_string();
    assert!(refusal.contains("not on a pmfs mount"), "{refusal}");
    fs.close().unwrap();
    rig.finish();
}

const PLACES: [&str; 8] = ["a", "b", "a/f", "a/g", "b/f", "b/g", "a/d", "b/d"];

/// The same tree each time for one seed, with owners, modes and ACLs of every kind.
fn plant(top: &Path, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    ["a/d", "b"].iter().for_each(|dir| fs::create_dir_all(top.join(dir)).unwrap());
    ["a/f", "b/f"].iter().for_each(|file| fs::write(top.join(file), b"data").unwrap());
    for path in ["a", "b", "a/d", "a/f", "b/f"].map(|place| top.join(place)) {
        let (uid, gid) = ([0, NOBODY][random.usize(..2)], [0, 77, NOBODY][random.usize(..3)]);
        chown(&path, Some(uid), Some(gid)).unwrap();
        chmod(&path, random.u32(..0o10000) | random.u32(..0o1000));
        if random.u8(..4) == 0 {
            let entries =
                [(1, 7, !0), (2, random.u32(..8), NOBODY), (4, 0, !0), (16, 7, !0), (32, 0, !0)];
            let words = entries.into_iter().flat_map(|(tag, bits, id)| [tag | bits << 16, id]);
            let acl: Vec<u8> = [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
            let flags = rustix::fs::XattrFlags::empty();
            rustix::fs::setxattr(&path, "system.posix_acl_access", &acl, flags).unwrap();
        }
    }
}

/// Whether the kernel, and then the connection, allowed it.
fn attempt(verb: u8, top: &Path, fs: &Pmfs, from: &str, to: &str) -> [io::Result<()>; 2] {
    let (here, there, mode) = (top.join(from), top.join(to), || Permissions::from_mode(0o2770));
    let flags = rustix::fs::XattrFlags::empty();
    match verb {
        0 => [fs::read(here).map(drop), fs.read(from).map(drop)],
        1 => [fs::write(here, b"new"), fs.write(from, b"new")],
        2 => [fs::read_dir(here).map(drop), fs.read_dir(from).map(drop)],
        3 => [fs::create_dir(here), fs.create_dir(from)],
        4 => [fs::remove_file(here), fs.remove_file(from)],
        5 => [fs::remove_dir(here), fs.remove_dir(from)],
        6 => [fs::rename(here, there), fs.rename(from, to)],
        7 => [fs::rename(here, there), fs.transaction(|tx| tx.rename(from, to))],
        8 => [fs::hard_link(here, there), fs.hard_link(from, to)],
        9 => [symlink("f", here), fs.symlink("f", from)],
        10 => [fs::set_permissions(here, mode()), fs.set_permissions(from, mode())],
        11 => [chown(here, None, Some(77)), fs.chown(from, None, Some(77))],
        12 => [chown(here, Some(0), None), fs.chown(from, Some(0), None)],
        13 => [
            rustix::fs::setxattr(here, "user.a", b"1", flags).map_err(Into::into),
            fs.set_xattr(from, "user.a", b"1"),
        ],
        _ => [
            fs::File::options().write(true).open(here).and_then(|file| file.write_all_at(b"x", 1)),
            File::options().write(true).open(fs, from).and_then(|file| file.write_all_at(b"x", 1)),
        ],
    }
}

#[test]
fn a_client_may_do_just_what_the_kernel_would_let_it() {
    require!(root);
    let rig = Rig::mounted_with("allow_other");
    let mut refusals = 0;
    for seed in 0..400 {
        let tops = ["kernel", "client"].map(|name| rig.path(format!("{name}{seed}")));
        tops.iter().for_each(|top| plant(top, seed));
        as_nobody(&[77], || {
            let (fs, mut random) =
                (Pmfs::connect(&tops[1]).unwrap(), fastrand::Rng::with_seed(!seed));
            for _ in 0..20 {
                let [from, to] = [(); 2].map(|()| PLACES[random.usize(..PLACES.len())]);
                let verb = random.u8(..15);
                let [kernel, client] = attempt(verb, &tops[0], &fs, from, to);
                let what = format!("seed {seed}, verb {verb}, {from} {to}: {kernel:?}, {client:?}");
                assert_eq!(kernel.is_ok(), client.is_ok(), "{what}");
                refusals +=
                    usize::from(client.is_err_and(|it| it.kind() == ErrorKind::PermissionDenied));
            }
        });
        let [kernel, client] = tops.map(|top| {
            let describe =
                |found: fs::Metadata| (format!("{:o}", found.mode()), found.uid(), found.gid());
            PLACES.map(|place| fs::symlink_metadata(top.join(place)).ok().map(describe))
        });
        assert_eq!(kernel, client, "seed {seed}");
    }
    assert!(refusals > 1000, "{refusals}");
    rig.finish();
}

#[test]
fn the_mounts_options_hold_for_a_client() {
    require!(root);
    let mut rig = Rig::mounted_with("allow_other");
    fs::write(rig.path("file"), noise(1, 8192)).unwrap();
    chmod(rig.path("file"), 0o666);
    chmod(&rig.pool, 0o600);
    as_nobody(&[], || {
        let fs = Pmfs::connect(&rig.root).unwrap();
        let file = File::options().read(true).write(true).open(&fs, "/file").unwrap();
        file.write_all_at(b"mine", 0).unwrap();
        assert_eq!(errno(file.map(0, 4096)), libc::EACCES);
        assert_eq!(errno(file.map_mut(0, 4096)), libc::EACCES);
        assert_eq!(errno(file.borrow_at(0, 4096)), libc::EACCES);
        assert_eq!(errno(fs.create_snapshot("mine")), libc::EPERM);
    });

    rig.stop();
    rig.mount("ro");
    let fs = Pmfs::connect(&rig.root).unwrap();
    assert_eq!(errno(fs.write("/file", b"")), libc::EROFS);
    assert_eq!(errno(fs.transaction(|tx| tx.remove_file("/file"))), libc::EROFS);
    drop(fs);
    rig.finish();

    let rig = Rig::formatted();
    let mount = pmfs_fuse::MountOptions::new()
        .allow_other(false)
        .mount(&rig.embed(Default::default()), &rig.root);
    let refusal = as_nobody(&[], || Pmfs::connect(&rig.root).unwrap_err());
    assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);
    mount.unwrap().unmount().unwrap();
}

#[test]
fn locks_exclude_flock_on_the_mount() {
    require!(fuse);
    let rig = Rig::mounted();
    let (mounted, fs) = (open_rw(rig.path("file")), Pmfs::connect(&rig.root).unwrap());
    let [first, second] = [(); 2].map(|()| fs.open_file("/file").unwrap());
    let is_busy = |outcome| matches!(outcome, Err(TryLockError::WouldBlock));

    first.lock_shared().unwrap();
    second.try_lock_shared().unwrap();
    assert!(is_busy(mounted.try_lock()));
    mounted.try_lock_shared().unwrap();
    drop(second);
    assert!(is_busy(first.try_lock()));
    thread::scope(|scope| {
        let waiter = scope.spawn(|| first.lock());
        thread::sleep(Duration::from_millis(50));
        assert!(!waiter.is_finished());
        mounted.unlock().unwrap();
    });
    let clone = first.try_clone().unwrap();
    drop(first);
    assert!(is_busy(mounted.try_lock_shared()));

    fs.close().unwrap();
    wait_until("the lock goes with its connection", || mounted.try_lock().is_ok());
    drop((clone, mounted));
    rig.finish();
}

#[test]
fn lent_pages_outlast_the_file_and_the_connection() {
    require!(fuse);
    let rig = Rig::mounted();
    let (fs, bytes) = (Pmfs::connect(&rig.root).unwrap(), noise(1, 4 << 20));
    fs.write("/file", &bytes).unwrap();
    let file = File::options().read(true).write(true).open(&fs, "/file").unwrap();
    let mut stores = file.map_mut(0, 8192).unwrap();
    stores.write_persist(10, b"stored").unwrap();
    assert_eq!(errno(file.write_at(b"x", 0)), libc::EBUSY);
    drop(stores);
    assert_eq!(&fs::read(rig.path("file")).unwrap()[10..16], b"stored");
    file.write_all_at(&bytes[..100], 0).unwrap();

    let (map, borrowed) = (file.map(0, 2 << 20).unwrap(), file.borrow_at(3_000_000, 9999).unwrap());
    drop(file);
    fs.remove_file("/file").unwrap();
    fs.close().unwrap();
    let fill = "yes >mnt/filler 2>/dev/null || true; stat -c %s mnt/filler; rm mnt/filler";
    let room = || rig.sh(fill).trim().parse::<u64>().unwrap();
    let while_lent = room();
    assert!(map[..] == bytes[..2 << 20]);
    assert!(borrowed.slices().collect::<Vec<_>>().concat() == bytes[3_000_000..][..9999]);
    drop((map, borrowed));
    wait_until("the pages come back", || room() > while_lent + (1 << 20));
    rig.finish();
}

#[test]
fn a_transaction_that_stalls_is_undone_for_those_who_wait() {
    require!(fuse);
    let rig = Rig::mounted();
    let fs = Pmfs::connect(&rig.root).unwrap();
    fs.write("/file", b"old").unwrap();
    let (go_on, told) = mpsc::channel();
    thread::scope(|scope| {
        let outcome = fs.transaction(|tx| {
            tx.write("/file", b"never")?;
            scope.spawn(|| go_on.send(rig.sh("echo new >>mnt/file; cat mnt/file")));
            assert_eq!(told.recv().unwrap(), "oldnew\n");
            tx.create_dir("/dir")
        });
        assert_eq!(errno(outcome), libc::ETIMEDOUT);
    });
    fs.transaction(|tx| tx.create_dir("/dir")).unwrap();
    drop(fs);
    rig.finish();
}

#[test]
fn a_second_process_is_kept_out_of_a_database() {
    require!(fuse);
    require!(rig::has_program("sqlite3"), "the sqlite3 program");
    let rig = Rig::mounted();
    let [first, second] =
        [(); 2].map(|()| Vfs::register(&Pmfs::connect(&rig.root).unwrap()).unwrap());
    let add_row = |vfs: &Vfs| {
        let db = vfs.open("/a.db")?;
        db.busy_timeout(Duration::ZERO)?;
        db.execute_batch("CREATE TABLE IF NOT EXISTS t (x); INSERT INTO t VALUES (1)").map(|()| db)
    };
    let count = || rig.sh("sqlite3 mnt/a.db 'SELECT count(*) FROM t' 2>&1 || true");
    let db = add_row(&first).unwrap();
    assert!(add_row(&second).unwrap_err().to_string().contains("locked"));
    assert!(count().contains("locked"));
    drop(db);
    drop(add_row(&second).unwrap());
    assert_eq!(count(), "2\n");
}

#[test]
fn a_client_of_a_dead_server_gets_an_error() {
    require!(fuse);
    let mut rig = Rig::mounted();
    let fs = Pmfs::connect(&rig.root).unwrap();
    fs.write("/file", b"kept").unwrap();
    rig.kill();
    assert_eq!(errno(fs.read("/file")), libc::ENOTCONN);
    drop(fs);
    rig.mount("defaults");
    assert_eq!(Pmfs::connect(&rig.root).unwrap().read("/file").unwrap(), b"kept");
    rig.finish();
}

#[test]
#[allow(unsafe_code)]
fn a_connection_survives_fork() {
    require!(fuse);
    let rig = Rig::mounted();
    let fs = Pmfs::connect(&rig.root).unwrap();
    let file = fs.create_unnamed("/").unwrap();
    let write = |at| (0..2000).try_for_each(|round| file.write_all_at(&[round as u8; 4], at));
    // SAFETY: the child uses only the connection and the allocator, which both allow for it.
    let status = unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            let outcome = write(4).and_then(|()| fs.write("/child", b"here"));
            drop(file);
            libc::_exit(outcome.is_err().into());
        }
        write(0).unwrap();
        libc::waitpid(child, &mut status, 0);
        status
    };
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, 0).unwrap();
    assert_eq!(
        (status, bytes, fs.read("/child").unwrap()),
        (0, [1999u32 as u8; 8], b"here".into())
    );
    drop((file, fs));
    rig.finish();
}

#[test]
fn a_file_that_was_locked_or_cut_gives_its_space_back_when_it_is_removed() {
    require!(fuse);
    let rig = Rig::mounted();
    let (mounted, fs) = (open_rw(rig.path("file")), Pmfs::connect(&rig.root).unwrap());
    let free = || rustix::fs::statvfs(&rig.root).unwrap().f_bfree;
    let at_first = free();
    mounted.write_all_at(&noise(1, 8 << 20), 0).unwrap();
    let file = File::options().write(true).open(&fs, "/file").unwrap();
    file.lock().unwrap();
    file.set_len(7 << 20).unwrap();
    drop((file, mounted));
    fs::remove_file(rig.path("file")).unwrap();
    wait_until("the space is back", || free() + 256 > at_first);
    drop(fs);
    rig.finish();
}
