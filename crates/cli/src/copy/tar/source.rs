//! Reads a tree from a V7, ustar, pax or GNU archive: finds each member and its data.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::mem;

use anyhow::{Result, bail, ensure};
use pmfs_core::Escaped;

use super::compression::{self, Codec};
use super::header::{self, Header};
use super::member::{Member, Type};
use super::pax::Records;
use super::{BLOCK, cut_short, malformed, padding, sparse};
use crate::copy::path::PathParser;
use crate::copy::{BUFFER_SIZE, Copier, Sink};

/// Far above any real member's: an inode's attributes take 1 MiB at most.
const MAX_EXTENSION: u64 = 16 << 20;

pub fn unpack(mut input: impl Read, copier: &mut Copier<impl Sink>) -> Result<()> {
    let mut start = Vec::new();
    input.by_ref().take(BLOCK).read_to_end(&mut start)?;
    // A header comes first: the name in it may begin like any compressor's magic number.
    let is_plain = start[..].try_into().is_ok_and(|block| Header(block).has_valid_checksum());
    let codec = if is_plain { None } else { Codec::of_data(&start)? };
    let mut input = BufReader::new(start.chain(input));

    if let Some(codec) = codec {
        let mut decoded = compression::Decoder::new(codec, input)?;
        Archive::new(&mut decoded).unpack(copier)?;
        // The compressor's checksum comes last.
        io::copy(&mut decoded, &mut io::sink())?;
    } else {
        Archive::new(&mut input).unpack(copier)?;
        // Read the padding after the end, or whoever writes it into a pipe would fail.
        let _ = skip(&mut input, BUFFER_SIZE as u64);
    }
    Ok(())
}

/// An archive marks its own end, so the end of the input means that it was cut short.
struct Unending<R>(R);

impl<R: Read> Read for Unending<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(cut_short()),
            read => Ok(read),
        }
    }
}

fn skip(stream: &mut impl Read, len: u64) -> io::Result<()> {
    io::copy(&mut stream.take(len), &mut io::sink()).map(drop)
}

struct Archive<R> {
    stream: BufReader<Unending<R>>,
    globals: Records,
    paths: PathParser,
    /// The name of the last member, by which damage is located.
    previous: Option<Vec<u8>>,
    has_begun: bool,
    is_pax: bool,
    /// The size that a hard link has just stated. Only pax lets data follow, and it need not.
    link_size: u64,
}

impl<R: Read> Archive<R> {
    fn new(input: R) -> Self {
        Self {
            stream: BufReader::with_capacity(BUFFER_SIZE, Unending(input)),
            globals: Records::default(),
            paths: PathParser::default(),
            previous: None,
            has_begun: false,
            is_pax: false,
            link_size: 0,
        }
    }

    fn unpack(mut self, copier: &mut Copier<impl Sink>) -> Result<()> {
        while let Some(member) = self.next_member(copier)? {
            self.add(&member, copier)?;
            self.previous = Some(member.name());
        }
        Ok(())
    }

    fn add(&mut self, member: &Member, copier: &mut Copier<impl Sink>) -> Result<()> {
        let name = member.name();
        let name = Escaped(&name);
        let stored = match member.stored_len() {
            Ok(stored) => stored,
            Err(error) => {
                copier.fail(name, error);
                return Ok(());
            }
        };
        let mut old_map = None;
        match member.kind() {
            Type::OldSparse => old_map = Some(sparse::read_old(&member.header, &mut self.stream)?),
            Type::HardLink if self.is_pax => self.link_size = member.stated_len().unwrap_or(0),
            Type::Unknown => {
                let letter = member.header.type_flag().escape_ascii();
                copier.ignore(&name, &format!("unknown type {letter}, taken for a regular file"));
            }
            _ => {}
        }

        let mut data = (&mut self.stream).take(stored);
        if member.kind() != Type::Label {
            add_entry(member, &mut self.paths, old_map, &mut data, copier)?;
        }
        let unread = data.limit();
        Ok(skip(&mut self.stream, unread.saturating_add(padding(stored)))?)
    }

    /// The next member's header, with what the pseudo-members before it said about it.
    fn next_member(&mut self, copier: &mut Copier<impl Sink>) -> Result<Option<Member>> {
        let mut long_names = Records::default();
        let mut own = Records::default();
        let mut is_intact = true;
        while let Some((header, follows_damage)) = self.next_header(copier)? {
            if follows_damage {
                // What was said so far was about the member that is lost.
                long_names = Records::default();
                own = Records::default();
                is_intact = true;
            }
            match header.type_flag() {
                b'L' => long_names.set("path", self.read_name(&header)?),
                b'K' => long_names.set("linkpath", self.read_name(&header)?),
                // `X` is what Solaris wrote before the standard chose `x`.
                b'x' | b'X' => (own, is_intact) = self.read_records(&header)?,
                b'g' => self.read_globals(&header, copier)?,
                _ => {
                    let mut records = long_names;
                    records.extend(&self.globals);
                    records.extend(&own);
                    return Ok(Some(Member { header, records, is_intact }));
                }
            }
        }
        Ok(None)
    }

    /// The next header, and whether damage had to be skipped to find it. `None` at the end.
    fn next_header(&mut self, copier: &mut Copier<impl Sink>) -> Result<Option<(Header, bool)>> {
        let link_size = mem::take(&mut self.link_size);
        let block = self.read_block()?;
        let is_first = !mem::replace(&mut self.has_begun, true);
        if block.has_valid_checksum() {
            return Ok(Some((block, false)));
        }
        if link_size > 0 {
            let goes_on = self.skip_link_data(&block, link_size)?;
            return if goes_on { self.next_header(copier) } else { Ok(None) };
        }

        let may_be_the_end = block.is_zero();
        if is_first && !may_be_the_end {
            bail!("it is not a tar archive, or its first header is damaged");
        }
        let found = self.search_for_header(may_be_the_end)?;
        if found.is_some() || !may_be_the_end {
            copier.fail(self.place(), "a header is damaged, and its member is left out");
        }
        Ok(found.map(|header| (header, true)))
    }

    /// Skips blocks up to a header, two blocks of zeros or the end of the input.
    fn search_for_header(&mut self, mut follows_zeros: bool) -> io::Result<Option<Header>> {
        while let Some(block) = self.read_block_if_any()? {
            if block.has_valid_checksum() {
                return Ok(Some(block));
            }
            if block.is_zero() && follows_zeros {
                break;
            }
            follows_zeros = block.is_zero();
        }
        Ok(None)
    }

    /// Skips the data that begins with `first`. False if it was only the archive's last zeros.
    fn skip_link_data(&mut self, first: &Header, len: u64) -> io::Result<bool> {
        let mut is_blank = first.is_zero();
        for _ in 1..len.div_ceil(BLOCK) {
            let Some(block) = self.read_block_if_any()? else { break };
            is_blank &= block.is_zero();
        }
        match self.stream.fill_buf() {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && is_blank => Ok(false),
            filled => filled.map(|_| true),
        }
    }

    fn place(&self) -> String {
        match &self.previous {
            Some(name) => format!("after {}", Escaped(name)),
            None => "at the start".to_owned(),
        }
    }

    fn read_block(&mut self) -> io::Result<Header> {
        let mut block = Header([0; BLOCK as usize]);
        match self.stream.read_exact(&mut block.0) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && !self.has_begun => {
                Err(io::Error::other("it is not a tar archive, or it is cut short"))
            }
            read => read.map(|()| block),
        }
    }

    fn read_block_if_any(&mut self) -> io::Result<Option<Header>> {
        match self.read_block() {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
            read => read.map(Some),
        }
    }

    fn read_extension(&mut self, header: &Header) -> Result<Vec<u8>> {
        let len = header.number(header::SIZE)?;
        ensure!(len <= MAX_EXTENSION, malformed("extended header"));
        let mut bytes = vec![0; len as usize];
        self.stream.read_exact(&mut bytes)?;
        skip(&mut self.stream, padding(len))?;
        Ok(bytes)
    }

    fn read_name(&mut self, header: &Header) -> Result<Vec<u8>> {
        Ok(header::until_nul(&self.read_extension(header)?).to_vec())
    }

    fn read_records(&mut self, header: &Header) -> Result<(Records, bool)> {
        self.is_pax = true;
        Ok(Records::decode(&self.read_extension(header)?))
    }

    fn read_globals(&mut self, header: &Header, copier: &mut Copier<impl Sink>) -> Result<()> {
        let (records, is_intact) = self.read_records(header)?;
        if !is_intact {
            copier.fail(self.place(), malformed("global pax record"));
        }
        self.globals.update(records);
        ensure!(self.globals.byte_len() as u64 <= MAX_EXTENSION, malformed("global header"));
        Ok(())
    }
}

fn add_entry(
    member: &Member,
    paths: &mut PathParser,
    old_map: Option<sparse::OldMap>,
    data: &mut io::Take<impl BufRead>,
    copier: &mut Copier<impl Sink>,
) -> Result<()> {
    let name = member.name();
    let mut flaws = Vec::new();
    match member.entry(paths, old_map, data, &mut flaws) {
        Ok(entry) => {
            if copier.add(entry, data)? && !flaws.is_empty() {
                copier.fail(Escaped(&name), flaws.join("; "));
            }
        }
        Err(error) => copier.fail(Escaped(&name), error),
    }
    Ok(())
}
