//! Random damage gives an error or the right data: never a panic, a hang or a wrong byte.

use crate::anatomy::Anatomy;
use crate::contents::Contents;
use crate::for_seeds;
use crate::image::{Image, devices, quiet};
use crate::sample::{PROTECTIONS, Sample, Shape};
use fastrand::Rng;
use pmfs_core::format::{PAGE_SIZE, Page};
use pmfs_core::{Memory, Pool, PoolErrorKind, Protection};
use pmfs_fsck::{Options, Problem, ProblemKind};

type Fault = fn(&Image, &mut Rng, [Page; 2]);

fn flip_a_bit(image: &Image, random: &mut Rng, [page, _]: [Page; 2]) {
    // The start of a page is the part most often in use.
    let reach = random.usize(1..=PAGE_SIZE);
    let address = page.address() + random.usize(..reach);
    image.write(address, &[image.read(address, 1)[0] ^ 1 << random.u8(..8)]);
}

fn zero_a_page(image: &Image, _: &mut Rng, [page, _]: [Page; 2]) {
    image.write(page.address(), &[0; PAGE_SIZE]);
}

fn swap_pages(image: &Image, _: &mut Rng, pages: [Page; 2]) {
    let [first, second] = pages.map(|page| image.read(page.address(), PAGE_SIZE));
    image.write(pages[0].address(), &second);
    image.write(pages[1].address(), &first);
}

/// Reads what it can, then repairs what it can.
fn verify(sample: &Sample) {
    let image = &sample.image;
    let Ok(report) = image.fsck(&Options::default()) else {
        return assert!(image.open().is_err(), "fsck refuses a pool that opens");
    };
    // Nothing is lost with a lane's words, but only fsck can know that.
    let may_fail = |problem: &Problem| problem.loses_data || problem.kind == ProblemKind::Lane;
    let contents = image.open_read_only().map(|pool| Contents::of(&pool));
    match &contents {
        Ok(contents) if report.problems.iter().any(may_fail) => {
            contents.assert_is_right_or_fails(&sample.contents);
        }
        Ok(contents) => contents.assert_is(&sample.contents),
        Err(error) => assert!(!report.is_clean(), "fsck passes a pool that does not open: {error}"),
    }
    let (repair, repaired) = sample.repair_and_verify();
    let [said, did] =
        [&report, &repair].map(|it| Vec::from_iter(it.problems.iter().map(|it| &it.description)));
    assert!(did.starts_with(&said), "a dry run said\n{report}\nand the repair\n{repair}");
    if !repair.problems.iter().any(|problem| problem.loses_data) {
        repaired.assert_is(&sample.contents);
    }
}

fn try_fault(fault: Fault, most_on_a_closed_pool: usize) {
    for shape in Shape::all() {
        let sample = shape.sample();
        let pages = Anatomy::of(&sample.image).pages(&sample.image);
        for_seeds(40, |random| {
            sample.image.restore();
            // After a crash, nothing can tell a log that lost its end in both copies from a shorter one.
            for _ in 0..if shape.crashed { 1 } else { random.usize(1..=most_on_a_closed_pool) } {
                let victims = [(); 2].map(|()| *random.choice(&pages).unwrap());
                fault(&sample.image, random, victims);
            }
            verify(&sample);
        });
    }
}

#[test]
fn flipped_bits_give_an_error_or_the_right_data() {
    try_fault(flip_a_bit, 400);
}

#[test]
fn zeroed_pages_give_an_error_or_the_right_data() {
    try_fault(zero_a_page, 60);
}

#[test]
fn swapped_pages_give_an_error_or_the_right_data() {
    try_fault(swap_pages, 30);
}

#[test]
fn metadata_lost_in_both_copies_gives_an_error_or_the_right_data() {
    for protection in PROTECTIONS {
        let sample = Shape::closed(protection).sample();
        let anatomy = Anatomy::of(&sample.image);
        let small_file = |ino| (1..125).any(|number| sample.ino(&format!("/many/{number}")) == ino);
        let victims: Vec<_> =
            anatomy.heads.iter().chain(&anatomy.entries).filter(|it| !small_file(it.ino)).collect();
        for_seeds(100, |random| {
            sample.image.restore();
            (0..random.usize(1..4))
                .for_each(|_| random.choice(&victims).unwrap().lose(&sample.image));
            verify(&sample);
        });
    }
}

#[test]
fn a_pool_that_is_used_while_damaged_stays_right() {
    for protection in PROTECTIONS {
        let sample = Shape::closed(protection).sample();
        let (image, pages) = (&sample.image, Anatomy::of(&sample.image).pages(&sample.image));
        for_seeds(40, |random| {
            image.restore();
            for _ in 0..random.usize(1..40) {
                image.garble(random.choice(&pages).unwrap().address(), PAGE_SIZE);
            }
            let Ok(pool) = image.open() else { return };
            _ = pool.scrub(&mut |_, _| true);
            _ = pool.settle();
            Contents::of(&pool).assert_is_right_or_fails(&sample.contents);
            drop(pool);
            sample.repair_and_verify();
        });
    }
}

#[test]
fn a_truncated_pool_is_refused_and_left_alone() {
    let bytes = Shape::closed(Protection::Checksums).sample().image.bytes().remove(0);
    for_seeds(40, |random| {
        let reach = bytes.len() >> random.u32(..18);
        let kept = &bytes[..random.usize(8..reach)];
        let memory = Memory::new(kept.len());
        memory.write(0, kept);
        let devices = devices(std::slice::from_ref(&memory));
        let repair = Options { repair: true, ..Options::default() };
        let errors = [
            Pool::open(&devices, &quiet()).err(),
            pmfs_fsck::check(&devices, &repair, &mut |_, _| {}).err(),
        ];
        assert_eq!(errors.map(|error| error.unwrap().kind), [PoolErrorKind::Truncated; 2]);
        let mut after = vec![0; kept.len()];
        memory.read(0, &mut after);
        assert!(after == kept);
    });
}
