//! Rewrites one log so that it names the copies of pages, in its snapshots' entries too.

use super::moves::Planned;
use crate::Node;
use crate::cache::Cell;
use crate::commit::{Lane, Role};
use crate::error::{Attempt, Errno, Stop, require};
use crate::format::{CATALOG_INO, Epoch, MAX_ENTRY_PAGES, Page, PageRecord};
use crate::inode::{Content, Inode, PageRef, Replay};
use crate::log::{Entry, Splice};
use crate::service::Engine;
use crate::service::clean::Target;
use crate::space::Reserve;
use smallvec::SmallVec;
use std::collections::HashMap;
use std::ops::Range;

/// A locked inode, and all that it refers to.
pub struct History<'h> {
    pub cell: &'h Cell,
    /// One that only snapshots see has no pages of its own.
    pub inode: &'h mut Inode,
    /// The references that only snapshots see.
    pub dead: Vec<(PageRef, Range<Epoch>)>,
    /// The inode as its log has it, if it is present and a snapshot sees it.
    logged: Option<&'h Inode>,
}

/// No page of the history is freed while `work` runs.
pub fn with_history<R>(
    engine: &Engine,
    ino: u64,
    mut work: impl FnMut(&mut Lane, History<'_>) -> Attempt<R>,
) -> Attempt<R> {
    let (cache, volume, node) = (engine.cache(), engine.volume(), Node::any(ino));
    engine.run(Role::Caller, |op| {
        let (held, is_present) = match op.lock_any(node) {
            Err(Stop::Failed(Errno::ESTALE)) => (op.context.lock_log_of(node)?, false),
            held => (held?, true),
        };
        let (_snapshots, timeline) = (cache.hold_snapshots(), cache.timeline());
        let (mut replayed, mut dead) = (None, Vec::new());
        if !is_present || ino != CATALOG_INO && timeline.sees(&op.inode(held).life) {
            let mut reader = cache.reader();
            let (slot, head) = cache.read_head(&mut reader, ino)?;
            let replay = Replay::new(slot, &head, volume.key, &timeline);
            let history = replay.run_with_history(&mut reader, slot, &head);
            let inode;
            (inode, dead) = history.map_err(|damage| volume.unrepairable(ino, damage))?;
            replayed = Some(inode);
        }
        let cell = op.context.cell(held);
        let logged = replayed.take_if(|_| is_present);
        let (inode, lane) = match &mut replayed {
            None => op.context.inode_and_lane(held)?,
            Some(inode) => {
                require(inode.links() == 0 && timeline.sees(&inode.life), Errno::ESTALE)?;
                dead.extend(inode.refs_left_to(&timeline));
                if let Content::File(file) = &mut inode.content {
                    file.pages = Default::default();
                }
                (inode, op.context.lane()?)
            }
        };
        work(lane, History { cell, inode, dead, logged: logged.as_ref() })
    })
}

/// Returns the old pages that the inode has given up, and adds its dead references to `superseded`.
pub fn relocate(
    engine: &Engine,
    ino: u64,
    planned: &Planned,
    superseded: &mut Vec<(Page, Range<Epoch>)>,
) -> Attempt<Vec<Page>> {
    let (space, volume) = (engine.space(), engine.volume());
    with_history(engine, ino, |lane, History { cell, inode, dead, logged }| {
        // An unwritten page may have been written in place since it was held.
        let copy_of = |page: PageRef| {
            let (_, copy) = planned.get(&page.page).filter(|it| it.0.record() == page.record())?;
            copy.filter(|&copy| !volume.is_page_lost(copy))
        };
        // Cleaning may have joined a snapshot's reference with a later one to the same page. The
        // holdings then have only the old page, so the present must keep the copy for the snapshot.
        let birth = |index: u64, page: PageRef| {
            let logged = logged.and_then(|inode| inode.file().ok()?.pages.get(index));
            logged.map_or(page.birth(), |logged| logged.birth().min(page.birth()))
        };
        let refs = inode.page_refs().chain(dead.iter().map(|(page, _)| *page));
        let copies: HashMap<_, _> =
            refs.filter_map(|page| Some((page.page, copy_of(page)?))).collect();
        let mut target = Target { engine, lane, ino, cell, inode };
        rewrite(&mut target, &copies)?;

        if let Content::File(file) = &mut target.inode.content {
            let moved = file.pages.iter().filter(|(_, page)| copies.contains_key(&page.page));
            for (index, old) in moved.collect::<Vec<_>>() {
                space.shares().add(copies[&old.page], 1);
                file.pages.set(index, old.moved_to(copies[&old.page]).born_in(birth(index, old)));
                space.release([old.page]);
            }
        }
        for (old, life) in dead {
            if let Some(&new) = copies.get(&old.page).filter(|_| target.lane.timeline().sees(&life))
            {
                space.shares().add(new, 1);
                target.lane.retained().pages.push((new, life.clone()));
                superseded.push((old.page, life));
            }
        }
        if target.inode.log.would_shrink_in_slot() {
            // The log is right as it is, so this may fail.
            _ = rewrite(&mut target, &HashMap::new());
        }
        Ok(copies.into_keys().collect())
    })
}

fn rewrite(target: &mut Target<'_>, copies: &HashMap<Page, Page>) -> Attempt<()> {
    let (volume, ino, log) = (target.engine.volume(), target.ino, &target.inode.log);
    let mut splice = Splice::at_start_of(log);
    for segment in log.numbers() {
        let listing =
            log.list(volume, ino, segment).map_err(|damage| volume.unrepairable(ino, damage))?;
        for (place, epoch, entry) in listing.entries.iter_from(0) {
            let Entry::Pages(pages, records) = entry else {
                splice.draft.push_from(place, epoch, entry);
                continue;
            };
            let moved = |record: &PageRecord| match copies.get(&record.page()) {
                Some(&copy) => PageRef::new(record, epoch).moved_to(copy).record(),
                None => *record,
            };
            let records: SmallVec<[_; MAX_ENTRY_PAGES]> = records.iter().map(moved).collect();
            splice.draft.push_from(place, epoch, Entry::Pages(pages, &records));
        }
        splice.cover(&listing);
    }
    // It is no reason to give up on the other inodes.
    target
        .splice(&mut splice, false, Reserve::Half)
        .map_err(|stop| if stop == Stop::NoSpace { Stop::NoReserve } else { stop })
}
