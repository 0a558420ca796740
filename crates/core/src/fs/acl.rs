//! POSIX ACLs, in the form that Linux gives them as extended attributes.
//!
//! The file system keeps them in step with the mode, and hands them down.

use super::permission::Identity;
use crate::error::{Errno, Result, require};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const ACCESS: &[u8] = b"system.posix_acl_access";
pub const DEFAULT: &[u8] = b"system.posix_acl_default";

const VERSION: [u8; 4] = 2u32.to_le_bytes();
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Rule {
    tag: U16,
    permissions: U16,
    id: U32,
}

#[derive(Clone)]
pub struct Acl(Vec<Rule>);

impl Acl {
    /// Whether setting these bytes means removing the ACL.
    pub fn is_absent(bytes: &[u8]) -> bool {
        bytes.is_empty() || bytes == VERSION
    }

    pub fn parse(bytes: &[u8]) -> Result<Acl> {
        let rules =
            bytes.strip_prefix(&VERSION).and_then(|rules| <[Rule]>::ref_from_bytes(rules).ok());
        let acl = Acl(rules.ok_or(Errno::EINVAL)?.to_vec());
        let is_known = |rule: &Rule| {
            rule.tag.get().is_power_of_two() && rule.tag <= OTHERS && rule.permissions <= 7
        };
        let is_valid = acl.0.iter().all(is_known)
            && acl.0.is_sorted_by_key(|rule| rule.tag)
            && [OWNER, OWNING_GROUP, OTHERS].map(|tag| acl.count(tag)) == [1; 3]
            && (acl.count(MASK) == 1 || acl.count(MASK) + acl.count(USER) + acl.count(GROUP) == 0);
        require(is_valid, Errno::EINVAL).map(|()| acl)
    }

    pub fn encode(&self) -> Vec<u8> {
        [&VERSION, self.0.as_bytes()].concat()
    }

    fn count(&self, tag: u16) -> usize {
        self.0.iter().filter(|rule| rule.tag == tag).count()
    }

    pub fn is_just_a_mode(&self) -> bool {
        self.0.len() == 3
    }

    /// Where a rule's permissions lie in the mode, if they do.
    fn shift(&self, rule: &Rule) -> Option<u32> {
        match rule.tag.get() {
            OWNER => Some(6),
            OWNING_GROUP if self.is_just_a_mode() => Some(3),
            MASK => Some(3),
            OTHERS => Some(0),
            _ => None,
        }
    }

    /// The nine bits of the mode that it implies.
    pub fn permissions(&self) -> u32 {
        self.0
            .iter()
            .filter_map(|rule| Some(u32::from(rule.permissions.get()) << self.shift(rule)?))
            .sum()
    }

    pub fn with_permissions(&self, mode: u32) -> Acl {
        let follow = |rule: &Rule| match self.shift(rule) {
            Some(shift) => Rule { permissions: ((mode >> shift & 7) as u16).into(), ..*rule },
            None => *rule,
        };
        Acl(self.0.iter().map(follow).collect())
    }

    /// What the rules for users and groups say, before the mask. `None` if none is for `who`.
    pub fn grants(&self, who: &Identity, owning_group: u32, wanted: u32) -> Option<bool> {
        let grants = |rule: &Rule| u32::from(rule.permissions.get()) & wanted == wanted;
        let for_user = self.0.iter().find(|rule| rule.tag == USER && rule.id == who.uid);
        let for_groups = self.0.iter().filter(|rule| match rule.tag.get() {
            OWNING_GROUP => who.is_member(owning_group),
            GROUP => who.is_member(rule.id.get()),
            _ => false,
        });
        for_user.map(grants).or_else(|| for_groups.map(grants).max())
    }

    /// The access ACL of an inode that is created with `mode` under this default.
    pub fn limited_to(&self, mode: u32) -> Acl {
        self.with_permissions(self.permissions() & mode)
    }
}
