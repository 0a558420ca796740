//! Checks a page of a file against its checksum, and against its twin or parity.

use crc32c::crc32c;
use pmfs_core::Protection;
use pmfs_core::format::{PAGE_SIZE, Page, STRIP_SIZE};
use pmfs_core::raw::Volume;

type PageBytes = [u8; PAGE_SIZE];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Sound,
    /// The page or its redundancy is damaged, and the right bytes are known.
    Mendable,
    Lost,
}

pub fn examine(volume: &Volume, page: Page, crc: u32) -> Health {
    let bytes = read(volume, page);
    if crc32c(&bytes) != crc {
        return recover(volume, page, crc).map_or(Health::Lost, |_| Health::Mendable);
    }
    let Some(partner) = volume.layout.partner(page) else { return Health::Sound };
    let agrees = if volume.layout.protection == Protection::Mirror {
        read(volume, partner.page()) == bytes
    } else {
        let mut strip = [0; STRIP_SIZE];
        volume.read(partner, &mut strip);
        strip == parity(&bytes)
    };
    if agrees { Health::Sound } else { Health::Mendable }
}

/// The bytes that have `crc`, from the page itself or with the help of its redundancy.
pub fn recover(volume: &Volume, page: Page, crc: u32) -> Option<PageBytes> {
    let is_right = |bytes: &PageBytes| crc32c(bytes) == crc;
    let bytes = read(volume, page);
    if is_right(&bytes) {
        return Some(bytes);
    }
    let partner = volume.layout.partner(page)?;
    if volume.layout.protection == Protection::Mirror {
        return Some(read(volume, partner.page())).filter(is_right);
    }
    let mut difference = [0; STRIP_SIZE];
    volume.read(partner, &mut difference);
    xor(&mut difference, &parity(&bytes));
    let with_strip_rebuilt = |start: usize| {
        let mut guess = bytes;
        xor(&mut guess[start..], &difference);
        guess
    };
    (0..PAGE_SIZE).step_by(STRIP_SIZE).map(with_strip_rebuilt).find(is_right)
}

/// Makes a page and its redundancy agree with `crc`. What is right is left untouched.
pub fn mend(volume: &Volume, page: Page, crc: u32) {
    let (Some(bytes), Some(partner)) = (recover(volume, page, crc), volume.layout.partner(page))
    else {
        return;
    };
    if read(volume, page) != bytes {
        volume.write(page.address(), &bytes);
    } else if volume.layout.protection == Protection::Mirror {
        volume.write(partner, &bytes);
    } else {
        volume.write(partner, &parity(&bytes));
    }
}

pub fn read(volume: &Volume, page: Page) -> PageBytes {
    let mut bytes = [0; PAGE_SIZE];
    volume.read(page.address(), &mut bytes);
    bytes
}

fn parity(bytes: &PageBytes) -> [u8; STRIP_SIZE] {
    let mut sum = [0; STRIP_SIZE];
    bytes.as_chunks().0.iter().for_each(|strip| xor(&mut sum, strip));
    sum
}

fn xor(into: &mut [u8], strip: &[u8; STRIP_SIZE]) {
    into.iter_mut().zip(strip).for_each(|(byte, other)| *byte ^= other);
}
