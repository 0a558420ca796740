//! Extended headers: records of the form `LENGTH KEY=VALUE\n`, which override later headers.

use std::collections::BTreeMap;
use std::io;

use pmfs_core::Time;

use super::{acl, malformed, number};
use crate::copy::xattr::{ACCESS_ACL, DEFAULT_ACL, Xattr};

const XATTR_PREFIX: &[u8] = b"SCHILY.xattr.";
const ACL_KEYS: [(&str, &[u8]); 2] =
    [("SCHILY.acl.access", ACCESS_ACL), ("SCHILY.acl.default", DEFAULT_ACL)];
const NANOS_PER_SECOND: i128 = 1_000_000_000;

#[derive(Default)]
pub struct Records(Vec<(Vec<u8>, Vec<u8>)>);

impl Records {
    pub fn push(&mut self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        self.0.push((key.into(), value.into()));
    }

    /// Like `push`, but drops earlier values, so that a stream of them takes no memory.
    pub fn set(&mut self, key: &str, value: Vec<u8>) {
        self.0.retain(|(earlier, _)| earlier != key.as_bytes());
        self.push(key, value);
    }

    pub fn extend(&mut self, later: &Self) {
        self.0.extend_from_slice(&later.0);
    }

    /// Takes in a global header. Each value holds until a later one has the same key.
    pub fn update(&mut self, later: Self) {
        let latest: BTreeMap<_, _> = self.0.drain(..).chain(later.0).collect();
        self.0.extend(latest);
    }

    pub fn byte_len(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + value.len()).sum()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> {
        self.0.iter().map(|(key, value)| (&key[..], &value[..]))
    }

    /// An empty value takes back the earlier ones.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        let (_, value) = self.iter().rfind(|(candidate, _)| *candidate == key.as_bytes())?;
        (!value.is_empty()).then_some(value)
    }

    pub fn number(&self, key: &str) -> io::Result<Option<u64>> {
        self.get(key).map(number).transpose()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (key, value) in self.iter() {
            // The length counts its own digits.
            let rest = key.len() + value.len() + " =\n".len();
            let digits = |len: usize| len.to_string().len();
            let len = rest + digits(rest + digits(rest));
            bytes.extend([len.to_string().as_bytes(), b" ", key, b"=", value, b"\n"].concat());
        }
        bytes
    }

    /// The records up to the first that is malformed, and whether that is all of them.
    pub fn decode(mut bytes: &[u8]) -> (Self, bool) {
        let mut records = Self::default();
        while let Some((key, value, rest)) = first_record(bytes) {
            records.push(key, value);
            bytes = rest;
        }
        // Some programs count NULs after the last record into the size.
        let is_intact = matches!(bytes.trim_ascii_start(), [] | [0, ..]);
        (records, is_intact)
    }

    pub fn push_time(&mut self, key: &str, time: Time) {
        let nanos = i128::from(time.seconds) * NANOS_PER_SECOND + i128::from(time.nanos);
        let sign = if nanos < 0 { "-" } else { "" };
        let (whole, fraction) = (nanos.abs() / NANOS_PER_SECOND, nanos.abs() % NANOS_PER_SECOND);
        self.push(key, format!("{sign}{whole}.{fraction:09}"));
    }

    pub fn time(&self, key: &str) -> io::Result<Option<Time>> {
        let Some(text) = self.get(key) else { return Ok(None) };
        let (whole, fraction) = split_once(text, b'.').unwrap_or((text, b""));
        let nine_digits = fraction.iter().chain(&[b'0'; 9]).take(9);
        let digits: Vec<u8> = whole.iter().chain(nine_digits).copied().collect();
        let mut nanos: i128 = number(&digits).map_err(|_| malformed("time"))?;
        // A finer time is rounded down, which before 1970 is away from zero.
        if whole.starts_with(b"-") && fraction.iter().skip(9).any(|&digit| digit != b'0') {
            nanos = nanos.saturating_sub(1);
        }
        let seconds =
            nanos.div_euclid(NANOS_PER_SECOND).try_into().map_err(|_| malformed("time"))?;
        Ok(Some(Time { seconds, nanos: nanos.rem_euclid(NANOS_PER_SECOND) as u32 }))
    }

    pub fn push_xattr(&mut self, xattr: &Xattr) {
        let acl_key = ACL_KEYS.iter().find(|(_, name)| xattr.name == *name);
        match acl_key.and_then(|(key, _)| Some((key, acl::to_text(&xattr.value)?))) {
            Some((key, text)) => self.push(*key, text),
            None => self.push([XATTR_PREFIX, &escape(&xattr.name)].concat(), xattr.value.clone()),
        }
    }

    /// The attributes other than ACLs in text.
    pub fn binary_xattrs(&self) -> Vec<Xattr> {
        self.iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(XATTR_PREFIX)?, value)))
            .map(|(name, value)| Xattr { name: unescape(name), value: value.to_vec() })
            .collect()
    }

    /// Fails if an ACL is malformed. The entries that one must do without are noted in `flaws`.
    pub fn xattrs(&self, flaws: &mut Vec<String>) -> io::Result<Vec<Xattr>> {
        let mut xattrs = self.binary_xattrs();
        // An ACL may be there twice. The binary form is better: its users are numbers.
        for (key, name) in ACL_KEYS {
            if let Some(text) = self.get(key)
                && !xattrs.iter().any(|xattr| xattr.name == name)
            {
                xattrs.push(Xattr { name: name.to_vec(), value: acl::from_text(text, flaws)? });
            }
        }
        Ok(xattrs)
    }
}

/// The key, the value, and what follows the record.
fn first_record(bytes: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let (digits, after_digits) = split_once(bytes.trim_ascii_start(), b' ')?;
    let (record, rest) = bytes.split_at_checked(number(digits).ok()?)?;
    let pair = record.get(bytes.len() - after_digits.len()..)?.strip_suffix(b"\n")?;
    let (key, value) = split_once(pair.trim_ascii_start(), b'=')?;
    Some((key, value, rest))
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}

/// A key cannot hold `=`, which the name of an attribute can.
fn escape(name: &[u8]) -> Vec<u8> {
    let pieces = name.iter().map(|byte| match byte {
        b'=' => b"%3D",
        b'%' => b"%25",
        _ => std::slice::from_ref(byte),
    });
    pieces.flatten().copied().collect()
}

fn unescape(mut key: &[u8]) -> Vec<u8> {
    let mut name = Vec::new();
    loop {
        let (byte, rest) = match key {
            [b'%', b'3', b'D', rest @ ..] => (b'=', rest),
            [b'%', b'2', b'5', rest @ ..] => (b'%', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return name,
        };
        name.push(byte);
        key = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_any_length_counts_its_own_digits() {
        for len in 1..1100 {
            let mut records = Records::default();
            records.push("k", vec![b'\n'; len]);
            let (decoded, is_intact) = Records::decode(&records.encode());
            assert!(is_intact);
            assert_eq!(decoded.get("k").unwrap(), vec![b'\n'; len]);
        }
    }

    #[test]
    fn a_time_before_1970_is_written_as_a_negative_decimal() {
        for (seconds, nanos, text) in [(-2, 500_000_000, "-1.500000000"), (-1, 1, "-0.999999999")] {
            let mut records = Records::default();
            records.push_time("mtime", Time { seconds, nanos });
            assert_eq!(records.get("mtime").unwrap(), text.as_bytes());
            assert_eq!(records.time("mtime").unwrap(), Some(Time { seconds, nanos }));
        }
    }

    #[test]
    fn a_record_with_a_wrong_length_is_refused() {
        for bytes in ["0 a=b\n", "1 a=b\n", "5 a=b\n", "99 a=b\n", "6 abc\n", "a=b\n"] {
            let (_, is_intact) = Records::decode(bytes.as_bytes());
            assert!(!is_intact, "{bytes:?}");
        }
    }
}
