//! Reads a tree from a ustar, pax or GNU archive.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use pmfs_core::{Escaped, Kind, Time};
use tar::{EntryType, Header};

use super::pax::Records;
use super::{malformed, padding, sparse};
use crate::copy::entry::{Attributes, Body, Entry, Layout, TreePath};
use crate::copy::{BUFFER_SIZE, Copier, Sink};

/// Far above any real member's: an inode's attributes take 1 MiB at most.
const MAX_EXTENSION: u64 = 16 << 20;
const GNU_DIRECTORY: u8 = b'D';
const GNU_VOLUME_LABEL: u8 = b'V';
const COMPRESSORS: [(&[u8], &str); 4] =
    [(b"\x1f\x8b", "gzip"), (b"\xfd7zXZ", "xz"), (b"\x28\xb5\x2f\xfd", "zstd"), (b"BZh", "bzip2")];

pub fn unpack(input: impl Read, copier: &mut Copier<impl Sink>) -> Result<()> {
    let mut stream = BufReader::with_capacity(BUFFER_SIZE, Unending(input));
    while let Some((header, records)) = next_member(&mut stream)? {
        let stored = records.number("size")?.map_or_else(|| header.entry_size(), Ok)?;
        let old_layout = match header.as_gnu() {
            Some(gnu) if header.entry_type().is_gnu_sparse() => {
                Some(sparse::decode_old(gnu, &mut stream, stored)?)
            }
            _ => None,
        };
        let mut data = (&mut stream).take(stored);
        let member = Member { header, records };
        match member.entry(old_layout, &mut data) {
            Ok(entry) => drop(copier.add(entry, &mut data)?),
            Err(error) => copier.fail(Escaped(&member.name()), error),
        }
        let unread = data.limit();
        skip(&mut stream, unread.saturating_add(padding(stored)))?;
    }
    // Read the padding after the end, or whoever writes it into a pipe would fail.
    let _ = skip(&mut stream, BUFFER_SIZE as u64);
    Ok(())
}

/// An archive marks its own end, so the end of the input means that it was cut short.
struct Unending<R>(R);

impl<R: Read> Read for Unending<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other("the archive is cut short")),
            read => Ok(read),
        }
    }
}

fn skip(stream: &mut impl Read, len: u64) -> io::Result<()> {
    io::copy(&mut stream.take(len), &mut io::sink()).map(drop)
}

/// The next member's header, with what the pseudo-members before it said about it.
fn next_member(stream: &mut impl Read) -> Result<Option<(Header, Records)>> {
    let mut records = Records::default();
    while let Some(header) = read_header(stream)? {
        match header.entry_type() {
            EntryType::XHeader => records = Records::decode(&read_extension(&header, stream)?)?,
            EntryType::GNULongName => records.set("path", read_name(&header, stream)?),
            EntryType::GNULongLink => records.set("linkpath", read_name(&header, stream)?),
            EntryType::XGlobalHeader => drop(read_extension(&header, stream)?),
            other if other.as_byte() == GNU_VOLUME_LABEL => {}
            _ => return Ok(Some((header, records))),
        }
    }
    Ok(None)
}

fn read_header(stream: &mut impl Read) -> Result<Option<Header>> {
    let mut header = Header::new_old();
    header.as_mut_bytes().fill(0);
    let read = stream.read_exact(header.as_mut_bytes());
    if read.is_ok() && header.as_bytes().iter().all(|&byte| byte == 0) {
        return Ok(None);
    }
    let mut resummed = header.clone();
    resummed.set_cksum();
    if read.is_ok() && header.cksum().ok() == resummed.cksum().ok() {
        return Ok(Some(header));
    }
    let compressor = COMPRESSORS.iter().find(|(magic, _)| header.as_bytes().starts_with(magic));
    if let Some((_, program)) = compressor {
        bail!("it is compressed; use \"{program} -dc FILE | pmfs import POOL -\"");
    }
    read.context("cannot read a tar header")?;
    bail!("it is not a tar archive, or a header in it is damaged")
}

fn read_extension(header: &Header, stream: &mut impl Read) -> Result<Vec<u8>> {
    let len = header.entry_size()?;
    ensure!(len <= MAX_EXTENSION, malformed("extended header"));
    let mut bytes = vec![0; len as usize];
    stream.read_exact(&mut bytes)?;
    skip(stream, padding(len))?;
    Ok(bytes)
}

fn read_name(header: &Header, stream: &mut impl Read) -> Result<Vec<u8>> {
    Ok(read_extension(header, stream)?.into_iter().take_while(|&byte| byte != 0).collect())
}

struct Member {
    header: Header,
    records: Records,
}

impl Member {
    fn name(&self) -> Vec<u8> {
        let extended = self.records.get("GNU.sparse.name").or_else(|| self.records.get("path"));
        extended.map_or_else(|| self.header.path_bytes().into_owned(), <[u8]>::to_vec)
    }

    fn link(&self) -> Vec<u8> {
        let short = || self.header.link_name_bytes().unwrap_or_default().into_owned();
        self.records.get("linkpath").map_or_else(short, <[u8]>::to_vec)
    }

    fn entry(
        &self,
        layout: Option<Layout>,
        data: &mut io::Take<impl BufRead>,
    ) -> io::Result<Entry> {
        let name = self.name();
        let body = match (self.header.entry_type(), layout) {
            (_, Some(layout)) => Body::File(layout),
            (EntryType::Regular, _) if name.ends_with(b"/") => Body::Directory,
            (EntryType::Regular | EntryType::Continuous, _) => {
                Body::File(sparse::decode(&self.records, data)?)
            }
            (EntryType::Directory, _) => Body::Directory,
            (EntryType::Symlink, _) => Body::Symlink(self.link()),
            (EntryType::Link, _) => Body::HardLink(TreePath::parse(&self.link())?),
            (EntryType::Fifo, _) => Body::Special { kind: Kind::Fifo, rdev: 0 },
            (EntryType::Char, _) => self.device(Kind::CharDevice)?,
            (EntryType::Block, _) => self.device(Kind::BlockDevice)?,
            (other, _) if other.as_byte() == GNU_DIRECTORY => Body::Directory,
            (other, _) => {
                let letter = other.as_byte().escape_ascii();
                return Err(io::Error::other(format!(
                    "members of type {letter} are not supported"
                )));
            }
        };
        Ok(Entry { path: TreePath::parse(&name)?, attributes: self.attributes()?, body })
    }

    fn device(&self, kind: Kind) -> io::Result<Body> {
        let numbers = self.header.device_major()?.zip(self.header.device_minor()?);
        let (major, minor) = numbers.ok_or_else(|| malformed("device"))?;
        Ok(Body::Special { kind, rdev: rustix::fs::makedev(major, minor) })
    }

    fn attributes(&self) -> io::Result<Attributes> {
        let Self { header, records } = self;
        let id = |key, field: io::Result<u64>| {
            u32::try_from(records.number(key)?.map_or(field, Ok)?).map_err(|_| malformed("owner"))
        };
        let modified = match records.time("mtime")? {
            Some(time) => time,
            // GNU tar writes a time before 1970 in two's complement.
            None => Time { seconds: header.mtime()? as i64, nanos: 0 },
        };
        Ok(Attributes {
            permissions: header.mode()? & 0o7777,
            uid: id("uid", header.uid())?,
            gid: id("gid", header.gid())?,
            accessed: records.time("atime")?.unwrap_or(modified),
            modified,
            xattrs: records.xattrs()?,
        })
    }
}
