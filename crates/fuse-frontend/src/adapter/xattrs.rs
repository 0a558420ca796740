//! Extended attributes, and the few checks on them that the kernel leaves to the file system.
//!
//! The library and import can store names outside Linux's namespaces, such as `com.apple.*`. No
//! other file system would take a copy of those, so they are listed with `user.` in front.

use std::cell::LazyCell;

use fuser::{INodeNo, ReplyXattr};
use pmfs_core::{Errno, Files, Kind, MAX_NAME, Result, SetXattr};

use super::caller::{Caller, Capability};
use super::set_id::CAPABILITY_XATTR;
use super::{Adapter, errno, node};

const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";
const USER: &[u8] = b"user.";
const TRUSTED: &[u8] = b"trusted.";
const NAMESPACES: [&[u8]; 3] = [USER, TRUSTED, b"security."];
/// The most that the kernel lists.
const MAX_LIST: usize = 1 << 16;

impl Adapter {
    pub(super) fn get_xattr(&self, ino: INodeNo, name: &[u8]) -> Result<Vec<u8>> {
        if matches!(name, ACCESS_ACL | DEFAULT_ACL) {
            // The kernel keeps these for as long as the attributes.
            self.view.tell_attributes(ino.0);
        }
        self.pool.get_xattr(node(ino), self.stored_name(ino, name)?)
    }

    pub(super) fn remove_xattr(&self, caller: Caller, ino: INodeNo, name: &[u8]) -> Result<()> {
        self.pool.remove_xattr(node(ino), self.stored_name(ino, name)?)?;
        if name == CAPABILITY_XATTR {
            self.writers.note_capability_removal(ino, caller);
        }
        Ok(())
    }

    /// Leaves out what the kernel would not let the caller read.
    pub(super) fn list_xattrs(&self, caller: Caller, ino: INodeNo) -> Result<Vec<u8>> {
        let names = self.pool.list_xattrs(node(ino))?;
        let reads_user = matches!(self.pool.stat(node(ino))?.kind, Kind::File | Kind::Directory);
        let reads_trusted = LazyCell::new(|| caller.has(Capability::SystemAdmin));
        let mut spare = MAX_LIST.saturating_sub(names.iter().map(|name| name.len() + 1).sum());

        let mut list = Vec::new();
        for name in &names {
            let mut shown = name.clone();
            if check_namespace(name).is_err() {
                shown = [USER, name].concat();
                if shown.len() > MAX_NAME || spare < USER.len() || names.contains(&shown) {
                    continue;
                }
                spare -= USER.len();
            }
            let is_hidden = shown.starts_with(USER) && !reads_user
                || shown.starts_with(TRUSTED) && !*reads_trusted;
            if !is_hidden {
                list.extend(shown);
                list.push(0);
            }
        }
        Ok(list)
    }

    pub(super) fn set_xattr(
        &self,
        caller: Caller,
        ino: INodeNo,
        name: &[u8],
        value: &[u8],
        flags: i32,
    ) -> Result<()> {
        let name = self.stored_name(ino, name)?;
        let how = match flags {
            0 => SetXattr::Any,
            libc::XATTR_CREATE => SetXattr::Create,
            libc::XATTR_REPLACE => SetXattr::Replace,
            _ => return Err(Errno(libc::EINVAL)),
        };
        // An ACL changes the mode, and as with chmod only the group's members keep set-gid.
        let drop_set_gid = name == ACCESS_ACL && self.forfeits_set_gid(caller, ino)?;
        self.pool.set_xattr(node(ino), name, value, how, drop_set_gid)
    }

    /// A name outside the namespaces can be used, as listed or as stored, only while it exists.
    fn stored_name<'a>(&self, ino: INodeNo, name: &'a [u8]) -> Result<&'a [u8]> {
        let exists = |name| self.pool.get_xattr(node(ino), name).is_ok();
        if let Err(error) = check_namespace(name) {
            // The kernel checks no permission in these namespaces.
            let is_guarded = !name.starts_with(b"system.") && !name.starts_with(b"security.");
            return if is_guarded && exists(name) { Ok(name) } else { Err(error) };
        }
        let foreign = name.strip_prefix(USER).filter(|rest| check_namespace(rest).is_err());
        Ok(foreign.filter(|foreign| exists(foreign) && !exists(name)).unwrap_or(name))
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
        None if name == ACCESS_ACL || name == DEFAULT_ACL => Ok(()),
        None => Err(Errno(libc::EOPNOTSUPP)),
        Some([]) => Err(Errno(libc::EINVAL)),
        Some(_) => Ok(()),
    }
}
