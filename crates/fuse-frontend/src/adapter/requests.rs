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
        self.let_go();
    }

    fn lookup(&self, caller: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.serve("lookup", dir, || self.look_up(caller.into(), dir, name.as_bytes(), reply));
    }

    fn forget(&self, _: &Request, ino: INodeNo, count: u64) {
        self.serve_unawaited("forget", ino, || self.forget_inode(ino, count));
    }

    fn batch_forget(&self, _: &Request, batch: &[Forget]) {
        self.serve_unawaited("forget", INodeNo::ROOT, || {
            batch.iter().for_each(|one| self.forget_inode(one.ino(), one.nlookup()));
        });
    }

    fn getattr(&self, caller: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let reply = |this: &Self, stat| this.reply_attributes(stat, reply);
        self.serve("getattr", ino, || self.stat(caller.into(), ino, reply));
    }

    fn statx(
        &self, caller: &Request, ino: INodeNo, _: Option<FileHandle>, _flags: u32, _: StatxMask,
        reply: ReplyStatx,
    ) {
        let reply = |this: &Self, stat| this.reply_with_birth(stat, reply);
        self.serve("statx", ino, || self.stat(caller.into(), ino, reply));
    }

    fn setattr(
        &self, caller: &Request, ino: INodeNo, mode: Option<u32>, uid: Option<u32>,
        gid: Option<u32>, size: Option<u64>, atime: Option<TimeOrNow>, mtime: Option<TimeOrNow>,
        _ctime: Option<SystemTime>, _: Option<FileHandle>, _crtime: Option<SystemTime>,
        _chgtime: Option<SystemTime>, _bkuptime: Option<SystemTime>, _: Option<BsdFileFlags>,
        drop_set_id: bool, reply: ReplyAttr,
    ) {
        self.serve("setattr", ino, || {
            let permissions = mode.map(|mode| mode & 0o7777);
            let (accessed, modified) = (atime.map(set_time), mtime.map(set_time));
            let changes = SetAttributes {
                permissions, uid, gid, size, accessed, modified, drop_set_id, drop_set_gid: false,
            };
            self.set_attributes(caller.into(), ino, changes, reply);
        });
    }

    fn statfs(&self, _: &Request, ino: INodeNo, reply: ReplyStatfs) {
        self.serve("statfs", ino, || self.report_space(reply));
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        let pool = self.pool.with_atime(self.atime.for_file(0));
        self.serve("readlink", ino, || match pool.read_link(node(ino)) {
            Ok(target) => reply.data(&target),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn mknod(
        &self, _: &Request, dir: INodeNo, name: &OsStr, mode: u32, umask: u32, rdev: u32,
        owner: Owner, reply: ReplyEntry,
    ) {
        self.serve("mknod", dir, || {
            let Some(kind) = Kind::from_mode(mode) else { return reply.error(Errno::EINVAL) };
            let new = NewInode { rdev: rdev.into(), ..new_inode(kind, mode, umask, owner) };
            self.make(dir, name.as_bytes(), &new, reply);
        });
    }

    fn mkdir(
        &self, _: &Request, dir: INodeNo, name: &OsStr, mode: u32, umask: u32, owner: Owner,
        reply: ReplyEntry,
    ) {
        let new = new_inode(Kind::Directory, mode, umask, owner);
        self.serve("mkdir", dir, || self.make(dir, name.as_bytes(), &new, reply));
    }

    fn symlink(
        &self, _: &Request, dir: INodeNo, name: &OsStr, target: &Path, owner: Owner,
        reply: ReplyEntry,
    ) {
        let target = target.as_os_str().as_bytes();
        let new = NewInode { target, ..new_inode(Kind::Symlink, 0o777, 0, owner) };
        self.serve("symlink", dir, || self.make(dir, name.as_bytes(), &new, reply));
    }

    fn create(
        &self, caller: &Request, dir: INodeNo, name: &OsStr, mode: u32, umask: u32, flags: i32,
        _drop_set_id: bool, owner: Owner, reply: ReplyCreate,
    ) {
        let new = new_inode(Kind::File, mode, umask, owner);
        self.serve("create", dir, || {
            let created = self.create_file(dir, name.as_bytes(), &new, flags);
            self.reply_created(caller.into(), created, flags, reply);
        });
    }

    fn tmpfile(
        &self, caller: &Request, dir: INodeNo, mode: u32, umask: u32, flags: i32,
        _drop_set_id: bool, owner: Owner, reply: ReplyCreate,
    ) {
        let new = new_inode(Kind::File, mode, umask, owner);
        self.serve("tmpfile", dir, || {
            let created = self.pool.create_unnamed(node(dir), &new).map(|new| self.hand_over(new));
            self.reply_created(caller.into(), created, flags, reply);
        });
    }

    fn link(&self, _: &Request, ino: INodeNo, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.serve("link", ino, || self.hard_link(ino, dir, name.as_bytes(), reply));
    }

    fn unlink(&self, _: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.as_bytes();
        self.serve("unlink", dir, || reply_done(self.remove(dir, name, false), reply));
    }

    fn rmdir(&self, _: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.as_bytes();
        self.serve("rmdir", dir, || reply_done(self.remove(dir, name, true), reply));
    }

    fn rename(
        &self, _: &Request, from_dir: INodeNo, from: &OsStr, to_dir: INodeNo, to: &OsStr,
        flags: RenameFlags, owner: Option<Owner>, reply: ReplyEmpty,
    ) {
        let (from, to) = (from.as_bytes(), to.as_bytes());
        self.serve("rename", from_dir, || {
            let rename = |how| self.move_name((from_dir, from), (to_dir, to), how);
            reply_done(rename_mode(flags, owner).and_then(rename), reply);
        });
    }

    fn open(
        &self, caller: &Request, ino: INodeNo, flags: OpenFlags, _drop_set_id: bool,
        reply: ReplyOpen,
    ) {
        self.serve("open", ino, || match self.open_file(caller.into(), ino, flags.0) {
            Ok((handle, how)) => reply.opened(handle.into(), how),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn read(
        &self, _: &Request, ino: INodeNo, _: FileHandle, offset: u64, len: u32, flags: OpenFlags,
        owner: Option<LockOwner>, reply: ReplyData,
    ) {
        // A read for the page cache is nobody's in particular.
        let (len, is_direct) = (len as usize, owner.is_some());
        self.serve("read", ino, || self.read_bytes(ino, offset, len, flags.0, is_direct, reply));
    }

    fn write(
        &self, caller: &Request, ino: INodeNo, _: FileHandle, offset: u64, data: &[u8],
        request: WriteFlags, flags: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let write = || self.write_bytes(caller.into(), ino, offset, data, request, flags.0);
        let sent = offset..offset + data.len() as u64;
        // Only a write that bypasses the cache has an owner.
        if request.contains(WriteFlags::FUSE_WRITE_LOCKOWNER) && flags.0 & libc::O_APPEND != 0 {
            self.serve("append", ino, || self.append_directly(ino, sent, write, reply));
        } else {
            self.serve("write", ino, || self.reply_written(ino, sent, write(), reply));
        }
    }

    fn fallocate(
        &self, _: &Request, ino: INodeNo, _: FileHandle, offset: u64, len: u64, mode: i32,
        reply: ReplyEmpty,
    ) {
        self.serve("fallocate", ino, || reply_done(self.allocate(ino, offset, len, mode), reply));
    }

    fn lseek(
        &self, _: &Request, ino: INodeNo, _: FileHandle, offset: i64, whence: i32,
        reply: ReplyLseek,
    ) {
        self.serve("lseek", ino, || self.seek(ino, offset, whence, reply));
    }

    fn copy_file_range(
        &self, _: &Request, from: INodeNo, source: FileHandle, from_offset: u64, to: INodeNo,
        _: FileHandle, to_offset: u64, len: u64, _: CopyFileRangeFlags, reply: ReplyWrite,
    ) {
        let flags = Handle::from(source).flags();
        let copy = || self.copy((from, from_offset), (to, to_offset), len, flags);
        self.serve("copy", to, || match copy() {
            Ok(len) => reply.written(len),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn fsync(&self, _: &Request, ino: INodeNo, _: FileHandle, _data: bool, reply: ReplyEmpty) {
        self.serve("fsync", ino, || reply_done(self.sync_file(ino), reply));
    }

    fn flush(&self, _: &Request, ino: INodeNo, open: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        self.serve("flush", ino, || {
            self.revoke_key(open.into());
            reply.ok();
        });
    }

    fn release(
        &self, _: &Request, ino: INodeNo, open: FileHandle, _: OpenFlags, _: Option<LockOwner>,
        _flush: bool, reply: ReplyEmpty,
    ) {
        self.serve_unawaited("release", ino, || {
            self.release_file(ino, open.into());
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
        self.serve("readdir", dir, || match self.list(caller.into(), dir, offset, &mut reply) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn readdirplus(
        &self, caller: &Request, dir: INodeNo, _: FileHandle, offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let caller = caller.into();
        self.serve("readdir", dir, || match self.list_with_attributes(caller, dir, offset, &mut reply) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn fsyncdir(&self, _: &Request, dir: INodeNo, _: FileHandle, _data: bool, reply: ReplyEmpty) {
        self.serve("fsyncdir", dir, || reply_done(self.sync_directory(), reply));
    }

    fn getxattr(&self, _: &Request, ino: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let name = name.as_bytes();
        self.serve("getxattr", ino, || reply_sized(self.get_xattr(ino, name), room, reply));
    }

    fn listxattr(&self, caller: &Request, ino: INodeNo, room: u32, reply: ReplyXattr) {
        let caller = caller.into();
        self.serve("listxattr", ino, || reply_sized(self.list_xattrs(caller, ino), room, reply));
    }

    fn setxattr(
        &self, caller: &Request, ino: INodeNo, name: &OsStr, value: &[u8], flags: i32,
        _position: u32, reply: ReplyEmpty,
    ) {
        self.serve("setxattr", ino, || {
            reply_done(self.set_xattr(caller.into(), ino, name.as_bytes(), value, flags), reply);
        });
    }

    fn removexattr(&self, caller: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.as_bytes();
        let remove = || self.remove_xattr(caller.into(), ino, name);
        self.serve("removexattr", ino, || reply_done(remove(), reply));
    }

    fn ioctl(
        &self, caller: &Request, ino: INodeNo, handle: FileHandle, _: IoctlFlags, command: u32,
        input: &[u8], _room: u32, reply: ReplyIoctl,
    ) {
        self.serve("ioctl", ino, || {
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
