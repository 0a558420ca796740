//! Finds the structures of an undamaged pool, and forges them under valid checksums.

use crate::image::Image;
use pmfs_core::format::*;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Bytes that exist twice.
#[derive(Clone, Debug)]
pub struct Mirrored {
    pub ino: u64,
    pub copies: [Address; 2],
    /// As in the first copy.
    pub bytes: Vec<u8>,
    /// That of the segment, for an entry.
    identity: u64,
}

pub struct Anatomy {
    pub heads: Vec<Mirrored>,
    pub entries: Vec<Mirrored>,
}

impl Mirrored {
    fn read(image: &Image, ino: u64, copies: [Address; 2], len: usize, identity: u64) -> Mirrored {
        Mirrored { ino, copies, bytes: image.read(copies[0], len), identity }
    }

    pub fn header(&self) -> Header {
        Header::read_from_prefix(&self.bytes).unwrap().0
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes[size_of::<Header>()..][..self.header().len.get().into()]
    }

    pub fn records(&self) -> &[PageRecord] {
        let tail =
            self.body().get(size_of::<Pages>()..).filter(|_| self.header().kind == kind::PAGES);
        tail.map_or(&[], |tail| <[PageRecord]>::ref_from_bytes(tail).unwrap())
    }

    pub fn lose(&self, image: &Image) {
        self.copies.into_iter().for_each(|copy| image.garble(copy, self.bytes.len()));
    }

    /// Changes both copies, and gives them the check that fits.
    pub fn forge_bytes(&self, image: &Image, change: impl FnOnce(&mut [u8])) {
        let mut bytes = self.bytes.clone();
        change(&mut bytes);
        let check =
            Key(image.superblock.key.get()).check(self.identity, self.copies[0], &bytes[8..]);
        bytes[..8].copy_from_slice(&check.to_le_bytes());
        self.copies.into_iter().for_each(|copy| image.write(copy, &bytes));
    }

    /// The same for the `T` that lies at `offset`.
    pub fn forge_at<T>(&self, image: &Image, offset: usize, change: impl FnOnce(&mut T))
    where
        T: FromBytes + IntoBytes + KnownLayout + Immutable,
    {
        self.forge_bytes(image, |bytes| {
            change(T::mut_from_prefix(&mut bytes[offset..]).unwrap().0)
        });
    }

    /// The same for an entry's body.
    pub fn forge<T>(&self, image: &Image, change: impl FnOnce(&mut T))
    where
        T: FromBytes + IntoBytes + KnownLayout + Immutable,
    {
        self.forge_at(image, size_of::<Header>(), change);
    }
}

impl Anatomy {
    pub fn of(image: &Image) -> Anatomy {
        let mut anatomy = Anatomy { heads: Vec::new(), entries: Vec::new() };
        anatomy.add_group(image, image.volume().layout.first_group());
        let fact = |entry: &Mirrored| {
            let (name, value) = entry.body()[size_of::<SetXattr>()..].split_at(9);
            Fact::parse(name, value)
        };
        let facts: Vec<_> =
            anatomy.entries_of(CATALOG_INO, kind::SET_XATTR).filter_map(fact).collect();
        for fact in facts {
            if let Fact::Group(group) = fact {
                anatomy.add_group(image, group);
            }
        }
        anatomy
    }

    fn add_group(&mut self, image: &Image, group: Group) {
        let key = Key(image.superblock.key.get());
        for offset in (0..group.pages.count as usize * PAGE_SIZE).step_by(SLOT_SIZE) {
            let slot = group.copies().map(|copy| copy.first.address() + offset);
            let found = Mirrored::read(image, slot_ino(slot[0]), slot, LINE_SIZE, 0);
            let head = Head::read_from_bytes(&found.bytes).unwrap();
            if head.is_valid(key, found.ino) {
                self.add_log(image, &found, head.first);
                self.heads.push(found);
            }
        }
    }

    fn add_log(&mut self, image: &Image, head: &Mirrored, first: NextSegment) {
        let start = |segment: NextSegment| match segment.addresses.map(|at| Address(at.get())) {
            [Address(0), Address(0)] => head.copies.map(|slot| slot + LINE_SIZE),
            pages => pages,
        };
        let (mut copies, mut identity) = (start(first), first.identity.get());
        loop {
            let header =
                Header::read_from_bytes(&image.read(copies[0], size_of::<Header>())).unwrap();
            let len = header.lines().min(MAX_ENTRY_LINES) * LINE_SIZE;
            let entry = Mirrored::read(image, head.ino, copies, len, identity);
            if header.check
                != entry_check(Key(image.superblock.key.get()), identity, copies[0], &entry.bytes)
            {
                return;
            }
            copies = copies.map(|copy| copy + len);
            if header.kind == kind::NEXT_SEGMENT {
                let next = NextSegment::read_from_bytes(entry.body()).unwrap();
                (copies, identity) = (start(next), next.identity.get());
            }
            self.entries.push(entry);
        }
    }

    pub fn head(&self, ino: u64) -> &Mirrored {
        self.heads.iter().find(|head| head.ino == ino).unwrap()
    }

    pub fn entries_of(&self, ino: u64, kind: u8) -> impl Iterator<Item = &Mirrored> {
        self.entries.iter().filter(move |entry| entry.ino == ino && entry.header().kind == kind)
    }

    pub fn first(&self, ino: u64, kind: u8) -> &Mirrored {
        self.entries_of(ino, kind).next().unwrap()
    }

    /// The entry that adds `name` to a directory.
    pub fn name(&self, directory: u64, name: &str) -> &Mirrored {
        let adds = |entry: &&Mirrored| &entry.body()[size_of::<AddName>()..] == name.as_bytes();
        self.entries_of(directory, kind::ADD_NAME).find(adds).unwrap()
    }

    /// The page that was last written at `index` of a file.
    pub fn page(&self, ino: u64, index: u64) -> Page {
        let record = |entry: &Mirrored| {
            let first = Pages::read_from_prefix(entry.body()).unwrap().0.first_index.get();
            entry.records().get(index.checked_sub(first)? as usize).copied()
        };
        let record = self.entries_of(ino, kind::PAGES).filter_map(record).last().unwrap();
        Address(record.address_and_state.get()).page()
    }

    /// Every page that holds metadata, or has held data.
    pub fn pages(&self, image: &Image) -> Vec<Page> {
        let metadata = self.heads.iter().chain(&self.entries).flat_map(|found| found.copies);
        let records = self.entries.iter().flat_map(Mirrored::records);
        let data = records.map(|record| Address(record.address_and_state.get()));
        let homes = image.superblock.homes.map(|home| Address(home.get()));
        let headers =
            homes.into_iter().flat_map(|home| [0, 1, 2].map(|page| home + page * PAGE_SIZE));
        let checkpoint = Address(image.superblock.checkpoint.address.get());
        let all = metadata.chain(data).chain(headers).chain([checkpoint]);
        let mut pages: Vec<_> = all.map(Address::page).collect();
        pages.sort();
        pages.dedup();
        pages
    }
}

/// Changes every superblock, and gives each the checksum that fits.
pub fn forge_superblocks(image: &Image, change: impl Fn(&mut Superblock)) {
    for (memory, member) in image.members.iter().zip(image.superblock.members()) {
        for offset in [0, member.backup_offset.get() as usize] {
            let mut superblock = image.superblock;
            memory.read(offset, superblock.as_mut_bytes());
            change(&mut superblock);
            superblock.checksum = superblock.expected_checksum().into();
            memory.write(offset, superblock.as_bytes());
        }
    }
}

/// The same for a checkpoint that fits in one page.
pub fn forge_checkpoint(image: &Image, change: impl FnOnce(&mut [u8])) {
    let Superblock { checkpoint, key, opens, .. } = image.superblock;
    let place = Address(checkpoint.address.get());
    let mut bytes = image.read(place + 8, checkpoint.len.get() as usize);
    change(&mut bytes);
    image.write(place + 8, &bytes);
    let check = Key(key.get()).check(opens.get(), place, &bytes);
    forge_superblocks(image, |superblock| superblock.checkpoint.check = check.into());
}
