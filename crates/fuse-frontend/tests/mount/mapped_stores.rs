//! Stores through a shared map, which wait in the kernel's cache.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use nix::mount::{MntFlags, umount2};
use nix::sys::signal::{Signal, kill};
use pmfs_core::OpenOptions;
use pmfs_fuse::control::Control;
use pmfs_fuse::mount;
use rustix::fs::{SeekFrom, seek};

use crate::mapper::{Mapper, STORED, count_stored};
use crate::rig::{Rig, errno, has_program, linux_is_at_least, noise, open_rw, wait_until};

const PAGE: usize = 4096;
const MIB: usize = 1 << 20;
/// One thread cannot both wait for the kernel's writes and serve them.
const CREWS: [&str; 2] = ["defaults", "threads=1"];

macro_rules! require_mapper {
    () => {
        require!(fuse);
        require!(has_program("python3"), "python3");
    };
}

/// Maps a new file and stores into all of it.
fn dirty(rig: &Rig, name: &str, size: usize) -> Mapper {
    let mut mapper = Mapper::start(&rig.path(name), size);
    mapper.store(0, size);
    mapper
}

fn fill(rig: &Rig) {
    let file = File::create(rig.path("fill")).unwrap();
    for data in [noise(1, MIB), noise(2, PAGE)] {
        while file.write_all_at(&data, file.metadata().unwrap().len()).is_ok() {}
    }
}

fn has_alert(rig: &Rig) -> bool {
    Control::open(&rig.root).unwrap().info().unwrap().lost_stores > 0
}

#[test]
fn stopping_the_daemon_keeps_them() {
    require_mapper!();
    require!(root);
    for options in ["defaults", "threads=1", "buffer=4M"] {
        let mut rig = Rig::mounted_with(options);
        let mapper = dirty(&rig, "file", 32 * MIB);
        rig.stop();
        drop(mapper);
        rig.mount("defaults");
        assert_eq!(count_stored(&fs::read(rig.path("file")).unwrap()), 32 * MIB, "{options}");
        rig.finish();
    }
}

#[test]
fn stopping_the_daemon_keeps_them_after_a_lazy_unmount() {
    require_mapper!();
    require!(root);
    let mut rig = Rig::mounted();
    let mapper = dirty(&rig, "file", MIB);
    rig.sh("umount -l mnt");
    rig.stop();
    drop(mapper);
    rig.mount("defaults");
    assert_eq!(count_stored(&fs::read(rig.path("file")).unwrap()), MIB);
}

#[test]
fn a_daemon_that_cannot_keep_them_exits_with_a_failure() {
    require_mapper!();
    require!(root);
    let mut rig = Rig::mounted();
    let _mapper = dirty(&rig, "file", 80 * MIB);
    assert!(!rig.terminate().success());
    assert!(rig.log().contains("mmap"), "{}", rig.log());
}

#[test]
fn dropping_an_embedded_mount_keeps_them() {
    require_mapper!();
    require!(root);
    let rig = Rig::formatted();
    let fs = rig.embed(OpenOptions::default());
    let mount = mount(&fs, &rig.root).unwrap();
    let _mapper = dirty(&rig, "file", 32 * MIB);
    drop(mount);
    assert_eq!(count_stored(&fs.read("/file").unwrap()), 32 * MIB);
}

#[test]
fn a_transaction_that_holds_a_mapped_file_can_drop_the_mount() {
    require_mapper!();
    require!(root);
    let rig = Rig::formatted();
    let fs = rig.embed(OpenOptions::default());
    let mount = mount(&fs, &rig.root).unwrap();
    let _mapper = dirty(&rig, "file", PAGE);
    let transaction = fs.core().begin().unwrap();
    let node = pmfs_core::Node::any(fs::metadata(rig.path("file")).unwrap().ino());
    pmfs_core::Files::replace(&transaction, node, b"held").unwrap();
    assert!(mount.unmount().is_err());
    assert!(!rig.is_mounted());
}

#[test]
fn remounting_read_only_keeps_them() {
    require_mapper!();
    require!(root);
    let mut rig = Rig::mounted();
    let remount = |rig: &Rig| rig.sh("$DAEMON pool mnt -o remount,ro 2>&1 || true");
    let mut mapper = dirty(&rig, "file", 32 * MIB);
    assert_eq!(mapper.call("close"), 0);
    mapper.store(0, 32 * MIB);
    assert!(remount(&rig).contains("open for writing"));
    assert_eq!(mapper.call("munmap"), 0);
    assert_eq!(remount(&rig), "");
    assert!(!has_alert(&rig));
    rig.kill();
    rig.mount("ro");
    assert_eq!(count_stored(&fs::read(rig.path("file")).unwrap()), 32 * MIB);
}

#[test]
fn seeking_finds_them_and_the_holes_between_them() {
    require_mapper!();
    for options in CREWS {
        let rig = Rig::mounted_with(options);
        let mut mapper = Mapper::start(&rig.path("file"), 4 * MIB);
        let file = File::open(rig.path("file")).unwrap();
        assert_eq!(count_stored(&fs::read(rig.path("file")).unwrap()), 0);
        assert_eq!(errno(seek(&file, SeekFrom::Data(0))), libc::ENXIO);

        mapper.store(MIB, 1);
        assert_eq!(seek(&file, SeekFrom::Data(0)), Ok(MIB as u64));
        // On both sides of a page that the pool has.
        mapper.store(MIB - PAGE, 3 * PAGE);
        assert_eq!(seek(&file, SeekFrom::Hole((MIB - PAGE) as u64)), Ok((MIB + 2 * PAGE) as u64));
        mapper.store(4 * MIB - 1, 1);
        assert_eq!(seek(&file, SeekFrom::Data(2 * MIB as u64)), Ok((4 * MIB - PAGE) as u64));
    }
}

#[test]
fn cp_and_tar_copy_them() {
    require_mapper!();
    for options in CREWS {
        let rig = Rig::mounted_with(options);
        for copy in ["cp mnt/file copy", "tar -C mnt -Scf - file | tar -xOf - >copy"] {
            // The kernel has seen the file without blocks, both before and after it was mapped.
            rig.sh("rm -f mnt/file; truncate -s 4M mnt/file; stat mnt/file");
            let mut mapper = Mapper::start(&rig.path("file"), 4 * MIB);
            assert_eq!(count_stored(&fs::read(rig.path("file")).unwrap()), 0);
            assert_eq!(fs::metadata(rig.path("file")).unwrap().blocks(), 0);
            for round in 1..=2 {
                mapper.store(round * MIB, 1);
                rig.sh(copy);
                let copied = fs::read(rig.dir.path().join("copy")).unwrap();
                assert_eq!(count_stored(&copied), round, "{copy}");
            }
        }
    }
}

#[test]
fn a_file_that_has_only_them_has_blocks() {
    require_mapper!();
    let rig = Rig::mounted();
    rig.sh("truncate -s 4M mnt/file; stat mnt/file");
    let file = open_rw(rig.path("file"));
    #[allow(unsafe_code)]
    // SAFETY: nothing else changes the file.
    let mut map = unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap();
    assert_eq!(map[MIB], 0);
    assert_eq!(rig.sh("stat -c %b mnt/file"), "0\n");
    map[MIB] = STORED;
    assert_eq!(rig.sh("stat -c %b mnt/file"), "8\n");
}

#[test]
fn a_snapshot_has_them() {
    require_mapper!();
    for options in CREWS {
        let rig = Rig::mounted_with(options);
        let mut mapper = dirty(&rig, "file", 8 * MIB);
        mapper.store(0, 8 * MIB);
        Control::open(&rig.root).unwrap().create_snapshot(b"now").unwrap();
        assert_eq!(count_stored(&fs::read(rig.path(".snapshots/now/file")).unwrap()), 8 * MIB);
    }
}

#[test]
fn a_snapshot_through_the_library_has_them() {
    require_mapper!();
    let rig = Rig::formatted();
    let fs = rig.embed(OpenOptions::default());
    let mount = mount(&fs, &rig.root).unwrap();
    let mapper = dirty(&rig, "file", 8 * MIB);
    fs.create_snapshot("mounted").unwrap();
    assert_eq!(count_stored(&fs.read("/.snapshots/mounted/file").unwrap()), 8 * MIB);
    fs.transaction(|_| fs.create_snapshot("nested")).unwrap();
    drop(mapper);
    mount.unmount().unwrap();
    fs.create_snapshot("unmounted").unwrap();
}

#[test]
fn a_snapshot_that_has_no_room_for_them_is_refused() {
    require_mapper!();
    let rig = Rig::mounted();
    let mut mapper = dirty(&rig, "file", 80 * MIB);
    let control = Control::open(&rig.root).unwrap();
    assert_eq!(errno(control.create_snapshot(b"now")), libc::ENOSPC);
    assert!(control.snapshots().unwrap().is_empty());
    assert_eq!(mapper.call("msync"), libc::ENOSPC);
}

#[test]
fn a_time_that_is_set_after_them_stays_until_the_next_store() {
    require_mapper!();
    for options in CREWS {
        let rig = Rig::mounted_with(options);
        let modified = || fs::metadata(rig.path("file")).unwrap().mtime();
        let mut mapper = dirty(&rig, "file", MIB);
        let file = File::open(rig.path("file")).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(1000)).unwrap();
        assert_eq!(mapper.call("msync"), 0);
        assert_eq!(modified(), 1000);

        file.set_modified(UNIX_EPOCH + Duration::from_secs(2000)).unwrap();
        mapper.store(0, 1);
        assert_eq!(mapper.call("msync"), 0);
        assert!(modified() > 2000);
    }
}

#[test]
fn a_time_that_the_library_sets_after_them_stays_until_the_next_store() {
    require_mapper!();
    let rig = Rig::formatted();
    let fs = rig.embed(OpenOptions::default());
    let mount = mount(&fs, &rig.root).unwrap();
    let modified = || fs.metadata("/file").unwrap().modified().unwrap();
    let long_ago = UNIX_EPOCH + Duration::from_secs(1000);
    let mut mapper = dirty(&rig, "file", PAGE);
    fs.set_times("/file", pmfs::FileTimes::new().set_modified(long_ago)).unwrap();
    assert_eq!(mapper.call("msync"), 0);
    assert_eq!(modified(), long_ago);

    mount.barrier().unwrap();
    mapper.store(0, 1);
    assert_eq!(mapper.call("msync"), 0);
    assert!(modified() > long_ago);
}

#[test]
fn on_a_full_pool_the_next_msync_fsync_or_close_fails() {
    require_mapper!();
    for calls in [&["msync"][..], &["fsync"], &["close"], &["munmap", "close"]] {
        let rig = Rig::mounted();
        let mut mapper = Mapper::start(&rig.path("file"), 4 * MIB);
        fill(&rig);
        mapper.store(0, 4 * MIB);
        let outcomes: Vec<_> = calls.iter().map(|call| mapper.call(call)).collect();
        assert_eq!(outcomes.last(), Some(&libc::ENOSPC), "{calls:?}");
    }
}

#[test]
fn on_a_full_pool_another_process_does_not_take_the_error_from_close() {
    require_mapper!();
    let rig = Rig::mounted();
    let mut mapper = Mapper::start(&rig.path("file"), 4 * MIB);
    fill(&rig);
    mapper.store(0, 4 * MIB);
    rig.sh("stat mnt/file; touch -c mnt/file");
    let _ = Control::open(&rig.root).unwrap().create_snapshot(b"now");
    assert_eq!(mapper.call("close"), libc::ENOSPC);
}

#[test]
fn on_a_full_pool_those_that_need_no_space_are_kept() {
    require_mapper!();
    let mut rig = Rig::mounted();
    fs::write(rig.path("file"), vec![0; 8 * PAGE]).unwrap();
    let mut mapper = Mapper::start(&rig.path("file"), MIB);
    fill(&rig);
    mapper.store(0, MIB);
    assert_eq!(mapper.call("msync"), libc::ENOSPC);
    drop(mapper);
    rig.remount();
    assert_eq!(count_stored(&fs::read(rig.path("file")).unwrap()[..8 * PAGE]), 8 * PAGE);
}

#[test]
fn losing_them_with_no_descriptor_left_raises_an_alert() {
    require_mapper!();
    let mut rig = Rig::mounted();
    let mut mapper = Mapper::start(&rig.path("file"), 4 * MIB);
    assert_eq!(mapper.call("close"), 0);
    fill(&rig);
    assert!(!has_alert(&rig));
    mapper.store(0, 4 * MIB);
    assert_eq!(mapper.call("munmap"), 0);
    wait_until("the alert is raised", || has_alert(&rig));
    // Before Linux 6.16, `munmap` does not wait, so the daemon may still be losing pages.
    rig.terminate();
    rig.mount("defaults");
    assert!(has_alert(&rig));
}

/// Watches a killed server, and then cuts its mount off, so that a failure leaves nobody waiting.
fn ends_by_itself(rig: &Rig, mut has_ended: impl FnMut() -> bool) -> bool {
    let has_ended = (0..2000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        has_ended()
    });
    umount2(&rig.root, MntFlags::MNT_FORCE | MntFlags::MNT_DETACH).unwrap();
    has_ended
}

const VICTIM_DIR: &str = "PMFS_TEST_VICTIM_DIR";

#[test]
fn a_process_with_a_file_open_on_its_own_mount_can_be_killed() {
    require_mapper!();
    require!(root);
    if let Some(dir) = std::env::var_os(VICTIM_DIR) {
        return serve_and_hold_a_file(dir.as_ref());
    }
    let rig = Rig::formatted();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    let mut victim =
        command.env(VICTIM_DIR, rig.dir.path()).stdout(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(victim.stdout.take().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().ends_with("holding")));
    // Closing the victim's descriptor must not write these back: nobody would answer.
    let _mapper = dirty(&rig, "file", MIB);
    victim.kill().unwrap();
    let has_died = ends_by_itself(&rig, || victim.try_wait().unwrap().is_some());
    victim.wait().unwrap();
    assert!(has_died);
}

fn serve_and_hold_a_file(dir: &std::path::Path) {
    let fs = pmfs::Pmfs::open(dir.join("pool")).unwrap();
    let _mount = mount(&fs, dir.join("mnt")).unwrap();
    let _created = open_rw(dir.join("mnt/file"));
    let _opened = open_rw(dir.join("mnt/file"));
    println!("holding");
    thread::sleep(crate::rig::PATIENCE);
}

#[test]
fn a_daemon_can_be_killed_while_it_has_them_written_back() {
    require_mapper!();
    require!(root);
    require!(linux_is_at_least(6, 16), "Linux 6.16");
    let requests: [fn(&Rig); 4] = [
        |rig| _ = seek(File::open(rig.path("file")).unwrap(), SeekFrom::Hole(0)),
        |rig| drop(fs::metadata(rig.path("file"))),
        |rig| drop(File::open(rig.path("file")).and_then(|file| file.set_modified(UNIX_EPOCH))),
        |rig| drop(Control::open(&rig.root).unwrap().create_snapshot(b"now")),
    ];
    for (index, request) in requests.into_iter().enumerate() {
        // The medium is so slow that the write-back outlasts the kill.
        let rig = Rig::mounted_with("emulate=100:1M");
        let server = rig.server_pid();
        let mut mapper = Mapper::start(&rig.path("file"), MIB);
        // All but `stat` wait for the stores even if the file has blocks.
        if index != 1 {
            mapper.store(MIB - 1, 1);
            assert_eq!(mapper.call("msync"), 0);
        }
        mapper.store(0, MIB - PAGE);
        let threads = || {
            let tasks = fs::read_dir(format!("/proc/{server}/task")).into_iter().flatten();
            let names = tasks.map(|task| fs::read_to_string(task?.path().join("comm")));
            names.flatten().collect::<Vec<_>>()
        };
        let has_died = thread::scope(|scope| {
            let caller = scope.spawn(|| request(&rig));
            let has_begun = || threads().iter().any(|name| name == "pmfs-request\n");
            wait_until("the write-back begins", || has_begun() || caller.is_finished());
            thread::sleep(Duration::from_millis(100));
            kill(rig.daemon_pid(), Signal::SIGKILL).unwrap();
            ends_by_itself(&rig, || threads().len() <= 1)
        });
        assert!(has_died, "request {index}");
    }
}
