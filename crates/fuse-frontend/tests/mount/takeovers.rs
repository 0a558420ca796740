//! Work that is under way when the server is killed takes effect exactly once.
//!
//! `PMFS_TEST_KILLS` sets how many servers each of the random tests gets through.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pmfs::Pmfs;
use rustix::fs::{CWD, FallocateFlags, RenameFlags, XattrFlags};

use crate::rig::{self, Rig, errno, noise, open_rw, wait_until};

/// So that many a kill comes between a commit and its answer.
const SLOW_MEDIUM: &str = "emulate=800:2M";

macro_rules! require_resend {
    () => {
        require!(fuse);
        require!(rig::linux_is_at_least(6, 9), "Linux 6.9");
    };
}

/// Runs `work` on each of `threads`, while servers are killed and now and then restarted. It gets
/// its thread's number, and a function that tells whether to go on.
fn through_kills(rig: &Rig, threads: u64, work: impl Fn(u64, &dyn Fn() -> bool) + Sync) {
    let kills = std::env::var("PMFS_TEST_KILLS").map_or(40, |kills| kills.parse().unwrap());
    let (is_over, mut random) = (AtomicBool::new(false), Rng::with_seed(threads));
    thread::scope(|scope| {
        let (work, goes_on) = (&work, || !is_over.load(SeqCst));
        let workers: Vec<_> =
            (0..threads).map(|n| scope.spawn(move || work(n, &goes_on))).collect();
        let killer = scope.spawn(move || {
            for round in (0..kills).take_while(|_| !workers.iter().any(|it| it.is_finished())) {
                // The keeper would give up if no server lasted.
                let pause = if round % 10 == 9 { 150_000 } else { random.u64(..30_000) };
                thread::sleep(Duration::from_micros(pause));
                if round % 4 == 3 { rig.restart() } else { rig.kill_server() }
            }
        });
        let killed = killer.join();
        is_over.store(true, SeqCst);
        killed.unwrap();
    });
    assert_eq!(rig.server().restarts, kills);
}

/// A directory on the mount, and one on tmpfs that is its model.
fn twin_directories(rig: &Rig, name: u64) -> [PathBuf; 2] {
    let dirs = [&rig.root, rig.dir.path()].map(|parent| parent.join(name.to_string()));
    dirs.iter().for_each(|dir| fs::create_dir(dir).unwrap());
    dirs
}

/// None of these comes to the same if it is made twice.
#[derive(Debug)]
enum Step {
    Append(Vec<u8>),
    CreateNew,
    MakeDir,
    Symlink,
    Link(String),
    Rename(String),
    Exchange(String),
    Unlink,
    RemoveDir,
    AddXattr,
    RemoveXattr,
    Read,
}

impl Step {
    fn any(random: &mut Rng) -> (String, Step) {
        let [name, other] = [(); 2].map(|()| random.u8(..8).to_string());
        let step = match random.u8(..18) {
            0..4 => Step::Append(noise(random.u64(..), random.usize(1..3000))),
            4..6 => Step::CreateNew,
            6 => Step::MakeDir,
            7 => Step::Symlink,
            8 => Step::Link(other),
            9 => Step::Rename(other),
            10..12 => Step::Exchange(other),
            12 => Step::Unlink,
            13 => Step::RemoveDir,
            14 => Step::AddXattr,
            15 => Step::RemoveXattr,
            _ => Step::Read,
        };
        (name, step)
    }

    fn by_kernel(&self, dir: &Path, name: &str) -> io::Result<Vec<u8>> {
        let path = &dir.join(name);
        match self {
            Step::Append(bytes) => return append(File::options().append(true).open(path)?, bytes),
            Step::Read => return fs::read(path),
            Step::CreateNew => File::create_new(path).map(drop),
            Step::MakeDir => fs::create_dir(path),
            Step::Symlink => std::os::unix::fs::symlink("0", path),
            Step::Link(to) => fs::hard_link(path, dir.join(to)),
            Step::Rename(to) => fs::rename(path, dir.join(to)),
            Step::Exchange(with) => Ok(rustix::fs::renameat_with(
                CWD,
                path,
                CWD,
                dir.join(with),
                RenameFlags::EXCHANGE,
            )?),
            Step::Unlink => fs::remove_file(path),
            Step::RemoveDir => fs::remove_dir(path),
            Step::AddXattr => Ok(rustix::fs::setxattr(path, "user.a", b"1", XattrFlags::CREATE)?),
            Step::RemoveXattr => Ok(rustix::fs::removexattr(path, "user.a")?),
        }
        .map(|()| Vec::new())
    }

    fn by_library(&self, fs: &Pmfs, name: &str) -> io::Result<Vec<u8>> {
        let mut options = pmfs::File::options();
        match self {
            Step::Append(bytes) => return append(options.append(true).open(fs, name)?, bytes),
            Step::Read => return fs.read(name),
            Step::CreateNew => options.write(true).create_new(true).open(fs, name).map(drop),
            Step::MakeDir => fs.create_dir(name),
            Step::Symlink => fs.symlink("0", name),
            Step::Link(to) => fs.hard_link(name, to),
            Step::Rename(to) => fs.rename(name, to),
            Step::Exchange(with) => fs.exchange(name, with),
            Step::Unlink => fs.remove_file(name),
            Step::RemoveDir => fs.remove_dir(name),
            Step::AddXattr => fs.set_xattr_with(name, "user.a", b"1", pmfs::XattrMode::Create),
            Step::RemoveXattr => fs.remove_xattr(name, "user.a"),
        }
        .map(|()| Vec::new())
    }
}

/// Returns the position after it.
fn append(mut file: impl Write + Seek, bytes: &[u8]) -> io::Result<Vec<u8>> {
    file.write_all(bytes)?;
    Ok(file.stream_position()?.to_string().into())
}

/// Its kind; and for a file, its links and its bytes.
type Entry = (u32, Option<(u64, Vec<u8>)>);

fn contents(dir: &Path) -> BTreeMap<PathBuf, Entry> {
    let describe = |entry: fs::DirEntry| {
        let found = entry.metadata().unwrap();
        let file = found.is_file().then(|| (found.nlink(), fs::read(entry.path()).unwrap()));
        (entry.file_name().into(), (found.mode() & libc::S_IFMT, file))
    };
    fs::read_dir(dir).unwrap().map(Result::unwrap).map(describe).collect()
}

#[test]
fn renames_appends_and_links_agree_with_tmpfs_by_either_route() {
    require_resend!();
    compare_names(Rig::mounted_with(SLOW_MEDIUM));
}

/// There a commit reaches the medium before DRAM.
#[test]
fn so_they_do_in_a_pool_on_a_disk() {
    require_resend!();
    let (mut rig, disk) =
        (Rig::empty(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    rig.pool = disk.path().join("pool");
    rig.mount("create=64M");
    compare_names(rig);
}

fn compare_names(rig: Rig) {
    // One thread has only the mount, one only a connection, and one takes turns.
    through_kills(&rig, 3, |thread, goes_on| {
        let ([dir, model], mut random) = (twin_directories(&rig, thread), Rng::with_seed(thread));
        let fs = Pmfs::connect(&dir).unwrap();
        while goes_on() {
            let (name, step) = Step::any(&mut random);
            let is_connected = thread == 1 || thread == 2 && random.bool();
            let outcome = if is_connected {
                step.by_library(&fs, &name)
            } else {
                step.by_kernel(&dir, &name)
            };
            let [outcome, expected] = [outcome, step.by_kernel(&model, &name)]
                .map(|outcome| outcome.map_err(|error| error.raw_os_error()));
            let errors = [&outcome, &expected].map(|it| it.as_ref().map(Vec::len));
            assert!(
                outcome == expected,
                "{errors:?}, connected: {is_connected}, {name}: {step:.0?}"
            );
        }
        assert!(contents(&dir) == contents(&model));
    });
    rig.finish();
}

/// One of fsx's operations. Returns what it has read.
#[allow(unsafe_code)]
fn exercise(file: &File, seed: u64) -> Vec<u8> {
    let mut random = Rng::with_seed(seed);
    let longest = [100, 10_000, 300_000][random.usize(..3)];
    let (offset, len) = (random.u64(..1 << 20), random.usize(1..longest));
    let size = file.metadata().unwrap().len();
    let within = offset.min(size) as usize..(offset + len as u64).min(size) as usize;
    // SAFETY: only this thread changes the file, and not while it is mapped.
    let map = || unsafe { memmap2::MmapMut::map_mut(file) }.unwrap();
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    match random.u8(..10) {
        0..3 => file.write_all_at(&noise(seed, len), offset).unwrap(),
        3 => file.set_len(offset).unwrap(),
        4 => rustix::fs::fallocate(file, punch, offset, len as u64).unwrap(),
        5 => map()[within.clone()].copy_from_slice(&noise(seed, within.len())),
        6 => return map()[within].to_vec(),
        7 => rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).unwrap(),
        _ => {
            let mut bytes = vec![0; within.len()];
            file.read_exact_at(&mut bytes, offset).unwrap();
            return bytes;
        }
    }
    size.to_string().into()
}

#[test]
fn writes_cuts_holes_and_maps_agree_with_tmpfs() {
    require_resend!();
    let mut rig = Rig::mounted();
    through_kills(&rig, 2, |thread, goes_on| {
        let [file, model] = twin_directories(&rig, thread).map(|dir| open_rw(dir.join("file")));
        for seed in (thread << 32..).take_while(|_| goes_on()) {
            assert!(exercise(&file, seed) == exercise(&model, seed), "seed {seed}");
        }
    });
    rig.remount();
    rig.sh("cmp 0/file mnt/0/file; cmp 1/file mnt/1/file");
    rig.finish();
}

#[test]
fn transactions_of_several_clients_happen_once_each() {
    require_resend!();
    let rig = Rig::mounted_with(SLOW_MEDIUM);
    fs::write(rig.path("count"), "0").unwrap();
    let count = |tx: &pmfs::Transaction<'_>, thread: u64| {
        let count: u64 = tx.read_to_string("/count")?.parse().unwrap();
        tx.append(format!("/{thread}"), b"x")?;
        tx.write("/count", (count + 1).to_string())
    };
    through_kills(&rig, 2, |thread, goes_on| {
        let (fs, mut made) = (Pmfs::connect(&rig.root).unwrap(), 0);
        fs.write(format!("/{thread}"), b"").unwrap();
        while goes_on() {
            match thread {
                0 => fs.transaction(|tx| count(tx, thread)).unwrap(),
                _ => fs.transact(|tx| count(tx, thread)).unwrap(),
            }
            made += 1;
        }
        assert_eq!(fs.metadata(format!("/{thread}")).unwrap().len(), made);
    });
    assert_eq!(rig.sh("cat mnt/0 mnt/1 | wc -c").trim(), rig.sh("cat mnt/count"));
    rig.finish();
}

#[test]
fn files_that_clients_open_close_and_lock_are_counted_once() {
    require_resend!();
    let rig = Rig::mounted();
    through_kills(&rig, 2, |thread, goes_on| {
        let (fs, name) = (Pmfs::connect(&rig.root).unwrap(), thread.to_string());
        let kept = fs.create_file(&name).unwrap();
        while goes_on() {
            let file = pmfs::File::options().read(true).write(true).open(&fs, &name).unwrap();
            if thread == 0 {
                file.try_lock().unwrap();
            }
            drop(kept.try_clone().unwrap());
        }
        // One close too many would have ended it, and one open too many would keep it.
        fs.remove_file(&name).unwrap();
        let handle = kept.metadata().unwrap().handle();
        drop(kept);
        let reopen = || pmfs::File::options().read(true).open_handle(&fs, handle);
        if thread == 1 && nix::unistd::geteuid().is_root() {
            assert_eq!(errno(reopen()), libc::ESTALE);
        }
    });
    rig.finish();
}

#[test]
fn a_preloaded_program_appends_each_record_once() {
    require_resend!();
    require!(!pmfs_link::LIBRARY.is_empty(), "the preloaded library");
    let library = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(&library, pmfs_link::LIBRARY).unwrap();
    let rig = Rig::mounted_with(SLOW_MEDIUM);
    through_kills(&rig, 1, |_, goes_on| {
        let mut command = Command::new("dd");
        command.args(["bs=8", "oflag=append", "conv=notrunc", "status=none", "of=mnt/log"]);
        command.current_dir(&rig.dir).env("LD_PRELOAD", library.path()).stdin(Stdio::piped());
        let (mut dd, mut sent) = (command.spawn().unwrap(), Vec::new());
        let maps = format!("/proc/{}/maps", dd.id());
        let has_channel = || fs::read_to_string(&maps).unwrap().contains("pmfs-channel");
        let mut send_some = || {
            let records: Vec<_> = (sent.len()..).take(512).flat_map(usize::to_le_bytes).collect();
            dd.stdin.as_ref().unwrap().write_all(&records).unwrap();
            sent.extend(records);
        };
        while goes_on() {
            send_some();
        }
        wait_until("it is back on the fast way", || {
            send_some();
            has_channel()
        });
        assert!(dd.wait().unwrap().success());
        assert!(fs::read(rig.path("log")).unwrap() == sent);
    });
    rig.finish();
}

#[test]
fn a_buffered_append_is_not_doubled_and_its_loss_is_reported() {
    require_resend!();
    let rig = Rig::mounted_with("buffer=64K");
    through_kills(&rig, 2, |thread, goes_on| {
        let path = rig.path(thread.to_string());
        let mut log = File::options().append(true).create(true).open(&path).unwrap();
        let mut promised = Vec::new();
        for batch in (0..u64::MAX).step_by(50).take_while(|_| goes_on()) {
            (batch..batch + 50).for_each(|record| log.write_all(&record.to_le_bytes()).unwrap());
            match log.sync_all() {
                Ok(()) => promised.extend(batch..batch + 50),
                Err(error) => assert_eq!(error.raw_os_error(), Some(libc::EIO)),
            }
        }
        let bytes = fs::read(path).unwrap();
        let records: Vec<_> =
            bytes.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).collect();
        assert!(records.is_sorted_by(|a, b| a < b));
        assert!(promised.iter().all(|record| records.binary_search(record).is_ok()));
    });
    rig.finish();
}

#[test]
fn only_a_file_that_lost_buffered_writes_fails_its_next_fsync() {
    require_resend!();
    let rig = Rig::mounted_with("buffer=4M");
    let fs = Pmfs::connect(&rig.root).unwrap();
    let [synced, lost] = ["synced", "lost"].map(|name| open_rw(rig.path(name)));
    let connected = fs.create_file("/connected").unwrap();
    synced.write_all_at(b"kept", 0).and_then(|()| synced.sync_all()).unwrap();
    lost.write_all_at(b"gone", 0).unwrap();
    connected.write_all_at(b"gone", 0).unwrap();
    rig.kill_server();
    // The loss is not forgotten on the way.
    rig.restart();

    synced.sync_all().unwrap();
    assert_eq!([errno(lost.sync_all()), errno(connected.sync_all())], [libc::EIO; 2]);
    lost.sync_all().and(connected.sync_all()).unwrap();
    assert_eq!(rig.sh("cd mnt; cat synced lost connected"), "kept");
    drop((fs, connected, synced, lost));
    rig.finish();
}

fn clients_waiting_in_kernel(server: Pid) -> usize {
    let tasks = fs::read_dir(format!("/proc/{server}/task")).unwrap();
    let states = tasks.flat_map(|task| fs::read_to_string(task?.path().join("stat")));
    states.filter(|stat| stat.contains("(pmfs-client) D")).count()
}

/// Sends a signal to a server with one thread for requests, while two notifications wait for
/// requests: one for a directory's lock, and one for a page. Returns the outcomes of all four.
fn kill_during_notifications(rig: &Rig, signal: Signal) -> [io::Result<()>; 4] {
    let ([holder, changer], server) =
        ([(); 2].map(|()| Pmfs::connect(&rig.root).unwrap()), rig.server_pid());
    rig.sh("cd mnt; mkdir d; touch d/held; test ! -e d/new; echo old >file");
    let file = File::open(rig.path("file")).unwrap();
    file.read_exact_at(&mut [0], 0).unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    file.metadata().unwrap();
    thread::scope(|scope| {
        let transaction = holder.begin_transaction().unwrap();
        transaction.append("/d/held", b"x").unwrap();
        let keep_going = |is_reached: &dyn Fn() -> bool| {
            wait_until("they wait", || transaction.exists("/other").is_ok() && is_reached());
        };
        let pause = || {
            let start = Instant::now();
            keep_going(&|| start.elapsed() > Duration::from_millis(300));
        };
        // The first waits for the transaction, and the second for the thread that has the first.
        let unlink = scope.spawn(|| fs::remove_file(rig.path("d/held")));
        pause();
        let read = scope.spawn(|| file.read_exact_at(&mut [0], 0));
        pause();
        let make = scope.spawn(|| changer.create_dir("/d/new"));
        let write = scope.spawn(|| changer.write("/file", b"new\n"));
        keep_going(&|| clients_waiting_in_kernel(server) == 2);
        kill(server, signal).unwrap();
        drop(transaction);
        [unlink, read, make, write].map(|thread| thread.join().unwrap())
    })
}

#[test]
fn a_server_that_is_killed_in_a_notification_gets_a_successor() {
    require_resend!();
    for signal in [Signal::SIGKILL, Signal::SIGABRT] {
        let rig = Rig::mounted_with("threads=1");
        let outcomes = kill_during_notifications(&rig, signal);
        assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
        assert_eq!(rig.sh("cd mnt/d/new; ls ..; cat ../../file"), "new\nnew\n");
        assert_eq!(rig.server().restarts, 1);
        rig.finish();
    }
}

#[test]
fn without_a_takeover_callers_get_an_error_even_if_the_server_cannot_die() {
    require_resend!();
    let mut rig = Rig::mounted_with("threads=1,notakeover");
    let outcomes = kill_during_notifications(&rig, Signal::SIGKILL);
    assert!(outcomes.iter().all(Result::is_err), "{outcomes:?}");
    assert!(!rig.exit_status().success() && rig.log().contains("has died"));
    rig.mount("defaults");
    rig.finish();
}

#[test]
fn the_keeper_gives_up_on_servers_that_die_as_they_start() {
    require_resend!();
    let mut rig = Rig::mounted();
    fs::write(rig.path("file"), b"kept").unwrap();
    let children = format!("/proc/{0}/task/{0}/children", rig.daemon_pid());
    let _ = rig.server();
    thread::scope(|scope| {
        let caller = scope.spawn(|| (0..).find_map(|_| rustix::fs::statvfs(&rig.root).err()));
        while !caller.is_finished() {
            for pid in fs::read_to_string(&children).unwrap().split_whitespace() {
                _ = kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL);
            }
        }
    });
    assert!(!rig.exit_status().success() && rig.log().contains("in a row"), "{}", rig.log());
    rig.mount("defaults");
    assert_eq!(fs::read(rig.path("file")).unwrap(), b"kept");
    rig.finish();
}

#[test]
fn a_request_that_outlasts_one_server_after_another_gets_an_error() {
    require_resend!();
    // It takes this medium a second.
    let rig = Rig::mounted_with("emulate=100:1M");
    let file = open_rw(rig.path("file"));
    thread::scope(|scope| {
        let write = scope.spawn(|| file.write_all_at(&noise(1, 1 << 20), 0));
        wait_until("it is refused", || {
            thread::sleep(Duration::from_millis(150));
            rig.kill_server();
            write.is_finished()
        });
        assert_eq!(errno(write.join().unwrap()), libc::EIO);
    });
    file.write_all_at(b"others go on", 0).unwrap();
}
