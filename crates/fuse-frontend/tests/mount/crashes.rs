//! What is there after the daemon was killed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use crate::rig::{Rig, noise, open_rw, wait_until};

const WRITERS: u64 = 3;
const SLOTS: u64 = 8;
const SLOT: usize = 16 << 10;

/// Step `n` overwrites a slot of `table`, appends to `journal`, and replaces `latest` by rename.
fn write_until_cut_off(dir: &Path, fsync: bool, acknowledged: &AtomicU64) -> io::Result<()> {
    let table = File::create(dir.join("table"))?;
    let mut journal = File::options().append(true).create(true).open(dir.join("journal"))?;
    for step in 0.. {
        table.write_all_at(&noise(step, SLOT), step % SLOTS * SLOT as u64)?;
        journal.write_all(&u64::to_le_bytes(step))?;
        fs::write(dir.join("next"), noise(step, 5000))?;
        fs::rename(dir.join("next"), dir.join("latest"))?;
        if fsync {
            table.sync_all()?;
            journal.sync_all()?;
        }
        acknowledged.store(step + 1, SeqCst);
    }
    Ok(())
}

/// Steps below `done` were acknowledged, and step `done` may have been under way.
fn verify(dir: &Path, done: u64) {
    let journal = fs::read(dir.join("journal")).unwrap();
    let steps = |count| (0..count).flat_map(u64::to_le_bytes).collect::<Vec<_>>();
    assert!(journal == steps(done) || journal == steps(done + 1), "journal after {done} steps");

    let table = fs::read(dir.join("table")).unwrap();
    for step in done.saturating_sub(SLOTS)..done {
        let slot = &table[(step % SLOTS) as usize * SLOT..][..SLOT];
        let overwritten = step + SLOTS == done && slot == noise(done, SLOT);
        assert!(slot == noise(step, SLOT) || overwritten, "step {step} of {done} is lost or torn");
    }

    let latest = fs::read(dir.join("latest")).unwrap();
    assert!(latest == noise(done - 1, 5000) || latest == noise(done, 5000));
}

fn kill_at_random_moments(options: &str, fsync: bool) {
    let mut rig = Rig::mounted_with(options);
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..12 {
        let writers: Vec<_> =
            (0..WRITERS).map(|n| (rig.path(n.to_string()), AtomicU64::new(0))).collect();
        thread::scope(|scope| {
            for (dir, acknowledged) in &writers {
                fs::create_dir(dir).unwrap();
                scope.spawn(move || write_until_cut_off(dir, fsync, acknowledged).unwrap_err());
            }
            wait_until("all are writing", || writers.iter().all(|(_, n)| n.load(SeqCst) > 0));
            thread::sleep(Duration::from_micros(random.u64(..60_000)));
            rig.kill();
        });
        rig.mount(options);
        assert!(rig.log().contains("recovered"));
        for (dir, acknowledged) in &writers {
            verify(dir, acknowledged.load(SeqCst));
            fs::remove_dir_all(dir).unwrap();
        }
    }
    rig.finish();
}

#[test]
fn every_acknowledged_write_survives_sigkill() {
    require!(fuse);
    kill_at_random_moments("defaults", false);
}

#[test]
fn every_synced_write_survives_sigkill_on_a_buffered_mount() {
    require!(fuse);
    kill_at_random_moments("buffer=4M", true);
}

#[test]
fn o_sync_writes_bypass_the_buffer() {
    require!(fuse);
    let mut rig = Rig::mounted_with("buffer=4M");
    let mut options = File::options();
    let mut file =
        options.write(true).create(true).custom_flags(libc::O_SYNC).open(rig.path("f")).unwrap();
    file.write_all(&noise(1, 10_000)).unwrap();
    rig.kill();
    rig.mount("defaults");
    assert!(fs::read(rig.path("f")).unwrap() == noise(1, 10_000));
}

#[test]
#[allow(unsafe_code)]
fn a_shared_mapping_is_durable_at_msync_however_the_file_was_opened() {
    require!(fuse);
    for options in ["defaults", "buffer=4M"] {
        let mut rig = Rig::mounted_with(options);
        let modes = [0, libc::O_DIRECT, libc::O_APPEND];
        let maps = modes.map(|flags| {
            let path = rig.path(flags.to_string());
            open_rw(&path).set_len(20_000).unwrap();
            let file =
                File::options().read(true).write(true).custom_flags(flags).open(path).unwrap();
            // SAFETY: nothing else changes the file.
            let mut map = unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap();
            map.copy_from_slice(&noise(2, 20_000));
            map.flush().unwrap();
            map
        });
        rig.kill();
        drop(maps);
        rig.mount("defaults");
        for flags in modes {
            assert!(fs::read(rig.path(flags.to_string())).unwrap() == noise(2, 20_000));
        }
        rig.finish();
    }
}

#[test]
fn sizes_times_and_blocks_are_the_same_after_a_kill_and_after_an_unmount() {
    require!(fuse);
    let mut rig = Rig::mounted_with("noatime");
    rig.sh("cd mnt; mkdir -p d/e; echo small >d/small; ln d/small link; ln -s d/small symlink
            head -c 100000 /dev/urandom >large; truncate -s 5000 large; truncate -s 90000 large
            fallocate -l 50000 reserved; mkfifo fifo");
    let listing = "find mnt -exec stat -c '%n %i %s %b %h %a %x %y %z %w' {} + | sort";
    let before = rig.sh(listing);
    rig.kill();
    rig.mount("noatime");
    assert_eq!(rig.sh(listing), before);
    rig.stop();
    rig.mount("noatime");
    assert_eq!(rig.sh(listing), before);
    assert!(fs::metadata(rig.path("link")).unwrap().blocks() > 0);
    assert!(fs::read(rig.path("large")).unwrap()[5000..].iter().all(|&byte| byte == 0));
    rig.finish();
}
