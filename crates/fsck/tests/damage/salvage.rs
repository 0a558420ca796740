//! What a repair saves of metadata that is lost in both copies.

use crate::anatomy::Anatomy;
use crate::contents::Contents;
use crate::image::quiet;
use crate::sample::*;
use pmfs_core::format::*;
use pmfs_core::{Files, Node, Pool, Protection, WriteFlags};
use pmfs_fsck::{Report, Status};

fn lost_paths(report: &Report) -> Vec<&str> {
    let losses = report.problems.iter().filter(|problem| problem.loses_data);
    losses.filter_map(|problem| problem.path.as_deref()).collect()
}

fn adopted(sample: &Sample, path: &str) -> String {
    format!("/lost+found/#{}", sample.ino(path))
}

#[track_caller]
fn assert_same_bytes(contents: &Contents, path: &str, sample: &Sample, original: &str) {
    assert!(contents.item(path).pages == sample.contents.item(original).pages, "{path}");
}

#[test]
fn the_children_of_a_lost_directory_go_to_lost_and_found() {
    for shape in Shape::all() {
        let sample = shape.sample();
        Anatomy::of(&sample.image).head(sample.ino("/docs")).lose(&sample.image);
        let (report, contents) = sample.repair_and_verify();
        assert_eq!(report.status, Status::Repaired);
        assert_eq!(lost_paths(&report), ["/.snapshots/before/docs"]);

        let letter = adopted(&sample, "/docs/drafts") + "/old/letter";
        assert_same_bytes(&contents, &letter, &sample, "/docs/drafts/old/letter");
        assert_same_bytes(
            &contents,
            &format!("/.snapshots/before{letter}"),
            &sample,
            "/docs/drafts/old/letter",
        );
        assert_same_bytes(&contents, &adopted(&sample, "/docs/moved"), &sample, "/docs/moved");
        assert_eq!(contents.item("/tiny again").stat.links, 1);
        assert_eq!(contents.item("/lost+found").stat.permissions, 0o700);

        Pool::rollback(&sample.image.devices(), b"before", &quiet()).unwrap();
        sample.image.assert_clean();
    }
}

#[test]
fn a_pool_that_lost_a_log_opens_read_only_until_it_is_repaired() {
    let sample = Shape { crashed: true, ..Shape::closed(Protection::Checksums) }.sample();
    Anatomy::of(&sample.image).name(sample.ino("/many"), "50").lose(&sample.image);
    let reason = sample.image.open().unwrap().info().read_only_reason.unwrap();
    assert!(reason.contains("fsck"), "{reason}");

    let (report, contents) = sample.repair_and_verify();
    assert_eq!(lost_paths(&report), ["/many"]);
    assert_same_bytes(&contents, &adopted(&sample, "/many/50"), &sample, "/many/50");
    assert_eq!(contents.0.keys().filter(|path| path.starts_with("/many/")).count(), 124);
}

#[test]
fn the_remains_of_a_file_are_never_found_under_its_name() {
    let sample = Shape::closed(Protection::Checksums).sample();
    let anatomy = Anatomy::of(&sample.image);
    anatomy.entries_of(sample.ino("/large"), kind::PAGES).last().unwrap().lose(&sample.image);
    let (report, contents) = sample.repair_and_verify();
    assert!(lost_paths(&report)[0].ends_with("/large"), "{report}");
    assert!(!contents.0.contains_key("/large"));
    let remains = &contents.item(&adopted(&sample, "/large")).pages;
    assert!(remains[5..] == sample.contents.item("/large").pages[5..]);
}

#[test]
fn a_deleted_file_that_lost_part_of_its_log_is_never_shorter_in_a_snapshot() {
    for crashed in [false, true] {
        let sample = Shape { crashed, ..Shape::closed(Protection::Checksums) }.with(|pool| {
            write(pool, file(pool, "/file", PAGE_SIZE), PAGE_SIZE, PAGE_SIZE);
            pool.create_snapshot(b"before").unwrap();
            pool.unlink(Node::ROOT, b"file").unwrap();
        });
        let (image, path) = (&sample.image, "/.snapshots/before/file");
        drop(image.open().unwrap());
        let anatomy = Anatomy::of(image);
        anatomy
            .entries_of(sample.ino(path) % (1 << INO_BITS), kind::PAGES)
            .last()
            .unwrap()
            .lose(image);
        assert_eq!(Contents::of(&image.open().unwrap()).errors(), [path]);
        assert_eq!(lost_paths(&sample.repair_and_verify().0), [path]);
    }
}

#[test]
fn a_lost_root_is_made_anew() {
    let sample = Shape::closed(Protection::Parity).sample();
    Anatomy::of(&sample.image).head(ROOT_INO).lose(&sample.image);
    let contents = sample.repair_and_verify().1;
    assert_same_bytes(&contents, &adopted(&sample, "/large"), &sample, "/large");
    assert_same_bytes(&contents, &(adopted(&sample, "/many") + "/124"), &sample, "/many/124");
}

#[test]
fn a_lost_catalog_costs_the_snapshots_and_no_file() {
    for shape in Shape::all() {
        let sample = shape.sample();
        Anatomy::of(&sample.image).head(CATALOG_INO).lose(&sample.image);
        assert!(sample.image.open().err().unwrap().to_string().contains("fsck"));
        let (report, contents) = sample.repair_and_verify();
        assert_eq!((report.status, report.snapshots), (Status::Repaired, 0));
        for (path, item) in
            sample.contents.0.iter().filter(|(path, _)| !path.starts_with("/.snapshots"))
        {
            assert!(contents.0.get(path) == Some(item), "{path}");
        }
    }
}

#[test]
fn lost_commit_words_cost_nothing() {
    for shape in Shape::all() {
        let sample = shape.sample();
        for home in sample.image.superblock.homes {
            sample.image.write(commit_word_address(Address(home.get()), 0), &[0; 2 * PAGE_SIZE]);
        }
        let (report, contents) = sample.repair_and_verify();
        assert_eq!(report.status, Status::Repaired);
        contents.assert_is(&sample.contents);
    }
}

#[test]
fn lost_and_found_gets_a_slot_and_a_name_when_both_are_taken() {
    let sample = Shape::closed(Protection::Checksums).with(|pool| {
        file(pool, "/lost+found", 10);
        for number in 3..BLOCK_SLOTS {
            // No lane may keep slots to itself.
            pool.settle().unwrap();
            file(pool, &format!("/{number}"), 10);
        }
    });
    let anatomy = Anatomy::of(&sample.image);
    assert_eq!(anatomy.heads.last().unwrap().ino, BLOCK_SLOTS as u64);
    anatomy.name(ROOT_INO, "9").lose(&sample.image);
    let contents = sample.repair_and_verify().1;
    assert_same_bytes(&contents, &format!("/lost+found.1/#{}", sample.ino("/9")), &sample, "/9");
}

#[test]
fn a_full_pool_can_be_repaired() {
    let sample = Shape::closed(Protection::Checksums).with(|pool| {
        directory(pool, "/dir");
        (0..20).for_each(|number| _ = file(pool, &format!("/dir/{number}"), 10));
        let (filler, append) =
            (file(pool, "/filler", 0), WriteFlags { append: true, ..WriteFlags::default() });
        while pool.write(filler, 0, &[1; PAGE_SIZE], append).is_ok() {}
    });
    Anatomy::of(&sample.image).head(sample.ino("/dir")).lose(&sample.image);
    assert_eq!(sample.image.repair().status, Status::Repaired);
    let pool = sample.image.open().unwrap();
    assert_same_bytes(&Contents::of(&pool), &adopted(&sample, "/dir/7"), &sample, "/dir/7");
    pool.unlink(Node::ROOT, b"filler").unwrap();
}

#[test]
fn names_in_a_report_are_escaped() {
    let sample =
        Shape::closed(Protection::Checksums).with(|pool| _ = file(pool, "/a\n\x1b[2J", 10));
    let anatomy = Anatomy::of(&sample.image);
    anatomy.heads.last().unwrap().lose(&sample.image);
    let report = sample.image.check();
    assert!(
        lost_paths(&report)[0].starts_with("/a\\")
            && !lost_paths(&report)[0].contains(char::is_control)
    );
}
