//! A second opener that the lock cannot see.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use pmfs::{FormatOptions, Pmfs};
use pmfs_core::format::{OPENER_OFFSET, Opener};

use crate::bad_input::assert_refused;
use crate::scratch::{POOL_SIZE, Scratch, errno, has_own_mounts, shell, shm_dir};

const SILENCE: Duration = Duration::from_secs(2);

fn record(pool: &Path) -> Vec<u8> {
    let mut record = vec![0; size_of::<Opener>()];
    File::open(pool).unwrap().read_exact_at(&mut record, OPENER_OFFSET as u64).unwrap();
    record
}

fn overwrite_record(pool: &Path, record: &[u8]) {
    let pool = File::options().write(true).open(pool).unwrap();
    pool.write_all_at(record, OPENER_OFFSET as u64).unwrap();
}

#[test]
fn a_live_writer_under_another_lock_is_found_through_the_medium() {
    if !has_own_mounts() {
        return;
    }
    // The two names share their pages, and have a lock each.
    let dir = shm_dir();
    shell(
        &dir,
        "mkdir lower upper work merged
                 mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work merged",
    );
    let (first, second) = (dir.path().join("merged/pool"), dir.path().join("upper/pool"));
    let fs = Pmfs::create(&first, POOL_SIZE).unwrap();
    fs.core().set_mount_point(Path::new("/srv/data"));

    let holder = ["in use", &format!("pid {}", std::process::id()), "/srv/data"];
    assert_refused(&first, &holder, || Pmfs::open(&first));
    assert_refused(&second, &holder, || Pmfs::open(&second));
    assert_refused(&second, &holder, || Pmfs::options().read_only(true).open(&second));
    assert_refused(&second, &holder, || FormatOptions::new().force(true).format([&second]));
    fs.write("/f", "still ours").unwrap();

    let waiting = std::thread::spawn(move || Pmfs::options().wait(30 * SILENCE).open(second));
    fs.close().unwrap();
    assert_eq!(waiting.join().unwrap().unwrap().read("/f").unwrap(), b"still ours");
    shell(&dir, "umount -l merged");
}

#[test]
fn a_silent_record_costs_a_wait_only_under_another_lock_and_a_reader_leaves_it() {
    let fs = Scratch::new();
    let copy = fs.path.with_file_name("copy");
    std::fs::copy(&fs.path, &copy).unwrap();
    let left_by_a_crash = record(&fs.path);

    for read_only in [true, false] {
        let start = Instant::now();
        let _copy = Pmfs::options().read_only(read_only).open(&copy).unwrap();
        assert!(start.elapsed() >= SILENCE);
        assert_eq!(record(&copy)[..64] == left_by_a_crash[..64], read_only);
    }

    // A beating heart would be refused, had the record not been made under this very lock.
    fs.clone().close().unwrap();
    overwrite_record(&fs.path, &left_by_a_crash);
    let opening = std::thread::spawn({
        let path = fs.path.clone();
        move || Pmfs::open(path)
    });
    let pool = File::options().write(true).open(&fs.path).unwrap();
    for beat in (0u64..).take_while(|_| !opening.is_finished()) {
        pool.write_all_at(&beat.to_le_bytes(), OPENER_OFFSET as u64 + 64).unwrap();
    }
    opening.join().unwrap().unwrap();
}

#[test]
fn a_holder_whose_record_has_changed_writes_nothing_more() {
    let (fs, other) = (Scratch::new(), Scratch::new());
    let file = fs.create_file("/f").unwrap();
    overwrite_record(&fs.path, &[0xff; 64]);
    file.write_all_at(b"damage is no takeover", 0).unwrap();

    // The heartbeat may find half a record, take that for damage, and put its own back.
    while !fs.info().read_only {
        overwrite_record(&fs.path, &record(&other.path)[..64]);
    }
    let before = std::fs::read(&fs.path).unwrap();
    assert_eq!(errno(file.write_at(&[1; 4096], 0)), libc::EROFS);
    assert_eq!(errno(fs.create_dir("/d")), libc::EROFS);
    assert!(fs.info().read_only_reason.unwrap().contains("another process has taken"));
    assert_eq!(errno(fs.clone().close()), libc::EIO);
    assert!(
        std::fs::read(&fs.path).unwrap()[OPENER_OFFSET + 4096..] == before[OPENER_OFFSET + 4096..]
    );
    assert_eq!(record(&fs.path)[..64], before[OPENER_OFFSET..][..64]);
}
