//! import of headers that GNU tar reads but does not write.

use std::io::Write;
use std::path::PathBuf;

use crate::blocks::*;
use crate::scratch::{Scratch, is_root};

#[test]
fn a_type_without_data_swallows_no_member_whatever_size_it_states() {
    let mut types = vec![(b'1', "m"), (b'2', "m"), (b'5', "m"), (b'6', "m"), (b'0', "m/")];
    if is_root("importing devices") {
        types.extend([(b'3', "m"), (b'4', "m")]);
    }
    for (type_flag, name) in types {
        let empty = || member(type_flag, name, b"").to("a");
        assert_imported_as_gnu_tar_unpacks([file("a"), empty().stating(1024), file("b")]);
        let size = records(b'x', &["size=1024"]);
        assert_imported_as_gnu_tar_unpacks([file("a"), size, empty(), file("b")]);
    }
}

#[test]
fn a_hard_link_in_a_pax_archive_may_carry_data_or_only_state_it() {
    let start = || [records(b'x', &["mtime=5"]), file("a")].into_iter();
    let stated = member(b'1', "link", b"").to("a").stating(5000);
    assert_imported_as_gnu_tar_unpacks(start().chain([stated]));

    for data in [[0; 2000], [7; 2000]] {
        let scratch = packed(start().chain([member(b'1', "link", &data).to("a"), file("b")]));
        scratch.ok("pmfs import pool in.tar");
        assert_eq!(scratch.ok("pmfs cat pool link b").out, "ab");
    }
}

#[test]
fn a_volume_label_takes_its_data_and_records_with_it() {
    let label = member(b'V', "label", &file("hidden").0);
    assert_imported_as_gnu_tar_unpacks([records(b'x', &["mtime=5"]), label, file("a")]);
}

#[test]
fn global_records_apply_to_every_later_member_without_its_own() {
    assert_imported_as_gnu_tar_unpacks([
        file("before"),
        records(b'g', &["uid=5", "gid=6", "mtime=7.5", "comment=a commit"]),
        file("a"),
        records(b'x', &["uid=8", "mtime=9"]),
        file("b"),
        directory("c"),
    ]);
}

/// As POSIX says. GNU tar forgets all global records at the next header, and refuses empty values.
#[test]
fn a_global_record_holds_until_its_key_is_given_again() {
    let scratch = packed([
        records(b'g', &["mtime=4", "mtime=5"]),
        records(b'g', &["comment=unrelated"]),
        file("a"),
        records(b'x', &["mtime=", "path="]),
        file("b"),
        file("c"),
        records(b'g', &["mtime="]),
        file("d"),
    ]);
    let script = "pmfs import pool in.tar >&2; pmfs export pool out >&2; stat -c %Y out/*";
    assert_eq!(scratch.ok(script).out, "5\n1000\n5\n1000\n");
}

#[test]
fn long_names_and_records_combine_in_either_order() {
    assert_imported_as_gnu_tar_unpacks([
        member(b'L', "@", b"long\0"),
        records(b'x', &["mtime=5"]),
        file("a"),
        records(b'x', &["path=from-pax"]),
        member(b'L', "@", b"overridden\0"),
        file("b"),
    ]);
}

#[test]
fn solaris_extended_headers_are_read() {
    assert_imported_as_gnu_tar_unpacks([records(b'X', &["path=long", "mtime=5.25"]), file("a")]);
}

#[test]
fn records_may_be_padded_and_finer_than_nanoseconds() {
    assert_imported_as_gnu_tar_unpacks([
        member(b'x', "@", b"11 mtime=5\n\0\0\0"),
        file("a"),
        member(b'x', "@", b" 13  mtime=6\n"),
        file("b"),
        records(b'x', &["mtime=-1.0000000001"]),
        file("c"),
    ]);
}

#[test]
fn numeric_fields_may_be_blank_or_oddly_padded() {
    let mut members = vec![
        file("owners").with(UID, [0; 16]),
        file("time").with(MTIME, [0; 12]),
        member(b'0', "size", b"").with(SIZE, [0; 12]),
        file("spaces").with(GID, "       \0"),
        file("overflowed").with(MTIME, "\0 17\0"),
        file("trailer").with(MTIME, "17 x\0"),
        file("base-64").with(MTIME, "-B/\0").with(UID, "+Bz\0"),
        file("binary").with(SIZE, b"\x80\0\0\0\0\0\0\0\0\0\0\x06"),
    ];
    if is_root("importing devices and unreadable files") {
        members.push(file("mode").with(MODE, [0; 8]));
        members.push(member(b'3', "device", b"").with(MAJOR, [0; 16]));
    }
    assert_imported_as_gnu_tar_unpacks(members);
}

#[test]
fn a_checksum_may_be_signed() {
    assert_imported_as_gnu_tar_unpacks([file("été").summed(|byte| (byte as i8).into())]);
}

#[test]
fn a_prefix_counts_in_ustar_of_any_version_and_nowhere_else() {
    assert_imported_as_gnu_tar_unpacks([
        directory("p"),
        file("a").with(PREFIX, "p").with(MAGIC, "ustar\0\0\0"),
        file("b").with(PREFIX, "p").with(MAGIC, "ustar  \0"),
        file("c").with(PREFIX, "p").with(MAGIC, [0; 8]),
    ]);
}

#[test]
fn an_unknown_type_is_a_regular_file() {
    assert_imported_as_gnu_tar_unpacks([member(b'Q', "odd", b"data"), member(b'7', "d/", b"")])
        .says("odd: unknown type Q");
}

#[test]
fn the_rest_of_a_file_from_another_volume_is_refused() {
    let scratch = packed([member(b'M', "rest", b"data"), file("a")]);
    compare(&scratch, 2, 1).says("rest: it begins in another volume");
}

#[test]
fn a_damaged_header_costs_only_its_member() {
    let mut damaged = file("b");
    damaged.0[0] = b'B';
    compare(&packed([file("a"), damaged, file("c")]), 2, 1).says("after a: a header is damaged");
}

#[test]
fn a_zeroed_header_does_not_pass_for_the_end() {
    let mut zeroed = file("b");
    zeroed.0[..512].fill(0);
    let scratch = packed([records(b'x', &["path=lost"]), zeroed, file("c")]);
    scratch.exits(1, "pmfs import pool in.tar").says("a header is damaged");
    assert_eq!(scratch.ok("pmfs ls pool").out, "c\n");
}

#[test]
fn anything_replaces_an_empty_directory() {
    assert_imported_as_gnu_tar_unpacks([
        directory("a").with(MODE, "0000700"),
        file("a"),
        directory("b"),
        member(b'2', "b", b"").to("a"),
        directory("c"),
        member(b'1', "c", b"").to("a"),
        directory("d"),
        member(b'6', "d", b""),
    ]);
}

#[test]
fn a_link_that_cannot_be_made_leaves_the_old_file() {
    let scratch = packed([
        directory("d"),
        file("a"),
        file("b"),
        member(b'1', "a", b"").to("d"),
        member(b'2', "b", b""),
    ]);
    scratch.exits(1, "pmfs import pool in.tar").says("cannot link to d").says("target is empty");
    assert_eq!(scratch.ok("pmfs cat pool a b").out, "ab");
}

#[test]
fn packages_of_cargo_are_imported_as_gnu_tar_unpacks_them() {
    let home = option_env!("CARGO_HOME").map(PathBuf::from);
    let home = home.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cargo"));
    let scratch = Scratch::with_pool("");
    let search = format!("find '{}/registry/cache' -name '*.crate' -size -40k", home.display());
    let found = scratch.ok(&format!("{search} || true")).out;
    if found.is_empty() {
        writeln!(std::io::stderr(), "NOT TESTED, as cargo has downloaded none: .crate files")
            .unwrap();
        return;
    }
    for package in found.lines().take(8) {
        scratch.ok(&format!(
            "mkdir -p theirs; tar -C theirs -xpf '{package}' --numeric-owner
             pmfs import pool '{package}'"
        ));
    }
    scratch.ok("pmfs export pool ours; diff -r theirs ours
                list() { find $1 -type f -printf '%P %m %U %G %T@\n' | sort; }
                diff <(list theirs) <(list ours)");
}
