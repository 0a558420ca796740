//! Writes a pool's images.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use flate2::{Compression, write::GzEncoder};
use pmfs::Pmfs;
use pmfs_core::{Barrier, Device, FormatOptions, Growth, OpenOptions, Pool, Tap};

use super::{Image, State, contents};
use crate::scratch::Scratch;

pub fn make(image: &Image) -> io::Result<()> {
    let scratch = Scratch::new();
    let members = image.members_in(&scratch);
    let devices: Vec<_> = members.iter().cloned().map(Device::Path).collect();
    let (formatted, added) = devices.split_at(devices.len().min(2));
    let format = FormatOptions {
        size: Some(image.members[0]),
        label: image.name.into(),
        protection: image.protection,
        chunk_size: Some(image.chunk_size),
        owner: Some((0, 0)),
        ..FormatOptions::default()
    };
    Pool::format(formatted, &format)?;
    let plain = OpenOptions::default();
    let open = |devices, options| Pool::open(devices, options).map(Pmfs::from_core);

    let fs = open(formatted, &plain)?;
    contents::write_before_rollback(&fs)?;
    // The file goes, so that the page which is declared bad holds nothing.
    fs.write("/doomed", [1; 8192])?;
    let bad = fs.core().extents(fs.open_file("/doomed")?.node())?[0];
    fs.remove_file("/doomed")?;
    fs.close()?;
    Pool::rollback(formatted, b"first", &plain)?;
    if !added.is_empty() {
        let growth =
            Growth { size: Some(image.members[2]), add: added.to_vec(), ..Growth::default() };
        Pool::open(formatted, &plain)?.grow(&growth)?;
    }

    let camera = Arc::new(Camera::default());
    let bad_blocks = vec![(bad.member, bad.member_offset..bad.member_offset + 512)];
    let watched =
        OpenOptions { bad_blocks, tap: Some(camera.clone()), no_threads: true, ..plain.clone() };
    let fs = open(&devices, &watched)?;
    contents::write_after_rollback(&fs)?;
    let files = |state| (0..members.len()).map(move |member| image.file(state, member));
    contents::write_last_steps(&fs, || {
        camera.arm(members.iter().cloned().zip(files(State::Crashed)))
    })?;
    fs.close()?;
    members.iter().cloned().zip(files(State::Clean)).try_for_each(compress)
}

fn compress((member, image): (PathBuf, PathBuf)) -> io::Result<()> {
    let mut image = GzEncoder::new(File::create_new(image)?, Compression::best());
    io::copy(&mut File::open(member)?, &mut image)?;
    image.try_finish()
}

/// Once armed, copies the members when an operation is in its logs but not yet committed.
#[derive(Debug, Default)]
struct Camera(Mutex<Vec<(PathBuf, PathBuf)>>);

impl Camera {
    fn arm(&self, copies: impl Iterator<Item = (PathBuf, PathBuf)>) {
        self.0.lock().unwrap().extend(copies);
    }
}

impl Tap for Camera {
    fn fence(&self, why: Barrier) {
        if why == Barrier::Prepare {
            self.0.lock().unwrap().drain(..).try_for_each(compress).unwrap();
        }
    }
}
