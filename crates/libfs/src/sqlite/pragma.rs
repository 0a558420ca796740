//! The pragmas under which a crash would tear a commit.

/// What to do with `PRAGMA name = value`.
pub(super) enum Treatment {
    Pass,
    /// Succeed, and change nothing.
    Ignore,
    /// Change nothing, and answer with the setting that stays.
    Query,
}

/// `batching` says whether SQLite makes this database's commits as batches.
pub(super) fn treatment(name: &[u8], value: &[u8], batching: bool) -> Treatment {
    if name.eq_ignore_ascii_case(b"journal_mode") && keeps_no_journal_file(value) {
        // With OFF, SQLite never batches. With MEMORY, what it cannot batch is unprotected.
        Treatment::Query
    } else if name.eq_ignore_ascii_case(b"synchronous") && batching && !syncs(value) {
        // SQLite would keep its journal in memory but write page by page. Syncing is free here.
        Treatment::Ignore
    } else {
        Treatment::Pass
    }
}

/// SQLite takes any prefix of a mode's name.
fn keeps_no_journal_file(mode: &[u8]) -> bool {
    let mode = mode.to_ascii_lowercase();
    !mode.is_empty() && (b"off".starts_with(&mode) || b"memory".starts_with(&mode))
}

fn syncs(level: &[u8]) -> bool {
    const SYNCING: [&str; 9] = ["1", "2", "3", "normal", "full", "extra", "on", "yes", "true"];
    SYNCING.iter().any(|syncing| level.eq_ignore_ascii_case(syncing.as_bytes()))
}
