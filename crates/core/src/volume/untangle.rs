//! Plans how a mirror that has both copies of something on one member becomes whole.
//!
//! No address changes. A twin trades places with a chunk of another member, and is stale until it
//! has been filled from its counterpart.

use super::{Layout, Shape, plan};
use crate::PoolError;
use crate::format::*;

/// One chunk of the pool's addresses.
#[derive(Clone, Copy)]
struct Chunk {
    role: u32,
    /// Its member, and its offset there.
    place: (usize, u64),
    /// The chunk that has the other copy.
    counterpart: Option<usize>,
    is_stale: bool,
}

/// Changes the superblock's tables, and tells whether anything can move.
pub fn untangle(shape: &mut Shape, layout: &Layout) -> Result<bool, PoolError> {
    let mut chunks = chunks_of(shape, layout);
    let second_home = layout.chunk_of(layout.homes[1].page());
    let home_member = chunks[0].place.0;
    if chunks[second_home].place.0 == home_member
        && let Some(header) =
            chunks.iter().position(|it| it.place.0 != home_member && it.place.1 == 0)
    {
        trade(&mut chunks, second_home, header);
    }
    for member in 0..shape.members.len() {
        let twins = (0..chunks.len())
            .filter(|&twin| chunks[twin].place.0 == member && is_tangled(&chunks, twin));
        let mut offers: Vec<_> =
            (0..chunks.len()).filter_map(|it| Some((rank(&chunks, it, member)?, it))).collect();
        offers.sort_unstable();
        for (twin, (_, other)) in twins.zip(offers).collect::<Vec<_>>() {
            trade(&mut chunks, twin, other);
        }
    }
    let (spans, zones) = tables(&chunks, shape.superblock.chunk_size.get().into());
    let has_moved = chunks.iter().any(|chunk| chunk.is_stale);
    if has_moved {
        plan::set_tables(&mut shape.superblock, &spans, &zones)?;
    }
    Ok(has_moved)
}

fn chunks_of(shape: &Shape, layout: &Layout) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    for zone in &layout.zones {
        chunks.extend(zone.pages.pages().step_by(layout.chunk_pages as usize).map(|page| Chunk {
            role: zone.role,
            place: shape.place_of(page.address()).unwrap_or_default(),
            counterpart: None,
            is_stale: false,
        }));
    }
    for (starts, len) in layout.mirrored_pairs() {
        let [first, second] = starts.map(|start| layout.chunk_of(start.page()));
        for index in 0..layout.chunk_of(Address(len).page()) {
            chunks[first + index].counterpart = Some(second + index);
            chunks[second + index].counterpart = Some(first + index);
        }
    }
    chunks
}

/// The member that has the data of which a chunk is the twin.
fn original_member(chunks: &[Chunk], twin: usize) -> Option<usize> {
    let original = chunks[twin].counterpart.filter(|_| chunks[twin].role == role::REDUNDANCY)?;
    Some(chunks[original].place.0)
}

fn is_tangled(chunks: &[Chunk], twin: usize) -> bool {
    original_member(chunks, twin) == Some(chunks[twin].place.0)
}

/// How gladly a chunk trades places with a twin on `member`, from most to least.
fn rank(chunks: &[Chunk], chunk: usize, member: usize) -> Option<u8> {
    if chunks[chunk].place.0 == member {
        None
    } else if is_tangled(chunks, chunk) {
        Some(0)
    } else if chunks[chunk].role == role::UNPAIRED {
        Some(1)
    } else {
        original_member(chunks, chunk).filter(|&original| original != member).map(|_| 2)
    }
}

fn trade(chunks: &mut [Chunk], one: usize, other: usize) {
    (chunks[one].place, chunks[other].place) = (chunks[other].place, chunks[one].place);
    for chunk in [one, other] {
        chunks[chunk].is_stale = chunks[chunk].counterpart.is_some();
    }
}

fn tables(chunks: &[Chunk], size: u64) -> (Vec<Span>, Vec<Zone>) {
    let continues_span = |index: usize| {
        let (member, offset) = chunks[index].place;
        index > 0 && chunks[index - 1].place == (member, offset.wrapping_sub(size))
    };
    let is_like_the_last = |index: usize| {
        let kind = |chunk: Chunk| (chunk.role, chunk.is_stale);
        continues_span(index) && kind(chunks[index - 1]) == kind(chunks[index])
    };
    let partner = |index: usize| {
        chunks[index].counterpart.filter(|_| chunks[index].role == role::ALLOCATABLE)
    };
    // The twins of one zone must lie in one zone.
    let continues_zone = |index: usize| {
        is_like_the_last(index)
            && partner(index)
                .is_none_or(|twin| is_like_the_last(twin) && partner(index - 1) == Some(twin - 1))
    };

    let (mut spans, mut zones) = (Vec::<Span>::new(), Vec::<Zone>::new());
    for (index, &Chunk { role, place: (member, offset), is_stale, .. }) in chunks.iter().enumerate()
    {
        match spans.last_mut().filter(|_| continues_span(index)) {
            Some(span) => span.len += size,
            None => spans.push(Span {
                member: (member as u64).into(),
                offset: offset.into(),
                len: size.into(),
            }),
        }
        match zones.last_mut().filter(|_| continues_zone(index)) {
            Some(zone) => zone.chunks += 1,
            None => {
                let partner = partner(index).map_or(0, |twin| twin as u64 * size);
                let zone = plan::zone(index as u32..index as u32 + 1, role, partner);
                zones.push(Zone { is_stale: u32::from(is_stale).into(), ..zone });
            }
        }
    }
    (spans, zones)
}
