//! The stream between two pools: frames of records and pages, under a running digest.
//!
//! `docs/backups.md` describes every byte. What is read here is untrusted.

use super::difference::Difference;
use crate::error::{PoolError, refuse};
use crate::format::{Attributes, PAGE_SIZE, SnapshotId};
use crate::{Kind, Node, PoolErrorKind, Stat, Time};
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::io::{self, Read, Write};
use std::{fmt, str::FromStr};
use twox_hash::XxHash3_64;
use zerocopy::FromZeros;

const MAGIC: [u8; 8] = *b"PMFSSEND";
const VERSION: u32 = 1;
/// A frame is closed at half of this, and no record is longer than the other half.
const MAX_RECORD_BYTES: usize = 256 << 10;
pub const MAX_PAGES: usize = 256;

/// All of the first frame.
#[derive(Serialize, Deserialize)]
pub struct Prologue {
    pub name: Vec<u8>,
    pub id: SnapshotId,
    pub base: Option<(Vec<u8>, SnapshotId)>,
    /// At most so much data follows. It is for showing progress.
    pub bytes: u64,
}

/// Each but the first is about the inode of the last [`Record::Inode`].
#[derive(Serialize, Deserialize)]
pub enum Record {
    Inode(Header),
    Xattr(Vec<u8>, Option<Vec<u8>>),
    Name(Vec<u8>, Option<Node>),
    Pages {
        first: u64,
        count: u64,
        fill: Fill,
    },
    /// The start of a page, and all that the file has of it.
    Bytes {
        index: u64,
        bytes: Vec<u8>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fill {
    Hole,
    Allocated,
    /// The stream's own pages, from this one on. What several records name is shared.
    Sent(u64),
    /// A file's pages in the base, from this index on.
    Base(Node, u64),
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub node: Node,
    pub is_new: bool,
    mode: u32,
    uid: u32,
    gid: u32,
    rdev: u64,
    size: u64,
    /// Of access, modification, change and birth.
    times: [Time; 4],
}

impl Header {
    pub fn new(stat: &Stat, is_new: bool) -> Header {
        let Stat { node, uid, gid, rdev, .. } = *stat;
        let size = if stat.kind == Kind::Directory { 0 } else { stat.size };
        let times = [stat.accessed, stat.modified, stat.changed, stat.born];
        Header {
            node,
            is_new,
            mode: stat.kind.mode_bits() | stat.permissions,
            uid,
            gid,
            rdev,
            size,
            times,
        }
    }

    pub fn attributes(&self) -> Attributes {
        let [accessed, modified, changed, born] = self.times.map(Into::into);
        Attributes {
            size: self.size.into(),
            parent_or_device: self.rdev.into(),
            mode: self.mode.into(),
            uid: self.uid.into(),
            gid: self.gid.into(),
            accessed,
            modified,
            changed,
            born,
            ..Attributes::new_zeroed()
        }
    }
}

impl Difference {
    /// The records for its attributes and names. `known_as` gives the node for a name to lead to.
    pub fn records(
        &self,
        header: Header,
        known_as: impl Fn(Node) -> Node,
    ) -> impl Iterator<Item = Record> {
        let xattrs = self.xattrs.iter().cloned().map(|(name, value)| Record::Xattr(name, value));
        let names = self
            .names
            .iter()
            .map(move |it| Record::Name(it.name.clone(), it.new.map(|(node, _)| known_as(node))));
        [Record::Inode(header)].into_iter().chain(xattrs).chain(names)
    }
}

/// A point between two frames. As text, it is the token with which a transfer resumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub frames: u64,
    pub digest: u64,
}

impl Position {
    fn after(self, frame: &Frame) -> Position {
        let parts = [&frame.lengths()[..], &frame.records, &frame.pages];
        let digest = parts.into_iter().fold(self.digest, XxHash3_64::oneshot_with_seed);
        Position { frames: self.frames + 1, digest }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}", self.frames, self.digest)
    }
}

impl FromStr for Position {
    type Err = PoolError;

    fn from_str(text: &str) -> Result<Position, PoolError> {
        let parse = |(frames, digest): (&str, &str)| {
            let frames = frames.parse().ok().filter(|&frames| frames > 0)?;
            Some(Position { frames, digest: u64::from_str_radix(digest, 16).ok()? })
        };
        match text.trim().split_once('-').and_then(parse) {
            Some(position) => Ok(position),
            None => refuse!(
                Invalid,
                "{text:?} is no token; \"pmfs receive --token\" prints the right one"
            ),
        }
    }
}

/// An empty one is the last.
#[derive(Default)]
pub struct Frame {
    pub records: Vec<u8>,
    pub pages: Vec<u8>,
}

impl Frame {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.pages.is_empty()
    }

    fn lengths(&self) -> [u8; 8] {
        let (bytes, pages) = (self.records.len() as u64, (self.pages.len() / PAGE_SIZE) as u64);
        (bytes | pages << 32).to_le_bytes()
    }
}

pub struct Writer<'a> {
    out: &'a mut dyn Write,
    /// What is being filled.
    pub frame: Frame,
    position: Position,
    /// The frames up to there, but for the first, are made and not written.
    resume: Option<Position>,
    pub written: u64,
}

impl<'a> Writer<'a> {
    pub fn start(
        out: &'a mut dyn Write,
        prologue: &Prologue,
        resume: Option<Position>,
    ) -> Result<Self, PoolError> {
        let mut writer = Writer {
            out,
            frame: Frame::default(),
            position: Position::default(),
            resume,
            written: 0,
        };
        let first = resume.map_or(0, |position| position.frames);
        writer.write(&[&MAGIC, &VERSION.to_le_bytes(), &first.to_le_bytes()])?;
        writer.encode(prologue);
        writer.end_frame().map(|()| writer)
    }

    pub fn push(&mut self, record: &Record) -> Result<(), PoolError> {
        self.encode(record);
        let is_full =
            self.frame.records.len() >= MAX_RECORD_BYTES / 2 || self.room_for_pages() == 0;
        if is_full { self.end_frame() } else { Ok(()) }
    }

    pub fn room_for_pages(&self) -> usize {
        MAX_PAGES - self.frame.pages.len() / PAGE_SIZE
    }

    fn encode(&mut self, value: &impl Serialize) {
        postcard::to_io(value, &mut self.frame.records).expect("a vector takes any length");
    }

    fn end_frame(&mut self) -> Result<(), PoolError> {
        let mut frame = std::mem::take(&mut self.frame);
        self.position = self.position.after(&frame);
        let Position { frames, digest } = self.position;
        let misses = |resume: Position| match frames.cmp(&resume.frames) {
            Ordering::Less => frame.is_empty(),
            Ordering::Equal => frame.is_empty() || digest != resume.digest,
            Ordering::Greater => false,
        };
        if self.resume.is_some_and(misses) {
            refuse!(
                Invalid,
                "the token is of another stream; send the same snapshot and base as before, or \
                 leave it out"
            );
        }
        if frames == 1 || self.resume.is_none_or(|resume| frames > resume.frames) {
            self.write(&[&frame.lengths(), &frame.records, &frame.pages, &digest.to_le_bytes()])?;
        }
        frame.records.clear();
        frame.pages.clear();
        self.frame = frame;
        Ok(())
    }

    fn write(&mut self, parts: &[&[u8]]) -> Result<(), PoolError> {
        self.written += parts.iter().map(|part| part.len() as u64).sum::<u64>();
        let written = parts.iter().try_for_each(|part| self.out.write_all(part));
        written.map_err(|error| PoolError::io("write the stream", error))
    }

    /// Returns how many bytes it has written.
    pub fn finish(mut self) -> Result<u64, PoolError> {
        if !self.frame.is_empty() {
            self.end_frame()?;
        }
        self.end_frame()?;
        self.out.flush().map_err(|error| PoolError::io("write the stream", error))?;
        Ok(self.written)
    }
}

pub struct Reader<'a> {
    input: &'a mut dyn Read,
    /// After the last frame that it has read.
    pub position: Position,
}

impl<'a> Reader<'a> {
    /// Also gives the number of frames that the stream takes for granted, if it resumes another.
    pub fn start(input: &'a mut dyn Read) -> Result<(Self, Prologue, Option<u64>), PoolError> {
        let mut reader = Reader { input, position: Position::default() };
        if reader.bytes()? != MAGIC {
            refuse!(
                Stream,
                "the input is not a stream from \"pmfs send\"; decompress it first, if it is compressed"
            );
        }
        let version = u32::from_le_bytes(reader.bytes()?);
        if version != VERSION {
            refuse!(
                NewerFormat,
                "the stream has version {version}, and this pmfs reads version {VERSION}; upgrade pmfs"
            );
        }
        let first = u64::from_le_bytes(reader.bytes()?);
        let mut frame = Frame::default();
        reader.next(&mut frame)?;
        let prologue = postcard::from_bytes(&frame.records).map_err(|_| malformed())?;
        Ok((reader, prologue, (first > 0).then_some(first)))
    }

    pub fn next(&mut self, frame: &mut Frame) -> Result<(), PoolError> {
        let lengths = u64::from_le_bytes(self.bytes()?);
        let (bytes, pages) = (lengths as u32 as usize, (lengths >> 32) as usize);
        if bytes <= MAX_RECORD_BYTES && pages <= MAX_PAGES {
            frame.records.resize(bytes, 0);
            frame.pages.resize(pages * PAGE_SIZE, 0);
            self.fill(&mut frame.records)?;
            self.fill(&mut frame.pages)?;
            let next = self.position.after(frame);
            if u64::from_le_bytes(self.bytes()?) == next.digest {
                self.position = next;
                return Ok(());
            }
        }
        refuse!(Stream, "the stream is damaged in its frame {}", self.position.frames + 1)
    }

    fn bytes<const LEN: usize>(&mut self) -> Result<[u8; LEN], PoolError> {
        let mut bytes = [0; LEN];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), PoolError> {
        match self.input.read_exact(bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                match self.position.frames {
                    0 => refuse!(Stream, "the stream is empty, or cut off at its start"),
                    frames => refuse!(Stream, "the stream is cut off after its frame {frames}"),
                }
            }
            read => read.map_err(|error| PoolError::io("read the stream", error)),
        }
    }
}

/// The records of one frame.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = Result<Record, PoolError>> {
    std::iter::from_fn(move || {
        let taken = (!bytes.is_empty()).then(|| postcard::take_from_bytes(bytes))?;
        bytes = taken.as_ref().map_or(&[], |(_, rest)| rest);
        Some(taken.map(|(record, _)| record).map_err(|_| malformed()))
    })
}

pub fn malformed() -> PoolError {
    PoolError::new(
        PoolErrorKind::Stream,
        "the stream is malformed: it describes no possible tree of files",
    )
}
