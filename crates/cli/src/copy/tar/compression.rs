//! The compression around an archive.
//!
//! The codecs are called directly. Crates that choose among them stop after the first of several
//! xz or bzip2 streams, or finish in `drop`, where a full disk goes unnoticed.

use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Read, Write};

use super::cut_short;

#[derive(Clone, Copy)]
pub enum Codec {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

const SUFFIXES: [(&str, Option<Codec>); 10] = [
    (".tar", None),
    (".tar.gz", Some(Codec::Gzip)),
    (".tgz", Some(Codec::Gzip)),
    (".tar.bz2", Some(Codec::Bzip2)),
    (".tbz2", Some(Codec::Bzip2)),
    (".tbz", Some(Codec::Bzip2)),
    (".tar.xz", Some(Codec::Xz)),
    (".txz", Some(Codec::Xz)),
    (".tar.zst", Some(Codec::Zstd)),
    (".tzst", Some(Codec::Zstd)),
];

/// The level that the `xz` program uses unless told otherwise.
const XZ_LEVEL: u32 = 6;

impl Codec {
    /// `None` if the name is no archive's, and `Some(None)` if it is an uncompressed one's.
    pub fn of_name(name: &[u8]) -> Option<Option<Self>> {
        let known = SUFFIXES.iter().find(|(suffix, _)| name.ends_with(suffix.as_bytes()));
        known.map(|&(_, codec)| codec)
    }

    pub(super) fn of_data(start: &[u8]) -> io::Result<Option<Self>> {
        let program = match start {
            [0x1f, 0x8b, ..] => return Ok(Some(Self::Gzip)),
            [b'B', b'Z', b'h', ..] => return Ok(Some(Self::Bzip2)),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => return Ok(Some(Self::Xz)),
            // pzstd begins with a frame to be skipped.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                return Ok(Some(Self::Zstd));
            }
            [0x1f, 0x9d, ..] => "gzip",
            [0x5d, 0, 0, ..] => "xz",
            [b'L', b'Z', b'I', b'P', ..] => "lzip",
            [0x89, b'L', b'Z', b'O', ..] => "lzop",
            [0x04, 0x22, 0x4d, 0x18, ..] => "lz4",
            _ => return Ok(None),
        };
        let advice = format!("use \"{program} -dc FILE | pmfs import POOL -\"");
        Err(io::Error::other(format!("its compression is not built in; {advice}")))
    }
}

/// Reads compressed streams that follow each other, as parallel compressors write them.
pub struct Decoder<R: BufRead>(Option<Stream<R>>);

enum Stream<R: BufRead> {
    Gzip(flate2::bufread::GzDecoder<R>),
    Bzip2(bzip2::bufread::BzDecoder<R>),
    Xz(liblzma::bufread::XzDecoder<R>),
    Zstd(zstd::Decoder<'static, R>),
}

impl<R: BufRead> Decoder<R> {
    pub fn new(codec: Codec, input: R) -> io::Result<Self> {
        Ok(Self(Some(match codec {
            Codec::Gzip => Stream::Gzip(flate2::bufread::GzDecoder::new(input)),
            Codec::Bzip2 => Stream::Bzip2(bzip2::bufread::BzDecoder::new(input)),
            Codec::Xz => Stream::Xz(liblzma::bufread::XzDecoder::new_multi_decoder(input)),
            Codec::Zstd => Stream::Zstd(zstd::Decoder::with_buffer(input)?.single_frame()),
        })))
    }

    fn start_next_stream(&mut self) -> io::Result<()> {
        let (codec, mut input) = match self.0.take() {
            Some(Stream::Gzip(ended)) => (Codec::Gzip, ended.into_inner()),
            Some(Stream::Bzip2(ended)) => (Codec::Bzip2, ended.into_inner()),
            Some(Stream::Zstd(ended)) => (Codec::Zstd, ended.finish()),
            Some(Stream::Xz(_)) | None => return Ok(()),
        };
        // A tar that writes to a pipe or a tape fills its last record with zeros.
        while input.fill_buf()?.first() == Some(&0) {
            input.consume(1);
        }
        if !input.fill_buf()?.is_empty() {
            *self = Self::new(codec, input)?;
        }
        Ok(())
    }
}

impl<R: BufRead> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(stream) = &mut self.0 {
            let read = match stream {
                Stream::Gzip(stream) => stream.read(buffer),
                Stream::Bzip2(stream) => stream.read(buffer),
                Stream::Xz(stream) => stream.read(buffer),
                Stream::Zstd(stream) => stream.read(buffer),
            };
            match read.map_err(explain)? {
                0 if !buffer.is_empty() => self.start_next_stream()?,
                read => return Ok(read),
            }
        }
        Ok(0)
    }
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        _ if error.raw_os_error().is_some() => error,
        // Not of that kind any more: an archive may end early, but its compression may not.
        ErrorKind::UnexpectedEof => io::Error::other(cut_short()),
        _ => io::Error::other(format!("the compressed data is damaged: {error}")),
    }
}

pub enum Encoder {
    Plain(File),
    Gzip(flate2::write::GzEncoder<File>),
    Bzip2(bzip2::write::BzEncoder<File>),
    Xz(liblzma::write::XzEncoder<File>),
    Zstd(zstd::Encoder<'static, File>),
}

impl Encoder {
    pub fn new(codec: Option<Codec>, output: File) -> io::Result<Self> {
        let Some(codec) = codec else { return Ok(Self::Plain(output)) };
        Ok(match codec {
            Codec::Gzip => Self::Gzip(flate2::write::GzEncoder::new(output, Default::default())),
            Codec::Bzip2 => Self::Bzip2(bzip2::write::BzEncoder::new(output, Default::default())),
            Codec::Xz => Self::Xz(liblzma::write::XzEncoder::new(output, XZ_LEVEL)),
            Codec::Zstd => {
                let mut encoder = zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }

    pub fn finish(self) -> io::Result<File> {
        match self {
            Self::Plain(output) => Ok(output),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Bzip2(encoder) => encoder.finish(),
            Self::Xz(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(output) => output,
            Self::Gzip(encoder) => encoder,
            Self::Bzip2(encoder) => encoder,
            Self::Xz(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
        }
    }
}

impl Write for Encoder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}
