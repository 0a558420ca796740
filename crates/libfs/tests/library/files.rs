//! Open files: reading, writing, holes and copies.

use std::io::{IoSlice, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::thread;

use libc::{EBADF, EFBIG, EINVAL, EISDIR, ENOENT, ENXIO, ESTALE};
use pmfs::{Borrowed, File, FileHandle, Map, MapMut, OpenOptions, Pmfs};

use crate::scratch::{MIB, Scratch, errno, names, noise, shm_dir};

const _: () = {
    const fn shared_by_threads<T: Send + Sync>() {}
    shared_by_threads::<(Pmfs, File, Borrowed, Map, MapMut)>();
};

#[test]
fn reads_writes_and_seeks_share_one_position() {
    let fs = Scratch::new();
    let mut file = fs.create_file("/f").unwrap();
    file.write_all(b"one ").unwrap();
    assert_eq!(
        (&file).write_vectored(&[IoSlice::new(b"two "), IoSlice::new(b"three")]).unwrap(),
        9
    );
    file.write_all_at(b"ONE", 0).unwrap();
    assert_eq!(file.stream_position().unwrap(), 13);

    let mut rest = Vec::new();
    file.seek(SeekFrom::End(-9)).unwrap();
    file.read_exact(&mut [0; 4]).unwrap();
    file.read_to_end(&mut rest).unwrap();
    file.rewind().unwrap();
    file.read_to_end(&mut rest).unwrap();
    assert_eq!(rest, b"threeONE two three");
    assert_eq!(file.read(&mut [0]).unwrap(), 0);
    assert_eq!(errno(file.seek(SeekFrom::Current(-14))), EINVAL);
}

#[test]
fn misuse_of_an_open_file_gets_linuxs_errno() {
    let fs = Scratch::new();
    let both = fs.create_file("/f").unwrap();
    let reader = fs.open_file("/f").unwrap();
    let writer = OpenOptions::new().write(true).open(&fs, "/f").unwrap();
    assert_eq!(errno(reader.write_at(b"x", 0)), EBADF);
    assert_eq!(errno(reader.allocate(0, 1)), EBADF);
    assert_eq!(errno(reader.set_len(1)), EINVAL);
    assert_eq!(errno(writer.read_at(&mut [0], 0)), EBADF);
    assert_eq!(errno(fs.open_file("/").unwrap().read_at(&mut [0], 0)), EISDIR);
    assert_eq!(errno(both.write_at(b"x", u64::MAX)), EINVAL);
    assert_eq!(errno(both.write_at(b"x", 1 << 62)), EFBIG);
    assert_eq!(errno(both.set_len(1 << 62)), EFBIG);
    assert_eq!(errno(both.allocate(0, 0)), EINVAL);
    assert_eq!(errno(both.allocate(i64::MAX as u64, i64::MAX as u64)), EFBIG);
    assert_eq!(both.read_at(&mut [0], i64::MAX as u64).unwrap(), 0);
    assert_eq!(errno(OpenOptions::new().read(true).create(true).open(&fs, "/g")), EINVAL);
    assert_eq!(fs.metadata("/f").unwrap().len(), 0);
}

#[test]
fn appends_from_many_writers_stay_whole() {
    let fs = Scratch::new();
    thread::scope(|scope| {
        for writer in 0..4 {
            let mut log = OpenOptions::new().append(true).create(true).open(&fs, "/log").unwrap();
            scope.spawn(move || (0..500).for_each(|_| log.write_all(&[writer; 300]).unwrap()));
        }
    });
    let log = fs.crash().read("/log").unwrap();
    for writer in 0..4 {
        assert_eq!(log.chunks(300).filter(|record| *record == [writer; 300]).count(), 500);
    }
}

#[test]
fn an_open_file_outlives_its_name_and_then_gives_its_space_back() {
    let fs = Scratch::new();
    let file = fs.create_file("/f").unwrap();
    fs.remove_file("/f").unwrap();
    let free = fs.settled_free_bytes();
    file.write_all_at(&noise(1, MIB), 0).unwrap();
    file.set_len(MIB - 1).unwrap();
    fs.set_xattr(&file, "user.a", "b").unwrap();
    assert_eq!((file.metadata().unwrap().nlink(), file.metadata().unwrap().len()), (0, MIB - 1));
    assert_eq!(errno(fs.link_file(&file, "/back")), ENOENT);
    drop(file);
    assert!(fs.settled_free_bytes() >= free);
}

#[test]
fn an_open_file_keeps_its_pool_open() {
    let dir = shm_dir();
    let path = dir.path().join("pool");
    let file = Pmfs::create(&path, 32 * MIB).unwrap().create_file("/f").unwrap();
    file.write_all_at(b"late", 0).unwrap();
    drop(file);
    let fs = Pmfs::open(&path).unwrap();
    assert!(!fs.info().recovered);
    assert_eq!(fs.read("/f").unwrap(), b"late");
}

#[test]
fn an_unnamed_file_survives_a_crash_only_if_it_was_linked() {
    let fs = Scratch::new();
    let (kept, lost) = (fs.create_unnamed("/").unwrap(), fs.create_unnamed("/").unwrap());
    kept.write_all_at(b"kept", 0).unwrap();
    fs.link_file(&kept, "/kept").unwrap();
    let free = fs.settled_free_bytes();
    lost.write_all_at(&noise(1, MIB), 0).unwrap();
    let secret = OpenOptions::new()
        .write(true)
        .custom_flags(libc::O_TMPFILE | libc::O_EXCL)
        .open(&fs, "/")
        .unwrap();
    assert_eq!(errno(fs.link_file(&secret, "/secret")), ENOENT);

    let fs = fs.crash();
    assert_eq!(names(&fs, "/"), ["kept"]);
    assert_eq!(fs.read("/kept").unwrap(), b"kept");
    assert!(fs.settled_free_bytes() >= free);
}

#[test]
fn a_handle_finds_its_file_after_a_rename_and_a_reopen_and_never_another() {
    let fs = Scratch::new();
    fs.write("/f", "found").unwrap();
    let stored = fs.metadata("/f").unwrap().handle().to_bytes();
    fs.rename("/f", "/g").unwrap();
    let fs = fs.reopen();
    let open =
        |bytes| OpenOptions::new().read(true).open_handle(&fs, FileHandle::from_bytes(bytes));
    assert_eq!(std::io::read_to_string(open(stored).unwrap()).unwrap(), "found");
    assert!(
        open(fs.metadata("/").unwrap().handle().to_bytes()).unwrap().metadata().unwrap().is_dir()
    );

    let mut forged = stored;
    forged[8..].fill(0);
    for bytes in [forged, [0; 16], [0xff; 16]] {
        assert_eq!(errno(open(bytes)), ESTALE);
    }
    fs.remove_file("/g").unwrap();
    (0..100).for_each(|n| fs.write(format!("/{n}"), "").unwrap());
    assert_eq!(errno(open(stored)), ESTALE);
}

#[test]
fn a_petabyte_of_holes_takes_no_space() {
    const FAR: u64 = 1 << 50;
    let fs = Scratch::new();
    fs.create_file("/sparse").unwrap().write_all_at(&[7; 4096], FAR).unwrap();
    assert_eq!(fs.copy("/sparse", "/copy").unwrap(), FAR + 4096);
    let fs = fs.crash();
    for path in ["/sparse", "/copy"] {
        let file = fs.open_file(path).unwrap();
        assert_eq!(file.metadata().unwrap().blocks(), 8);
        assert_eq!((file.next_hole(0).unwrap(), file.next_data(0).unwrap()), (0, FAR));
        assert_eq!(file.next_hole(FAR).unwrap(), FAR + 4096);
        assert_eq!(errno(file.next_data(FAR + 4096)), ENXIO);
        let mut edge = [1; 2];
        file.read_exact_at(&mut edge, FAR - 1).unwrap();
        assert_eq!(edge, [0, 7]);
    }
    assert_eq!(errno(fs.read("/sparse")), libc::ENOMEM);
}

#[test]
fn ranges_are_punched_zeroed_and_reserved() {
    let fs = Scratch::new();
    let mut expected = noise(1, 40_000);
    let file = fs.create_file("/f").unwrap();
    file.write_all_at(&expected, 0).unwrap();
    let blocks = || file.metadata().unwrap().blocks();

    file.punch_hole(4000, 9000).unwrap();
    expected[4000..13_000].fill(0);
    assert_eq!((blocks(), file.next_hole(0).unwrap()), (8 * 8, 4096));
    file.zero_range(39_000, 2000).unwrap();
    expected.truncate(39_000);
    expected.resize(41_000, 0);
    file.zero_range_keep_size(40_000, 8000).unwrap();
    file.allocate_keep_size(0, 20 * 4096).unwrap();
    assert_eq!(blocks(), 20 * 8);
    drop(file);
    assert!(fs.crash().read("/f").unwrap() == expected);
}

#[test]
fn a_copy_shares_pages_yet_is_its_own_file() {
    let fs = Scratch::new();
    let contents = noise(1, 4 * MIB + 5);
    fs.write("/original", &contents).unwrap();
    fs.write("/copy", noise(2, 10)).unwrap();
    let free = fs.settled_free_bytes();
    assert_eq!(fs.copy("/original", "/copy").unwrap(), 4 * MIB + 5);
    assert!(free - fs.settled_free_bytes() < MIB / 8);

    assert_eq!(errno(fs.copy("/copy", "/./copy")), EINVAL);
    fs.write("/original", "changed").unwrap();
    let part = fs.create_file("/part").unwrap();
    assert_eq!(fs.open_file("/copy").unwrap().copy_range(4 * MIB - 3, &part, 1, 100).unwrap(), 8);
    let fs = fs.crash();
    assert!(fs.read("/copy").unwrap() == contents);
    assert_eq!(fs.read("/part").unwrap()[1..], contents[contents.len() - 8..]);
}

#[test]
fn a_copy_keeps_a_hole_at_the_end() {
    let fs = Scratch::new();
    fs.create_file("/hole").unwrap().set_len(MIB).unwrap();
    fs.copy("/hole", "/copy").unwrap();
    let copy = fs.metadata("/copy").unwrap();
    assert_eq!((copy.len(), copy.blocks()), (MIB, 0));
}
