//! The contents and attributes of files.

use std::fs::{self, File, FileTimes, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::process::Command;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, FallocateFlags, SeekFrom, XattrFlags};
use rustix::fs::{
    copy_file_range, fallocate, fgetxattr, flistxattr, fremovexattr, fsetxattr, seek,
};

use crate::rig::{Rig, errno, linux_is_at_least, noise, open_rw};

const PAGE: u64 = 4096;

#[test]
fn an_unlinked_open_file_works_like_any_other() {
    require!(fuse);
    let rig = Rig::mounted();
    let file = open_rw(rig.path("file"));
    fs::remove_file(rig.path("file")).unwrap();
    // New files must not be given its inode.
    rig.sh("cd mnt; seq 100 | xargs touch; ls -l");

    file.write_all_at(b"still here", 0).unwrap();
    file.set_len(5).unwrap();
    file.set_permissions(Permissions::from_mode(0o600)).unwrap();
    fsetxattr(&file, "user.note", b"x", XattrFlags::CREATE).unwrap();
    assert_eq!(fgetxattr(&file, "user.note", &mut [0; 1]), Ok(1));
    let metadata = file.metadata().unwrap();
    assert_eq!((metadata.nlink(), metadata.len(), metadata.mode() & 0o777), (0, 5, 0o600));
    assert_eq!(fs::read(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap(), b"still");
    assert_eq!(rig.sh("cat mnt/*"), "");
    rig.finish();
}

#[test]
fn a_temporary_file_can_be_given_a_name() {
    require!(fuse);
    require!(linux_is_at_least(6, 1), "Linux 6.1");
    let mut rig = Rig::mounted();
    let mut file =
        File::options().write(true).custom_flags(libc::O_TMPFILE).open(&rig.root).unwrap();
    file.write_all(b"whole").unwrap();
    assert_eq!(rig.sh("ls -A mnt"), "");
    let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
    rustix::fs::linkat(CWD, unnamed, CWD, rig.path("named"), AtFlags::SYMLINK_FOLLOW).unwrap();
    rig.remount();
    assert_eq!(fs::read(rig.path("named")).unwrap(), b"whole");
    rig.finish();
}

#[test]
fn appends_from_several_writers_neither_mix_nor_get_lost() {
    require!(fuse);
    let rig = Rig::mounted();
    thread::scope(|scope| {
        for writer in 0..4 {
            let mut log = File::options().append(true).create(true).open(rig.path("log")).unwrap();
            scope.spawn(move || (0..300).for_each(|_| log.write_all(&[writer; 200]).unwrap()));
        }
    });
    let log = fs::read(rig.path("log")).unwrap();
    for writer in 0..4 {
        assert_eq!(log.chunks(200).filter(|record| *record == [writer; 200]).count(), 300);
    }
    rig.finish();
}

#[test]
fn a_reader_that_follows_a_growing_file_never_keeps_old_bytes() {
    require!(fuse);
    let rig = Rig::mounted();
    let data = noise(5, 300_000);
    let mut log = File::options().append(true).create(true).open(rig.path("log")).unwrap();
    let reader = File::open(rig.path("log")).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| data.chunks(100).for_each(|record| log.write_all(record).unwrap()));
        let (mut offset, mut buffer) = (0, [0; 4096]);
        while offset < data.len() {
            let len = reader.read_at(&mut buffer, offset as u64).unwrap();
            assert!(buffer[..len] == data[offset..][..len], "wrong bytes at {offset}");
            offset += len;
        }
    });
}

#[test]
fn o_trunc_empties_the_file_and_updates_its_times() {
    require!(fuse);
    let rig = Rig::mounted();
    for contents in ["something", ""] {
        fs::write(rig.path("file"), contents).unwrap();
        open_rw(rig.path("file")).set_modified(UNIX_EPOCH).unwrap();
        let metadata = File::create(rig.path("file")).unwrap().metadata().unwrap();
        assert!(metadata.len() == 0 && metadata.mtime() > 0);
    }
    assert_eq!(errno(File::create_new(rig.path("file"))), libc::EEXIST);
}

#[test]
fn a_refused_o_trunc_leaves_a_running_program_whole() {
    require!(fuse);
    let rig = Rig::mounted();
    let path = rig.path("sleep");
    // Another test's child could inherit a descriptor that this process wrote the copy through.
    assert!(Command::new("cp").arg("/bin/sleep").arg(&path).status().unwrap().success());
    let mut program = Command::new(&path).arg("60").spawn().unwrap();
    let opened = File::options().read(true).custom_flags(libc::O_TRUNC).open(&path);
    program.kill().unwrap();
    program.wait().unwrap();
    assert_eq!(errno(opened), libc::ETXTBSY);
    assert!(fs::read(&path).unwrap() == fs::read("/bin/sleep").unwrap(), "the program changed");
}

#[test]
fn times_keep_their_nanoseconds_before_1970_and_after_2106() {
    require!(fuse);
    let mut rig = Rig::mounted();
    let early = UNIX_EPOCH - Duration::new(3_000_000_000, 123_456_789);
    let late = UNIX_EPOCH + Duration::new(20_000_000_000, 999_999_999);
    let file = open_rw(rig.path("file"));
    let changed_at_birth = file.metadata().unwrap().modified().unwrap();
    file.set_times(FileTimes::new().set_accessed(early).set_modified(late)).unwrap();
    rig.remount();
    let metadata = fs::metadata(rig.path("file")).unwrap();
    assert_eq!((metadata.accessed().unwrap(), metadata.modified().unwrap()), (early, late));
    require!(linux_is_at_least(6, 6), "Linux 6.6 for the birth time");
    assert_eq!(metadata.created().unwrap(), changed_at_birth);
}

#[test]
fn reading_updates_an_old_access_time_unless_noatime() {
    require!(fuse);
    let mut rig = Rig::mounted();
    rig.sh("echo text >mnt/file; touch -a -d @1000 mnt/file");
    for (options, untouched) in [("noatime", true), ("relatime", false)] {
        rig.stop();
        rig.mount(options);
        fs::read(rig.path("file")).unwrap();
        assert_eq!(fs::metadata(rig.path("file")).unwrap().atime() == 1000, untouched);
    }
}

#[test]
fn a_petabyte_file_is_sparse_and_offsets_near_the_limit_are_refused() {
    require!(fuse);
    let mut rig = Rig::mounted();
    open_rw(rig.path("file")).write_all_at(b"far", 1 << 50).unwrap();
    rig.remount();
    let file = open_rw(rig.path("file"));
    assert_eq!(file.metadata().unwrap().blocks(), 8);
    assert_eq!(seek(&file, SeekFrom::Data(0)), Ok(1 << 50));
    assert_eq!(seek(&file, SeekFrom::Hole(1 << 50)), Ok((1 << 50) + 3));
    assert_eq!(errno(seek(&file, SeekFrom::Data(1 << 51))), libc::ENXIO);

    let edge = i64::MAX as u64 - 10;
    assert_eq!(errno(file.write_at(b"x", edge)), libc::EFBIG);
    assert_eq!(errno(file.set_len(edge)), libc::EFBIG);
    assert_eq!(errno(fallocate(&file, FallocateFlags::empty(), edge, 1)), libc::EFBIG);
    assert_eq!(file.read_at(&mut [0], edge).unwrap(), 0);
    rig.finish();
}

#[test]
fn fallocate_reserves_punches_and_zeroes() {
    require!(fuse);
    let mut rig = Rig::mounted();
    let mut expected = noise(6, 10 * PAGE as usize);
    let file = open_rw(rig.path("file"));
    file.write_all_at(&expected, 0).unwrap();
    let keep = FallocateFlags::KEEP_SIZE;
    fallocate(&file, FallocateFlags::PUNCH_HOLE | keep, 100, 3 * PAGE).unwrap();
    expected[100..][..3 * PAGE as usize].fill(0);
    fallocate(&file, FallocateFlags::ZERO_RANGE, 40_000, 5000).unwrap();
    expected.truncate(40_000);
    expected.resize(45_000, 0);
    fallocate(&file, keep, 20 * PAGE, 5 * PAGE).unwrap();
    assert_eq!(errno(fallocate(&file, FallocateFlags::COLLAPSE_RANGE, 0, PAGE)), libc::EOPNOTSUPP);

    rig.remount();
    assert!(fs::read(rig.path("file")).unwrap() == expected);
    assert_eq!(fs::metadata(rig.path("file")).unwrap().blocks(), (11 - 2 + 5) * 8);
    rig.finish();
}

#[test]
fn copy_file_range_copies_more_than_4_gib_keeps_holes_and_refuses_overlap() {
    require!(fuse);
    let rig = Rig::mounted();
    let (from, to) = (open_rw(rig.path("from")), open_rw(rig.path("to")));
    from.write_all_at(b"end", 9 << 30).unwrap();
    while copy_file_range(&from, None, &to, None, 1 << 40).unwrap() > 0 {}
    let mut end = [0; 4];
    assert_eq!(to.read_at(&mut end, 9 << 30).unwrap(), 3);
    assert_eq!((&end, to.metadata().unwrap().blocks()), (b"end\0", 8));
    assert_eq!(errno(copy_file_range(&to, Some(&mut 0), &to, Some(&mut 100), 200)), libc::EINVAL);
    rig.finish();
}

#[test]
fn tar_does_not_take_a_small_file_for_a_hole() {
    require!(fuse);
    let rig = Rig::mounted();
    assert_eq!(rig.sh("echo tiny >mnt/file; tar -Sc mnt/file | tar -xO"), "tiny\n");
}

#[test]
fn extended_attributes_hold_64_kib_and_report_linux_errors() {
    require!(fuse);
    let mut rig = Rig::mounted();
    let value = noise(7, 65536);
    fsetxattr(open_rw(rig.path("file")), "user.large", &value, XattrFlags::empty()).unwrap();
    rig.remount();
    let (file, mut buffer) = (open_rw(rig.path("file")), vec![0; 65536]);
    assert_eq!(rustix::fs::fgetxattr_query(&file, "user.large"), Ok(65536));
    assert_eq!(errno(fgetxattr(&file, "user.large", &mut [0; 100])), libc::ERANGE);
    fgetxattr(&file, "user.large", &mut buffer[..]).unwrap();
    assert!(buffer == value);
    assert_eq!(flistxattr(&file, &mut buffer[..]), Ok(b"user.large\0".len()));

    assert_eq!(errno(fsetxattr(&file, "user.large", b"", XattrFlags::CREATE)), libc::EEXIST);
    assert_eq!(errno(fsetxattr(&file, "user.other", b"", XattrFlags::REPLACE)), libc::ENODATA);
    assert_eq!(errno(fsetxattr(&file, "alien.name", b"", XattrFlags::empty())), libc::EOPNOTSUPP);
    fremovexattr(&file, "user.large").unwrap();
    assert_eq!(errno(fremovexattr(&file, "user.large")), libc::ENODATA);
    rig.finish();
}
