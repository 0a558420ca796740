//! What a mode and an ACL allow.

use super::acl::{self, Acl};
use crate::inode::Inode;

/// A user, and the groups that it is in.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The user.
    pub uid: u32,
    /// Its own group.
    pub gid: u32,
    /// Its other groups.
    pub groups: Vec<u32>,
}

impl Identity {
    /// Whether it is in the group `gid`.
    pub fn is_member(&self, gid: u32) -> bool {
        self.gid == gid || self.groups.contains(&gid)
    }
}

pub fn permits(inode: &Inode, who: &Identity, wanted: u32) -> bool {
    let (mode, gid) = (inode.attributes.mode.get(), inode.attributes.gid.get());
    let grants = |rights: u32| rights & wanted == wanted;
    if inode.attributes.uid == who.uid {
        return grants(mode >> 6);
    }
    // With an ACL, the group's bits are its mask. Linux ignores one whose mask is empty.
    match inode.xattrs().get(acl::ACCESS).filter(|_| mode & 0o070 != 0) {
        Some(bytes) => Acl::parse(bytes).is_ok_and(|acl| match acl.grants(who, gid, wanted) {
            Some(is_granted) => is_granted && grants(mode >> 3),
            None => grants(mode),
        }),
        None => grants(if who.is_member(gid) { mode >> 3 } else { mode }),
    }
}
