//! Extended attributes.

use super::acl::{self, Acl};
use super::create::SET_GID;
use crate::commit::{Held, Op};
use crate::error::{Errno, Result, require};
use crate::format::{self, Epoch, MAX_ENTRY_BYTES, Moment};
use crate::limits::{MAX_NAME, MAX_XATTR_LIST, MAX_XATTR_TOTAL, MAX_XATTR_VALUE};
use crate::log::{Draft, Entry};
use crate::space::Claim;
use crate::{Kind, Node, Pool};

/// Counted for each attribute besides its bytes, so that empty ones are limited too.
const OVERHEAD: usize = 64;

/// What setting an extended attribute expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetXattr {
    /// Nothing.
    Any,
    /// That it does not exist.
    Create,
    /// That it exists.
    Replace,
}

fn require_xattr_name(name: &[u8]) -> Result<()> {
    require((1..=MAX_NAME).contains(&name.len()), Errno::ERANGE)?;
    require(!name.contains(&0), Errno::EINVAL)
}

impl Draft {
    /// As many entries as the value needs.
    pub fn push_xattr(&mut self, target: u32, epoch: Epoch, name: &[u8], value: &[u8], time: i64) {
        for offset in (0..value.len().max(1)).step_by(MAX_ENTRY_BYTES) {
            let set = format::SetXattr {
                time: time.into(),
                offset: (offset as u32).into(),
                name_len: name.len() as u8,
            };
            self.push(
                target,
                epoch,
                Entry::SetXattr(
                    &set,
                    name,
                    &value[offset..value.len().min(offset + MAX_ENTRY_BYTES)],
                ),
            );
        }
    }
}

impl Op<'_> {
    fn stage_xattr_removal(&mut self, held: Held, name: &[u8], time: i64) {
        self.stage(held, Entry::RemoveXattr(&Moment { time: time.into() }, name));
    }

    /// Checks an ACL and makes the mode follow it. Tells whether it says more than a mode can.
    fn stage_acl(
        &mut self,
        held: Held,
        name: &[u8],
        value: &[u8],
        drop_set_gid: bool,
    ) -> Result<bool> {
        let (kind, mode) = (self.inode(held).kind(), self.inode(held).attributes.mode.get());
        require(kind != Kind::Symlink, Errno::EOPNOTSUPP)?;
        if Acl::is_absent(value) {
            return Ok(false);
        }
        let acl = Acl::parse(value)?;
        if name == acl::DEFAULT {
            return require(kind == Kind::Directory, Errno::EACCES).map(|()| true);
        }
        self.stage_mode(
            held,
            mode & !0o777 & !if drop_set_gid { SET_GID } else { 0 } | acl.permissions(),
        );
        Ok(!acl.is_just_a_mode())
    }
}

impl Pool {
    /// The value of an extended attribute.
    pub fn get_xattr(&self, node: Node, name: &[u8]) -> Result<Vec<u8>> {
        require_xattr_name(name)?;
        self.engine().inspect(node, |inode| inode.xattrs().get(name).cloned().ok_or(Errno::ENODATA))
    }

    /// The names of an inode's extended attributes, in order.
    pub fn list_xattrs(&self, node: Node) -> Result<Vec<Vec<u8>>> {
        self.engine()
            .inspect(node, |inode| Ok(inode.xattrs().keys().map(|name| name.to_vec()).collect()))
    }

    /// Sets an extended attribute. An access ACL also sets the mode, without set-gid if so asked.
    pub fn set_xattr(
        &self,
        node: Node,
        name: &[u8],
        value: &[u8],
        how: SetXattr,
        drop_set_gid: bool,
    ) -> Result<()> {
        require_xattr_name(name)?;
        require(value.len() <= MAX_XATTR_VALUE, Errno::E2BIG)?;
        self.engine().run(|op| {
            let held = op.lock(node)?;
            let xattrs = op.inode(held).xattrs();
            match (how, xattrs.contains_key(name)) {
                (SetXattr::Create, true) => return Err(Errno::EEXIST),
                (SetXattr::Replace, false) => return Err(Errno::ENODATA),
                _ => {}
            }
            let others = xattrs.iter().filter(|(other, _)| ***other != *name);
            let listed: usize = others.clone().map(|(name, _)| name.len() + 1).sum();
            require(listed + name.len() < MAX_XATTR_LIST, Errno::ENOSPC)?;
            let total: usize =
                others.map(|(name, value)| OVERHEAD + name.len() + value.len()).sum();
            require(total + OVERHEAD + name.len() + value.len() <= MAX_XATTR_TOTAL, Errno::ENOSPC)?;

            let time = op.engine.clock.now();
            if matches!(name, acl::ACCESS | acl::DEFAULT)
                && !op.stage_acl(held, name, value, drop_set_gid)?
            {
                op.stage_xattr_removal(held, name, time);
            } else {
                op.stage_xattr(held, name, value, time);
            }
            op.publish()
        })
    }

    /// Removes an extended attribute. Removing an ACL that is not there succeeds, as on ext4.
    pub fn remove_xattr(&self, node: Node, name: &[u8]) -> Result<()> {
        require_xattr_name(name)?;
        self.engine().run(|op| {
            let held = op.lock(node)?;
            if !op.inode(held).xattrs().contains_key(name) {
                return require(matches!(name, acl::ACCESS | acl::DEFAULT), Errno::ENODATA);
            }
            op.claim = Claim::Exchange;
            op.stage_xattr_removal(held, name, op.engine.clock.now());
            op.publish()
        })
    }
}
