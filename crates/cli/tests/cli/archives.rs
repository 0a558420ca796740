//! import and export of tar streams, with GNU tar at the other end.

use tar::{EntryType, Header};

use crate::scratch::Scratch;
use crate::tree::{assert_same, plant};

const KEEP_ALL: &str = "--numeric-owner --acls --xattrs --xattrs-include='user.*'";

#[test]
fn gnu_tar_unpacks_an_export_exactly() {
    let scratch = Scratch::with_pool("");
    plant(&scratch);
    scratch.ok(&format!(
        "pmfs import pool tree; mkdir out
         pmfs export pool - | tar -C out -xp --delay-directory-restore {KEEP_ALL}"
    ));
    assert_same(&scratch.path("tree"), &scratch.path("out"));
}

#[test]
fn an_export_is_imported_exactly() {
    let scratch = Scratch::with_pool("");
    plant(&scratch);
    scratch.ok("pmfs import pool tree; pmfs mkfs --size 64M second
                pmfs export pool - | pmfs import second -; pmfs export second out");
    assert_same(&scratch.path("tree"), &scratch.path("out"));
}

#[test]
fn every_pax_dialect_of_gnu_tar_is_imported_exactly() {
    let scratch = Scratch::with_pool("");
    plant(&scratch);
    for version in ["0.0", "0.1", "1.0"] {
        scratch.ok(&format!(
            "tar -C tree -c --posix --sparse-version={version} {KEEP_ALL} . |
             pmfs import pool - --into {version}; pmfs export pool {version} --from {version}"
        ));
        assert_same(&scratch.path("tree"), &scratch.path(version));
    }
}

#[test]
fn the_old_gnu_format_is_imported_as_gnu_tar_unpacks_it() {
    let scratch = Scratch::with_pool("");
    plant(&scratch);
    scratch.ok("tar -C tree -cSf in.tar --format=gnu --label=volume .; mkdir theirs
                tar -C theirs -xpf in.tar --numeric-owner --delay-directory-restore
                pmfs import pool in.tar; pmfs export pool ours");
    assert_same(&scratch.path("theirs"), &scratch.path("ours"));
}

/// An archive of empty members, with names that tar itself would not write.
fn archive(members: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, name, link) in members {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(link).unwrap();
        header.set_entry_type(kind);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(0);
        header.set_cksum();
        builder.append(&header, std::io::empty()).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn no_member_lands_outside_the_destination() {
    let scratch = Scratch::with_pool("");
    scratch.open().write("/secret", "x").unwrap();
    let members = archive(&[
        (EntryType::Regular, "../climbed", ""),
        (EntryType::Symlink, "up", ".."),
        (EntryType::Regular, "up/through-link", ""),
        (EntryType::Link, "stolen", "../secret"),
        (EntryType::Link, "stolen", "up/secret"),
        (EntryType::Regular, "/absolute/file", ""),
        (EntryType::Link, "absolute/file", "absolute/file"),
    ]);
    std::fs::write(scratch.path("in.tar"), members).unwrap();

    let report = scratch.exits(1, "pmfs import --json pool in.tar --into inside").json();
    assert_eq!(report["failed"].as_array().unwrap().len(), 4, "{report}");
    let listings = "pmfs ls pool /; pmfs ls pool inside; pmfs ls pool inside/absolute; ls";
    assert_eq!(scratch.ok(listings).out, "inside\nsecret\nabsolute\nup\nfile\nin.tar\npool\n");
}

#[test]
fn an_archive_that_is_cut_short_fails_and_leaves_no_part_of_a_file() {
    let scratch = Scratch::with_pool("");
    scratch.ok("echo whole >a; seq 10000 >b; tar cf in.tar a b");
    for len in [1024, 1100, 20_000] {
        scratch
            .exits(1, &format!("head -c {len} in.tar >cut.tar; pmfs import pool cut.tar"))
            .says("cut short");
        assert_eq!(scratch.ok("pmfs ls pool").out, "a\n");
    }
}

#[test]
fn what_is_no_archive_is_refused_with_the_way_out() {
    let scratch = Scratch::with_pool("");
    scratch.ok("seq 1000 >text; tar c text | xz --format=lzma >in.tar.lzma");
    scratch.exits(1, "pmfs import pool text").says("not a tar archive");
    scratch.exits(1, "pmfs import pool in.tar.lzma").says("xz -dc");
    scratch.exits(1, "pmfs import pool absent").says("absent");
}

#[test]
fn a_mangled_archive_gives_an_error_or_a_consistent_pool() {
    let scratch = Scratch::with_pool("");
    scratch.ok("mkdir in; cd in; echo x >file; ln file link; ln -s file symlink; mkfifo fifo
                truncate -s 1G sparse; echo x >>sparse; tar -cSf ../in.tar -b1 --posix .");
    let original = scratch.read("in.tar");
    let digits: Vec<_> = (0..original.len()).filter(|&at| original[at].is_ascii_digit()).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let mut mangled = original.clone();
        for _ in 0..3 {
            let at = digits[rng.usize(..digits.len())];
            mangled[at] = *rng.choice(b"0179-\n\xff").unwrap();
            resum(&mut mangled[at / 512 * 512..][..512]);
        }
        std::fs::write(scratch.path("mangled.tar"), mangled).unwrap();
        scratch.ok("pmfs import pool mangled.tar || [ $? = 1 ]");
    }
    scratch.ok("pmfs fsck pool");
}

/// Mends the checksum if `block` is a header, so that its fields get read.
fn resum(block: &mut [u8]) {
    let mut header = Header::from_byte_slice(block).clone();
    if header.as_ustar().is_some() {
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
}
