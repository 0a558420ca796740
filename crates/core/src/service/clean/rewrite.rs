//! Writes a whole new log from what DRAM knows of the inode, under its lock.
//!
//! It never reads the old log, so it costs only what survives, and outlasts damage to that log.
//! But DRAM knows only the present, so it is no use where a snapshot sees the inode.

use super::condense::Condenser;
use super::{Motive, Target};
use crate::commit::Held;
use crate::error::Attempt;
use crate::format::{Epoch, MAX_ENTRY_BYTES};
use crate::fs::Op;
use crate::inode::Inode;
use crate::log::{END_INDEX, INLINE_SCRATCH};
use crate::service::Engine;
use crate::volume::Volume;

/// Returns what [`Target::finish`] does.
pub fn rewrite(engine: &Engine, op: &mut Op<'_>, held: Held, motive: Motive) -> Attempt<bool> {
    let (ino, cell) = (op.context.ino(held), op.context.cell(held));
    let (inode, lane) = op.context.inode_and_lane(held)?;
    let mut new = condense(engine.volume(), ino, inode, lane.timeline().epoch)?;
    new.splice.cover_all(&inode.log);
    Target { engine, lane, ino, cell, inode }.finish(&mut new.splice, motive)
}

fn condense(volume: &Volume, ino: u64, inode: &Inode, epoch: Epoch) -> Attempt<Condenser> {
    let mut new = Condenser::new(volume.key, ino, &inode.log);
    new.epoch = epoch.min(inode.life.end);
    new.birth(inode, inode.links());
    new.all_names(inode);
    new.pages(inode, 0..END_INDEX);
    for patch in inode.file().into_iter().flat_map(|file| file.patches.iter()) {
        let bytes = &mut [0; MAX_ENTRY_BYTES][..patch.bytes().len()];
        let read =
            inode.log.read_inline(volume, ino, patch.place(), bytes, &mut [0; INLINE_SCRATCH]);
        read.map_err(|damage| volume.unrepairable(ino, damage))?;
        new.inline(inode, patch.offset, bytes, patch.place());
    }
    inode.xattrs().iter().for_each(|(name, value)| new.xattr(inode, name, value));
    new.attributes(inode, inode.links());
    Ok(new)
}
