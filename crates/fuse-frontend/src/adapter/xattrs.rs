//! Extended attributes, and the few checks on them that the kernel leaves to the file system.

use fuser::{INodeNo, ReplyXattr, Request};
use pmfs_core::{Errno, Files, Result, SetXattr};

use super::{Adapter, errno, node};

const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
const NAMESPACES: [&[u8]; 4] = [b"user.", b"trusted.", b"security.", b"system.posix_acl_"];

impl Adapter {
    pub(super) fn get_xattr(&self, ino: INodeNo, name: &[u8]) -> Result<Vec<u8>> {
        check_namespace(name)?;
        self.pool.get_xattr(node(ino), name)
    }

    pub(super) fn remove_xattr(&self, ino: INodeNo, name: &[u8]) -> Result<()> {
        check_namespace(name)?;
        self.pool.remove_xattr(node(ino), name)
    }

    pub(super) fn list_xattrs(&self, caller: &Request, ino: INodeNo) -> Result<Vec<u8>> {
        let mut list = Vec::new();
        for name in self.pool.list_xattrs(node(ino))? {
            if caller.uid() == Some(0) || !name.starts_with(b"trusted.") {
                list.extend(name);
                list.push(0);
            }
        }
        Ok(list)
    }

    pub(super) fn set_xattr(
        &self,
        caller: &Request,
        ino: INodeNo,
        name: &[u8],
        value: &[u8],
        flags: i32,
    ) -> Result<()> {
        check_namespace(name)?;
        let how = match flags {
            0 => SetXattr::Any,
            libc::XATTR_CREATE => SetXattr::Create,
            libc::XATTR_REPLACE => SetXattr::Replace,
            _ => return Err(Errno(libc::EINVAL)),
        };
        // An ACL changes the mode, and as with chmod only the group's members keep set-gid.
        let drop_set_gid = name == ACCESS_ACL && caller.uid() != Some(0) && {
            let stat = self.pool.stat(node(ino))?;
            stat.permissions & libc::S_ISGID != 0 && !is_member(caller, stat.gid)
        };
        self.pool.set_xattr(node(ino), name, value, how, drop_set_gid)
    }
}

/// A caller with no room asks for the size.
pub fn reply_sized(value: Result<Vec<u8>>, room: u32, reply: ReplyXattr) {
    match value {
        Ok(value) if room == 0 => reply.size(value.len() as u32),
        Ok(value) if value.len() <= room as usize => reply.data(&value),
        Ok(_) => reply.error(fuser::Errno::ERANGE),
        Err(error) => reply.error(errno(error)),
    }
}

fn check_namespace(name: &[u8]) -> Result<()> {
    match NAMESPACES.iter().find_map(|prefix| name.strip_prefix(*prefix)) {
        None => Err(Errno(libc::EOPNOTSUPP)),
        Some([]) => Err(Errno(libc::EINVAL)),
        Some(_) => Ok(()),
    }
}

/// A request carries only the caller's primary group.
fn is_member(caller: &Request, gid: u32) -> bool {
    caller.gid() == Some(gid) || {
        let status = std::fs::read(format!("/proc/{}/status", caller.pid())).unwrap_or_default();
        String::from_utf8_lossy(&status)
            .lines()
            .filter_map(|line| line.strip_prefix("Groups:"))
            .any(|groups| groups.split_whitespace().any(|group| group.parse() == Ok(gid)))
    }
}
