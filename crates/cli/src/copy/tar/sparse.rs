//! The maps of sparse files: GNU tar's four encodings are read, and the newest (1.0) is written.

use std::io::{self, BufRead, Read};

use tar::{GnuExtSparseHeader, GnuHeader, GnuSparseHeader};

use super::pax::Records;
use super::{malformed, number, padding};
use crate::copy::entry::Layout;

/// The digits of a `u64` and a newline.
const LONGEST_LINE: u64 = 21;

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

/// The layout of a member of type `S`, whose map goes on in blocks after the header.
pub fn decode_old(header: &GnuHeader, stream: &mut impl Read, stored: u64) -> io::Result<Layout> {
    let mut numbers = Vec::new();
    let mut note = |runs: &[GnuSparseHeader]| -> io::Result<()> {
        for run in runs.iter().filter(|run| !run.is_empty()) {
            numbers.extend([run.offset()?, run.length()?]);
        }
        Ok(())
    };
    note(&header.sparse)?;
    let mut extended = header.is_extended();
    while extended {
        let mut block = GnuExtSparseHeader::new();
        stream.read_exact(block.as_mut_bytes())?;
        note(block.sparse())?;
        extended = block.is_extended();
    }
    checked_layout(header.real_size()?, &numbers, stored)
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
