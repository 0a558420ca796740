//! Names as people read them, and sizes as people type them.

use std::fmt::{self, Write};

/// Prints bytes with control characters, backslashes and invalid UTF-8 escaped.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\'' | '"' => f.write_char(character)?,
                    _ => write!(f, "{}", character.escape_debug())?,
                }
            }
            for byte in chunk.invalid() {
                write!(f, "\\x{byte:02x}")?;
            }
        }
        Ok(())
    }
}

/// Parses `4096`, `4G`, `4g`, `4Gi`, `4GiB` or `1.5T`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    bytes_in(text).ok_or_else(|| {
        format!("\"{}\" is not a size; write it like 512M, 4GiB or 1.5T", Escaped(text.as_bytes()))
    })
}

fn bytes_in(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let shift = match unit.trim_start().as_bytes() {
        b"" | b"b" => 0,
        [prefix] | [prefix, b'b' | b'i'] | [prefix, b'i', b'b'] => {
            10 * (1 + b"kmgtpe".iter().position(|known| known == prefix)?)
        }
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if shift == 0 && !fraction.is_empty() {
        return None;
    }
    let scaled = u128::from(format!("{whole}{fraction}").parse::<u64>().ok()?) << shift;
    u64::try_from(scaled / 10u128.checked_pow(fraction.len().try_into().ok()?)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_accepted_as_people_type_them() {
        for text in ["4G", "4g", "4Gi", "4GiB", "4 GB", " 4096m ", "4294967296"] {
            assert_eq!(parse_size(text), Ok(4 << 30), "{text}");
        }
        assert_eq!(parse_size("1.5T"), Ok(3 << 39));
        for text in ["", "G", "-1G", "1.5", "1.2.3G", "4X", "16E", "4Gi B"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn names_cannot_drive_the_terminal() {
        let name = b"a\n\x1b[0m\\\xff \xc3\xa9'";
        assert_eq!(Escaped(name).to_string(), r"a\n\u{1b}[0m\\\xff é'");
    }
}
