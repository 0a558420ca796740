//! Gives new space its roles: the part that mkfs and grow share.

use super::Protection;
use crate::PoolError;
use crate::error::refuse;
use crate::format::*;
use crate::limits::MAX_POOL_SIZE;
use std::collections::VecDeque;
use std::ops::Range;
use zerocopy::FromZeros;

/// Whole chunks of a member that join the pool.
#[derive(Clone)]
pub struct Addition {
    pub member: usize,
    pub bytes: Range<u64>,
}

/// Runs of chunks, by their numbers in the pool.
type Runs = VecDeque<Range<u32>>;

/// Adds spans and zones for `additions` to the superblock. Parity comes from the new space alone, on
/// another member where the additions have several. In a pool of several members a twin always lies
/// on another one, and what finds no partner is left for the next growth.
pub fn extend(
    superblock: &mut Superblock,
    protection: Protection,
    additions: &[Addition],
) -> Result<(), PoolError> {
    let chunk = u64::from(superblock.chunk_size.get());
    let (mut spans, mut zones) = (superblock.spans().to_vec(), superblock.zones().to_vec());
    let mut usable = vec![Runs::new(); superblock.members().len()];
    let member_of = |zone: &Zone| member_at(&spans, u64::from(zone.first_chunk.get()) * chunk);
    // New space is better kept for the twins of such a member than paired with more of it.
    let with_both_copies: Vec<_> = zones
        .iter()
        .filter(|it| {
            it.role == role::ALLOCATABLE && member_of(it) == member_at(&spans, it.partner.get())
        })
        .map(member_of)
        .collect();
    let is_offered = |zone: &mut Zone| {
        zone.role == role::UNPAIRED && !with_both_copies.contains(&member_of(zone))
    };
    for unpaired in zones.extract_if(.., is_offered) {
        let first = unpaired.first_chunk.get();
        usable[member_of(&unpaired)].push_back(first..first + unpaired.chunks.get());
    }
    for Addition { member, bytes } in additions {
        let (start, len) =
            (spans.iter().map(|span| span.len.get()).sum::<u64>(), bytes.end - bytes.start);
        if start.saturating_add(len) > MAX_POOL_SIZE {
            refuse!(BadSize, "a pool must be smaller than 16 TiB; choose a smaller size");
        }
        spans.push(Span {
            member: (*member as u64).into(),
            offset: bytes.start.into(),
            len: len.into(),
        });
        let number = |offset: u64| ((start + offset - bytes.start) / chunk) as u32;
        let runs = &mut usable[*member];
        let mut next = number(bytes.start);
        for header in header_offsets(bytes).map(number) {
            zones.push(zone(header..header + 1, role::HEADER, 0));
            runs.push_back(next..header);
            next = header + 1;
        }
        runs.push_back(next..number(bytes.end));
        runs.retain(|run| !run.is_empty());
    }
    if protection == Protection::Mirror && usable.len() > 1 {
        zones
            .extend(take_unpaired(&mut usable).into_iter().map(|run| zone(run, role::UNPAIRED, 0)));
    }
    usable.retain(|runs| !runs.is_empty());

    let (data, redundancy) = divide(protection, usable);
    zones.extend(redundancy.iter().map(|run| zone(run.clone(), role::REDUNDANCY, 0)));
    pair(
        &mut zones,
        data,
        redundancy,
        chunk,
        chunk / PAGE_SIZE as u64 * protection.bytes_per_page(),
    );
    zones.sort_by_key(|zone| zone.first_chunk.get());
    set_tables(superblock, &spans, &zones)
}

pub fn set_tables(
    superblock: &mut Superblock,
    spans: &[Span],
    zones: &[Zone],
) -> Result<(), PoolError> {
    if spans.len() > MAX_SPANS || zones.len() > MAX_ZONES {
        refuse!(Invalid, "the pool's chunk table is full; export the files into a new pool");
    }
    superblock.spans.zero();
    superblock.zones.zero();
    superblock.spans[..spans.len()].copy_from_slice(spans);
    superblock.zones[..zones.len()].copy_from_slice(zones);
    superblock.span_count.set(spans.len() as u32);
    superblock.zone_count.set(zones.len() as u32);
    Ok(())
}

/// A new member's two superblocks; or, where a member grows, every place at which a search for
/// its second superblock would otherwise meet file data.
pub fn header_offsets(bytes: &Range<u64>) -> impl Iterator<Item = u64> {
    let mut offsets: Vec<u64> = backup_offsets(bytes.end).filter(|at| bytes.contains(at)).collect();
    if bytes.start == 0 {
        offsets.truncate(1);
        offsets.push(0);
    }
    offsets.into_iter().rev()
}

fn member_at(spans: &[Span], address: u64) -> usize {
    let mut end = 0;
    let span = spans.iter().find(|span| {
        end += span.len.get();
        address < end
    });
    span.map_or(0, |span| span.member.get() as usize)
}

fn total(runs: &Runs) -> u32 {
    runs.iter().map(|run| run.len() as u32).sum()
}

/// Leaves an even number of chunks, and no member with more than half of them. Then no chunk in the
/// first half lies on the same member as its counterpart in the second.
fn take_unpaired(members: &mut [Runs]) -> Runs {
    let all: u32 = members.iter().map(total).sum();
    let Some(largest) = members.iter_mut().max_by_key(|runs| total(runs)) else {
        return Runs::new();
    };
    let excess = (2 * total(largest)).saturating_sub(all).max(all % 2);
    let kept = take(largest, total(largest) - excess);
    std::mem::replace(largest, kept)
}

/// Splits the members' chunks into data and redundancy, in the order in which they pair up.
fn divide(protection: Protection, members: Vec<Runs>) -> (Runs, Runs) {
    match protection {
        Protection::Checksums => (members.into_iter().flatten().collect(), Runs::new()),
        Protection::Mirror => {
            let mut twins: Runs = members.into_iter().flatten().collect();
            let half = total(&twins) / 2;
            (take(&mut twins, half), twins)
        }
        Protection::Parity => {
            let (mut data, mut parity) = (Runs::new(), members);
            for runs in &mut parity {
                data.extend(take(runs, total(runs) * 8 / 9));
            }
            parity.rotate_left(1);
            (data, parity.into_iter().flatten().collect())
        }
    }
}

/// Makes zones of `data`, each chunk with `share` bytes of `redundancy`.
fn pair(zones: &mut Vec<Zone>, mut data: Runs, redundancy: Runs, chunk: u64, share: u64) {
    for partners in redundancy {
        let mut partner = u64::from(partners.start) * chunk;
        for run in take(&mut data, (partners.len() as u64 * chunk / share) as u32) {
            zones.push(zone(run.clone(), role::ALLOCATABLE, partner));
            partner += run.len() as u64 * share;
        }
    }
    zones.extend(data.into_iter().map(|run| zone(run, role::ALLOCATABLE, 0)));
}

/// Removes up to `chunks` from the front.
fn take(runs: &mut Runs, mut chunks: u32) -> Runs {
    let mut taken = Runs::new();
    while let Some(run) = runs.front_mut().filter(|_| chunks > 0) {
        let count = chunks.min(run.len() as u32);
        taken.push_back(run.start..run.start + count);
        (run.start, chunks) = (run.start + count, chunks - count);
        if run.start == run.end {
            runs.pop_front();
        }
    }
    taken
}

pub fn zone(chunks: Range<u32>, role: u32, partner: u64) -> Zone {
    Zone {
        first_chunk: chunks.start.into(),
        chunks: (chunks.len() as u32).into(),
        role: role.into(),
        is_stale: 0.into(),
        partner: partner.into(),
    }
}
