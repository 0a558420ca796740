//! Poison, and faults that only look like it.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use pmfs::Pmfs;
use pmfs_core::format::slot_address;

use crate::processes::alone;
use crate::scratch::{MIB, POOL_SIZE, Scratch, errno, has_own_mounts, noise, shell, shm_dir};

/// Raises the signal with which the kernel reports poison at `offset` of an open pool.
fn poison(pool: &Path, offset: u64) {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let is_start =
        |line: &&str| line.ends_with(pool.to_str().unwrap()) && line.contains("rw-s 00000000");
    let (base, _) = maps.lines().find(is_start).unwrap().split_once('-').unwrap();
    let address = u64::from_str_radix(base, 16).unwrap() + offset;
    // The number, the code and the address, as in a `siginfo_t`.
    let mut info = [0u64; 16];
    info[..3].copy_from_slice(&[libc::SIGBUS as u64, libc::BUS_MCEERR_AO as u64, address]);
    // SAFETY: the signal goes to this thread, and `info` is as large as the kernel expects.
    let status = unsafe {
        libc::syscall(
            libc::SYS_rt_tgsigqueueinfo,
            libc::getpid(),
            libc::gettid(),
            libc::SIGBUS,
            &info,
        )
    };
    assert_eq!(status, 0);
}

fn first_page(fs: &Pmfs, file: &pmfs::File) -> u64 {
    fs.core().extents(file.node()).unwrap()[0].member_offset
}

/// Has another thread retire what was lost, as the background does each second.
fn absorb(fs: &Pmfs) {
    let before = fs.info().counters.retired_pages;
    std::thread::scope(|threads| _ = threads.spawn(|| fs.core().scrub(&mut |_, _| false)));
    assert!(fs.info().counters.retired_pages > before);
}

#[test]
fn poison_is_retired_for_good() {
    let fs = Scratch::new();
    fs.write("/f", noise(1, 8192)).unwrap();
    poison(&fs.path, first_page(&fs, &fs.open_file("/f").unwrap()));
    assert_eq!(errno(fs.read("/f")), libc::EIO);
    let info = fs.reopen().info();
    assert!(info.counters.retired_pages == 1 && info.devices[0].errors > 0);
}

#[test]
fn a_transaction_never_commits_onto_a_lost_page() {
    for is_allocated in [false, true] {
        let fs = Scratch::new();
        let file = fs.create_file("/f").unwrap();
        if is_allocated {
            file.allocate(0, 8 * 4096).unwrap();
        }
        let data = noise(1, 8 * 4096);
        let outcome = fs.transaction(|tx| {
            tx.write_all_at(&file, &data, 0)?;
            let image = std::fs::read(&fs.path)?;
            let page = image.chunks(4096).position(|page| page == &data[..4096]).unwrap();
            poison(&fs.path, page as u64 * 4096);
            // A scrub would wait for the file, so another operation meets the loss.
            std::thread::scope(|threads| _ = threads.spawn(|| fs.create_dir("/d").unwrap()));
            assert_eq!(fs.info().counters.retired_pages, 1);
            Ok(())
        });
        assert_eq!(errno(outcome), libc::EIO);
        file.write_all_at(&data, 0).unwrap();
        assert!(fs.read("/f").unwrap() == data);
    }
}

#[test]
fn no_new_inode_is_put_in_a_poisoned_slot() {
    let mut fs = Scratch::new();
    let create = |fs: &Pmfs, name: String| fs.create_file(name).unwrap().metadata().unwrap().ino();
    let last = (0..140).map(|n| create(&fs, format!("/old-{n}"))).max().unwrap();
    let bad = slot_address(last + 8).page();
    poison(&fs.path, bad.address().0);
    absorb(&fs);
    for round in 0..2 {
        for n in 0..200 {
            assert_ne!(slot_address(create(&fs, format!("/{round}-{n}"))).page(), bad);
        }
        fs = fs.reopen();
    }
}

#[test]
fn borrowed_bytes_never_turn_into_zeros() {
    let fs = Scratch::new();
    let data = noise(1, 4096);
    fs.write("/f", &data).unwrap();
    let file = fs.open_file("/f").unwrap();
    let borrowed = file.borrow_at(0, 4096).unwrap();
    poison(&fs.path, first_page(&fs, &file));
    assert!(borrowed.slices().next().unwrap() == data);
}

#[test]
fn loading_borrowed_bytes_that_are_gone_is_the_programs_sigbus() {
    let status = alone(|| {
        let dir = shm_dir();
        let path = dir.path().join("pool");
        let fs = Pmfs::create(&path, POOL_SIZE).unwrap();
        fs.write("/f", noise(1, 4096)).unwrap();
        let file = fs.open_file("/f").unwrap();
        let borrowed = file.borrow_at(0, 4096).unwrap();
        File::options().write(true).open(&path).unwrap().set_len(first_page(&fs, &file)).unwrap();
        drop(dir);
        assert_eq!(errno(file.read_at(&mut [0], 0)), libc::EIO);
        // SAFETY: it only keeps the signal from leaving a core file.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
        std::hint::black_box(borrowed.slices().next().unwrap().to_vec());
    });
    assert_eq!(status.signal(), Some(libc::SIGBUS));
}

#[test]
fn a_page_that_its_file_system_cannot_read_is_not_retired() {
    let fs = Scratch::new();
    fs.write("/f", noise(1, 20 * MIB)).unwrap();
    let image = std::fs::read(&fs.path).unwrap();
    let device = File::options().write(true).open(&fs.path).unwrap();
    let cut = 22 * MIB;
    device.set_len(cut).unwrap();
    assert_eq!(errno(fs.read("/f")), libc::EIO);
    device.write_all_at(&image[cut as usize..], cut).unwrap();
    fs.create_dir("/d").unwrap();

    let fs = fs.reopen();
    assert_eq!(fs.info().counters.retired_pages, 0);
    assert!(fs.read("/f").unwrap() == noise(1, 20 * MIB));
}

#[test]
fn a_full_host_under_a_copied_pool_costs_no_page() {
    if !has_own_mounts() {
        return;
    }
    let dir = shm_dir();
    shell(&dir, "mkdir xfs; truncate -s 300M image; mkfs.xfs -q image; mount -o loop image xfs");
    let path = dir.path().join("xfs/pool");
    let fs = Pmfs::create(&path, POOL_SIZE).unwrap();
    // A copy shares only the blocks that have been written.
    fs.write("/kept", noise(1, 20 * MIB)).unwrap();
    fs.write("/kept", noise(1, MIB)).unwrap();
    fs.write("/small", "in the log").unwrap();
    shell(
        &dir,
        "cp --reflink xfs/pool xfs/copy
                 fallocate -l $(($(stat -fc %a xfs) * 4096 - 2000000)) xfs/filler",
    );

    let refusal = (0..20).map(|n| fs.write(format!("/{n}"), noise(2, MIB))).find(Result::is_err);
    assert!([libc::EIO, libc::EROFS].contains(&errno(refusal.unwrap())));
    assert!(fs.info().read_only_reason.unwrap().contains("full"));
    assert_eq!(fs.read("/small").unwrap(), b"in the log");
    drop(fs);
    assert_eq!(Pmfs::open(&path).unwrap_err().kind(), std::io::ErrorKind::StorageFull);

    shell(&dir, "rm xfs/filler; sync");
    let fs = Pmfs::open(&path).unwrap();
    assert_eq!(fs.info().counters.retired_pages, 0);
    assert!(fs.read("/kept").unwrap() == noise(1, MIB) && fs.scrub().unwrap().damaged.is_empty());
    drop(fs);
    shell(&dir, "umount xfs");
}

#[test]
fn defragmenting_never_moves_data_into_lost_memory() {
    let fs = Scratch::new();
    let (file, data) = (fs.create_file("/f").unwrap(), noise(1, 16 * 4096));
    for (index, page) in data.chunks(4096).enumerate().rev() {
        file.write_all_at(page, index as u64 * 4096).unwrap();
    }
    drop(file);
    let fs = fs.reopen();
    // A twin shows where the file will go.
    let twin_path = fs.path.with_extension("twin");
    std::fs::copy(&fs.path, &twin_path).unwrap();
    let twin = Pmfs::open(&twin_path).unwrap();
    assert_eq!(twin.defrag_path("/f").unwrap().moved_bytes, data.len() as u64);
    poison(&fs.path, first_page(&twin, &twin.open_file("/f").unwrap()));
    drop(twin);
    fs.defrag_path("/f").unwrap();
    assert!(fs.reopen().read("/f").unwrap() == data);
}
