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

/// An entry for somebody who is unknown here is left out and noted in `flaws`. The rest stay,
/// for without them the mask, which the mode shows, would become the rights of the file's group.
pub fn from_text(text: &[u8], flaws: &mut Vec<String>) -> io::Result<Vec<u8>> {
    let text = String::from_utf8_lossy(text);
    let uncommented = text.lines().filter_map(|line| line.split('#').next());
    let texts = uncommented.flat_map(|line| line.split(',')).map(str::trim);
    let mut entries = Vec::new();
    for entry in texts.filter(|entry| !entry.is_empty()) {
        entries.extend(parse_entry(entry, flaws)?);
    }
    entries.sort_unstable();

    let mut acl = VERSION.to_vec();
    for (tag, id, rights) in entries {
        acl.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    Ok(acl)
}

/// Reads `user:NAME:rwx`, to which star and bsdtar add the number that NAME had.
fn parse_entry(entry: &str, flaws: &mut Vec<String>) -> io::Result<Option<(u16, u32, u16)>> {
    let (word, name, letters, number) = match entry.split(':').collect::<Vec<_>>()[..] {
        [word @ ("mask" | "m" | "other" | "o"), letters] => (word, "", letters, ""),
        [word, name, letters] => (word, name, letters, name),
        [word, name, letters, number] => (word, name, letters, number),
        _ => return Err(malformed("ACL")),
    };
    let is_named = !name.is_empty();
    let known = TAGS.iter().find(|&&(_, full_word, names_somebody)| {
        names_somebody == is_named && [full_word, &full_word[..1]].contains(&word)
    });
    let &(tag, word, _) = known.ok_or_else(|| malformed("ACL"))?;

    let id =
        if is_named { number.parse().ok().or_else(|| look_up(word, name)) } else { Some(NO_ID) };
    if id.is_none() {
        let name = Escaped(name.as_bytes());
        flaws.push(format!("its ACL names the {word} {name}, who is unknown here and left out"));
    }
    let granted = RIGHTS.iter().filter(|(letter, _)| letters.contains(*letter));
    Ok(id.map(|id| (tag, id, granted.map(|(_, bit)| bit).sum())))
}

fn look_up(word: &str, name: &str) -> Option<u32> {
    match word {
        "user" => Some(User::from_name(name).ok()??.uid.as_raw()),
        _ => Some(Group::from_name(name).ok()??.gid.as_raw()),
    }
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
            "u::rw,u:0:rx,g::r,m:r,o:-",
        ] {
            let acl = from_text(text.as_bytes(), &mut Vec::new()).unwrap();
            assert_eq!(to_text(&acl).unwrap(), canonical);
        }
    }
}
