//! Which files SQLite gets, and who may read them.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use pmfs::Permissions;
use pmfs::sqlite::rusqlite::{ErrorCode, OpenFlags};

use crate::{code, pool};

#[test]
fn journals_and_logs_have_the_mode_and_owner_of_their_database() {
    let (fs, vfs) = pool();
    for (journal_mode, suffix) in [("WAL", "wal"), ("WAL", "shm"), ("PERSIST", "journal")] {
        // The second is wider than the umask allows.
        for mode in [0o600, 0o666] {
            let path = format!("/my-{suffix}-{mode:o}");
            fs.write(&path, b"").unwrap();
            fs.set_permissions(&path, Permissions::from_mode(mode)).unwrap();
            fs.chown(&path, Some(12), Some(34)).unwrap();
            let db = vfs.open(&path).unwrap();
            db.execute_batch(&format!(
                "PRAGMA journal_mode={journal_mode}; BEGIN; CREATE TABLE t (x)"
            ))
            .unwrap();
            let side = fs.metadata(format!("{path}-{suffix}")).unwrap();
            assert_eq!((side.mode() & 0o7777, side.uid(), side.gid()), (mode, 12, 34), "{path}");
        }
    }
}

#[test]
fn nofollow_refuses_a_link_anywhere_in_the_path() {
    let (fs, vfs) = pool();
    fs.create_dir("/dir").unwrap();
    fs.symlink("dir", "/via").unwrap();
    fs.symlink("dir/a.db", "/alias").unwrap();
    fs.symlink("dir/new.db", "/dangling").unwrap();
    let flags = OpenFlags::default() | OpenFlags::SQLITE_OPEN_NOFOLLOW;
    vfs.open_with_flags("dir/../dir/./a.db", flags).unwrap();
    for path in ["/alias", "/via/a.db", "/via/../dir/a.db", "/dangling"] {
        assert_eq!(code(vfs.open_with_flags(path, flags)), ErrorCode::CannotOpen, "{path}");
    }
    assert!(!fs.exists("/dir/new.db").unwrap());
    vfs.open("/alias").unwrap().execute_batch("ATTACH '/via/b.db' AS b").unwrap();
}

#[test]
fn a_link_in_the_place_of_a_log_is_not_written_through() {
    let (fs, vfs) = pool();
    fs.write("/other", b"").unwrap();
    fs.symlink("other", "/a.db-wal").unwrap();
    let db = vfs.open("/a.db").unwrap();
    let outcome = db.execute_batch("PRAGMA journal_mode=WAL; CREATE TABLE t (x)");
    assert_eq!(code(outcome), ErrorCode::CannotOpen);
    assert_eq!(fs.read("/other").unwrap(), b"");
}
