//! Whatever has a second copy survives the loss of one, and is repaired.

use crate::anatomy::Anatomy;
use crate::contents::Contents;
use crate::sample::{PROTECTIONS, Sample, Shape};
use crate::{for_seeds, in_case};
use pmfs_core::format::*;
use pmfs_core::{Errno, Protection};
use pmfs_fsck::{ProblemKind, Status};

/// Each of three ways to repair must bring back everything. `is_noticed`: fsck must see the damage.
fn heals(sample: &Sample, is_noticed: bool, damage: impl Fn()) {
    let image = &sample.image;
    let damage = || {
        image.restore();
        damage();
    };
    damage();
    Contents::of(&image.open_read_only().unwrap()).assert_is(&sample.contents);
    let report = image.repair();
    assert!(report.status == Status::Repaired || report.is_clean() && !is_noticed, "{report}");
    assert!(
        report.problems.iter().all(|problem| problem.repaired && !problem.loses_data),
        "{report}"
    );
    image.assert_clean();
    Contents::of(&image.open().unwrap()).assert_is(&sample.contents);

    damage();
    let pool = image.open().unwrap();
    let scrub = pool.scrub(&mut |_, _| true).unwrap();
    assert!(scrub.damaged.is_empty(), "{scrub:?}");
    Contents::of(&pool).assert_is(&sample.contents);
    drop(pool);
    image.assert_clean();
}

#[test]
fn each_kind_of_metadata_survives_the_loss_of_either_copy() {
    for shape in Shape::all() {
        let sample = shape.sample();
        let (image, anatomy) = (&sample.image, Anatomy::of(&sample.image));
        let homes = image.superblock.homes.map(|home| Address(home.get()));
        let mut victims = vec![
            ("the superblock".to_string(), homes, PAGE_SIZE, true),
            (
                "a commit word".into(),
                homes.map(|home| commit_word_address(home, 1)),
                LINE_SIZE,
                true,
            ),
            (
                "the finished marks".into(),
                [finished_mark_address(homes[0], 0); 2],
                PAGE_SIZE,
                false,
            ),
        ];
        let in_second_group = anatomy.heads.last().unwrap().ino;
        let dead = sample.ino("/.snapshots/before/doomed") % (1 << INO_BITS);
        for ino in [ROOT_INO, CATALOG_INO, sample.ino("/cleaned"), in_second_group, dead] {
            // A crash may explain a head that has only one copy.
            victims.push((
                format!("head {ino}"),
                anatomy.head(ino).copies,
                LINE_SIZE,
                !shape.crashed,
            ));
            let slot = anatomy.head(ino).copies.map(|copy| copy.page().address());
            victims.push((format!("the page of slot {ino}"), slot, PAGE_SIZE, true));
        }
        let one_of_kind = |kind| anatomy.entries.iter().find(|entry| entry.header().kind == kind);
        let entries = (kind::NEXT_SEGMENT..=kind::REMOVE_XATTR).filter_map(one_of_kind);
        for entry in entries.chain([anatomy.name(sample.ino("/many"), "100")]) {
            victims.push((format!("{:?}", entry.header()), entry.copies, entry.bytes.len(), true));
        }
        if !shape.crashed {
            let checkpoint = Address(image.superblock.checkpoint.address.get());
            victims.push(("the checkpoint".into(), [checkpoint; 2], PAGE_SIZE, true));
        }
        for (name, copies, len, is_noticed) in victims {
            for copy in copies {
                in_case(format_args!("{name} at {copy:?} on {shape:?}"), || {
                    heals(&sample, is_noticed, || image.garble(copy, len));
                });
            }
        }
    }
}

#[test]
fn reading_repairs_metadata_from_its_mirror() {
    let sample = Shape::closed(Protection::Checksums).sample();
    let (image, anatomy) = (&sample.image, Anatomy::of(&sample.image));
    image.garble(Address(0), PAGE_SIZE);
    image.garble(anatomy.head(sample.ino("/large")).copies[1], LINE_SIZE);
    image.garble(anatomy.name(sample.ino("/many"), "100").copies[0], LINE_SIZE);
    let kinds: Vec<_> = image.check().problems.iter().map(|problem| problem.kind).collect();
    assert_eq!(kinds, [ProblemKind::Superblock, ProblemKind::Mirror, ProblemKind::Mirror]);

    let pool = image.open().unwrap();
    Contents::of(&pool).assert_is(&sample.contents);
    assert!(pool.info().counters.metadata_repairs >= 2);
    drop(pool);
    image.assert_clean();
}

#[test]
fn parity_survives_the_loss_of_any_sector_of_a_page() {
    let sample = Shape::closed(Protection::Parity).sample();
    let (image, anatomy) = (&sample.image, Anatomy::of(&sample.image));
    let (large, dead) =
        (sample.ino("/large"), sample.ino("/.snapshots/before/doomed") % (1 << INO_BITS));
    // Under an inline write, shared with a clone, in a second entry, and in a snapshot alone.
    for page in [(large, 0), (large, 9), (large, 79), (dead, 1)]
        .map(|(ino, index)| anatomy.page(ino, index))
    {
        let strips = (0..PAGE_SIZE).step_by(STRIP_SIZE).map(|offset| page.address() + offset);
        let parity = image.volume().layout.partner(page);
        for sector in strips.chain(parity) {
            in_case(format_args!("{sector:?}"), || {
                heals(&sample, true, || image.garble(sector, STRIP_SIZE))
            });
        }
    }
}

#[test]
fn reading_repairs_data_from_its_redundancy() {
    for protection in [Protection::Parity, Protection::Mirror] {
        let sample = Shape::closed(protection).sample();
        let image = &sample.image;
        image.garble(Anatomy::of(image).page(sample.ino("/large"), 4).address() + 600, 100);
        let pool = image.open().unwrap();
        Contents::of(&pool).assert_is(&sample.contents);
        assert_eq!(pool.info().counters.data_repairs, 1);
        drop(pool);
        image.assert_clean();
    }
}

fn lose_each_chunk(shape: Shape) {
    let sample = shape.sample();
    let (image, size) = (&sample.image, shape.chunk_size as usize);
    let noise = crate::sample::pattern("noise", size);
    for chunk in (0..image.len()).step_by(size).map(Address) {
        in_case(format_args!("{chunk:?} on {shape:?}"), || {
            heals(&sample, false, || image.write(chunk, &noise))
        });
    }
}

#[test]
fn a_mirrored_pool_survives_the_loss_of_any_chunk() {
    let shape = Shape::closed(Protection::Mirror);
    lose_each_chunk(Shape { crashed: true, ..shape });
    lose_each_chunk(Shape { members: 2, ..shape });
}

#[test]
fn a_mirrored_pool_survives_the_loss_of_any_two_mebibyte_region() {
    lose_each_chunk(Shape { chunk_size: 2 << 20, ..Shape::closed(Protection::Mirror) });
}

#[test]
fn two_overlapping_faults_give_the_right_bytes_or_eio() {
    for protection in PROTECTIONS {
        let sample = Shape::closed(protection).sample();
        let (image, anatomy) = (&sample.image, Anatomy::of(&sample.image));
        let mut outcomes = [0; 2];
        for_seeds(60, |random| {
            image.restore();
            let index = random.usize(12..80);
            let page = anatomy.page(sample.ino("/large"), index as u64);
            let partner = image.volume().layout.partner(page).unwrap_or(page.address());
            let offset = random.usize(..STRIP_SIZE - 8);
            for _ in 0..2 {
                let strip = page.address() + random.usize(..3) * STRIP_SIZE;
                image
                    .garble(random.choice([strip, partner]).unwrap() + offset, random.usize(1..=8));
            }
            let contents = Contents::of(&image.open().unwrap());
            contents.assert_is_right_or_fails(&sample.contents);
            let large = contents.item("/large");
            let is_lost = large.pages[index].is_err();
            assert_eq!(large.lost_pages(), Vec::from_iter(is_lost.then_some(index)));
            assert!(large.pages[index].as_ref().err().is_none_or(|errno| *errno == Errno(5)));
            assert_eq!(image.repair().status == Status::Damaged, is_lost);
            outcomes[usize::from(is_lost)] += 1;
        });
        assert!(
            outcomes[1] > 0 && (outcomes[0] > 0 || protection == Protection::Checksums),
            "{outcomes:?}"
        );
    }
}
