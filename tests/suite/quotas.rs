//! A quota counts what `du` counts, whatever is done, and refuses what would pass it.

use std::collections::HashMap;

use pmfs_core::{Errno, Files, Kind, Node, Pool, Rename};
use proptest::prelude::*;

use crate::backups::Spare;
use crate::harness::driver::Driver;
use crate::harness::generate::{self, Phrase, fixture};
use crate::harness::op::{Data, Op};
use crate::harness::rig::{Context, MIB};
use crate::harness::search::{must_hold, search, setting};
use crate::harness::tree::{PAGE, Tree};

/// Limits the directory at `path`, if there is one.
pub fn limit(pool: &Pool, path: &str, pages: u64, files: Option<u64>) -> Result<(), Errno> {
    let mut names = path.split('/').filter(|name| !name.is_empty());
    let dir =
        names.try_fold(Node::ROOT, |dir, name| pool.lookup(dir, name.as_bytes()).map(|it| it.0))?;
    pool.set_quota(dir, pages * PAGE, files, &mut |_, _| {})
}

/// Holds each quota against a walk of its tree. No file may be open without a name.
pub fn recount(pool: &Pool) -> Result<(), String> {
    let tree = Tree::observe(pool)?;
    for quota in pool.quotas() {
        let top = String::from_utf8_lossy(&quota.path[1..]).into_owned();
        let is_inside = |path: &str| {
            !path.starts_with(".snapshots")
                && (top.is_empty() || path == top || path.starts_with(&format!("{top}/")))
        };
        let inside = tree.0.iter().filter(|(path, _)| is_inside(path));
        let inodes: HashMap<_, _> =
            inside.map(|(_, it)| (it.stat.node, it.stat.blocks * 512)).collect();
        let found = (inodes.values().sum(), inodes.len() as u64);
        if (quota.used_bytes, quota.used_files) != found {
            return Err(format!("/{top} holds {found:?}, and its quota says {quota:?}"));
        }
    }
    Ok(())
}

/// Operations that leave no file open or mapped, and that the pool need not be closed for.
pub fn plain_work() -> Vec<(u32, Phrase)> {
    use generate::*;
    vec![
        (10, writes()),
        (6, extents()),
        (10, names()),
        (2, attributes()),
        (3, transactions()),
        (2, snapshots()),
        (2, cleaning()),
    ]
}

#[test]
fn usage_is_exact_and_a_refusal_changes_nothing() {
    let limits = (
        prop::sample::select(&["", "d", "d", "e", "d/e"][..]),
        0..24u64,
        prop::option::of(1..8u64),
    );
    let rounds = prop::collection::vec((limits, generate::ops(plain_work(), 12), 0..4u8), 1..5);
    let mut refusals = 0;
    must_hold(search(rounds, setting("PMFS_OPERATIONS").unwrap_or(6000), true, |rounds| {
        let mut spare = Spare::with(12 * MIB, &fixture());
        for ((path, pages, files), ops, ending) in rounds {
            match limit(&spare.pool, path, *pages, *files) {
                Ok(()) | Err(Errno(libc::ENOENT | libc::ENOTDIR)) => {}
                Err(errno) => return Err(format!("limiting {path:?}: {errno}")),
            }
            let mut driver = Driver::new(spare.pool.clone());
            for op in ops {
                let (tree, quotas) = (driver.observe()?, spare.pool.quotas());
                if driver.apply(op) == Err(Errno(libc::EDQUOT)) {
                    refusals += 1;
                    tree.compare(&driver.observe()?).context(&format!("{op:?} was refused"))?;
                    if matches!(op, Op::Unlink(_) | Op::RemoveDir(_)) {
                        return Err(format!("{op:?} was refused"));
                    }
                }
                recount(&spare.pool).context(&format!("after {op:?}"))?;
                for now in spare.pool.quotas() {
                    let before = quotas.iter().find(|it| it.ino == now.ino).ok_or("a new quota")?;
                    let most_files = now.limit_files.unwrap_or(u64::MAX).max(before.used_files);
                    if now.used_bytes > now.limit_bytes.max(before.used_bytes)
                        || now.used_files > most_files
                    {
                        return Err(format!("{op:?} went from {before:?} to {now:?}"));
                    }
                }
            }
            match (ending, spare.pool.quotas().last()) {
                (0 | 1, _) => spare.check(*ending == 0)?,
                (2, Some(quota)) => {
                    spare.pool.remove_quota(Node::any(quota.ino)).context("lift")?
                }
                _ => {}
            }
            recount(&spare.pool).context(&format!("after ending {ending}"))?;
        }
        spare.check(false).map(|()| rounds.iter().map(|round| round.1.len() as u64).sum())
    }));
    assert!(refusals > 100, "only {refusals} operations met a limit");
}

#[test]
fn a_border_stops_links_and_renames_but_not_its_own_directory() {
    let spare = Spare::with(8 * MIB, &fixture());
    limit(&spare.pool, "d", 100, None).unwrap();
    let mut driver = Driver::new(spare.pool.clone());
    for op in [
        Op::Link("a", "d/b"),
        Op::Rename("a", "d/b", Rename::Replace),
        Op::Rename("d/a", "c", Rename::Replace),
    ] {
        assert_eq!(driver.apply(&op), Err(Errno(libc::EXDEV)), "{op:?}");
    }
    spare.apply(&[Op::Link("d/a", "d/b"), Op::Rename("d", "e", Rename::Replace)]);
    assert_eq!(spare.pool.quotas()[0].path, b"/e");
}

#[test]
fn an_open_file_without_a_name_counts_and_a_snapshot_does_not() {
    let spare = Spare::with(8 * MIB, &[Op::Create("d", Kind::Directory)]);
    limit(&spare.pool, "d", 10, None).unwrap();
    let (mut driver, fill) =
        (Driver::new(spare.pool.clone()), Op::CreateWith("d/a", Data(8 * PAGE as usize, 1)));
    for op in [fill.clone(), Op::Snapshot("s"), Op::Open("d/a", "#0"), Op::Unlink("d/a")] {
        driver.apply(&op).unwrap();
    }
    assert_eq!(driver.apply(&fill), Err(Errno(libc::EDQUOT)));
    driver.apply(&Op::Close("#0")).unwrap();
    driver.apply(&fill).unwrap();
}

#[test]
fn threads_that_race_for_the_last_page_never_pass_the_limit() {
    let spare = Spare::with(16 * MIB, &[Op::Create("d", Kind::Directory)]);
    limit(&spare.pool, "d", 1000, None).unwrap();
    std::thread::scope(|scope| {
        for path in ["d/a", "d/b", "d/c", "d/e"] {
            let mut driver = Driver::new(spare.pool.clone());
            scope.spawn(move || {
                driver.apply(&Op::Create(path, Kind::File)).unwrap();
                let append = Op::Append(path, Data(PAGE as usize, 1));
                let refusal =
                    std::iter::repeat_with(|| driver.apply(&append)).find_map(Result::err);
                assert_eq!(refusal, Some(Errno(libc::EDQUOT)));
            });
        }
    });
    must_hold(recount(&spare.pool));
    assert_eq!(spare.pool.quotas()[0].used_bytes, 1000 * PAGE);
}

#[test]
fn a_rollback_keeps_a_newer_quota_and_counts_again() {
    let mut spare = Spare::with(8 * MIB, &[fixture(), vec![Op::Snapshot("s")]].concat());
    limit(&spare.pool, "d", 100, None).unwrap();
    spare.apply(&[Op::CreateWith("d/b", Data(50_000, 1))]);
    spare.pool.close().unwrap();
    Pool::rollback(&spare.devices, b"s", &Default::default()).unwrap();
    for _ in 0..2 {
        must_hold(spare.check(false).and_then(|()| recount(&spare.pool)));
        assert_eq!(spare.pool.quotas()[0].used_files, 2);
    }
}
