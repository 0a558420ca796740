//! Every request that pmfs answers, unpacked and passed on.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use fuser::*;
use pmfs_core::{Files, Kind, NewInode, SetAttributes};
use pmfs_link::Plain;
use pmfs_link::handshake::INVITE;

use super::attributes::set_time;
use super::caller::Caller;
use super::names::{new_inode, rename_mode};
use super::opens::Handle;
use super::succession::{ROLL_CALL, once, populate_buffer};
use super::xattrs::reply_sized;
use super::{Adapter, errno, node};
use crate::control::Server;

fn reply_done(result: pmfs_core::Result<()>, reply: ReplyEmpty) {
    match result {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(errno(error)),
    }
}

// One parameter to a line would bury the few lines that matter.
#[rustfmt::skip]
impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.negotiate(config);
        Ok(self.view.hold_root()?)
    }

    fn destroy(&self) {
        // A successor that fails to start must leave the records for the next.
        if self.ledger.is_none() {
            self.let_go();
        }
    }

    fn lookup(&self, caller: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.serve(caller, "lookup", dir, || self.look_up(caller.into(), dir, name.as_bytes(), reply));
    }

    fn forget(&self, request: &Request, ino: INodeNo, count: u64) {
        if ino == ROLL_CALL {
            return self.serve_unawaited("roll call", ino, || populate_buffer(request));
        }
        self.serve_unawaited("forget", ino, || self.forget_inode(ino, count));
    }

    fn batch_forget(&self, _: &Request, batch: &[Forget]) {
        self.serve_unawaited("forget", INodeNo::ROOT, || {
            batch.iter().for_each(|one| self.forget_inode(one.ino(), one.nlookup()));
        });
    }

    fn getattr(&self, caller: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let reply = |this: &Self, stat| this.reply_attributes(stat, reply);
        self.serve(caller, "getattr", ino, || self.stat(caller.into(), ino, reply));
    }

    fn statx(
        &self, caller: &Request, ino: INodeNo, _: Option<FileHandle>, _flags: u32, _: StatxMask,
        reply: ReplyStatx,
    ) {
        let reply = |this: &Self, stat| this.reply_with_birth(stat, reply);
        self.serve(caller, "statx", ino, || self.stat(caller.into(), ino, reply));
    }

    fn setattr(
        &self, caller: &Request, ino: INodeNo, mode: Option<u32>, uid: Option<u32>,
        gid: Option<u32>, size: Option<u64>, atime: Option<TimeOrNow>, mtime: Option<TimeOrNow>,
        _ctime: Option<SystemTime>, _: Option<FileHandle>, _crtime: Option<SystemTime>,
        _chgtime: Option<SystemTime>, _bkuptime: Option<SystemTime>, _: Option<BsdFileFlags>,
        drop_set_id: bool, reply: ReplyAttr,
    ) {
        self.serve(caller, "setattr", ino, || {
            let permissions = mode.map(|mode| mode & 0o7777);
            let (accessed, modified) = (atime.map(set_time), mtime.map(set_time));
            let changes = SetAttributes {
                permissions, uid, gid, size, accessed, modified, drop_set_id, drop_set_gid: false,
            };
            self.set_attributes(caller.into(), ino, changes, reply);
        });
    }

    fn statfs(&self, caller: &Request, ino: INodeNo, reply: ReplyStatfs) {
        self.serve(caller, "statfs", ino, || self.report_space(ino, reply));
    }

    fn readlink(&self, caller: &Request, ino: INodeNo, reply: ReplyData) {
        let pool = self.pool.with_atime(self.atime.for_file(0));
        self.serve(caller, "readlink", ino, || match pool.read_link(node(ino)) {
            Ok(target) => reply.data(&target),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn mknod(
        &self, caller: &Request, dir: INodeNo, name: &OsStr, mode: u32, umask: u32, rdev: u32,
        owner: Owner, reply: ReplyEntry,
    ) {
        self.serve(caller, "mknod", dir, || {
            let Some(kind) = Kind::from_mode(mode) else { return reply.error(Errno::EINVAL) };
            let new = NewInode { rdev: rdev.into(), ..new_inode(kind, mode, umask, owner) };
            self.make(dir, name.as_bytes(), &new, reply);
        });
    }

    fn mkdir(
        &self, caller: &Request, dir: INodeNo, name: &OsStr, mode: u32, umask: u32, owner: Owner,
        reply: ReplyEntry,
    ) {
        let new = new_inode(Kind::Directory, mode, umask, owner);
        self.serve(caller, "mkdir", dir, || self.make(dir, name.as_bytes(), &new, reply));
    }

    fn symlink(
        &self, caller: &Request, dir: INodeNo, name: &OsStr, target: &Path, owner: Owner,
        reply: ReplyEntry,
    ) {
        let target = target.as_os_str().as_bytes();
        let new = NewInode { target, ..new_inode(Kind::Symlink, 0o777, 0, owner) };
        self.serve(caller, "symlink", dir, || self.make(dir, name.as_bytes(), &new, reply));
    }

    fn create(
        &self, caller: &Request, dir: INodeNo, name: &OsStr, mode: u32, umask: u32, flags: i32,
        _drop_set_id: bool, owner: Owner, reply: ReplyCreate,
    ) {
        let new = new_inode(Kind::File, mode, umask, owner);
        self.serve(caller, "create", dir, || {
            let created = self.create_file(dir, name.as_bytes(), &new, flags);
            self.reply_created(caller, created, flags, reply);
        });
    }

    fn tmpfile(
        &self, caller: &Request, dir: INodeNo, mode: u32, umask: u32, flags: i32,
        _drop_set_id: bool, owner: Owner, reply: ReplyCreate,
    ) {
        let new = new_inode(Kind::File, mode, umask, owner);
        self.serve(caller, "tmpfile", dir, || {
            let created = self.pool.create_unnamed(node(dir), &new).map(|new| self.hand_over(new));
            self.reply_created(caller, created, flags, reply);
        });
    }

    fn link(&self, caller: &Request, ino: INodeNo, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.serve(caller, "link", ino, || self.hard_link(ino, dir, name.as_bytes(), reply));
    }

    fn unlink(&self, caller: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.as_bytes();
        self.serve(caller, "unlink", dir, || reply_done(self.remove(dir, name, false), reply));
    }

    fn rmdir(&self, caller: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.as_bytes();
        self.serve(caller, "rmdir", dir, || reply_done(self.remove(dir, name, true), reply));
    }

    fn rename(
        &self, caller: &Request, from_dir: INodeNo, from: &OsStr, to_dir: INodeNo, to: &OsStr,
        flags: RenameFlags, owner: Option<Owner>, reply: ReplyEmpty,
    ) {
        let (from, to) = (from.as_bytes(), to.as_bytes());
        self.serve(caller, "rename", from_dir, || {
            let rename = |how| self.move_name((from_dir, from), (to_dir, to), how);
            reply_done(rename_mode(flags, owner).and_then(rename), reply);
        });
    }

    fn open(
        &self, caller: &Request, ino: INodeNo, flags: OpenFlags, _drop_set_id: bool,
        reply: ReplyOpen,
    ) {
        self.serve(caller, "open", ino, || match self.open_file(caller, ino, flags.0) {
            Ok((handle, how)) => reply.opened(handle.into(), how),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn read(
        &self, caller: &Request, ino: INodeNo, _: FileHandle, offset: u64, len: u32, flags: OpenFlags,
        owner: Option<LockOwner>, reply: ReplyData,
    ) {
        // A read for the page cache is nobody's in particular.
        let (len, is_direct) = (len as usize, owner.is_some());
        self.serve(caller, "read", ino, || self.read_bytes(ino, offset, len, flags.0, is_direct, reply));
    }

    fn write(
        &self, caller: &Request, ino: INodeNo, _: FileHandle, offset: u64, data: &[u8],
        request: WriteFlags, flags: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let write = || self.write_bytes(caller.into(), ino, offset, data, request, flags.0);
        let sent = offset..offset + data.len() as u64;
        // Only a write that bypasses the cache has an owner.
        if request.contains(WriteFlags::FUSE_WRITE_LOCKOWNER) && flags.0 & libc::O_APPEND != 0 {
            self.serve(caller, "append", ino, || self.append_directly(ino, sent, write, reply));
        } else {
            self.serve(caller, "write", ino, || self.reply_written(ino, sent, write(), reply));
        }
    }

    fn fallocate(
        &self, caller: &Request, ino: INodeNo, _: FileHandle, offset: u64, len: u64, mode: i32,
        reply: ReplyEmpty,
    ) {
        let allocate = || self.allocate(ino, offset, len, mode);
        self.serve(caller, "fallocate", ino, || reply_done(once(allocate), reply));
    }

    fn lseek(
        &self, caller: &Request, ino: INodeNo, _: FileHandle, offset: i64, whence: i32,
        reply: ReplyLseek,
    ) {
        self.serve(caller, "lseek", ino, || self.seek(ino, offset, whence, reply));
    }

    fn copy_file_range(
        &self, caller: &Request, from: INodeNo, source: FileHandle, from_offset: u64, to: INodeNo,
        _: FileHandle, to_offset: u64, len: u64, _: CopyFileRangeFlags, reply: ReplyWrite,
    ) {
        let flags = Handle::from(source).flags();
        let copy = || self.copy((from, from_offset), (to, to_offset), len, flags);
        self.serve(caller, "copy", to, || match copy() {
            Ok(len) => reply.written(len),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn fsync(&self, caller: &Request, ino: INodeNo, _: FileHandle, _data: bool, reply: ReplyEmpty) {
        self.serve(caller, "fsync", ino, || reply_done(self.sync_file(ino), reply));
    }

    fn flush(&self, caller: &Request, ino: INodeNo, open: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        self.serve(caller, "flush", ino, || {
            self.revoke_key(open.into());
            reply.ok();
        });
    }

    fn release(
        &self, _: &Request, ino: INodeNo, open: FileHandle, _: OpenFlags, _: Option<LockOwner>,
        _flush: bool, reply: ReplyEmpty,
    ) {
        self.serve_unawaited("release", ino, || {
            self.release_file(open.into());
            reply.ok();
        });
    }

    // Given ENOSYS, the kernel stops asking, and sends no `RELEASEDIR` either.
    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        match self.can_skip_opendir {
            true => reply.error(Errno::ENOSYS),
            false => reply.opened(FileHandle(0), FopenFlags::empty()),
        }
    }

    fn readdir(
        &self, caller: &Request, dir: INodeNo, _: FileHandle, offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let who = caller.into();
        self.serve(caller, "readdir", dir, || match self.list(who, dir, offset, &mut reply) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn readdirplus(
        &self, caller: &Request, dir: INodeNo, _: FileHandle, offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        self.serve(caller, "readdir", dir, || {
            match self.list_with_attributes(caller.into(), dir, offset, &mut reply) {
                Ok(()) => reply.ok(),
                Err(error) => reply.error(errno(error)),
            }
        });
    }

    fn fsyncdir(&self, caller: &Request, dir: INodeNo, _: FileHandle, _data: bool, reply: ReplyEmpty) {
        self.serve(caller, "fsyncdir", dir, || reply_done(self.sync_directory(), reply));
    }

    fn getxattr(&self, caller: &Request, ino: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let get = || self.get_xattr(ino, name.as_bytes());
        self.serve(caller, "getxattr", ino, || reply_sized(get(), room, reply));
    }

    fn listxattr(&self, caller: &Request, ino: INodeNo, room: u32, reply: ReplyXattr) {
        let list = || self.list_xattrs(caller.into(), ino);
        self.serve(caller, "listxattr", ino, || reply_sized(list(), room, reply));
    }

    fn setxattr(
        &self, caller: &Request, ino: INodeNo, name: &OsStr, value: &[u8], flags: i32,
        _position: u32, reply: ReplyEmpty,
    ) {
        let set = || self.set_xattr(caller.into(), ino, name.as_bytes(), value, flags);
        self.serve(caller, "setxattr", ino, || reply_done(once(set), reply));
    }

    fn removexattr(&self, caller: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.as_bytes();
        let remove = || self.remove_xattr(caller.into(), ino, name);
        self.serve(caller, "removexattr", ino, || reply_done(once(remove), reply));
    }

    fn ioctl(
        &self, caller: &Request, ino: INodeNo, handle: FileHandle, _: IoctlFlags, command: u32,
        input: &[u8], _room: u32, reply: ReplyIoctl,
    ) {
        self.serve(caller, "ioctl", ino, || {
            let (caller, input) = (Caller::from(caller), input.to_vec());
            if command == INVITE {
                return match self.invite(caller, ino, handle.into()) {
                    Ok(invitation) => reply.ioctl(0, invitation.as_bytes()),
                    Err(error) => reply.error(errno(error)),
                };
            } else if ino != INodeNo::ROOT {
                return reply.error(Errno::ENOTTY);
            }
            let waits = Server::waits_for_requests(command, &input);
            let answer = move |this: &Self| match this.control.ioctl(caller, command, &input) {
                Ok(frame) => reply.ioctl(frame.len() as i32, &frame),
                Err(error) => reply.error(errno(error)),
            };
            if waits { self.serve_apart(answer) } else { answer(self) }
        });
    }
}
