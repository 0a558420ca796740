//! Keeps off bad memory.

use super::{Engine, catalog};
use crate::format::{Fact, Run};

/// Stops using the pages and slots that depend on memory which has been lost.
#[inline]
pub fn retire_losses(engine: &Engine) {
    if engine.volume().media.losses() != engine.space().losses_retired()
        && engine.volume().may_write()
    {
        retire(engine);
    }
}

#[cold]
fn retire(engine: &Engine) {
    let (store, volume) = (engine.store(), engine.volume());
    // What a member has lost that is dropped as a whole need not be retired. A failure sticks.
    _ = volume.drop_casualty();
    let mut lanes: Vec<_> = store.lanes().collect();
    lanes.iter_mut().for_each(|lane| lane.give_back(store));
    let defects = store.space().retire_lost(volume);
    drop(lanes);

    let mut facts = Vec::new();
    for (address, pages) in defects {
        let (device, count) = (volume.device_at(address), pages.len());
        ::log::warn!("{device}: retired {count} bad pages; \"pmfs scrub\" moves what they hold");
        volume.note_error(address);
        let runs = pages.chunk_by(|a, b| *a + 1 == *b);
        facts.extend(runs.map(|run| Fact::Retired(Run { first: run[0], count: run.len() as u32 })));
    }
    if catalog::amend(engine, |edit| facts.iter().for_each(|fact| edit.record(fact))).is_err() {
        store.space().note_leak();
    }
}
