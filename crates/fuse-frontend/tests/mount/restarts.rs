//! What goes on when the server is replaced, whether it was asked to hand over or was killed.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use nix::mount::MsFlags;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pmfs::Pmfs;
use pmfs::sqlite::Vfs;
use pmfs_core::OpenOptions;
use pmfs_fuse::control::Control;

use crate::rig::{self, DAEMON, Rig, chmod, errno, noise, open_rw, wait_until};

const MIB: usize = 1 << 20;

/// Runs a test once for each way to replace the server that the kernel allows.
fn each_way(options: &str, test: impl Fn(&Rig, &dyn Fn())) {
    let ways: [fn(&Rig); 2] = [Rig::restart, Rig::kill_server];
    for way in &ways[..if rig::linux_is_at_least(6, 9) { 2 } else { 1 }] {
        let rig = Rig::mounted_with(options);
        // The second successor gets only what the first has passed on.
        test(&rig, &|| (0..2).for_each(|_| way(&rig)));
        rig.finish();
    }
}

fn free_bytes(rig: &Rig) -> usize {
    rustix::fs::statvfs(&rig.root).unwrap().f_bfree as usize * 4096
}

fn read_all(file: &impl FileExt, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

#[test]
fn the_server_changes_and_is_counted() {
    require!(fuse);
    each_way("defaults", |rig, replace| {
        let before = rig.server();
        replace();
        let after = rig.server();
        assert_eq!((before.restarts, after.restarts), (0, 2));
        assert!(after.pid != before.pid && after.pid as i32 != rig.daemon_pid().as_raw());
        wait_until("the first is reaped", || !fs::exists(format!("/proc/{}", before.pid)).unwrap());
    });
}

#[test]
fn a_file_without_a_name_lasts_until_its_last_user_has_let_go() {
    require!(fuse);
    each_way("defaults", |rig, replace| {
        let (fs, at_first) = (Pmfs::connect(&rig.root).unwrap(), free_bytes(rig));
        let (mounted, connected) = (open_rw(rig.path("a")), fs.create_unnamed("/").unwrap());
        mounted.write_all_at(&noise(1, 4 * MIB), 0).unwrap();
        connected.write_all_at(&noise(2, 4 * MIB), 0).unwrap();
        fs::remove_file(rig.path("a")).unwrap();
        replace();

        // This would take their numbers and their pages, had they been freed.
        fs::write(rig.path("new"), noise(3, 20 * MIB)).unwrap();
        rustix::fs::fadvise(&mounted, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        assert!(read_all(&mounted, 4 * MIB) == noise(1, 4 * MIB));
        assert!(read_all(&connected, 4 * MIB) == noise(2, 4 * MIB));
        fs::remove_file(rig.path("new")).unwrap();
        drop((mounted, connected));
        wait_until("the space is back", || free_bytes(rig) + MIB > at_first);
    });
}

#[test]
#[allow(unsafe_code)]
fn stores_through_a_shared_mapping_reach_a_later_snapshot() {
    require!(root);
    each_way("defaults", |rig, replace| {
        let file = open_rw(rig.path("file"));
        file.set_len(MIB as u64).unwrap();
        // SAFETY: nothing else changes the file.
        let mut map = unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap();
        map[..MIB / 2].copy_from_slice(&noise(1, MIB)[..MIB / 2]);
        replace();
        map[MIB / 2..].copy_from_slice(&noise(1, MIB)[MIB / 2..]);
        rig.control().create_snapshot(b"now").unwrap();
        assert!(fs::read(rig.path(".snapshots/now/file")).unwrap() == noise(1, MIB));
    });
}

#[test]
fn a_bind_mount_and_a_working_directory_go_on() {
    require!(root);
    each_way("defaults", |rig, replace| {
        rig.sh("mkdir -p mnt/a/b mnt/below bound; mount --bind mnt/a bound");
        rig.sh("mount -t tmpfs none mnt/below; echo on top >mnt/below/file");
        let dir = File::open(rig.path("a/b")).unwrap();
        replace();
        let seen =
            rig.sh("echo in >bound/file; cat mnt/a/file mnt/below/file; umount bound mnt/below");
        assert_eq!(seen, "in\non top\n");
        let link = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&dir));
        assert_eq!(fs::read_link(link).unwrap(), rig.path("a/b"));
    });
}

#[test]
fn what_the_kernel_cached_from_the_old_server_still_follows_other_routes() {
    require!(fuse);
    each_way("defaults", |rig, replace| {
        let fs = Pmfs::connect(&rig.root).unwrap();
        rig.sh("cd mnt; mkdir d; echo old >d/open; echo old >d/closed; echo old >d/gone");
        let open = File::open(rig.path("d/open")).unwrap();
        let look = "cd mnt/d; ls; cat open closed; cat gone new 2>/dev/null || true";
        assert_eq!(rig.sh(look), "closed\ngone\nopen\nold\nold\nold\n");
        replace();

        fs.write("/d/open", b"longer\n").unwrap();
        fs.write("/d/closed", b"so is this\n").unwrap();
        fs.rename("/d/gone", "/d/new").unwrap();
        assert_eq!(read_all(&open, 7), b"longer\n");
        assert_eq!(rig.sh(look), "closed\nnew\nopen\nlonger\nso is this\nold\n");
        assert_eq!(errno(fs::metadata(rig.path("d/gone"))), libc::ENOENT);
    });
}

#[test]
fn locks_hold_and_a_waiter_gets_its_turn() {
    require!(fuse);
    each_way("defaults", |rig, replace| {
        let [holder, waiter] = [(); 2].map(|()| Pmfs::connect(&rig.root).unwrap());
        let (on_mount, other) = (open_rw(rig.path("a")), open_rw(rig.path("b")));
        on_mount.lock().unwrap();
        let held = holder.open_file("/b").unwrap();
        held.lock().unwrap();
        thread::scope(|scope| {
            let waiting = scope.spawn(|| waiter.open_file("/b")?.lock());
            thread::sleep(Duration::from_millis(20));
            replace();
            let refused = [holder.open_file("/a").unwrap().try_lock(), other.try_lock()];
            assert!(refused.iter().all(|it| matches!(it, Err(TryLockError::WouldBlock))));
            assert!(!waiting.is_finished());
            held.unlock().unwrap();
            waiting.join().unwrap().unwrap();
        });
        other.try_lock().unwrap();
    });
}

#[test]
fn a_database_stays_claimed_until_its_client_has_gone() {
    require!(fuse);
    require!(rig::has_program("sqlite3"), "the sqlite3 program");
    each_way("defaults", |rig, replace| {
        let vfs = Vfs::register(&Pmfs::connect(&rig.root).unwrap()).unwrap();
        let db = vfs.open("/a.db").unwrap();
        db.execute_batch("CREATE TABLE t (x); INSERT INTO t VALUES (1)").unwrap();
        replace();
        db.execute_batch("INSERT INTO t VALUES (2)").unwrap();
        let count = || rig.sh("sqlite3 mnt/a.db 'SELECT count(*) FROM t' 2>&1 || true");
        assert!(count().contains("locked"));
        drop(db);
        assert_eq!(count(), "2\n");
    });
}

#[test]
fn what_a_client_holds_comes_back_when_it_hangs_up_on_the_successor() {
    require!(fuse);
    each_way("defaults", |rig, replace| {
        let (fs, on_mount) = (Pmfs::connect(&rig.root).unwrap(), open_rw(rig.path("file")));
        let file = fs.open_file("/file").unwrap();
        file.lock().unwrap();
        replace();
        fs.close().unwrap();
        wait_until("the lock is free", || on_mount.try_lock().is_ok());
    });
}

#[test]
fn a_client_keeps_its_root_and_its_rights() {
    require!(root);
    each_way("defaults", |rig, replace| {
        rig.sh("cd mnt; mkdir -m 777 jail; echo root >jail/secret; chmod 600 jail/secret");
        let fs = rig::as_nobody(&[], || Pmfs::connect(rig.path("jail")).unwrap());
        replace();
        assert_eq!(errno(fs.read("/secret")), libc::EACCES);
        fs.write("/../mine", b"").unwrap();
        assert_eq!(fs::metadata(rig.path("jail/mine")).unwrap().uid(), rig::NOBODY);
    });
}

#[test]
fn a_clients_maps_stay_its_own() {
    require!(fuse);
    each_way("defaults", |rig, replace| {
        let fs = Pmfs::connect(&rig.root).unwrap();
        fs.write("/frozen", noise(1, MIB)).unwrap();
        fs.write("/stored", noise(2, MIB)).unwrap();
        let frozen = fs.open_file("/frozen").unwrap().map(0, MIB as u64).unwrap();
        let stored = pmfs::File::options().read(true).write(true).open(&fs, "/stored").unwrap();
        let mut map = stored.map_mut(0, MIB as u64).unwrap();
        fs.remove_file("/frozen").unwrap();
        replace();

        fs.write("/filler", noise(3, 40 * MIB)).unwrap();
        assert_eq!(errno(stored.write_all_at(b"x", 0)), libc::EBUSY);
        map.copy_from_slice(&noise(4, MIB));
        drop(map);
        assert!(*frozen == noise(1, MIB) && fs.read("/stored").unwrap() == noise(4, MIB));
        wait_until("the mount shows it", || fs::read(rig.path("stored")).unwrap() == noise(4, MIB));
    });
}

#[test]
fn an_open_transaction_goes_on() {
    require!(fuse);
    each_way("defaults", |rig, replace| {
        let fs = Pmfs::connect(&rig.root).unwrap();
        fs.write("/log", b"one ").unwrap();
        fs.transaction(|tx| {
            tx.write("/copy", tx.read("/log")?)?;
            tx.append("/log", b"two ")?;
            assert_eq!((tx.metadata("/log")?.len(), tx.metadata("/copy")?.len()), (8, 4));
            assert_eq!(tx.list_dir("/")?.len(), 2);
            replace();
            tx.append("/log", b"three")
        })
        .unwrap();
        assert_eq!(rig.sh("cat mnt/copy mnt/log"), "one one two three");
    });
}

#[test]
fn a_transaction_is_undone_if_what_it_read_has_changed_meanwhile() {
    require!(fuse);
    each_way("defaults", |rig, replace| {
        let fs = Pmfs::connect(&rig.root).unwrap();
        let double = |tx: &pmfs::Transaction<'_>, meanwhile: Option<&str>| {
            tx.write("/doubled", tx.read("/count")?.repeat(2))?;
            if let Some(count) = meanwhile {
                replace();
                fs::write(rig.path("count"), count)?;
            }
            io::Result::Ok(())
        };
        fs.write("/count", b"1").unwrap();
        assert_eq!(errno(fs.transaction(|tx| double(tx, Some("2")))), libc::ECONNRESET);
        assert!(!fs.exists("/doubled").unwrap());

        let mut meanwhile = Some("3");
        fs.transact(|tx| double(tx, meanwhile.take())).unwrap();
        assert_eq!(fs.read("/doubled").unwrap(), b"33");
    });
}

#[test]
fn a_read_only_mount_stays_so() {
    require!(root);
    each_way("ro", |rig, replace| {
        let before = rig.sh("cksum pool");
        replace();
        assert!(rig.control().info().unwrap().read_only);
        assert_eq!(rig.sh("ls mnt; cksum pool"), before);
        assert!(pmfs_core::Pool::open(&rig.devices(), &OpenOptions::default()).is_err());
    });
    each_way("defaults", |rig, replace| {
        rig.sh("$DAEMON pool mnt -o remount,ro");
        replace();
        assert!(rig.control().info().unwrap().read_only);
        rig.sh("$DAEMON pool mnt -o remount,rw; touch mnt/file");
    });
}

#[test]
fn a_planned_restart_loses_nothing_of_the_write_buffer() {
    require!(fuse);
    let mut rig = Rig::mounted_with("buffer=4M");
    let mut file = File::create(rig.path("file")).unwrap();
    file.write_all(b"never synced").unwrap();
    rig.restart();
    file.sync_all().unwrap();
    rig.kill();
    rig.mount("defaults");
    assert_eq!(fs::read(rig.path("file")).unwrap(), b"never synced");
}

/// A copy of the daemon, which a test can replace.
struct Installed {
    path: PathBuf,
    _dir: tempfile::TempDir,
}

impl Installed {
    fn new() -> Self {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let installed = Self { path: dir.path().join("pmfs-fuse"), _dir: dir };
        installed.replace(&format!("cp '{DAEMON}' \"$0\""));
        installed
    }

    /// Another process writes it: a descriptor here could leak into a child, and keep it from running.
    fn replace(&self, script: &str) {
        _ = fs::remove_file(&self.path);
        let mut shell = std::process::Command::new("sh");
        assert!(shell.args(["-ec", script]).arg(&self.path).status().unwrap().success());
        _ = fs::exists(&self.path).unwrap().then(|| chmod(&self.path, 0o755));
    }

    fn is_run_by(&self, pid: Pid) -> bool {
        let number = |path: &Path| fs::metadata(path).map(|found| found.ino()).ok();
        number(format!("/proc/{pid}/exe").as_ref()) == number(&self.path)
    }
}

#[test]
fn a_restart_brings_the_installed_program_and_a_crash_does_not() {
    require!(fuse);
    require!(rig::linux_is_at_least(6, 9), "Linux 6.9");
    let (mut rig, installed) = (Rig::formatted(), Installed::new());
    rig.mount_by(&installed.path, "defaults");
    for _ in 0..2 {
        installed.replace(&format!("cp '{DAEMON}' \"$0\""));
        rig.kill_server();
        assert!(!installed.is_run_by(rig.server_pid()));
        rig.restart();
        assert!(installed.is_run_by(rig.server_pid()));
    }
    rig.finish();
}

#[test]
fn the_old_server_carries_on_if_its_successor_cannot_start() {
    require!(fuse);
    let (mut rig, installed) = (Rig::formatted(), Installed::new());
    rig.mount_by(&installed.path, "defaults");
    let (fs, server) = (Pmfs::connect(&rig.root).unwrap(), rig.server_pid());
    let script = |body: &str| format!("printf '#!/bin/sh\\n%s\\n' \"{body}\" >\"$0\"");
    for (install, cause) in [
        ("true".into(), "No such file"),
        (script("exit 2"), "ended without a word"),
        (script(&format!("exec '{DAEMON}' --successor=0.0.0")), "the mount's has 0.0.0"),
    ] {
        installed.replace(&install);
        let message = rig.control().restart().unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("pmfs-fuse"), "{message}");
        fs.write("/file", cause).unwrap();
        assert_eq!((rig.sh("cat mnt/file").as_str(), rig.server_pid()), (cause, server));
    }

    installed.replace(&format!("cp '{DAEMON}' \"$0\""));
    rig.sh("mv pool elsewhere");
    assert!(rig.control().restart().unwrap_err().to_string().contains("pool has been moved"));
    rig.sh("mv elsewhere pool");
    assert_eq!(rig.control().restart().unwrap().restarts, 1);
    drop(fs);
    rig.finish();
}

#[test]
fn the_old_program_comes_back_if_its_successor_fails_after_the_hand_over() {
    require!(fuse);
    let (mut rig, installed) = (Rig::formatted(), Installed::new());
    rig.mount_by(&installed.path, "defaults");
    let (fs, file) = (Pmfs::connect(&rig.root).unwrap(), open_rw(rig.path("file")));
    file.write_all_at(b"no name", 0).unwrap();
    fs.remove_file("/file").unwrap();
    // It needs few descriptors to say that it is ready, and then runs out: each time a step later.
    for files in 8.. {
        let body = format!("ulimit -n {files}; exec '{DAEMON}' \\\"\\$@\\\"");
        installed.replace(&format!("printf '#!/bin/sh\\n%s\\n' \"{body}\" >\"$0\""));
        let outcome = rig.control().restart();
        installed.replace(&format!("cp '{DAEMON}' \"$0\""));
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        assert_eq!(read_all(&file, 7), b"no name", "with {files} descriptors");
        if outcome.is_ok() {
            assert!(files > 12);
            break;
        }
        assert!(!fs.exists("/file").unwrap());
    }
    rig.restart();
    assert!(!fs.exists("/file").unwrap());
    drop((fs, file));
    rig.finish();
}

#[test]
fn a_restart_is_refused_to_other_users_during_a_scrub_and_on_an_embedded_mount() {
    require!(root);
    let mut rig = Rig::mounted();
    assert_eq!(errno(rig::as_nobody(&[], || rig.control().restart())), libc::EPERM);

    fs::write(rig.path("file"), noise(1, 8 * MIB)).unwrap();
    let mut refusal = None;
    wait_until("a scrub is caught at work", || {
        let mut ask = |_, _| refusal.insert(errno(rig.control().restart())) == &0;
        _ = rig.control().scrub(&mut ask);
        refusal.is_some()
    });
    assert_eq!((refusal, rig.server().restarts), (Some(libc::EBUSY), 0));

    rig.stop();
    let _mount = pmfs_fuse::mount(&rig.embed(OpenOptions::default()), &rig.root).unwrap();
    assert_eq!(errno(rig.control().restart()), libc::EOPNOTSUPP);
    assert_eq!(rig.server().pid, std::process::id());
}

#[test]
fn a_mount_in_the_background_is_restarted_although_its_path_has_gone() {
    require!(root);
    let rig = Rig::formatted();
    rig.sh("$DAEMON pool mnt; mkdir bound");
    let bound = rig.dir.path().join("bound");
    nix::mount::mount(Some(&rig.root), &bound, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .unwrap();
    rig.sh("umount -l mnt");
    let restarted = Control::open(&bound).unwrap().restart();
    rig.sh("echo kept >bound/file; umount -l bound");
    assert_eq!(restarted.unwrap().restarts, 1);
    assert_eq!(rig.embed(OpenOptions::default()).read("/file").unwrap(), b"kept\n");
}

#[test]
fn an_ordinary_users_mount_is_restarted_too() {
    require!(root);
    require!(rig::linux_is_at_least(6, 9), "Linux 6.9");
    require!(rig::as_nobody(&[], rig::can_open_fuse), "a /dev/fuse that ordinary users may open");
    let rig = Rig::empty();
    rig.sh("cp $DAEMON pmfs-fuse; chown nobody . mnt");
    let as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    rig.sh(&format!("{as_nobody} ./pmfs-fuse pool mnt --create 64M"));
    rig::as_nobody(&[], || {
        let mut file = File::create(rig.path("file")).unwrap();
        for way in [Rig::kill_server, Rig::restart, Rig::kill_server] {
            way(&rig);
            file.write_all(b"x").unwrap();
        }
    });
    rig.sh(&format!("{as_nobody} fusermount3 -uz mnt"));
    assert_eq!(rig.embed(OpenOptions::default()).read("/file").unwrap(), b"xxx");
}

#[test]
fn ending_the_keeper_ends_a_later_server_too() {
    require!(fuse);
    let mut rig = Rig::mounted();
    rig.restart();
    let server = rig.server_pid();
    kill(rig.daemon_pid(), Signal::SIGHUP).unwrap();
    rig.expect_clean_exit();
    assert!(kill(server, None).is_err());
    assert!(!rig.embed(OpenOptions::default()).core().info().recovered);

    rig.mount("defaults");
    rig.restart();
    rig.kill();
    assert!([libc::ENOTCONN, libc::ECONNABORTED].contains(&errno(rustix::fs::statvfs(&rig.root))));
}
