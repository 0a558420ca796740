//! Applies operations through a connection, so that a server's threads make every store.

use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::sync::Arc;
use std::time::Duration;

use libc::{EINVAL, EISDIR, ENOSPC, ENOTDIR};
use pmfs::server::{Capability, Credentials, Server};
use pmfs::{File, Metadata, NoFollow, Permissions, Pmfs, Transaction};
use pmfs_core::{Allocate, Errno, Identity, Kind, Node, Pool, Rename};

use super::op::{Answer, Op, Outcome, Path, new_inode, split};

pub struct Connected {
    server: Arc<Server>,
    /// Its writes keep set-id bits.
    fs: Pmfs,
    /// Its writes clear them.
    plain: Pmfs,
}

/// The same for a pool and for a transaction, which have no trait in common.
macro_rules! change_names {
    ($files:expr, $op:expr, $describe:expr) => {{
        let place = |path| $describe(split(path).0).and_then(require_directory).map(|()| path);
        match *$op {
            Op::Create(path, Kind::Directory) => $files.create_dir(place(path)?),
            Op::Create(path, Kind::File) => $files.create_new_file(place(path)?).map(drop),
            Op::Create(path, Kind::Symlink) => $files.symlink("../somewhere/else", place(path)?),
            Op::Link(from, to) => $describe(from).and_then(|_| $files.hard_link(from, place(to)?)),
            Op::Unlink(path) => $files.remove_file(place(path)?),
            Op::RemoveDir(path) => $files.remove_dir(place(path)?),
            Op::Rename(from, to, how) => {
                let (from, to) = (place(from)?, place(to)?);
                match how {
                    Rename::Replace => $files.rename(from, to),
                    Rename::NoReplace => $files.rename_no_replace(from, to),
                    _ => $files.exchange(from, to),
                }
            }
            _ => unreachable!("{:?}", $op),
        }
        .map(|()| Answer::Done)
    }};
}

impl Connected {
    pub fn to(pool: &Pool) -> Self {
        // SAFETY: it takes only a number, and the tests want no other.
        #[allow(unsafe_code)]
        unsafe {
            libc::umask(new_inode(Kind::File).umask)
        };
        let server = Server::start(&Pmfs::from_core(pool.clone()), Duration::ZERO).unwrap();
        let connect = |capabilities| {
            let identity = Identity { uid: 1000, gid: 100, groups: Vec::new() };
            server.connect(Node::ROOT, Credentials { identity, capabilities }).unwrap()
        };
        Self { fs: connect(!0), plain: connect(!(1 << Capability::KeepSetId as u32)), server }
    }

    /// `None` for what the library has no call for, and for the handles that the driver keeps.
    pub fn apply(&self, op: &Op) -> Option<Outcome> {
        let outcome = match op {
            Op::Commit(steps) | Op::Abort(steps) if steps.iter().all(is_step) => {
                self.transact(steps, matches!(op, Op::Commit(_)))
            }
            _ if changes_names(op) => self.change_names(op),
            _ => self.change_contents(op).transpose()?,
        };
        Some(outcome.map_err(errno))
    }

    fn describe(&self, path: Path) -> io::Result<Metadata> {
        describe(path, &|path| self.fs.symlink_metadata(format!("/{path}")))
    }

    fn change_names(&self, op: &Op) -> io::Result<Answer> {
        change_names!(self.fs, op, |path| self.describe(path))
    }

    fn change_contents(&self, op: &Op) -> io::Result<Option<Answer>> {
        let open = |fs, path, flags| {
            self.describe(path).and_then(require_file)?;
            File::options().read(true).write(true).custom_flags(flags).open(fs, path)
        };
        let end = |at, data: &[u8]| Answer::Number(at + data.len() as u64);
        Ok(Some(match *op {
            Op::Write(path, at, data) if is_path(path) && data.0 > 0 => {
                open(&self.plain, path, 0)?.write_all_at(&data.bytes(), at)?;
                end(at, &data.bytes())
            }
            Op::WriteSync(path, at, data) if is_path(path) && data.0 > 0 => {
                open(&self.fs, path, libc::O_SYNC)?.write_all_at(&data.bytes(), at)?;
                end(at, &data.bytes())
            }
            Op::Append(path, data) if is_path(path) && data.0 > 0 => {
                let mut file = open(&self.fs, path, libc::O_APPEND)?;
                io::Write::write_all(&mut file, &data.bytes())?;
                Answer::Number(file.metadata()?.size())
            }
            Op::Truncate(path, size) if is_path(path) => {
                open(&self.fs, path, 0)?.set_len(size).map(|()| Answer::Done)?
            }
            Op::Allocate(path, ref range, Allocate::Punch) if is_path(path) => {
                let file = open(&self.fs, path, 0)?;
                file.punch_hole(range.start, range.end - range.start).map(|()| Answer::Done)?
            }
            Op::Read(path, ref range) if is_path(path) => {
                let mut bytes = vec![0xEE; (range.end - range.start) as usize];
                let len = open(&self.fs, path, 0)?.read_at(&mut bytes, range.start)?;
                Answer::bytes(&bytes[..len])
            }
            Op::Chmod(path, mode) if is_path(path) && !self.describe(path)?.is_symlink() => {
                let permissions = Permissions::from_mode(mode);
                self.fs.set_permissions(format!("/{path}"), permissions).map(|()| Answer::Done)?
            }
            _ => return Ok(None),
        }))
    }

    fn transact(&self, steps: &[Op], commits: bool) -> io::Result<Answer> {
        let mut outcomes = Vec::new();
        let ended = self.plain.transaction(|transaction| {
            outcomes = steps.iter().map(|op| step(transaction, op).map_err(errno)).collect();
            match outcomes.contains(&Err(Errno(ENOSPC))) {
                true => Err(Errno(ENOSPC).into()),
                false if commits => Ok(()),
                false => Err(io::Error::other("undone on purpose")),
            }
        });
        match ended {
            Err(error) if error.raw_os_error().is_some() => Err(error),
            _ => Ok(Answer::Steps(outcomes)),
        }
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        self.server.stop();
    }
}

fn step(transaction: &Transaction<'_>, op: &Op) -> io::Result<Answer> {
    let describe =
        |path| describe(path, &|path| transaction.metadata(NoFollow(format!("/{path}"))));
    match *op {
        Op::Write(path, at, data) => {
            describe(path).and_then(require_file)?;
            transaction.write_all_at(path, &data.bytes(), at)?;
            Ok(Answer::Number(at + data.0 as u64))
        }
        _ => change_names!(transaction, op, describe),
    }
}

fn is_step(op: &Op) -> bool {
    changes_names(op) || matches!(*op, Op::Write(path, _, data) if is_path(path) && data.0 > 0)
}

fn changes_names(op: &Op) -> bool {
    match *op {
        Op::Create(path, Kind::Directory | Kind::File | Kind::Symlink)
        | Op::Unlink(path)
        | Op::RemoveDir(path) => is_path(path),
        Op::Rename(_, _, Rename::Whiteout { .. }) => false,
        Op::Link(from, to) | Op::Rename(from, to, _) => is_path(from) && is_path(to),
        _ => false,
    }
}

fn is_path(path: Path) -> bool {
    !path.is_empty() && !path.starts_with(['#', '.'])
}

/// The model follows no links.
fn describe(path: Path, stat: &dyn Fn(Path) -> io::Result<Metadata>) -> io::Result<Metadata> {
    if !path.is_empty() {
        describe(split(path).0, stat).and_then(require_directory)?;
    }
    stat(path)
}

fn require_directory(found: Metadata) -> io::Result<()> {
    if found.is_dir() { Ok(()) } else { Err(Errno(ENOTDIR).into()) }
}

fn require_file(found: Metadata) -> io::Result<()> {
    if found.is_file() {
        Ok(())
    } else {
        Err(Errno(if found.is_dir() { EISDIR } else { EINVAL }).into())
    }
}

fn errno(error: io::Error) -> Errno {
    Errno(error.raw_os_error().unwrap_or_else(|| panic!("no errno in {error}")))
}
