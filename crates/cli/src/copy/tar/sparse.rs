//! The maps of sparse files: GNU tar's four encodings are read, and the newest (1.0) is written.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use super::header::{Header, numeric};
use super::pax::Records;
use super::{BLOCK, malformed, number, padding};
use crate::copy::entry::Layout;

/// The digits of a `u64` and a newline.
const LONGEST_LINE: u64 = 21;

/// Where the old map lies in a header and in each further block. The byte after it tells whether
/// another block follows.
const OLD_MAP_IN_HEADER: Range<usize> = 386..482;
const OLD_MAP_IN_BLOCK: Range<usize> = 0..504;
const OLD_REAL_SIZE: Range<usize> = 483..495;
const OLD_FIELD_LEN: usize = 12;

/// Marks a member as sparse, and returns the map that must precede its data.
pub fn encode(name: &[u8], layout: &Layout, records: &mut Records) -> Vec<u8> {
    records.push("GNU.sparse.major", "1");
    records.push("GNU.sparse.minor", "0");
    records.push("GNU.sparse.name", name);
    records.push("GNU.sparse.realsize", layout.size.to_string());

    // GNU tar takes the size from the last run, so an empty one stands at the end.
    let mut map = format!("{}\n", layout.runs.len() + 1);
    for run in layout.runs.iter().chain([&(layout.size..layout.size)]) {
        map += &format!("{}\n{}\n", run.start, run.end - run.start);
    }
    let mut map = map.into_bytes();
    map.resize(map.len() + padding(map.len() as u64) as usize, 0);
    map
}

/// The layout of a regular member. In version 1.0 the map is consumed from `data`.
pub fn decode(records: &Records, data: &mut io::Take<impl BufRead>) -> io::Result<Layout> {
    let (size, numbers) = if let Some(size) = records.number("GNU.sparse.realsize")? {
        (size, read_map(data)?)
    } else if let Some(size) = records.number("GNU.sparse.size")? {
        let values = records.iter().filter(|(key, _)| {
            matches!(*key, b"GNU.sparse.map" | b"GNU.sparse.offset" | b"GNU.sparse.numbytes")
        });
        let numbers = values.flat_map(|(_, value)| value.split(|&byte| byte == b','));
        (size, numbers.map(number).collect::<Result<_, _>>()?)
    } else {
        return Ok(Layout::dense(data.limit()));
    };
    checked_layout(size, &numbers, data.limit())
}

/// The map of a member of type `S`. `None` stands for a field that is no number.
pub struct OldMap {
    size: Option<u64>,
    numbers: Vec<Option<u64>>,
}

impl OldMap {
    pub fn layout(self, stored: u64) -> io::Result<Layout> {
        let numbers: Option<Vec<_>> = self.numbers.into_iter().collect();
        let (size, numbers) = self.size.zip(numbers).ok_or_else(|| malformed("sparse map"))?;
        checked_layout(size, &numbers, stored)
    }
}

/// The old map begins in the header and goes on in blocks after it.
pub fn read_old(header: &Header, stream: &mut impl Read) -> io::Result<OldMap> {
    let mut map = OldMap { size: numeric(&header.0[OLD_REAL_SIZE]), numbers: Vec::new() };
    let mut block: [u8; BLOCK as usize] = header.0;
    let mut place = OLD_MAP_IN_HEADER;
    loop {
        let runs = block[place.clone()].chunks(2 * OLD_FIELD_LEN);
        let used = runs.take_while(|run| run[OLD_FIELD_LEN] != 0);
        map.numbers.extend(used.flat_map(|run| run.chunks(OLD_FIELD_LEN)).map(numeric));
        if block[place.end] == 0 {
            return Ok(map);
        }
        stream.read_exact(&mut block)?;
        place = OLD_MAP_IN_BLOCK;
    }
}

fn read_map(data: &mut impl BufRead) -> io::Result<Vec<u64>> {
    let mut consumed = 0;
    let mut read_number = || {
        let mut line = Vec::new();
        consumed += data.take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64;
        number::<u64>(line.strip_suffix(b"\n").ok_or_else(|| malformed("sparse map"))?)
    };
    let runs = read_number()?;
    let numbers = (0..runs.saturating_mul(2)).map(|_| read_number()).collect::<Result<_, _>>()?;
    io::copy(&mut data.take(padding(consumed)), &mut io::sink())?;
    Ok(numbers)
}

/// `numbers` are offsets and lengths in turn, and must account for the `stored` bytes.
fn checked_layout(size: u64, numbers: &[u64], stored: u64) -> io::Result<Layout> {
    let mut layout = Layout { size, runs: Vec::new() };
    let mut previous_end = 0;
    for &[start, len] in numbers.as_chunks().0 {
        let end = start.checked_add(len).filter(|&end| previous_end <= start && end <= size);
        previous_end = end.ok_or_else(|| malformed("sparse map"))?;
        layout.runs.push(start..previous_end);
    }
    if layout.data_len() == stored { Ok(layout) } else { Err(malformed("sparse map")) }
}
