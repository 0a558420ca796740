//! Runs a personality over a set of files whose every byte it can predict.

use super::content::{Buffer, MIB, Pattern};
use super::paths::Paths;
use super::personality::{Flow, MEAN_APPEND, Personality};
use crate::harness::contender::Contender;
use crate::harness::interrupt;
use crate::harness::worker::Worker;
use crate::peers::stage::{Peer, Stage};
use crate::peers::volume::{File, Open, Volume};
use anyhow::{Result, ensure};
use std::hint::black_box;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

static PATTERN: LazyLock<Pattern> = LazyLock::new(Pattern::new);
/// Sizes are drawn ahead of time, because a draw takes as long as a `stat`.
const DRAWN_SIZES: usize = 4096;
/// Files are drawn this many at a time, so that the cache misses for their paths and lengths
/// overlap. One by one, those would take a seventh of the fastest peer's time.
const DRAWN_FILES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Uniform,
    /// A fifth of the files gets four fifths of the operations.
    EightyTwenty,
}

impl Choice {
    /// Ends a measurement's name.
    pub fn suffix(self) -> &'static str {
        if self == Choice::Uniform { "" } else { "-80-20" }
    }

    pub fn describe(self) -> &'static str {
        if self == Choice::Uniform { "files chosen uniformly" } else { "files chosen 80/20" }
    }
}

#[derive(Clone, Copy)]
pub struct Fileset {
    pub personality: &'static Personality,
    pub choice: Choice,
    pub files: usize,
    pub threads: usize,
    /// Reads and writes are issued in pieces of at most this size.
    pub io_size: usize,
}

impl Fileset {
    pub fn new(stage: &Stage, personality: &'static Personality, choice: Choice) -> Fileset {
        let files = match stage.options.filebench_scale {
            Some(share) => (personality.files as f64 * share) as usize,
            None => stage.scale.working_set as usize / personality.mean_size,
        };
        let threads = usize::from(stage.options.filebench_threads);
        Fileset { personality, choice, files, threads, io_size: MIB }
    }

    pub fn bytes(&self) -> u64 {
        self.files as u64 * self.personality.mean_size as u64
    }

    /// Puts the files on the peer. Threads share the directories, and each has its own files.
    pub fn contender<'a>(&self, peer: &'a Peer) -> Result<Contender<'a>> {
        let workers =
            (0..self.threads).map(|thread| self.worker(&peer.volume, peer.for_setup(), thread));
        let contender = Contender::team(&peer.name, workers.collect::<Result<_>>()?);
        Ok(contender.watching(peer.emulator.clone()))
    }

    fn worker<'a>(
        &self,
        volume: &'a Volume,
        setup: &Volume,
        thread: usize,
    ) -> Result<FlowWorker<'a>> {
        let each = (self.files / self.threads).max(10);
        let path_of = |n| self.personality.path_of(n * self.threads + thread, each * self.threads);
        let paths: Paths = (0..each).map(path_of).collect();
        paths.make_parents(setup)?;

        let mut rng = fastrand::Rng::with_seed(thread as u64);
        let sizes: Vec<_> =
            (0..DRAWN_SIZES).map(|_| self.personality.draw_size(&mut rng)).collect();
        let create = |path| {
            interrupt::check()?;
            let (mut contents, size) = (Contents::empty(&mut rng), sizes[rng.usize(..DRAWN_SIZES)]);
            contents.extend(&setup.open(path, Open::Create)?, size, MIB)?;
            Ok(contents)
        };
        let contents = paths.iter().map(create).collect::<Result<_>>()?;
        Ok(FlowWorker {
            fileset: *self,
            volume,
            paths,
            contents,
            sizes,
            log: volume.open(Path::new(&format!("log-{thread}")), Open::Create)?,
            log_contents: Contents::empty(&mut rng),
            buffer: Buffer::new(self.io_size),
            rng,
            drawn: Vec::with_capacity(DRAWN_FILES),
            next: 0,
            latest: (Flow::Stat, 0),
            deleted: None,
        })
    }
}

/// A file holds `len` bytes of the pattern, from `start`.
#[derive(Clone, Copy)]
struct Contents {
    start: usize,
    len: usize,
}

impl Contents {
    fn empty(rng: &mut fastrand::Rng) -> Contents {
        Contents { start: 64 * rng.usize(..Pattern::PERIOD / 64), len: 0 }
    }

    #[inline]
    fn extend(&mut self, file: &File, by: usize, io_size: usize) -> Result<()> {
        let end = self.len + by;
        while self.len < end {
            let len = io_size.min(end - self.len);
            file.write_at(PATTERN.at(self.start + self.len, len), self.len as u64)?;
            self.len += len;
        }
        Ok(())
    }

    /// Reads to the end, and compares the first `compared` bytes of each piece. A short read is
    /// taken for the end, which spares the kernel's file systems a system call.
    #[inline]
    fn read(&self, file: &File, buffer: &mut [u8], compared: usize) -> Result<()> {
        let mut offset = 0;
        loop {
            let read = file.read_at(buffer, offset as u64)?;
            let found = &buffer[..read.min(compared)];
            ensure!(found == PATTERN.at(self.start + offset, found.len()), "read wrong data");
            offset += read;
            if read < buffer.len() {
                ensure!(offset == self.len, "read {offset} bytes of a file of {}", self.len);
                return Ok(());
            }
        }
    }
}

struct FlowWorker<'a> {
    fileset: Fileset,
    volume: &'a Volume,
    paths: Paths,
    contents: Vec<Contents>,
    sizes: Vec<usize>,
    log: File<'a>,
    log_contents: Contents,
    buffer: Buffer,
    rng: fastrand::Rng,
    drawn: Vec<usize>,
    /// The place in the personality's loop.
    next: usize,
    latest: (Flow, usize),
    deleted: Option<usize>,
}

impl FlowWorker<'_> {
    #[inline]
    fn choose(&mut self) -> usize {
        loop {
            match self.drawn.pop() {
                None => self.draw_files(),
                index if index == self.deleted => {}
                Some(index) => return index,
            }
        }
    }

    fn draw_files(&mut self) {
        let (files, hot) = (self.paths.len(), self.paths.len() / 5);
        self.drawn.resize_with(DRAWN_FILES, || match self.fileset.choice {
            Choice::Uniform => self.rng.usize(..files),
            Choice::EightyTwenty if self.rng.u8(..5) > 0 => self.rng.usize(..hot),
            Choice::EightyTwenty => self.rng.usize(hot..files),
        });
        for &index in &self.drawn {
            black_box((self.paths[index].as_os_str().as_bytes()[0], self.contents[index].len));
        }
    }
}

impl Worker for FlowWorker<'_> {
    const OPERATIONS: &'static [&'static str] = Flow::NAMES;

    fn prepare(&mut self) -> Result<u64> {
        let flow = self.fileset.personality.flow;
        if !flow.contains(&Flow::Log) {
            return Ok(u64::MAX);
        }
        self.log.truncate()?;
        self.log_contents.len = 0;
        let room = self.fileset.bytes() / 2 / self.fileset.threads as u64;
        Ok((room / MEAN_APPEND as u64).max(1) * flow.len() as u64)
    }

    fn step(&mut self) -> Result<()> {
        let Fileset { personality, io_size, .. } = self.fileset;
        let flow = personality.flow[self.next];
        self.next = if self.next + 1 == personality.flow.len() { 0 } else { self.next + 1 };
        let creates = matches!(flow, Flow::Create | Flow::Start | Flow::StartAndSync);
        let index = self.deleted.take_if(|_| creates).unwrap_or_else(|| self.choose());
        self.latest = (flow, index);

        let (volume, path, contents) = (self.volume, &self.paths[index], &mut self.contents[index]);
        let append = self.rng.usize(1..2 * MEAN_APPEND);
        match flow {
            Flow::Delete => {
                volume.unlink(path)?;
                *contents = Contents::empty(&mut self.rng);
                self.deleted = Some(index);
            }
            Flow::Stat => ensure!(volume.size_of(path)? == contents.len as u64, "wrong size"),
            Flow::Create => {
                let size = self.sizes[self.rng.usize(..DRAWN_SIZES)];
                contents.extend(&volume.open(path, Open::Create)?, size, io_size)?;
            }
            Flow::Start => contents.extend(&volume.open(path, Open::Create)?, append, io_size)?,
            Flow::StartAndSync => {
                let file = volume.open(path, Open::Create)?;
                contents.extend(&file, append, io_size)?;
                file.sync()?;
            }
            Flow::Append => contents.extend(&volume.open(path, Open::Write)?, append, io_size)?,
            Flow::Read => contents.read(&volume.open(path, Open::Read)?, &mut self.buffer, 8)?,
            Flow::ReadAppendAndSync => {
                let file = volume.open(path, Open::Write)?;
                contents.read(&file, &mut self.buffer, 8)?;
                contents.extend(&file, append, io_size)?;
                file.sync()?;
            }
            Flow::Log => self.log_contents.extend(&self.log, append, io_size)?,
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let (flow, index) = self.latest;
        let path = &self.paths[index];
        match flow {
            Flow::Delete => {
                ensure!(!self.volume.exists(path)?, "{} is still there", path.display())
            }
            Flow::Log => self.log_contents.read(&self.log, &mut self.buffer, usize::MAX)?,
            _ => {
                let file = self.volume.open(path, Open::Read)?;
                self.contents[index].read(&file, &mut self.buffer, usize::MAX)?;
            }
        }
        Ok(())
    }

    fn operation(&self) -> u8 {
        self.latest.0 as u8
    }
}

#[cfg(test)]
mod tests {
    use super::super::personality::WEBSERVER;
    use super::*;

    fn webserver(volume: &Volume, choice: Choice) -> FlowWorker<'_> {
        let fileset =
            Fileset { personality: &WEBSERVER, choice, files: 10, threads: 1, io_size: MIB };
        fileset.worker(volume, volume, 0).unwrap()
    }

    #[test]
    fn a_wrong_byte_at_the_end_of_a_file_is_reported() {
        let directory = tempfile::tempdir().unwrap();
        let volume = Volume::directory(directory.path()).unwrap();
        let mut worker = webserver(&volume, Choice::Uniform);
        worker.step().and_then(|()| worker.check()).unwrap();

        let path = directory.path().join(&worker.paths[worker.latest.1]);
        let mut bytes = std::fs::read(&path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(worker.check().unwrap_err().to_string(), "read wrong data");
    }

    #[test]
    fn a_fifth_of_the_files_gets_four_fifths_of_the_operations() {
        let directory = tempfile::tempdir().unwrap();
        let volume = Volume::directory(directory.path()).unwrap();
        let mut worker = webserver(&volume, Choice::EightyTwenty);
        let hot = (0..10_000).filter(|_| worker.choose() < 2).count();
        assert!((7_800..8_200).contains(&hot), "{hot}");
    }
}
