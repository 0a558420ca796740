//! The chunk table, checked and ready for lookups.

use crate::format::{self, *};
use crate::limits::MAX_POOL_SIZE;
use std::{fmt, ops::Range, str::FromStr};

/// What protects file data. Metadata is always mirrored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default, serde::Serialize, serde::Deserialize)]
pub enum Protection {
    /// Damage is detected.
    #[default]
    Checksums,
    /// The loss of one sector of a page is repaired.
    Parity,
    /// The loss of any page or chunk is repaired.
    Mirror,
}

impl Protection {
    const ALL: [Protection; 3] = [Protection::Checksums, Protection::Parity, Protection::Mirror];

    /// The bytes of redundancy for each page.
    pub(crate) fn bytes_per_page(self) -> u64 {
        [0, STRIP_SIZE, PAGE_SIZE][self as usize] as u64
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["checksum", "parity", "mirror"][*self as usize])
    }
}

impl FromStr for Protection {
    type Err = String;

    fn from_str(text: &str) -> Result<Protection, String> {
        let found = Protection::ALL.into_iter().find(|p| p.to_string().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("no protection {text:?}; choose checksum, parity or mirror"))
    }
}

/// Consecutive chunks of one member with one role.
#[derive(Clone, Debug)]
pub struct Zone {
    /// Its pages.
    pub pages: Run,
    /// One of [`format::role`].
    pub role: u32,
    /// The member that holds it.
    pub member: usize,
    /// Its place does not have its bytes yet.
    pub is_stale: bool,
    partner: Address,
}

/// The shape of a pool.
#[derive(Debug)]
pub struct Layout {
    /// Pages in a chunk; a power of two.
    pub chunk_pages: u32,
    /// Pages in the pool.
    pub pages: u32,
    /// What protects file data.
    pub protection: Protection,
    /// The chunks that hold the lanes' words and the first slot group.
    pub homes: [Address; 2],
    /// Every chunk, in order.
    pub zones: Vec<Zone>,
}

impl Layout {
    /// `None` if the superblock describes an impossible pool.
    pub(super) fn parse(superblock: &Superblock) -> Option<Layout> {
        let chunk = u64::from(superblock.chunk_size.get());
        let possible = chunk.is_power_of_two()
            && (MIN_CHUNK_SIZE..=MAX_CHUNK_SIZE).contains(&chunk)
            && (1..=MAX_LANES).contains(&superblock.lanes.get());
        let spans = possible.then(|| span_ranges(superblock, chunk))??;
        let mut layout = Layout {
            chunk_pages: (chunk / PAGE_SIZE as u64) as u32,
            pages: 0,
            protection: *Protection::ALL.get(superblock.protection.get() as usize)?,
            homes: superblock.homes.map(|home| Address(home.get())),
            zones: Vec::new(),
        };
        for zone in superblock.zones() {
            let start = u64::from(zone.first_chunk.get()) * chunk;
            let end = start + u64::from(zone.chunks.get()) * chunk;
            let span = spans.iter().position(|span| span.contains(&start) && end <= span.end)?;
            (start == Page(layout.pages).address().0 && start < end).then_some(())?;
            let pages =
                Run { first: Page(layout.pages), count: zone.chunks.get() * layout.chunk_pages };
            let member = superblock.spans[span].member.get() as usize;
            let partner = Address(zone.partner.get());
            let is_stale = zone.is_stale != 0;
            layout.zones.push(Zone { pages, role: zone.role.get(), member, is_stale, partner });
            layout.pages += pages.count;
        }
        let is_home = |home: &Address| {
            home.0.is_multiple_of(chunk) && layout.lies_in(role::HEADER, home.0, chunk)
        };
        let has_partner = |zone: &Zone| {
            let len = u64::from(zone.pages.count) * layout.protection.bytes_per_page();
            len == 0
                || zone.partner.0.is_multiple_of(layout.protection.bytes_per_page())
                    && layout.lies_in(role::REDUNDANCY, zone.partner.0, len)
        };
        // Anywhere else, writing a superblock would destroy something.
        let has_headers = |(member, about): (u64, &Member)| {
            [0, about.backup_offset.get()].into_iter().all(|offset| {
                superblock.spans().iter().zip(&spans).any(|(span, addresses)| {
                    let within = offset.wrapping_sub(span.offset.get());
                    span.member == member
                        && within < span.len.get()
                        && layout.lies_in(role::HEADER, addresses.start + within, PAGE_SIZE as u64)
                })
            })
        };
        let has_counterpart = |zone: &Zone| {
            let second_home = Run { first: layout.homes[1].page(), count: layout.chunk_pages };
            layout.protection == Protection::Mirror
                && (zone.role == role::REDUNDANCY || zone.pages == second_home)
        };
        let whole = Page(layout.pages).address().0 == spans.last()?.end
            && layout.homes[0].0 == 0
            && layout.homes[1].0 != 0
            && layout.homes.iter().all(is_home)
            && (0..).zip(superblock.members()).all(has_headers)
            && layout.allocatable().all(has_partner)
            && layout.zones.iter().filter(|zone| zone.is_stale).all(has_counterpart);
        whole.then_some(layout)
    }

    /// The zones from which pages are allocated.
    pub fn allocatable(&self) -> impl Iterator<Item = &Zone> {
        self.zones.iter().filter(|zone| zone.role == role::ALLOCATABLE)
    }

    /// The bytes in zones of one role.
    pub fn bytes_in(&self, role: u32) -> u64 {
        let zones = self.zones.iter().filter(|zone| zone.role == role);
        zones.map(|zone| u64::from(zone.pages.count) * PAGE).sum()
    }

    /// Whether some of a mirrored pool has both its copies on `member`.
    pub fn has_both_copies_on(&self, member: usize) -> bool {
        let is_on_it =
            |address: Address| self.zone(address.page()).is_some_and(|zone| zone.member == member);
        self.mirrored_pairs().any(|(starts, _)| starts.into_iter().all(is_on_it))
    }

    /// In a mirror, the ranges that hold the same bytes: where both start, and their length.
    pub(crate) fn mirrored_pairs(&self) -> impl Iterator<Item = ([Address; 2], u64)> {
        let bytes = |pages: u32| u64::from(pages) * PAGE;
        let pair = move |zone: &Zone| {
            ([zone.pages.first.address(), zone.partner], bytes(zone.pages.count))
        };
        let pairs = self.allocatable().map(pair).chain([(self.homes, bytes(self.chunk_pages))]);
        pairs.filter(|_| self.protection == Protection::Mirror)
    }

    /// The pages of a zone that may hold anything but a superblock or the opener's record.
    pub(crate) fn contents_of(&self, zone: &Zone) -> Vec<Run> {
        const OPENER_PAGE: u32 = (OPENER_OFFSET / PAGE_SIZE) as u32;
        let of_home = |home: Page| {
            [1..OPENER_PAGE, OPENER_PAGE + 1..self.chunk_pages]
                .map(|pages| Run { first: home + pages.start, count: pages.len() as u32 })
        };
        let homes = self.homes.into_iter().filter(|home| zone.pages.addresses().contains(home));
        match zone.role {
            role::ALLOCATABLE | role::REDUNDANCY => vec![zone.pages],
            _ => homes.flat_map(|home| of_home(home.page())).collect(),
        }
    }

    /// The zone that holds `page`.
    #[inline]
    pub fn zone(&self, page: Page) -> Option<&Zone> {
        let after = self.zones.partition_point(|zone| zone.pages.first <= page);
        self.zones.get(after.checked_sub(1)?).filter(|_| page.0 < self.pages)
    }

    fn lies_in(&self, role: u32, start: u64, len: u64) -> bool {
        let zone = self.zone(Address(start).page()).filter(|zone| zone.role == role);
        zone.is_some_and(|zone| start.saturating_add(len) <= zone.pages.addresses().end.0)
    }

    /// The page at `address`, if data or metadata may lie there.
    #[inline]
    pub fn allocatable_page(&self, address: u64) -> Option<Page> {
        Page::at(address).filter(|_| self.lies_in(role::ALLOCATABLE, address, PAGE_SIZE as u64))
    }

    /// Whether these pages can hold the two copies of metadata.
    pub fn is_pair(&self, [first, second]: [Page; 2]) -> bool {
        let is_allocatable = |page: Page| self.allocatable_page(page.address().0).is_some();
        is_allocatable(first)
            && match self.protection {
                Protection::Mirror => self.partner(first) == Some(second.address()),
                _ => is_allocatable(second) && first != second,
            }
    }

    /// The pairs of spare pages, in which a segment can lie when nothing else is free.
    pub fn spare_pairs(&self) -> impl Iterator<Item = [Page; 2]> + use<> {
        let homes = self.homes;
        SPARE_PAGES.map(move |page| homes.map(|home| home.page() + page))
    }

    /// Where the twin or parity strip of an allocatable page lies.
    #[inline]
    pub fn partner(&self, page: Page) -> Option<Address> {
        let size = Some(self.protection.bytes_per_page()).filter(|&size| size > 0)?;
        let zone = self.zone(page)?;
        Some(Address(zone.partner.0 + u64::from(page.0 - zone.pages.first.0) * size))
    }

    /// The allocatable pages that lie in `range`, or whose twin or parity does.
    pub(crate) fn dependents(&self, range: Range<Address>) -> impl Iterator<Item = Run> {
        self.allocatable().flat_map(move |zone| {
            let own = (zone.pages.first.address(), PAGE_SIZE as u64);
            let partner = (zone.partner, self.protection.bytes_per_page());
            [own, partner].into_iter().filter(|place| place.1 > 0).filter_map(
                move |(base, size)| {
                    let clamp = |index: u64| index.min(zone.pages.count.into()) as u32;
                    let first = clamp(range.start.0.saturating_sub(base.0) / size);
                    let end = clamp(range.end.0.saturating_sub(base.0).div_ceil(size));
                    (first < end)
                        .then(|| Run { first: zone.pages.first + first, count: end - first })
                },
            )
        })
    }

    #[inline]
    pub(crate) fn chunk_of(&self, page: Page) -> usize {
        (page.0 >> self.chunk_pages.trailing_zeros()) as usize
    }

    /// The first slot group and its mirror.
    pub fn first_group(&self) -> Group {
        let [first, mirror] = self.homes.map(|home| (home + FIRST_GROUP_OFFSET).page());
        Group { pages: Run { first, count: BLOCK_PAGES }, mirror }
    }
}

/// The addresses of each span.
fn span_ranges(superblock: &Superblock, chunk: u64) -> Option<Vec<Range<u64>>> {
    let mut end = 0u64;
    let range = |span: &format::Span| {
        let (start, offset, len) = (end, span.offset.get(), span.len.get());
        end = start.checked_add(len)?;
        let possible = end.max(offset) <= MAX_POOL_SIZE
            && (offset | len).is_multiple_of(chunk)
            && span.member.get() < superblock.members().len() as u64;
        possible.then_some(start..end)
    };
    superblock.spans().iter().map(range).collect()
}
