//! Writes a tree as a POSIX (pax) archive.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};

use pmfs_core::Kind;
use tar::{EntryType, Header};

use super::compression::{Codec, Encoder};
use super::pax::Records;
use super::{BLOCK, padding, sparse};
use crate::copy::entry::{Attributes, Body, Entry};
use crate::copy::path::{PathSpeller, TreePath};
use crate::copy::xattr::Xattr;
use crate::copy::{BUFFER_SIZE, Sink};

/// The largest numbers that a header's octal fields hold.
const MAX_ID: u64 = 0o7777777;
const MAX_SIZE: u64 = 0o77777777777;
const MAX_TIME: i64 = 0o77777777777;

pub struct TarSink {
    output: BufWriter<Encoder>,
    paths: PathSpeller,
}

impl TarSink {
    pub fn new(output: File, codec: Option<Codec>) -> io::Result<Self> {
        let output = BufWriter::with_capacity(BUFFER_SIZE, Encoder::new(codec, output)?);
        Ok(Self { output, paths: PathSpeller::default() })
    }

    fn member_name(&mut self, path: &TreePath) -> Vec<u8> {
        [b"./", self.paths.spell(path)].concat()
    }

    fn write_member(
        &mut self,
        header: &mut Header,
        len: u64,
        mut data: impl Read,
    ) -> io::Result<()> {
        header.set_size(len);
        header.set_cksum();
        self.output.write_all(header.as_bytes())?;
        io::copy(&mut data, &mut self.output)?;
        self.write_zeros(padding(len))
    }

    fn write_zeros(&mut self, len: u64) -> io::Result<()> {
        self.output.write_all(&vec![0; len as usize])
    }
}

impl Sink for TarSink {
    const SURVIVES_FAILURE: bool = false;
    const HOLDS_SOCKETS: bool = false;

    /// An archive can hold any attribute, and may be unpacked on a system that knows it.
    fn objection(&self, _: &Xattr, _: &Body) -> Option<&'static str> {
        None
    }

    fn add(&mut self, entry: &Entry, data: &mut dyn Read) -> io::Result<()> {
        let (mut header, mut records) = describe(&entry.attributes);
        let mut name = self.member_name(&entry.path);
        let mut link = Vec::new();
        let mut map = Vec::new();
        match &entry.body {
            Body::File(layout) if layout.has_holes() => {
                map = sparse::encode(&name, layout, &mut records);
                // A reader that knows no sparse files must not unpack the map under the real name.
                name.splice(..1, *b"./GNUSparseFile.0");
                name.truncate(header.as_old().name.len());
            }
            Body::File(_) => {}
            Body::Directory => {
                header.set_entry_type(EntryType::Directory);
                name.extend((!name.ends_with(b"/")).then_some(b'/'));
            }
            Body::Symlink(target) => {
                header.set_entry_type(EntryType::Symlink);
                link.clone_from(target);
            }
            Body::HardLink(first_name) => {
                header.set_entry_type(EntryType::Link);
                link = self.member_name(first_name);
            }
            Body::Special { kind, rdev } => {
                header.set_entry_type(match kind {
                    Kind::CharDevice => EntryType::Char,
                    Kind::BlockDevice => EntryType::Block,
                    _ => EntryType::Fifo,
                });
                header.set_device_major(rustix::fs::major(*rdev))?;
                header.set_device_minor(rustix::fs::minor(*rdev))?;
            }
        }
        set_text(&mut header.as_old_mut().name, &name, "path", &mut records);
        set_text(&mut header.as_old_mut().linkname, &link, "linkpath", &mut records);
        let len = map.len() as u64 + entry.body.data_len();
        if len > MAX_SIZE {
            records.push("size", len.to_string());
        }

        let records = records.encode();
        let mut extended = Header::new_ustar();
        extended.set_entry_type(EntryType::XHeader);
        extended.set_path("PaxHeader")?;
        self.write_member(&mut extended, records.len() as u64, &records[..])?;
        self.write_member(&mut header, len, map.as_slice().chain(data))
    }

    /// A directory's header has said it all.
    fn seal(&mut self, _: &TreePath, _: &Attributes) -> io::Result<()> {
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        self.write_zeros(2 * BLOCK)?;
        let output = self.output.into_inner()?.finish()?;
        if output.metadata()?.is_file() { output.sync_all() } else { Ok(()) }
    }
}

/// A regular file's header with these attributes, and records for what a header cannot say.
fn describe(attributes: &Attributes) -> (Header, Records) {
    let (mut header, mut records) = (Header::new_ustar(), Records::default());
    header.set_entry_type(EntryType::Regular);
    header.set_mode(attributes.permissions);
    header.set_uid(attributes.uid.into());
    header.set_gid(attributes.gid.into());
    header.set_mtime(attributes.modified.seconds.clamp(0, MAX_TIME) as u64);
    for (key, id) in [("uid", attributes.uid), ("gid", attributes.gid)] {
        if u64::from(id) > MAX_ID {
            records.push(key, id.to_string());
        }
    }
    records.push_time("mtime", attributes.modified);
    records.push_time("atime", attributes.accessed);
    attributes.xattrs.iter().for_each(|xattr| records.push_xattr(xattr));
    (header, records)
}

fn set_text(field: &mut [u8], text: &[u8], key: &str, records: &mut Records) {
    let fitting = text.len().min(field.len());
    field[..fitting].copy_from_slice(&text[..fitting]);
    if fitting < text.len() {
        records.push(key, text);
    }
}
