//! The fields of a header block, read as leniently as GNU tar reads them.

use std::io;
use std::ops::Range;

use super::{BLOCK, malformed};

const NAME: Range<usize> = 0..100;
const CHECKSUM: Range<usize> = 148..156;
const TYPE_FLAG: usize = 156;
const LINK_NAME: Range<usize> = 157..257;
const MAGIC: usize = 257;
const PREFIX: Range<usize> = 345..500;

/// A numeric field: what it is called in a message, and where it lies.
pub struct Field(pub &'static str, pub Range<usize>);

pub const MODE: Field = Field("mode", 100..108);
pub const UID: Field = Field("owner", 108..116);
pub const GID: Field = Field("group", 116..124);
pub const SIZE: Field = Field("size", 124..136);
pub const MTIME: Field = Field("time", 136..148);
pub const MAJOR: Field = Field("device number", 329..337);
pub const MINOR: Field = Field("device number", 337..345);

pub struct Header(pub [u8; BLOCK as usize]);

impl Header {
    pub fn is_zero(&self) -> bool {
        self.0.iter().all(|&byte| byte == 0)
    }

    /// Whether the block is a header at all. Some old programs summed its bytes as signed.
    pub fn has_valid_checksum(&self) -> bool {
        let mut summed = self.0;
        summed[CHECKSUM].fill(b' ');
        let unsigned = summed.iter().map(|&byte| i128::from(byte)).sum();
        let signed = summed.iter().map(|&byte| i128::from(byte as i8)).sum();
        octal(&self.0[CHECKSUM]).is_some_and(|stated| [unsigned, signed].contains(&stated))
    }

    pub fn type_flag(&self) -> u8 {
        self.0[TYPE_FLAG]
    }

    pub fn is_gnu(&self) -> bool {
        self.0[MAGIC..].starts_with(b"ustar  \0")
    }

    pub fn name(&self) -> Vec<u8> {
        let name = until_nul(&self.0[NAME]);
        let prefix = until_nul(&self.0[PREFIX]);
        // Other formats keep something else where ustar has its prefix.
        if self.0[MAGIC..].starts_with(b"ustar\0") && !prefix.is_empty() {
            [prefix, b"/", name].concat()
        } else {
            name.to_vec()
        }
    }

    pub fn link_name(&self) -> &[u8] {
        until_nul(&self.0[LINK_NAME])
    }

    pub fn number<T: TryFrom<i128>>(&self, Field(what, place): Field) -> io::Result<T> {
        numeric(&self.0[place]).ok_or_else(|| malformed(what))
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// A field in octal or, for what does not fit, in GNU's two's complement or its older base 64.
pub fn numeric<T: TryFrom<i128>>(field: &[u8]) -> Option<T> {
    let append = |high: i128, &byte: &u8| high << 8 | i128::from(byte);
    let value = match field {
        [0x80, bytes @ ..] => bytes.iter().fold(0, append),
        [0xff, bytes @ ..] => bytes.iter().fold(-1, append),
        [b'+', digits @ ..] => base_64(digits)?,
        [b'-', digits @ ..] => -base_64(digits)?,
        _ => octal(field)?,
    };
    value.try_into().ok()
}

fn base_64(digits: &[u8]) -> Option<i128> {
    const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    until_nul(digits).trim_ascii_end().iter().try_fold(0, |high, digit| {
        let value = ALPHABET.iter().position(|letter| letter == digit)?;
        Some(high * 64 + value as i128)
    })
}

/// A blank field is zero. A leading NUL is the end of a previous field that overflowed.
fn octal(field: &[u8]) -> Option<i128> {
    let field = field.strip_prefix(b"\0").unwrap_or(field).trim_ascii_start();
    let mut digits = field.iter().take_while(|byte| **byte != 0 && !byte.is_ascii_whitespace());
    digits.try_fold(0, |high, &digit| Some(high * 8 + i128::from(char::from(digit).to_digit(8)?)))
}
