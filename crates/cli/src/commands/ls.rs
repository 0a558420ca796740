use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use chrono::SecondsFormat;
use clap::{Args, ValueHint};
use pmfs::Pmfs;
use pmfs_core::Time;
use rustix::fs::{OFlags, readlinkat};
use serde::Serialize;

use crate::copy::host::{Mount, path_of};
use crate::output::{self, Format, count, shown, timestamp};
use crate::target::{Access, Target, suggest_mount_point};

/// List a directory of a pool
///
/// Snapshots are under /.snapshots. Times are in UTC. On a mount this has the caller's own
/// permissions, and TARGET is the directory where a relative PATH starts.
#[derive(Args)]
pub struct Ls {
    #[command(flatten)]
    pool: Target,
    /// A directory or file in the pool
    #[arg(default_value = ".", value_hint = ValueHint::Other)]
    path: PathBuf,
    /// Show the mode, links, owner, group, size and time as well
    #[arg(short, long)]
    long: bool,
    #[command(flatten)]
    format: Format,
}

impl Ls {
    pub fn run(self) -> Result<()> {
        match self.pool.unmounted() {
            Some(pool) => {
                self.list(&Pmfs::from_core(pool.open(Access::Read).map_err(suggest_mount_point)?))
            }
            None => self.list(&Mount::holding(&self.pool.target)?),
        }
    }

    fn list(&self, fs: &impl Names) -> Result<()> {
        let members = members(fs, &self.path).with_context(|| shown(&self.path))?;
        if !self.long && !self.format.json {
            return Ok(self.format.print(&(), members.iter().map(|(name, _)| shown(name)))?);
        }

        let mut listed = Vec::new();
        for (name, path) in &members {
            match Listed::new(fs, name.as_os_str(), path) {
                Ok(member) => listed.push(member),
                Err(error) => output::warn(format_args!("{}: {error}", shown(path))),
            }
        }
        self.format.print(&listed, listed.iter().map(Listed::line))?;
        let unreadable = (members.len() - listed.len()) as u64;
        let advice = if self.pool.target.is_dir() { "" } else { "; run \"pmfs fsck\"" };
        ensure!(unreadable == 0, "cannot read {}{advice}", count(unreadable, "name"));
        Ok(())
    }
}

/// What a listing asks of a pool, mounted or not.
trait Names {
    fn lstat(&self, path: &Path) -> io::Result<impl MetadataExt>;
    fn names_in(&self, directory: &Path) -> io::Result<Vec<OsString>>;
    fn link_target(&self, link: &Path) -> io::Result<OsString>;
}

impl Names for Pmfs {
    fn lstat(&self, path: &Path) -> io::Result<impl MetadataExt> {
        self.symlink_metadata(path)
    }

    fn names_in(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        self.read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn link_target(&self, link: &Path) -> io::Result<OsString> {
        self.read_link(link).map(PathBuf::into_os_string)
    }
}

impl Names for Mount {
    fn lstat(&self, path: &Path) -> io::Result<impl MetadataExt> {
        self.open(path, OFlags::PATH | OFlags::NOFOLLOW)?.metadata()
    }

    fn names_in(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        let directory = self.open_directory(directory)?;
        path_of(&directory).read_dir()?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn link_target(&self, link: &Path) -> io::Result<OsString> {
        let link = self.open(link, OFlags::PATH | OFlags::NOFOLLOW)?;
        Ok(OsString::from_vec(readlinkat(link, "", Vec::new())?.into_bytes()))
    }
}

/// The names to show for `path`, in order, each with its own path.
fn members(fs: &impl Names, path: &Path) -> io::Result<Vec<(OsString, PathBuf)>> {
    if fs.lstat(path)?.mode() & libc::S_IFMT != libc::S_IFDIR {
        return Ok(vec![(path.into(), path.into())]);
    }
    let mut names = fs.names_in(path)?;
    names.sort_unstable();
    Ok(names.into_iter().map(|name| (name.clone(), path.join(name))).collect())
}

#[derive(Serialize)]
struct Listed {
    name: String,
    r#type: &'static str,
    inode: u64,
    /// In octal, as chmod takes it.
    mode: String,
    links: u64,
    uid: u32,
    gid: u32,
    size: u64,
    allocated_bytes: u64,
    modified: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
    #[serde(skip)]
    raw: (u32, Time),
}

impl Listed {
    fn new(fs: &impl Names, name: &OsStr, path: &Path) -> io::Result<Self> {
        let stat = fs.lstat(path)?;
        let is_symlink = stat.mode() & libc::S_IFMT == libc::S_IFLNK;
        let modified = Time { seconds: stat.mtime(), nanos: stat.mtime_nsec() as u32 };
        Ok(Self {
            name: shown(name),
            r#type: file_type(stat.mode()).1,
            inode: stat.ino(),
            mode: format!("{:04o}", stat.mode() & 0o7777),
            links: stat.nlink(),
            uid: stat.uid(),
            gid: stat.gid(),
            size: stat.size(),
            allocated_bytes: stat.blocks() * 512,
            modified: timestamp(modified, SecondsFormat::Nanos),
            target: is_symlink.then(|| fs.link_target(path).map(shown)).transpose()?,
            raw: (stat.mode(), modified),
        })
    }

    fn line(&self) -> String {
        let Self { name, links, uid, gid, size, raw: (mode, modified), .. } = self;
        let (mode, modified) = (symbolic(*mode), timestamp(*modified, SecondsFormat::Secs));
        let target = self.target.as_ref().map_or(String::new(), |target| format!(" -> {target}"));
        format!("{mode} {links:3} {uid:5} {gid:5} {size:12} {modified} {name}{target}")
    }
}

fn file_type(mode: u32) -> (char, &'static str) {
    match mode & libc::S_IFMT {
        libc::S_IFDIR => ('d', "directory"),
        libc::S_IFLNK => ('l', "symlink"),
        libc::S_IFIFO => ('p', "fifo"),
        libc::S_IFSOCK => ('s', "socket"),
        libc::S_IFCHR => ('c', "char_device"),
        libc::S_IFBLK => ('b', "block_device"),
        _ => ('-', "file"),
    }
}

/// Such as `drwxr-sr-x`.
fn symbolic(mode: u32) -> String {
    let mut text = String::from(file_type(mode).0);
    for (shift, special_bit, special) in [(6, 0o4000, 's'), (3, 0o2000, 's'), (0, 0o1000, 't')] {
        let may = |right: u32| mode >> shift & right != 0;
        text.push(if may(4) { 'r' } else { '-' });
        text.push(if may(2) { 'w' } else { '-' });
        text.push(match (mode & special_bit != 0, may(1)) {
            (true, true) => special,
            (true, false) => special.to_ascii_uppercase(),
            (false, true) => 'x',
            (false, false) => '-',
        });
    }
    text
}
