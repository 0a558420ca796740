//! Impossible values under a valid checksum, as a bug or a hostile image would leave them.

use crate::anatomy::{Anatomy, Mirrored, forge_checkpoint, forge_superblocks};
use crate::contents::Contents;
use crate::image::{Image, quiet};
use crate::sample::{Sample, Shape, pattern, repair_and_use};
use crate::{for_seeds, in_case};
use fastrand::Rng;
use pmfs_core::format::{self, *};
use pmfs_core::{
    Files, Kind, NewInode, Node, OpenOptions, Pool, PoolErrorKind, Protection, Rename, WriteFlags,
};
use pmfs_fsck::{Options, ProblemKind};
use zerocopy::{FromBytes, IntoBytes};

/// Overwrites a field with an extreme, with a near miss, or with what some other field holds.
fn mutate(bytes: &mut [u8], random: &mut Rng, anatomy: &Anatomy) {
    let width = *random.choice(&[1, 4, 8, 8]).unwrap();
    let offset = random.usize(..bytes.len() / width) * width;
    let mut old = [0; 8];
    old[..width].copy_from_slice(&bytes[offset..][..width]);
    let (old, other) = (u64::from_le_bytes(old), &random.choice(&anatomy.entries).unwrap());
    let values = [
        0,
        random.u64(..16),
        u64::MAX - random.u64(..2),
        (1u64 << random.u32(..64)) - random.u64(..2),
        old.wrapping_add(1),
        old.wrapping_sub(1),
        old.wrapping_add(random.u64(..40) * PAGE_SIZE as u64),
        old ^ 1 << random.u32(..8 * width as u32),
        other.copies[0].page().address().0 + old % 4,
        u64::read_from_prefix(&other.bytes[random.usize(1..8) * 8..]).unwrap().0,
    ];
    bytes[offset..][..width]
        .copy_from_slice(&random.choice(values).unwrap().to_le_bytes()[..width]);
}

/// Reads, writes and deletes whatever it can. Any error will do.
fn exercise(pool: &Pool) {
    let contents = Contents::of(pool);
    _ = pool.scrub(&mut |_, _| true);
    _ = pool.usage();
    _ = pool.create_with(
        Node::ROOT,
        b"new",
        &NewInode::new(Kind::File, 0o600),
        &pattern("new", 9000),
    );
    for (path, item) in contents.0.iter().rev().filter(|(path, _)| !path.starts_with("/.snapshots"))
    {
        let Some((parent, name)) = path.rsplit_once('/') else { continue };
        let (parent, name) = (contents.node(parent), name.as_bytes());
        if let Ok(item) = item {
            _ = pool.write(item.stat.node, 4000, &[1; 200], WriteFlags::default());
            _ = pool.clean_log(item.stat.node);
        }
        _ = pool.lookup_stat(parent, name, false);
        // There and back again.
        for _ in 0..2 {
            _ = pool.rename(parent, name, Node::ROOT, b"new", Rename::Exchange);
        }
        _ = pool.unlink(parent, name);
        _ = pool.remove_dir(parent, name);
    }
    _ = pool.delete_snapshot(b"before");
    _ = pool.settle();
}

/// `forge` is called twice, and must do the same both times.
fn survive(image: &Image, forge: impl Fn()) {
    image.restore();
    forge();
    if let Ok(pool) = image.open() {
        exercise(&pool);
    }
    image.restore();
    forge();
    match image.fsck(&Options { repair: true, ..Options::default() }) {
        Ok(_) => _ = repair_and_use(image),
        Err(error) => assert!(image.open().is_err(), "fsck refuses a pool that opens: {error}"),
    }
}

fn try_forgery(cases: u64, forge: impl Fn(&Image, &Anatomy, &mut Rng)) {
    for shape in Shape::all() {
        let image = shape.sample().image;
        let anatomy = Anatomy::of(&image);
        for_seeds(cases, |random| survive(&image, || forge(&image, &anatomy, &mut random.clone())));
    }
}

#[test]
fn no_forged_entry_breaks_the_file_system_or_fsck() {
    try_forgery(80, |image, anatomy, random| {
        let kind = random.choice(&anatomy.entries).unwrap().header().kind;
        let kind =
            if random.bool() { kind } else { random.u8(kind::NEXT_SEGMENT..=kind::SET_XATTR) };
        let of_kind: Vec<_> =
            anatomy.entries.iter().filter(|entry| entry.header().kind == kind).collect();
        let Some(entry) = random.choice(of_kind) else { return };
        let end = (size_of::<Header>() + entry.body().len()).next_multiple_of(8).min(2 * LINE_SIZE);
        entry.forge_bytes(image, |bytes| mutate(&mut bytes[8..end], random, anatomy));
    });
}

#[test]
fn no_forged_head_breaks_the_file_system_or_fsck() {
    try_forgery(25, |image, anatomy, random| {
        let head = random.choice(&anatomy.heads[..14]).unwrap();
        head.forge_bytes(image, |bytes| mutate(&mut bytes[8..56], random, anatomy));
    });
}

#[test]
fn no_forged_superblock_breaks_the_file_system_or_fsck() {
    try_forgery(40, |image, anatomy, random| {
        forge_superblocks(image, |superblock| {
            let (random, zones) = (&mut random.clone(), superblock.zones().len());
            let part = match random.u8(..5) {
                0 => superblock.members[..1].as_mut_bytes(),
                1 => superblock.spans[..1].as_mut_bytes(),
                2 => superblock.zones[..zones].as_mut_bytes(),
                _ => &mut superblock.as_mut_bytes()[16..std::mem::offset_of!(Superblock, label)],
            };
            mutate(part, random, anatomy);
        });
    });
}

#[test]
fn no_forged_checkpoint_breaks_the_file_system_or_fsck() {
    try_forgery(25, |image, anatomy, random| {
        if image.superblock.checkpoint.len != 0 {
            forge_checkpoint(image, |bytes| mutate(bytes, random, anatomy));
        }
    });
}

type Forgery<'a> = (&'a str, &'a dyn Fn(&Sample, &Anatomy));

/// Each forgery must be noticed as a problem of its kind, and leave no wrong byte to be read.
fn notice(kind: ProblemKind, forgeries: &[Forgery<'_>]) {
    for shape in Shape::all().filter(|shape| !shape.crashed || kind != ProblemKind::Checkpoint) {
        let sample = shape.sample();
        let anatomy = Anatomy::of(&sample.image);
        for (name, forge) in forgeries {
            in_case(format_args!("{name} on {shape:?}"), || {
                survive(&sample.image, || forge(&sample, &anatomy));
                sample.image.restore();
                forge(&sample, &anatomy);
                let report = sample.image.check();
                assert!(report.problems.iter().any(|problem| problem.kind == kind), "{report}");
                let recover = OpenOptions { read_only: true, force_recovery: true, ..quiet() };
                if let Ok(pool) = Pool::open(&sample.image.devices(), &recover) {
                    Contents::of(&pool).assert_no_wrong_byte(&sample.contents);
                }
                sample.repair_and_verify();
            });
        }
    }
}

fn point_at(entry: &Mirrored, image: &Image, word: u64) {
    let offset = size_of::<Header>() + size_of::<Pages>();
    entry.forge_at(image, offset, |record: &mut PageRecord| record.address_and_state = word.into());
}

pub fn rename_to(entry: &Mirrored, image: &Image, node: Node, kind: Kind) {
    entry.forge(image, |add: &mut AddName| {
        add.kind_and_ino = ((kind as u64) << KIND_SHIFT | node.ino).into();
        add.generation = node.generation.into();
    });
}

#[test]
fn cycles_and_wild_pointers_in_logs_are_noticed() {
    let pages = |sample: &Sample, anatomy: &Anatomy| {
        anatomy.first(sample.ino("/clone"), kind::PAGES).clone()
    };
    notice(
        ProblemKind::Log,
        &[
            ("a segment that links to itself", &|sample, anatomy| {
                let links: Vec<_> =
                    anatomy.entries_of(sample.ino("/many"), kind::NEXT_SEGMENT).collect();
                let back = NextSegment::read_from_bytes(links[0].body()).unwrap();
                links[1].forge(&sample.image, |next: &mut NextSegment| *next = back);
            }),
            ("a link out of the pool", &|sample, anatomy| {
                let link = anatomy.first(sample.ino("/many"), kind::NEXT_SEGMENT);
                link.forge(&sample.image, |next: &mut NextSegment| {
                    next.addresses[0] = (1 << 50).into()
                });
            }),
            ("a page out of the pool", &|it, anatomy| {
                point_at(&pages(it, anatomy), &it.image, it.image.len() + 1)
            }),
            ("a page in the superblock", &|it, anatomy| {
                point_at(&pages(it, anatomy), &it.image, 1)
            }),
            ("a size past the limit", &|it, anatomy| {
                pages(it, anatomy)
                    .forge(&it.image, |pages: &mut Pages| pages.min_size = u64::MAX.into());
            }),
            ("a name with a slash", &|sample, anatomy| {
                let offset = size_of::<Header>() + size_of::<AddName>();
                anatomy
                    .name(ROOT_INO, "large")
                    .forge_bytes(&sample.image, |bytes| bytes[offset] = b'/');
            }),
        ],
    );
}

#[test]
fn cycles_and_miscounts_in_the_tree_are_noticed() {
    let born = |it: &Sample, anatomy: &Anatomy, path, change: fn(&mut Born)| {
        anatomy.first(it.ino(path), kind::BORN).forge(&it.image, change);
    };
    notice(
        ProblemKind::Tree,
        &[
            ("a directory within itself", &|it, anatomy| {
                let entry = anatomy.name(it.ino("/docs/drafts/old"), "letter");
                rename_to(entry, &it.image, it.contents.node("/docs"), Kind::Directory);
                // The name now leads to something else, which no checker can know.
                let offset = size_of::<Header>() + size_of::<AddName>();
                Anatomy::of(&it.image)
                    .name(entry.ino, "letter")
                    .forge_bytes(&it.image, |bytes| bytes[offset] = b'b');
            }),
            ("a name with another generation", &|it, anatomy| {
                let node = Node { generation: 99, ..it.contents.node("/large") };
                rename_to(anatomy.name(ROOT_INO, "large"), &it.image, node, Kind::File);
            }),
            ("a name of another kind", &|it, anatomy| {
                rename_to(
                    anatomy.name(ROOT_INO, "large"),
                    &it.image,
                    it.contents.node("/large"),
                    Kind::Directory,
                );
            }),
            ("a root of another generation", &|it, anatomy| {
                anatomy
                    .head(ROOT_INO)
                    .forge_at(&it.image, 0, |head: &mut Head| head.generation = 5.into());
            }),
            ("too many links", &|it, anatomy| {
                born(it, anatomy, "/large", |born| born.links = 5.into())
            }),
            ("too few links", &|it, anatomy| {
                born(it, anatomy, "/docs", |born| born.links = 1.into())
            }),
            ("a snapshot's file with too many links", &|it, anatomy| {
                let ino = it.ino("/.snapshots/before/doomed") % (1 << INO_BITS);
                anatomy
                    .first(ino, kind::BORN)
                    .forge(&it.image, |born: &mut Born| born.links = 2.into());
            }),
            ("another parent", &|it, anatomy| {
                born(it, anatomy, "/docs/drafts", |born| born.parent_or_device = ROOT_INO.into());
            }),
        ],
    );
}

#[test]
fn pages_with_two_owners_are_noticed() {
    notice(
        ProblemKind::Space,
        &[
            ("data in a log", &|it, anatomy| {
                let segment = anatomy.name(it.ino("/many"), "100").copies[0].page().address();
                point_at(
                    anatomy.first(it.ino("/clone"), kind::PAGES),
                    &it.image,
                    segment.0 + page_state::WRITTEN,
                );
            }),
            ("an unwritten page in another file", &|it, anatomy| {
                let word = anatomy.page(it.ino("/large"), 20).address().0 + page_state::UNWRITTEN;
                let entries = anatomy.entries_of(it.ino("/docs/moved"), kind::PAGES);
                point_at(entries.last().unwrap(), &it.image, word);
            }),
        ],
    );
}

#[test]
fn an_impossible_count_of_opens_is_noticed() {
    let set = |it: &Sample, opens: u64| {
        forge_superblocks(&it.image, |superblock| superblock.opens = opens.into())
    };
    notice(
        ProblemKind::Superblock,
        &[("too few", &|it, _| set(it, 0)), ("too many", &|it, _| set(it, u64::MAX))],
    );
}

#[test]
fn a_superblock_that_would_overwrite_data_is_refused() {
    let image = Shape::closed(Protection::Checksums).sample().image;
    forge_superblocks(&image, |superblock| superblock.members[0].backup_offset = (1 << 20).into());
    let errors = [image.open().err(), image.fsck(&Options::default()).err()];
    assert_eq!(errors.map(|error| error.unwrap().kind), [PoolErrorKind::Damaged; 2]);
}

#[test]
fn a_mirror_that_points_at_file_data_is_moved_and_never_mended() {
    let sample = Shape::closed(Protection::Checksums).sample();
    let anatomy = Anatomy::of(&sample.image);
    let data = anatomy.page(sample.ino("/large"), 20).address();
    let link = anatomy.first(sample.ino("/many"), kind::NEXT_SEGMENT);
    link.forge(&sample.image, |next: &mut NextSegment| next.addresses[1] = data.0.into());
    sample.repair_and_verify().1.assert_is(&sample.contents);
}

#[test]
fn a_checkpoint_that_disagrees_with_the_logs_is_noticed() {
    let flip_free = |sample: &Sample, page: Page| {
        let byte = size_of::<CheckpointHeader>() + page.0 as usize / 8;
        forge_checkpoint(&sample.image, |bytes| bytes[byte] ^= 1 << (page.0 % 8));
    };
    // Changes the byte at `offset` of the array that follows this many others.
    let flip_in = |sample: &Sample, array: usize, offset: usize| {
        forge_checkpoint(&sample.image, |bytes| {
            let counts = <[u64; 5]>::read_from_prefix(bytes).unwrap().0;
            let before = counts
                .iter()
                .zip([8, 24, 16, 16])
                .take(array)
                .map(|(&count, size)| count as usize * size);
            bytes[size_of::<format::CheckpointHeader>() + before.sum::<usize>() + offset] ^= 2;
        });
    };
    notice(
        ProblemKind::Checkpoint,
        &[
            ("a used page that is free", &|it, anatomy| {
                flip_free(it, anatomy.page(it.ino("/large"), 20))
            }),
            ("a leaked page", &|it, _| {
                flip_free(it, Address(it.image.superblock.checkpoint.address.get()).page())
            }),
            ("a used slot that is free", &|it, _| flip_in(it, 1, 9)),
            ("a wrong count of references", &|it, _| flip_in(it, 2, 8)),
            ("a grave that no snapshot sees", &|it, _| flip_in(it, 3, 12)),
            ("a corpse that no snapshot sees", &|it, _| flip_in(it, 4, 12)),
        ],
    );
}
