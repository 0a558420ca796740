//! What the allocator knows of the pool's size and members. It changes when the pool grows.

use super::throttle::Throttle;
use crate::media::Backing;
use crate::os;
use crate::volume::Volume;

/// Optane's write bandwidth peaks at about this many threads.
const WRITERS_PER_DEVICE: usize = 4;

pub struct Extent {
    /// The allocatable pages.
    pub total: u64,
    /// What growth must leave free. Between `Half` and `Exchange` lies over half a chunk.
    pub reserve: u64,
    /// A bit for each member.
    pub members: u32,
    /// For each CPU, the members on its NUMA node. Empty if they all lie on one.
    near: Vec<u32>,
    /// For each member; empty if large writers are not limited.
    pub throttles: Vec<Throttle>,
    /// The limit that the options have set.
    pub writers: Option<usize>,
}

impl Extent {
    pub fn of(volume: &Volume, writers: Option<usize>) -> Extent {
        let (layout, members) = (&*volume.layout, volume.shape().members.len());
        let total = layout.allocatable().map(|zone| u64::from(zone.pages.count)).sum::<u64>();
        let is_persistent = volume.media.regions().iter().any(|region| {
            matches!(region.backing, Backing::DevDax | Backing::FsDax)
                && region.durability().survives_power_cut()
        });
        let limit = writers.unwrap_or(if is_persistent { WRITERS_PER_DEVICE } else { 0 });
        Extent {
            total,
            reserve: 5 * u64::from(layout.chunk_pages) / 2 + total / 64,
            members: (1 << members) - 1,
            near: members_by_cpu(volume),
            throttles: (0..members).filter(|_| limit > 0).map(|_| Throttle::new(limit)).collect(),
            writers,
        }
    }

    /// The members on the calling thread's node.
    #[inline]
    pub fn near_members(&self) -> u32 {
        if self.near.is_empty() {
            return self.members;
        }
        os::current_cpu().and_then(|cpu| self.near.get(cpu).copied()).unwrap_or(0)
    }
}

/// For each CPU, a bit for each member on its node; or nothing, if no member is nearer than another.
fn members_by_cpu(volume: &Volume) -> Vec<u32> {
    let node = |member| volume.region_of(member)?.hardware.numa_node;
    let nodes: Vec<_> = (0..volume.shape().members.len()).map(node).collect();
    let mut near = Vec::new();
    if nodes.iter().any(|node| *node != nodes[0]) {
        for (member, node) in nodes.into_iter().enumerate() {
            for cpu in node.into_iter().flat_map(os::cpus_of) {
                near.resize(near.len().max(cpu + 1), 0);
                near[cpu] |= 1 << member;
            }
        }
    }
    near
}
