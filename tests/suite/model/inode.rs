//! An inode of the model, and its attributes.

use std::collections::BTreeMap;

use libc::{EACCES, EEXIST, EINVAL, EISDIR, ENODATA, EOPNOTSUPP, S_ISGID, S_ISUID, S_IXGRP};
use pmfs_core::{Errno, Kind, NewInode, SetXattr, Stat, Time};

use super::names::Id;
use super::{NOW, UNKNOWN};
use crate::harness::op::{ACCESS_ACL, DEFAULT_ACL, Data, acl};
use crate::harness::tree::{Entry, PAGE, Page, ZEROS};

#[derive(Clone)]
pub struct Inode {
    pub stat: Stat,
    pub children: BTreeMap<&'static str, Id>,
    /// `None` is a page that was allocated but not written.
    pub pages: BTreeMap<u64, Option<Page>>,
    /// It has writes that nothing has forced out of a write buffer.
    pub unsynced: bool,
    target: Vec<u8>,
    xattrs: BTreeMap<String, Vec<u8>>,
}

impl Inode {
    pub fn new(new: &NewInode<'_>) -> Self {
        let stat = Stat {
            node: UNKNOWN,
            kind: new.kind,
            permissions: new.permissions & !new.umask,
            uid: new.uid,
            gid: new.gid,
            links: 0,
            size: if new.kind == Kind::Directory { PAGE } else { new.target.len() as u64 },
            blocks: 0,
            rdev: new.rdev,
            accessed: NOW,
            modified: NOW,
            changed: NOW,
            born: NOW,
        };
        let (children, pages, xattrs) = Default::default();
        Self { stat, children, pages, unsynced: false, target: new.target.to_vec(), xattrs }
    }

    /// A new inode with what it inherits from this directory.
    pub fn child(&self, new: &NewInode<'_>) -> Self {
        let mut child = Self::new(new);
        if new.kind == Kind::Symlink {
            child.stat.permissions = 0o777;
        } else if let Some(default) = self.xattrs.get(DEFAULT_ACL) {
            child.stat.permissions = new.permissions & 0o770;
            child.xattrs.insert(ACCESS_ACL.into(), acl(child.stat.permissions));
            child.xattrs.extend(child.is_dir().then(|| (DEFAULT_ACL.into(), default.clone())));
        }
        if self.stat.permissions & S_ISGID != 0 {
            child.stat.gid = self.stat.gid;
            child.stat.permissions |= if child.is_dir() { S_ISGID } else { 0 };
        }
        child
    }

    pub fn entry(&self) -> Entry {
        let written = self.pages.iter().filter_map(|(&number, page)| Some((number, page.clone()?)));
        Entry {
            stat: Stat {
                blocks: (self.pages.len() + usize::from(!self.target.is_empty())) as u64 * 8,
                ..self.stat
            },
            target: self.target.clone(),
            xattrs: self.xattrs.clone(),
            pages: written.filter(|(_, page)| **page != ZEROS).collect(),
        }
    }

    pub fn is_dir(&self) -> bool {
        self.stat.kind == Kind::Directory
    }

    pub fn as_file(&self) -> Result<&Self, Errno> {
        match self.stat.kind {
            Kind::File => Ok(self),
            Kind::Directory => Err(Errno(EISDIR)),
            _ => Err(Errno(EINVAL)),
        }
    }

    pub fn note_change(&mut self) {
        self.stat.changed = NOW;
    }

    pub fn note_modification(&mut self) {
        (self.stat.modified, self.stat.changed) = (NOW, NOW);
    }

    pub fn note_access(&mut self) {
        if self.stat.accessed <= self.stat.modified.max(self.stat.changed) {
            self.stat.accessed = NOW;
        }
    }

    pub fn chmod(&mut self, mode: u32) {
        self.stat.permissions = mode;
        self.xattrs.entry(ACCESS_ACL.into()).and_modify(|access| *access = acl(mode));
        self.note_change();
    }

    pub fn chown(&mut self, uid: u32, gid: u32) {
        (self.stat.uid, self.stat.gid) = (uid, gid);
        self.note_change();
    }

    pub fn set_times(&mut self, time: Time) {
        (self.stat.accessed, self.stat.modified) = (time, time);
        self.note_change();
    }

    pub fn drop_set_id(&mut self) {
        let group_executes = self.stat.permissions & S_IXGRP != 0;
        self.stat.permissions &= !(S_ISUID | if group_executes { S_ISGID } else { 0 });
    }

    pub fn set_xattr(&mut self, name: &str, value: Data, how: SetXattr) -> Result<(), Errno> {
        match (how, self.xattrs.contains_key(name)) {
            (SetXattr::Create, true) => return Err(Errno(EEXIST)),
            (SetXattr::Replace, false) => return Err(Errno(ENODATA)),
            _ => self.xattrs.insert(name.into(), value.bytes()),
        };
        self.note_change();
        Ok(())
    }

    pub fn remove_xattr(&mut self, name: &str) -> Result<(), Errno> {
        self.xattrs.remove(name).ok_or(Errno(ENODATA))?;
        self.note_change();
        Ok(())
    }

    pub fn set_acl(&mut self, name: &str) -> Result<(), Errno> {
        if self.stat.kind == Kind::Symlink {
            return Err(Errno(EOPNOTSUPP));
        } else if name == ACCESS_ACL {
            self.stat.permissions = self.stat.permissions & !0o777 | 0o770;
        } else if !self.is_dir() {
            return Err(Errno(EACCES));
        }
        self.xattrs.insert(name.into(), acl(0o770));
        self.note_change();
        Ok(())
    }
}
