//! Compressed archives, with the compressors' own programs at the other end.

use crate::scratch::{Scratch, noise};

const PROGRAMS: [(&str, &str); 4] =
    [("gzip", "gz"), ("bzip2", "bz2"), ("xz", "xz"), ("zstd", "zst")];

/// A pool, a directory `in`, and `in.tar` of it.
fn prepared() -> Scratch {
    let scratch = Scratch::with_pool("");
    scratch.ok("mkdir in; seq 9000 >in/text");
    std::fs::write(scratch.path("in/noise"), noise(40_000, 1)).unwrap();
    scratch.ok("tar -C in -cf in.tar .");
    scratch
}

/// `compress` writes `in.tar` to its standard output, with the program in `$z`.
fn assert_imported(compress: &str) {
    let scratch = prepared();
    for (program, _) in PROGRAMS {
        scratch.ok(&format!(
            "z={program}; ({compress}) >nameless
             pmfs import pool nameless --into $z/file; cat nameless | pmfs import pool - --into $z/pipe
             pmfs export pool $z --from $z; diff -r in $z/file; diff -r in $z/pipe"
        ));
    }
}

#[test]
fn a_compressed_archive_is_imported_from_a_file_or_a_pipe() {
    assert_imported("$z <in.tar");
}

#[test]
fn every_stream_of_a_parallel_compressor_is_imported() {
    assert_imported("head -c 30000 in.tar | $z; tail -c +30001 in.tar | $z");
}

#[test]
fn zeros_may_follow_the_compressed_data() {
    assert_imported("$z <in.tar; head -c 10240 /dev/zero");
}

#[test]
fn zstd_may_begin_with_a_frame_to_be_skipped() {
    prepared().ok(r"(printf '\x50\x2a\x4d\x18\x02\0\0\0..'; zstd <in.tar) | pmfs import pool -
                    pmfs export pool out; diff -r in out");
}

#[test]
fn a_name_that_begins_like_compressed_data_is_only_a_name() {
    let scratch = Scratch::with_pool("");
    scratch.ok("echo x >BZh91AY; tar c BZh91AY | pmfs import pool -");
    assert_eq!(scratch.ok("pmfs cat pool BZh91AY").out, "x\n");
}

#[test]
fn export_compresses_as_the_name_says() {
    let scratch = prepared();
    scratch.ok("pmfs import pool in; pmfs export pool out.tar");
    for (program, suffix) in PROGRAMS {
        scratch.ok(&format!(
            "pmfs export pool out.tar.{suffix}; {program} -dc out.tar.{suffix} | cmp - out.tar
             [ $(stat -c %s out.tar.{suffix}) -lt $(stat -c %s out.tar) ]"
        ));
    }
    scratch.ok("pmfs export pool out.tgz; gzip -t out.tgz");
}

#[test]
fn damage_to_a_compressed_export_fails_its_import() {
    let scratch = prepared();
    scratch.ok("pmfs import pool in");
    for (_, suffix) in PROGRAMS {
        scratch.ok(&format!("pmfs export pool out.tar.{suffix}"));
        let whole = scratch.read(&format!("out.tar.{suffix}"));
        // Only the last bytes tell that these are not whole.
        std::fs::write(scratch.path("cut"), &whole[..whole.len() - 2]).unwrap();
        scratch.exits(1, "pmfs import pool cut --into cut").says("cut short");

        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        std::fs::write(scratch.path("flipped"), flipped).unwrap();
        scratch.exits(1, "pmfs import pool flipped --into flipped").says("damaged");
    }
}

#[test]
fn an_export_whose_last_bytes_do_not_fit_fails_and_leaves_no_archive() {
    let scratch = prepared();
    scratch.ok("pmfs import pool in");
    for (_, suffix) in PROGRAMS {
        let script = format!(
            "pmfs export pool whole.tar.{suffix}; trap '' XFSZ
             prlimit --fsize=$(($(stat -c %s whole.tar.{suffix}) - 1)) pmfs export pool cut.tar.{suffix}"
        );
        scratch.exits(1, &script).says("File too large");
        assert!(!scratch.path(&format!("cut.tar.{suffix}")).exists());
    }
}

#[test]
fn an_archive_is_no_more_readable_than_the_pool() {
    let scratch = prepared();
    scratch.ok("chmod 600 pool; pmfs import pool in; umask 0; pmfs export pool out.tar");
    assert_eq!(scratch.ok("stat -c %a out.tar").out, "600\n");
    scratch.ok("umask 0; pmfs export pool out.tar.zst");
    assert_eq!(scratch.ok("stat -c %a out.tar.zst").out, "600\n");
}
