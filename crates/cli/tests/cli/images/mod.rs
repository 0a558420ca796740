//! Pools written by earlier builds, in `tests/images`, must stay readable for ever.
//!
//! Each is there twice: closed cleanly, and cut off in the middle of a transaction. If a test here
//! fails, the format has changed: mend the code, never the images. To guard a new feature, add a
//! pool to [`POOLS`] and run
//!
//! ```text
//! cargo test -p pmfs-cli --test cli -- --ignored make_missing_images
//! ```

mod contents;
mod make;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use pmfs::Pmfs;
use pmfs_core::Protection;

use crate::scratch::Scratch;

struct Image {
    /// Also the pool's label.
    name: &'static str,
    protection: Protection,
    chunk_size: u64,
    /// The size of each member. Those after the first two were added by growing.
    members: &'static [u64],
}

const POOLS: [Image; 3] = [
    Image {
        name: "v1-checksum",
        protection: Protection::Checksums,
        chunk_size: 2 << 20,
        members: &[32 << 20],
    },
    Image {
        name: "v1-parity",
        protection: Protection::Parity,
        chunk_size: 128 << 10,
        members: &[4 << 20, 4 << 20, 2 << 20],
    },
    Image {
        name: "v1-mirror",
        protection: Protection::Mirror,
        chunk_size: 128 << 10,
        members: &[6 << 20, 6 << 20],
    },
];

#[derive(Clone, Copy, PartialEq)]
enum State {
    Clean,
    Crashed,
}

impl Image {
    fn file(&self, state: State, member: usize) -> PathBuf {
        let state = if state == State::Clean { "clean" } else { "crashed" };
        let name = format!("tests/images/{}-{state}-{member}.gz", self.name);
        Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
    }

    fn members_in(&self, scratch: &Scratch) -> Vec<PathBuf> {
        (0..self.members.len()).map(|member| scratch.path(&member.to_string())).collect()
    }

    fn verify(&self, state: State) {
        let scratch = Scratch::new();
        let members = self.members_in(&scratch);
        for (member, path) in members.iter().enumerate() {
            let mut image = GzDecoder::new(File::open(self.file(state, member)).unwrap());
            io::copy(&mut image, &mut File::create(path).unwrap()).unwrap();
        }
        let pool = (0..members.len()).map(|n| n.to_string()).collect::<Vec<_>>().join(",");
        let report = scratch.ok(&format!("pmfs fsck --json {pool}")).json();
        assert_eq!(report["needs_recovery"], state == State::Crashed);

        for read_only in [true, false] {
            let fs = Pmfs::options().read_only(read_only).open_devices(&members).unwrap();
            let info = fs.core().info();
            assert_eq!((&*info.label, info.protection), (self.name, self.protection));
            assert_eq!((info.recovered, info.counters.retired_pages), (state == State::Crashed, 1));
            contents::verify(&fs).unwrap();
            contents::verify_last_steps(&fs, state).unwrap();
        }

        let fs = Pmfs::options().open_devices(&members).unwrap();
        fs.delete_snapshot("second").unwrap();
        fs.remove_dir_all("/many").unwrap();
        fs.write("/today", "still writable").unwrap();
        fs.close().unwrap();
        assert_eq!(scratch.ok(&format!("pmfs scrub --json {pool}")).json()["repaired"], 0);
        scratch.ok(&format!("pmfs fsck {pool}"));
    }
}

#[test]
fn cleanly_closed_pools_of_earlier_builds_still_open() {
    POOLS.iter().for_each(|image| image.verify(State::Clean));
}

#[test]
fn crashed_pools_of_earlier_builds_still_recover() {
    POOLS.iter().for_each(|image| image.verify(State::Crashed));
}

/// The first release could remove nothing more from one. In the other, shortening copies of a file
/// has left not one page free.
#[test]
fn pools_that_the_first_release_left_stuck_can_be_emptied() {
    for (name, files) in [("names", 586), ("copies", 300)] {
        let (scratch, image) = (Scratch::new(), format!("tests/images/v1-stuck-{name}.gz"));
        let image = File::open(Path::new(env!("CARGO_MANIFEST_DIR")).join(image)).unwrap();
        io::copy(&mut GzDecoder::new(image), &mut File::create(scratch.path("pool")).unwrap())
            .unwrap();
        let list =
            |dir| scratch.open().read_dir(dir).unwrap().map(|it| it.unwrap().path()).collect();
        let mut paths: Vec<PathBuf> = list("/d");
        assert_eq!(paths.len(), files);
        // The copies that were made first have the fullest logs.
        paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        paths.extend(list("/").into_iter().filter(|path| path != Path::new("/d")));
        for some in paths.chunks(50) {
            let fs = scratch.open();
            some.iter().for_each(|path| fs.remove_file(path).unwrap());
            fs.close().unwrap();
            scratch.ok("pmfs fsck pool");
        }
        let fs = scratch.open();
        fs.remove_dir("/d").unwrap();
        fs.core().settle().unwrap();
        assert_eq!(fs.space().free_bytes, fs.space().total_bytes);
    }
}

#[test]
#[ignore = "writes into the source tree"]
fn make_missing_images() {
    for image in POOLS.iter().filter(|image| !image.file(State::Clean, 0).exists()) {
        make::make(image).unwrap();
        image.verify(State::Clean);
        image.verify(State::Crashed);
    }
}
