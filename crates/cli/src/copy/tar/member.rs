//! What one member of an archive means: from its header and records to an entry.

use std::io::{self, BufRead};

use pmfs_core::{Kind, Time};
use rustix::process::{getegid, geteuid};

use super::header::{self, Field, Header};
use super::pax::Records;
use super::{malformed, sparse};
use crate::copy::entry::{Attributes, Body, Entry};
use crate::copy::path::PathParser;

/// The largest device numbers that Linux has.
const MAX_MAJOR: u32 = (1 << 12) - 1;
const MAX_MINOR: u32 = (1 << 20) - 1;
const OWNER_ONLY: u32 = 0o700;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    File,
    HardLink,
    Symlink,
    Device(Kind),
    Directory,
    Fifo,
    /// A directory of an incremental archive, whose data lists its names.
    ListedDirectory,
    /// GNU's sparse file from before pax, with its map in the header.
    OldSparse,
    /// star's sparse file, which has the same type flag.
    StarSparse,
    /// The rest of a file that began in another volume.
    Continuation,
    Label,
    Unknown,
}

pub struct Member {
    pub header: Header,
    /// Long names, global records and the member's own, in rising precedence.
    pub records: Records,
    /// Whether all of its own records could be read.
    pub is_intact: bool,
}

impl Member {
    pub fn name(&self) -> Vec<u8> {
        let extended = self.records.get("GNU.sparse.name").or_else(|| self.records.get("path"));
        extended.map_or_else(|| self.header.name(), <[u8]>::to_vec)
    }

    fn link(&self) -> &[u8] {
        self.records.get("linkpath").unwrap_or(self.header.link_name())
    }

    pub fn kind(&self) -> Type {
        match self.header.type_flag() {
            // V7 had no type for directories.
            0 | b'0' | b'7' if self.name().ends_with(b"/") => Type::Directory,
            0 | b'0' | b'7' => Type::File,
            b'1' => Type::HardLink,
            b'2' => Type::Symlink,
            b'3' => Type::Device(Kind::CharDevice),
            b'4' => Type::Device(Kind::BlockDevice),
            b'5' => Type::Directory,
            b'6' => Type::Fifo,
            b'D' => Type::ListedDirectory,
            b'M' => Type::Continuation,
            b'S' if self.header.is_gnu() => Type::OldSparse,
            b'S' => Type::StarSparse,
            b'V' => Type::Label,
            _ => Type::Unknown,
        }
    }

    pub fn stated_len(&self) -> io::Result<u64> {
        self.number("size", header::SIZE)
    }

    /// How many bytes follow the header. Several types have none, whatever size they state.
    pub fn stored_len(&self) -> io::Result<u64> {
        match self.kind() {
            Type::HardLink | Type::Symlink | Type::Device(_) | Type::Directory | Type::Fifo => {
                Ok(0)
            }
            _ => self.stated_len(),
        }
    }

    /// An attribute that cannot be read is noted in `flaws`, and does not cost the member.
    pub fn entry(
        &self,
        paths: &mut PathParser,
        old_map: Option<sparse::OldMap>,
        data: &mut io::Take<impl BufRead>,
        flaws: &mut Vec<String>,
    ) -> io::Result<Entry> {
        let body = match self.kind() {
            Type::File | Type::OldSparse | Type::Unknown => Body::File(match old_map {
                Some(map) => map.layout(data.limit())?,
                None => sparse::decode(&self.records, data)?,
            }),
            Type::HardLink => Body::HardLink(paths.parse(self.link())?),
            Type::Symlink => Body::Symlink(self.link().to_vec()),
            Type::Device(kind) => Body::Special { kind, rdev: self.device()? },
            Type::Directory | Type::ListedDirectory => Body::Directory,
            Type::Fifo => Body::Special { kind: Kind::Fifo, rdev: 0 },
            Type::Continuation => return Err(io::Error::other("it begins in another volume")),
            Type::StarSparse | Type::Label => {
                let letter = self.header.type_flag().escape_ascii();
                let message = format!("members of type {letter} are not supported in this format");
                return Err(io::Error::other(message));
            }
        };
        let path = paths.parse(&self.name())?;
        Ok(Entry { path, attributes: self.attributes(flaws), body })
    }

    /// A record's value, or else the header field that it overrides.
    fn number<T: TryFrom<i128>>(&self, key: &str, field: Field) -> io::Result<T> {
        let Some(value) = self.records.number(key).transpose() else {
            return self.header.number(field);
        };
        let value = value.ok().and_then(|value| i128::from(value).try_into().ok());
        value.ok_or_else(|| malformed(field.0))
    }

    fn device(&self) -> io::Result<u64> {
        let major = self.header.number(header::MAJOR)?;
        let minor = self.header.number(header::MINOR)?;
        if major > MAX_MAJOR || minor > MAX_MINOR {
            return Err(io::Error::other(format!("Linux has no device number {major}:{minor}")));
        }
        Ok(rustix::fs::makedev(major, minor))
    }

    fn id(&self, key: &str, field: Field) -> io::Result<u32> {
        let what = field.0;
        match self.number(key, field)? {
            // To the kernel it means "no change", so no file can have it.
            u32::MAX => Err(malformed(what)),
            id => Ok(id),
        }
    }

    fn attributes(&self, flaws: &mut Vec<String>) -> Attributes {
        let mode = noting(flaws, self.header.number::<u32>(header::MODE));
        let uid = noting(flaws, self.id("uid", header::UID));
        let gid = noting(flaws, self.id("gid", header::GID));
        let xattrs = self.records.xattrs(flaws);
        let xattrs = noting(flaws, xattrs);
        if !self.is_intact {
            flaws.push(malformed("pax record").to_string());
        }
        let access_is_known =
            self.is_intact && mode.is_some() && uid.is_some() && gid.is_some() && xattrs.is_some();

        let modified = self.modified(flaws);
        let accessed = noting(flaws, self.records.time("atime")).flatten();
        let mut attributes = Attributes {
            permissions: mode.unwrap_or(OWNER_ONLY) & 0o7777,
            uid: uid.unwrap_or_else(|| geteuid().as_raw()),
            gid: gid.unwrap_or_else(|| getegid().as_raw()),
            accessed: accessed.unwrap_or(modified),
            modified,
            xattrs: xattrs.unwrap_or_else(|| self.records.binary_xattrs()),
        };
        if !access_is_known {
            attributes.permissions &= OWNER_ONLY;
            attributes.xattrs.retain(|xattr| !xattr.is_acl());
            flaws.push("only its owner has access".to_owned());
        }
        attributes
    }

    fn modified(&self, flaws: &mut Vec<String>) -> Time {
        noting(flaws, self.records.time("mtime")).flatten().unwrap_or_else(|| {
            let seconds = noting(flaws, self.header.number(header::MTIME));
            Time { seconds: seconds.unwrap_or(0), nanos: 0 }
        })
    }
}

fn noting<T>(flaws: &mut Vec<String>, read: io::Result<T>) -> Option<T> {
    read.inspect_err(|error| flaws.push(error.to_string())).ok()
}
