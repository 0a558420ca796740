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
        ("man8/mkfs.pmfs.8", r"\fBmkfs.pmfs\fR"),
        ("man8/fsck.pmfs.8", "exit status"),
    ] {
        scratch.ok(&format!("cat man/{page}")).says(text);
    }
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
