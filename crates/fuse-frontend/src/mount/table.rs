//! The kernel's list of mounts. Reading it sends no request, so it works on a dead mount too.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

pub const FS_TYPE: &str = "fuse.pmfs";

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub device: u64,
    pub path: PathBuf,
    fs_type: Vec<u8>,
}

impl Entry {
    pub fn is_pmfs(&self) -> bool {
        self.fs_type == FS_TYPE.as_bytes()
    }
}

pub fn read() -> io::Result<Vec<Entry>> {
    let text = std::fs::read("/proc/self/mountinfo")
        .map_err(|error| super::explain(error, "cannot list the mounts; is /proc mounted?"))?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

/// The mount that is on top at `path`, which must be canonical.
pub fn at(path: &Path) -> io::Result<Option<Entry>> {
    Ok(read()?.into_iter().rfind(|entry| entry.path == path))
}

fn parse(line: &[u8]) -> Option<Entry> {
    let mut fields = line.split(|&byte| byte == b' ');
    let (major, minor) = str::from_utf8(fields.nth(2)?).ok()?.split_once(':')?;
    let path = unescape(fields.nth(1)?);
    let fs_type = fields.skip_while(|field| field != b"-").nth(1)?.to_vec();
    let device = libc::makedev(major.parse().ok()?, minor.parse().ok()?);
    Some(Entry { device, path: OsString::from_vec(path).into(), fs_type })
}

/// The kernel writes white space and backslashes as `\ooo`.
fn unescape(field: &[u8]) -> Vec<u8> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (octal, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.push(octal.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_paths_and_optional_fields_are_understood() {
        let line =
            br"41 26 0:300 / /mnt/a\040b\134 rw shared:7 master:1 - fuse.pmfs /dev/dax0.0 rw";
        let entry = parse(line).unwrap();
        assert_eq!(entry.path, Path::new(r"/mnt/a b\"));
        assert_eq!(entry.device, libc::makedev(0, 300));
        assert!(entry.is_pmfs());
    }
}
