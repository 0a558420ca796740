//! Manual pages and completions.

use crate::scratch::Scratch;

#[test]
fn every_program_and_subcommand_has_a_manual_page() {
    let scratch = Scratch::new();
    scratch.ok("pmfs manual man");
    for (page, text) in [
        ("man1/pmfs.1", r"pmfs\-export(1)"),
        ("man1/pmfs-snapshot-rollback.1", "Newer snapshots"),
        ("man1/pmfs-fuse.1", "require_durable"),
        ("man8/mount.pmfs.8", "require_durable"),
        ("man8/mkfs.pmfs.8", ".SY mkfs.pmfs\n"),
        ("man8/fsck.pmfs.8", "exit status"),
    ] {
        scratch.ok(&format!("cat man/{page}")).says(text);
    }
}

#[test]
fn every_page_has_an_example_and_refers_to_pages_that_exist() {
    let scratch = Scratch::new();
    for path in scratch.ok("pmfs manual man; ls man/*/*").out.lines() {
        let page = String::from_utf8(scratch.read(path)).unwrap().replace(r"\-", "-");
        assert!(page.contains("\n.EX\n"), "{path} needs a row in EXAMPLES");

        let references = page.lines().last().unwrap().split(", ");
        let references = references.map(|it| it[r"\fB".len()..].split_once(r"\fR(").unwrap());
        for (name, section) in references.filter(|(name, _)| name.contains("pmfs")) {
            let section = section.trim_end_matches(')');
            let is_there = scratch.path(&format!("man/man{section}/{name}.{section}")).exists();
            assert!(is_there, "{path} refers to {name}({section})");
        }
    }
}

#[test]
fn a_synopsis_has_the_values_of_options_and_every_subcommand() {
    let scratch = Scratch::new();
    let plain = |page: &str| {
        scratch
            .ok(&format!(r"sed 's/\\f[BIR]//g; s/\\-/-/g; /^.SH DESCRIPTION/q' man/man1/{page}.1"))
    };
    scratch.ok("pmfs manual man");
    plain("pmfs-grow").says("[-a|--add DEVICE]...\n").says("\nTARGET\n");
    plain("pmfs-cat").says("TARGET\nPATH...\n");
    plain("pmfs-run").says("COMMAND...\n.YS\n.SY \"pmfs run\"\n--print-library\n");
    plain("pmfs").says(".SY \"pmfs snapshot create\"\n");
}

#[test]
fn bash_completes_subcommands_and_options() {
    let scratch = Scratch::new();
    let complete = |words: &str, last: usize| {
        scratch.ok(&format!(
            r#"source <(pmfs completions bash); COMP_WORDS=({words}); COMP_CWORD={last}
               _pmfs pmfs "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        ))
    };
    assert_eq!(complete("pmfs snapshot ro", 2).out, "rollback\n");
    assert_eq!(complete("pmfs mkfs --data p", 3).out, "parity\n");
    scratch.ok("pmfs completions zsh pmfs-fuse").says("#compdef pmfs-fuse");
}
