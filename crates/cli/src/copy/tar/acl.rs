//! POSIX ACLs: between the kernel's encoding and the text that archives hold.

use std::io;

use nix::unistd::{Group, User};
use pmfs_core::Escaped;

use super::malformed;

const VERSION: [u8; 4] = 2u32.to_le_bytes();
const NO_ID: u32 = u32::MAX;
const RIGHTS: [(char, u16); 3] = [('r', 4), ('w', 2), ('x', 1)];

/// Each tag, its word, and whether it names a user or group.
const TAGS: [(u16, &str, bool); 6] = [
    (0x01, "user", false),
    (0x02, "user", true),
    (0x04, "group", false),
    (0x08, "group", true),
    (0x10, "mask", false),
    (0x20, "other", false),
];

pub fn to_text(acl: &[u8]) -> Option<String> {
    let (entries, []) = acl.strip_prefix(&VERSION)?.as_chunks() else { return None };
    let line = |&[t0, t1, r0, r1, id @ ..]: &[u8; 8]| {
        let (_, word, named) = TAGS.iter().find(|(tag, ..)| tag.to_le_bytes() == [t0, t1])?;
        let id = if *named { u32::from_le_bytes(id).to_string() } else { String::new() };
        let granted = u16::from_le_bytes([r0, r1]);
        let rights = RIGHTS.map(|(letter, bit)| if granted & bit == 0 { '-' } else { letter });
        Some(format!("{word}:{id}:{}\n", String::from_iter(rights)))
    };
    entries.iter().map(line).collect()
}

pub fn from_text(text: &[u8]) -> io::Result<Vec<u8>> {
    let text = str::from_utf8(text).map_err(|_| malformed("ACL"))?;
    let uncommented = text.lines().filter_map(|line| line.split('#').next());
    let entries = uncommented.flat_map(|line| line.split(',')).map(str::trim);
    let mut entries: Vec<_> =
        entries.filter(|entry| !entry.is_empty()).map(parse_entry).collect::<Result<_, _>>()?;
    entries.sort_unstable();

    let mut acl = VERSION.to_vec();
    for (tag, id, rights) in entries {
        acl.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    Ok(acl)
}

/// Reads `user:NAME:rwx`, to which star and bsdtar add the number that NAME had.
fn parse_entry(entry: &str) -> io::Result<(u16, u32, u16)> {
    let (word, name, letters, number) = match entry.split(':').collect::<Vec<_>>()[..] {
        [word, name, letters] => (word, name, letters, name),
        [word, name, letters, number] => (word, name, letters, number),
        _ => return Err(malformed("ACL")),
    };
    let named = !name.is_empty();
    let (tag, ..) =
        TAGS.iter().find(|tag| (tag.1, tag.2) == (word, named)).ok_or_else(|| malformed("ACL"))?;
    let id = if named { number.parse().or_else(|_| look_up(word, name))? } else { NO_ID };
    let granted = RIGHTS.iter().filter(|(letter, _)| letters.contains(*letter));
    Ok((*tag, id, granted.map(|(_, bit)| bit).sum()))
}

fn look_up(word: &str, name: &str) -> io::Result<u32> {
    let id = match word {
        "user" => User::from_name(name)?.map(|user| user.uid.as_raw()),
        _ => Group::from_name(name)?.map(|group| group.gid.as_raw()),
    };
    let name = Escaped(name.as_bytes());
    id.ok_or_else(|| io::Error::other(format!("its ACL names the {word} {name}, unknown here")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_dialect_gives_the_same_acl() {
        let canonical = "user::rw-\nuser:0:r-x\ngroup::r--\nmask::r--\nother::---\n";
        for text in [
            canonical,
            "user::rw-\nuser:root:r-x\t#effective:r--\ngroup::r--\nmask::r--\nother::---\n",
            "user::rw-,group::r--,other::---,user:elsewhere:r-x:0,mask::r--",
        ] {
            assert_eq!(to_text(&from_text(text.as_bytes()).unwrap()).unwrap(), canonical);
        }
    }
}
