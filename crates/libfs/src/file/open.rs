//! open(2).

use std::io;
use std::path::Path;

use libc::{EEXIST, EINVAL, EISDIR, ELOOP, ENOENT, ENOTDIR, ENXIO, EROFS, ESTALE};
use libc::{O_APPEND, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_TMPFILE, O_TRUNC};
use pmfs_core::{Errno, Files, Kind, NewInode, Node, Pool, Result};
use serde::{Deserialize, Serialize};

use super::{File, FileHandle, Position};
use crate::Pmfs;
use crate::calls::{Open, OpenNode};
use crate::path::rights::{READ, WRITE};
use crate::path::{Entry, Last, Paths, RACED, bytes};
use crate::server::Capability;

/// How to open a file, as in [`std::fs::OpenOptions`].
///
/// ```
/// # use std::io::Write;
/// # let dir = tempfile::tempdir_in("/dev/shm")?;
/// # let fs = pmfs::Pmfs::create(dir.path().join("pool"), 64 << 20)?;
/// let mut log = pmfs::OpenOptions::new().append(true).create(true).open(&fs, "/log")?;
/// log.write_all(b"started\n")?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct OpenOptions {
    read: bool,
    write: bool,
    append: bool,
    truncate: bool,
    create: bool,
    create_new: bool,
    mode: u32,
    custom_flags: i32,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl OpenOptions {
    /// Everything off.
    #[inline]
    pub fn new() -> Self {
        Self {
            read: false,
            write: false,
            append: false,
            truncate: false,
            create: false,
            create_new: false,
            mode: 0o666,
            custom_flags: 0,
        }
    }

    /// Allows reading.
    pub fn read(&mut self, read: bool) -> &mut Self {
        self.read = read;
        self
    }

    /// Allows writing.
    pub fn write(&mut self, write: bool) -> &mut Self {
        self.write = write;
        self
    }

    /// Allows writing, always at the end. Appends from several writers never overlap.
    pub fn append(&mut self, append: bool) -> &mut Self {
        self.append = append;
        self
    }

    /// Empties a file that exists.
    pub fn truncate(&mut self, truncate: bool) -> &mut Self {
        self.truncate = truncate;
        self
    }

    /// Creates the file if it does not exist.
    pub fn create(&mut self, create: bool) -> &mut Self {
        self.create = create;
        self
    }

    /// Creates the file, and fails with EEXIST if the name is taken, even by a dangling link.
    pub fn create_new(&mut self, create_new: bool) -> &mut Self {
        self.create_new = create_new;
        self
    }

    /// The permissions of a new file, before the umask. The default is `0o666`.
    pub fn mode(&mut self, mode: u32) -> &mut Self {
        self.mode = mode;
        self
    }

    /// Further flags of open(2).
    ///
    /// `O_SYNC`, `O_DSYNC` and `O_DIRECT` make writes bypass the write buffer. `O_NOFOLLOW`,
    /// `O_DIRECTORY`, `O_TMPFILE` and `O_EXCL` act as on Linux. The access mode is masked out, and
    /// flags that concern only the kernel are ignored.
    pub fn custom_flags(&mut self, flags: i32) -> &mut Self {
        self.custom_flags = flags;
        self
    }

    /// Opens the file at `path`.
    ///
    /// A FIFO, socket or device node gives ENXIO: only the kernel can serve those, on a mount.
    pub fn open(&self, fs: &Pmfs, path: impl AsRef<Path>) -> io::Result<File> {
        let open = Open { path: bytes(&path), flags: self.flags()?, mode: self.mode };
        fs.call(open).map(|opened| File::new(fs, opened))
    }

    /// Opens a file by its handle; ESTALE if the file is gone.
    ///
    /// It bypasses the directories above the file, so a client needs `CAP_DAC_READ_SEARCH`.
    pub fn open_handle(&self, fs: &Pmfs, handle: FileHandle) -> io::Result<File> {
        fs.call(OpenNode { node: handle.0, flags: self.flags()? })
            .map(|opened| File::new(fs, opened))
    }

    /// Refuses the combinations that `std` and Linux refuse.
    #[inline]
    fn flags(&self) -> Result<Flags> {
        let writes = self.write || self.append;
        let access = match (self.read, writes) {
            (true, false) => libc::O_RDONLY,
            (false, true) => libc::O_WRONLY,
            (true, true) => libc::O_RDWR,
            (false, false) => return Err(Errno(EINVAL)),
        };
        let when = |wanted, flags| if wanted { flags } else { 0 };
        let flags = Flags(
            access
                | when(self.append, O_APPEND)
                | when(self.truncate, O_TRUNC)
                | when(self.create, O_CREAT)
                | when(self.create_new, O_CREAT | O_EXCL)
                | self.custom_flags & !libc::O_ACCMODE,
        );
        let needs_write = self.truncate || self.create || self.create_new || flags.has(O_TMPFILE);
        let contradicts = self.append && self.truncate && !self.create_new;
        if (needs_write && !writes) || contradicts || flags.has(O_CREAT | O_DIRECTORY) {
            return Err(Errno(EINVAL));
        }
        Ok(flags)
    }
}

impl File {
    #[inline]
    fn new(fs: &Pmfs, opened: Opened) -> File {
        File { route: fs.share_route(), opened, position: Position::Own(0).into() }
    }
}

/// An open file, as calls name it. It has one pin for each time that it is open.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Opened {
    pub node: Node,
    pub flags: Flags,
}

/// The flags of open(2).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Flags(pub i32);

impl Flags {
    /// Whether writes bypass the write buffer.
    #[inline]
    pub fn syncs(self) -> bool {
        self.has(libc::O_DSYNC) || self.has(libc::O_DIRECT)
    }

    #[inline]
    pub fn has(self, all: i32) -> bool {
        self.0 & all == all
    }

    #[inline]
    pub fn reads(self) -> bool {
        !self.has(libc::O_WRONLY)
    }

    #[inline]
    pub fn writes(self) -> bool {
        self.0 & libc::O_ACCMODE != libc::O_RDONLY
    }
}

impl Paths<'_, Pool> {
    #[inline]
    pub fn open(&self, path: &[u8], flags: Flags, mode: u32) -> Result<Opened> {
        self.check(|client| client.require_room())?;
        Opening { paths: self, flags, mode }.by_path(path)?.keep(flags)
    }

    /// Finishes an open whose first server had created or truncated the file. `None` if that is gone.
    pub fn finish_open(&self, path: &[u8], flags: Flags, created: u64) -> Option<Result<Opened>> {
        if flags.has(O_TMPFILE) {
            return None;
        }
        let finish = || {
            self.check(|client| client.require_room())?;
            let rest = Flags(flags.0 & !(O_CREAT | O_EXCL | O_TRUNC));
            match (Opening { paths: self, flags: rest, mode: 0 }).by_path(path) {
                // Whoever creates a file has it open, whatever its mode.
                denied @ Err(Errno(libc::EACCES)) => {
                    let found = self.stat(path, true)?;
                    if (found.node.ino, found.kind) != (created, Kind::File) {
                        return denied;
                    }
                    self.require_writable().and(self.require_owner(&found))?;
                    Ok(Pin { paths: self, node: self.scope.pin(found.node)?.node })
                }
                outcome => outcome,
            }
        };
        match finish() {
            Err(Errno(ENOENT)) => None,
            outcome => Some(outcome.and_then(|pin| pin.keep(flags))),
        }
    }

    pub fn open_node(&self, node: Node, flags: Flags) -> Result<Opened> {
        self.require_capability(Capability::ReadAnything)?;
        self.check(|client| client.require_room())?;
        let found = self.scope.pin(node)?;
        let pin = Pin { paths: self, node: found.node };
        // To the core, generation 0 matches any; a forged handle must not.
        if found.node != node {
            return Err(Errno(ESTALE));
        }
        Opening { paths: self, flags, mode: 0 }.existing(pin, found.kind)?.keep(flags)
    }

    pub fn duplicate(&self, file: Opened) -> Result<Opened> {
        self.check(|client| client.require_room())?;
        Pin { paths: self, node: self.scope.pin(self.own(file)?)?.node }.keep(file.flags)
    }

    #[inline]
    pub fn close(&self, file: Opened) -> Result<()> {
        self.check(|client| client.remove(file)).map(|()| self.scope.unpin(file.node, 1))
    }
}

/// One pin, which is given up on drop.
struct Pin<'a> {
    paths: &'a Paths<'a, Pool>,
    node: Node,
}

impl Pin<'_> {
    /// Hands it over to the caller, until [`Paths::close`].
    #[inline]
    fn keep(self, flags: Flags) -> Result<Opened> {
        let opened = Opened { node: self.node, flags };
        self.paths.check(|client| client.add(opened))?;
        std::mem::forget(self);
        Ok(opened)
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        self.paths.scope.unpin(self.node, 1);
    }
}

struct Opening<'a> {
    paths: &'a Paths<'a, Pool>,
    flags: Flags,
    mode: u32,
}

impl<'a> Opening<'a> {
    fn by_path(&self, path: &[u8]) -> Result<Pin<'a>> {
        if self.flags.has(O_TMPFILE) {
            return self.paths.with_node(path, !self.flags.has(O_NOFOLLOW), |dir| {
                let new = self.paths.as_allowed_unnamed(dir, self.new_inode())?;
                Ok(self.adopt(self.paths.scope.create_unnamed(dir, &new)?.node))
            });
        }
        self.paths.with_last(path, |entry| self.at(entry))
    }

    fn at(&self, entry: Entry<'_>) -> Result<Last<Pin<'a>>> {
        let create = self.flags.has(O_CREAT);
        if create && entry.slash && !entry.is_dots() {
            return Err(Errno(EISDIR));
        }
        if self.flags.has(O_CREAT | O_EXCL) {
            return if entry.is_dots() { Err(Errno(EEXIST)) } else { self.create(entry) };
        }
        match self.paths.scope.lookup_to_open(entry.dir, entry.name) {
            Ok((node, kind)) => {
                let file = self.adopt(node);
                self.paths.require_unmoved(entry.as_of)?;
                if entry.leads_on(kind, !self.flags.has(O_NOFOLLOW))? {
                    return Ok(Last::Link(node));
                }
                if create && kind == Kind::File {
                    self.paths.require_not_planted(entry.dir, node)?;
                }
                self.existing(file, kind).map(Last::Done)
            }
            Err(Errno(ENOENT)) if create => {
                self.create(entry).map_err(|error| if error.0 == EEXIST { RACED } else { error })
            }
            Err(error) => Err(error),
        }
    }

    fn create(&self, entry: Entry<'_>) -> Result<Last<Pin<'a>>> {
        let new = self.paths.as_allowed(entry, self.new_inode())?;
        Ok(Last::Done(self.adopt(self.paths.scope.create(entry.dir, entry.name, &new)?.node)))
    }

    fn existing(&self, file: Pin<'a>, kind: Kind) -> Result<Pin<'a>> {
        let changes = self.flags.writes() || self.flags.has(O_TRUNC);
        match kind {
            Kind::Directory if changes || self.flags.has(O_CREAT) => return Err(Errno(EISDIR)),
            Kind::Directory => {}
            _ if self.flags.has(O_DIRECTORY) => return Err(Errno(ENOTDIR)),
            Kind::File
                if changes && (file.node.in_snapshot() || self.paths.scope.is_read_only()) =>
            {
                return Err(Errno(EROFS));
            }
            Kind::File => {}
            Kind::Symlink => return Err(Errno(ELOOP)),
            _ => return Err(Errno(ENXIO)),
        }
        let when = |wanted, right| if wanted { right } else { 0 };
        self.paths.require(file.node, when(self.flags.reads(), READ) | when(changes, WRITE))?;
        if self.flags.has(O_TRUNC) {
            self.paths.resize_node(file.node, 0)?;
        }
        Ok(file)
    }

    fn new_inode(&self) -> NewInode<'static> {
        NewInode { pin: true, ..self.paths.context.user.new_inode(Kind::File, self.mode) }
    }

    /// Takes over one pin on `node`.
    fn adopt(&self, node: Node) -> Pin<'a> {
        Pin { paths: self.paths, node }
    }
}
