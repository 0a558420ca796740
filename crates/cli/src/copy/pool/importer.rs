//! Whose the copies are. As with tar, only root gives files away.

use std::io;

use rustix::process::{getegid, geteuid, getgroups};

use crate::copy::entry::{Attributes, SET_ID_BITS};

pub struct Importer {
    pub uid: u32,
    pub gid: u32,
    other_groups: Vec<u32>,
}

pub struct Ownership {
    pub uid: u32,
    pub gid: u32,
    pub permissions: u32,
}

impl Importer {
    pub fn this_process() -> io::Result<Self> {
        let other_groups = getgroups()?.iter().map(|group| group.as_raw()).collect();
        Ok(Self { uid: geteuid().as_raw(), gid: getegid().as_raw(), other_groups })
    }

    fn is_root(&self) -> bool {
        self.uid == 0
    }

    pub fn ownership(&self, attributes: &Attributes) -> Ownership {
        let Attributes { uid, gid, permissions, .. } = *attributes;
        let is_in_group = gid == self.gid || self.other_groups.contains(&gid);
        if self.is_root() || uid == self.uid && is_in_group {
            return Ownership { uid, gid, permissions };
        }
        // Somebody else's program must not run as this user.
        Ownership { uid: self.uid, gid: self.gid, permissions: permissions & !SET_ID_BITS }
    }
}
