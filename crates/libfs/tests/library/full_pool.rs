//! A full pool refuses new data cleanly, and can always be emptied.

use std::io::Write;
use std::os::unix::fs::FileExt;

use libc::ENOSPC;
use pmfs::{OpenOptions, Pmfs};

use crate::scratch::{MIB, POOL_SIZE, Scratch, errno, names, noise};

/// Fills the pool with `/filler`, to the last page.
pub fn fill(fs: &Pmfs) {
    let mut filler = fs.create_file("/filler").unwrap();
    for size in [MIB, 4096] {
        let block = noise(0, size);
        let refusal = std::iter::repeat_with(|| filler.write_all(&block)).find(Result::is_err);
        assert_eq!(errno(refusal.unwrap()), ENOSPC);
    }
}

#[test]
fn a_write_that_does_not_fit_leaves_the_old_contents_whole() {
    let fs = Scratch::new();
    let old = noise(1, 100_000);
    fs.write("/f", &old).unwrap();
    let too_much = vec![1; POOL_SIZE as usize];
    assert_eq!(errno(fs.write("/f", &too_much)), ENOSPC);
    assert_eq!(errno(fs.write("/new", &too_much)), ENOSPC);
    let file = Pmfs::clone(&fs).create_file("/empty").unwrap();
    assert_eq!(errno(file.write_at(&too_much, 5)), ENOSPC);
    assert_eq!(errno(file.allocate(0, 1 << 50)), ENOSPC);

    let fs = fs.crash();
    assert_eq!(names(&fs, "/"), ["empty", "f"]);
    assert!(fs.read("/f").unwrap() == old && fs.read("/empty").unwrap().is_empty());
}

#[test]
fn a_full_pool_can_be_overwritten_truncated_and_emptied_and_all_space_comes_back() {
    let fs = Scratch::new();
    let mut free = Vec::new();
    for _ in 0..3 {
        let file = fs.create_file("/f").unwrap();
        file.write_all_at(&noise(1, 2 * MIB), 0).unwrap();
        fill(&fs);
        assert!(fs.space().available_bytes < 64 << 10);
        file.write_all_at(&noise(2, MIB), 0).unwrap();
        file.set_len(MIB - 1).unwrap();
        drop(file);
        assert!(fs.read("/f").unwrap() == noise(2, MIB)[..MIB as usize - 1]);
        fs.remove_file("/filler").unwrap();
        fs.remove_file("/f").unwrap();
        free.push(fs.settled_free_bytes());
    }
    assert_eq!(free, [Scratch::new().settled_free_bytes(); 3]);
}

#[test]
fn a_pool_full_of_inodes_can_be_emptied() {
    let fs = Scratch::new();
    let free = fs.settled_free_bytes();
    fs.create_dir("/many").unwrap();
    fs.write("/ballast", noise(1, MIB)).unwrap();
    fill(&fs);
    fs.remove_file("/ballast").unwrap();
    let refusal = (0..).map(|n| fs.write(format!("/many/{n}"), "x")).find(Result::is_err);
    assert_eq!(errno(refusal.unwrap()), ENOSPC);
    fs.remove_dir_all("/many").unwrap();
    fs.remove_file("/filler").unwrap();
    assert_eq!(fs.settled_free_bytes(), free);
}

#[test]
fn allocated_space_can_be_written_on_a_full_pool() {
    let fs = Scratch::new();
    let file = fs.create_file("/promised").unwrap();
    file.allocate(0, 6 * MIB).unwrap();
    fill(&fs);
    let contents = noise(1, 6 * MIB);
    let (large, small) = contents.split_at(4 * MIB as usize);
    (&file).write_all(large).unwrap();
    small.chunks(1000).for_each(|piece| (&file).write_all(piece).unwrap());
    assert!(fs.read("/promised").unwrap() == contents);
}

/// Runs `change` on 2,000 files that `prepare` has made, once the pool is full. What is promised to a
/// full pool must then still work.
fn assert_leaves_the_reserve(prepare: impl Fn(&pmfs::File), change: impl Fn(&pmfs::File)) {
    let fs = Scratch::new();
    let files: Vec<_> = (0..2000).map(|n| fs.create_file(format!("/{n}")).unwrap()).collect();
    files.iter().for_each(prepare);
    let large = fs.create_file("/large").unwrap();
    large.write_all_at(&noise(1, MIB), 0).unwrap();
    fill(&fs);
    files.iter().for_each(change);
    large.write_all_at(&noise(2, MIB), 0).unwrap();
    large.set_len(MIB - 1).unwrap();
}

#[test]
fn changing_pages_that_lie_in_the_log_does_not_use_up_the_reserve() {
    let prepare = |file: &pmfs::File| {
        file.write_all_at(b"aa", 0).unwrap();
        file.write_all_at(b"bbb", 2000).unwrap();
    };
    assert_leaves_the_reserve(prepare, |file| {
        file.write_all_at(b"\0", 1).unwrap();
        file.set_len(2002).unwrap();
        file.write_all_at(b"c", 2001).unwrap();
        file.write_all_at(b"d", 1).unwrap();
        let mut bytes = [1; 2003];
        assert_eq!(file.read_at(&mut bytes, 0).unwrap(), 2002);
        assert!(bytes[..2002] == [b"ad", &[0; 1998][..], b"bc"].concat());
    });
    // That fills a hole, so it may be refused.
    assert_leaves_the_reserve(prepare, |file| _ = file.write_all_at(&[1; 1000], 500));
}

#[test]
fn removing_what_a_snapshot_holds_does_not_use_up_the_room_for_removing_the_rest() {
    let fs = Scratch::new();
    fs.write("/held", "").unwrap();
    let name = |kind, n| format!("/{kind}{n:0200}");
    (0..20_000).for_each(|n| fs.hard_link("/held", name("held", n)).unwrap());
    fs.create_snapshot("s").unwrap();
    (0..=500).for_each(|n| fs.write(name("new", n), "").unwrap());
    let empty = fs.create_file("/empty").unwrap();
    fill(&fs);
    let mut held = (0..20_000).peekable();
    let mut least = u64::MAX;
    for n in 0..=500 {
        while held.next_if(|&n| fs.remove_file(name("held", n)).is_ok()).is_some() {}
        fs.remove_file(name("new", n)).unwrap();
        empty.set_len(0).unwrap();
        if n % 100 == 0 {
            least = least.min(fs.settled_free_bytes());
        }
    }
    assert!(least > 2 * MIB, "only {least} B were left");
}

#[test]
fn writing_allocated_space_that_a_snapshot_holds_does_not_use_up_the_reserve() {
    let dir = crate::scratch::shm_dir();
    let fs = Pmfs::create(dir.path().join("pool"), 256 * MIB).unwrap();
    let file = fs.create_file("/promised").unwrap();
    file.allocate(0, 230 * MIB).unwrap();
    fs.create_snapshot("s").unwrap();
    let large = fs.create_file("/large").unwrap();
    large.write_all_at(&noise(1, MIB), 0).unwrap();
    fill(&fs);
    let pages = (0..230 * 256).step_by(2).chain((1..230 * 256).step_by(2));
    let written = pages.take_while(|page| file.write_all_at(&[1; 4096], page * 4096).is_ok());
    assert!(written.count() > 5000);
    large.write_all_at(&noise(2, MIB), 0).unwrap();
}

#[test]
fn all_that_is_called_available_can_be_allocated() {
    for (size, others) in [(POOL_SIZE, 0), (POOL_SIZE, 126), (1024 * MIB, 3)] {
        let dir = crate::scratch::shm_dir();
        let fs = Pmfs::create(dir.path().join("pool"), size).unwrap();
        (0..others).for_each(|n| fs.write(format!("/{n}"), noise(1, 5000)).unwrap());
        let available = fs.space().available_bytes;
        fs.create_file("/all").unwrap().allocate(0, available).unwrap();
        assert!(fs.space().available_bytes < 64 << 10);
    }
}

#[test]
fn dead_log_space_comes_back_after_reopening_a_crash_or_deleting_a_snapshot() {
    let endings: [fn(Scratch) -> Scratch; 3] = [Scratch::reopen, Scratch::crash, |fs| {
        fs.create_snapshot("s").unwrap();
        (0..300).for_each(|file| fs.remove_xattr(format!("/{file}"), "user.big").unwrap());
        fill(&fs);
        fs.remove_file("/filler").and(fs.delete_snapshot("s")).unwrap();
        fs
    }];
    for (case, end) in endings.into_iter().enumerate() {
        let fs = Scratch::new();
        for path in (0..300).map(|file| format!("/{file}")) {
            fs.write(&path, "").and(fs.set_xattr(&path, "user.big", [1; 20_000])).unwrap();
            if case < 2 {
                fs.set_xattr(&path, "user.big", [2; 1000]).unwrap();
            }
        }
        let fs = end(fs);
        fill(&fs);
        let filled = fs.metadata("/filler").unwrap().len();
        assert!(filled > 18 * MIB, "only {filled} bytes fit in case {case}");
    }
}

#[test]
fn a_full_pool_removes_what_no_snapshot_holds() {
    let fs = Scratch::new();
    let held = || (0..1000).map(|file| format!("/{file}"));
    let free = || (0..200).map(|file| format!("/{file:0200}"));
    held().for_each(|path| fs.write(path, [1; 200]).unwrap());
    fs.create_snapshot("s").unwrap();
    free().for_each(|path| fs.write(path, "").unwrap());
    fill(&fs);
    // Each of these logs outgrows its slot for as long as the snapshot lasts.
    let lengthen =
        |path: String| fs.chown(&path, Some(1), None).and(fs.chown(&path, Some(2), None));
    assert_eq!(errno(held().try_for_each(lengthen)), ENOSPC);
    free().chain(["/filler".into()]).for_each(|path| fs.remove_file(path).unwrap());
    assert!(fs.space().available_bytes > POOL_SIZE / 2);
}

#[test]
fn hard_linked_trees_can_be_removed_from_a_full_pool() {
    let fs = Scratch::new();
    let files = || (0..3000).map(|file| file.to_string());
    for tree in ["/a", "/b", "/c", "/d"] {
        fs.create_dir(tree).unwrap();
        for name in files() {
            let path = format!("{tree}/{name}");
            if tree == "/a" {
                fs.write(path, [1; 2000])
            } else {
                fs.hard_link(format!("/a/{name}"), path)
            }
            .unwrap();
        }
    }
    let fs = fs.reopen();
    fill(&fs);
    ["/a", "/b", "/c", "/d"].into_iter().for_each(|tree| fs.remove_dir_all(tree).unwrap());
}

#[test]
fn several_threads_empty_a_pool_that_is_full_of_names() {
    let fs = Scratch::new();
    let free = fs.settled_free_bytes();
    let path = |n: usize| format!("/{n:0100}");
    fs.write("/file", "").unwrap();
    let names = (0..).take_while(|&n| fs.hard_link("/file", path(n)).is_ok()).count();
    let fs = fs.reopen();
    std::thread::scope(|scope| {
        for first in 0..4 {
            let fs = &fs;
            scope.spawn(move || {
                (first..names).step_by(4).for_each(|n| fs.remove_file(path(n)).unwrap())
            });
        }
    });
    fs.remove_file("/file").unwrap();
    assert_eq!(fs.settled_free_bytes(), free);
}

#[test]
fn shortening_copies_leaves_the_room_for_overwrites() {
    let fs = Scratch::new();
    let (own, promised) = (fs.create_file("/own").unwrap(), fs.create_file("/promised").unwrap());
    own.write_all_at(&noise(1, MIB), 0).and(promised.allocate(0, MIB)).unwrap();
    fs.write("/original", noise(2, 20_000)).unwrap();
    (0..2000).for_each(|n| _ = fs.copy("/original", format!("/{n}")).unwrap());
    fill(&fs);
    let shorten = |n| OpenOptions::new().write(true).open(&fs, format!("/{n}"))?.set_len(10_000);
    assert_eq!(errno((0..2000).try_for_each(shorten)), ENOSPC);
    [own, promised].iter().for_each(|file| file.write_all_at(&noise(3, MIB), 0).unwrap());
}

#[test]
fn small_writes_in_a_transaction_take_no_more_space_than_outside() {
    let fs = Scratch::new();
    let free = fs.space().free_bytes;
    fs.transaction(|tx| {
        tx.create_new_file("/log")?;
        (0..4 * MIB / 64).try_for_each(|_| tx.append("/log", &[1; 64]))?;
        (0..100).try_for_each(|n| tx.write(format!("/{n}"), "small"))
    })
    .unwrap();
    assert!(free - fs.settled_free_bytes() < 4 * MIB + 100_000);
}
