//! The simulated hardware that a test runs on, and how its pool is formatted and opened.

use pmfs_core::{
    Device, Files, FormatOptions, Kind, Memory, Node, OpenOptions, Pool, PoolError, Protection,
};
use pmfs_sim::{Machine, Recording};

use super::devices::Members;
use super::op::{Data, new_inode};

pub const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Rig {
    pub members: usize,
    pub member_size: usize,
    pub protection: Protection,
    pub lanes: u32,
    pub buffer: Option<u64>,
    /// No operation can lean on a fence of the next, and they spread over the lanes.
    pub thread_per_op: bool,
    /// Operations may fail with `ENOSPC`.
    pub may_fill: bool,
    /// There is a spare device, and room after the end of each.
    pub may_grow: bool,
    /// Every inode is evicted after each operation.
    pub evicts: bool,
    /// Operations go through a connection.
    pub connects: bool,
}

impl Rig {
    pub const PLAIN: Rig = Rig {
        members: 1,
        member_size: 6 * MIB,
        protection: Protection::Checksums,
        lanes: 2,
        buffer: None,
        thread_per_op: true,
        may_fill: false,
        may_grow: false,
        evicts: false,
        connects: false,
    };
    pub const PARITY: Rig =
        Rig { protection: Protection::Parity, lanes: 3, thread_per_op: false, ..Rig::PLAIN };
    pub const MIRROR: Rig =
        Rig { protection: Protection::Mirror, member_size: 12 * MIB, lanes: 4, ..Rig::PLAIN };
    pub const TWO_MIRRORED: Rig = Rig { members: 2, member_size: 6 * MIB, ..Rig::MIRROR };
    pub const THREE_WITH_PARITY: Rig = Rig { members: 3, member_size: 3 * MIB, ..Rig::PARITY };
    pub const BUFFERED: Rig = Rig { buffer: Some(64 << 10), ..Rig::PLAIN };
    pub const EVICTING: Rig = Rig { evicts: true, ..Rig::PLAIN };
    pub const CONNECTED: Rig = Rig { connects: true, thread_per_op: false, ..Rig::PLAIN };
    pub const SMALL: Rig = Rig { member_size: 3 * MIB, may_fill: true, ..Rig::PLAIN };

    /// Garbage, with the remains of an earlier pool on top: its logs lie where the next pool's will.
    pub fn used_machine(&self, seed: u64) -> Machine {
        let spare = usize::from(self.may_grow);
        let sizes = vec![self.member_size * (1 + spare); self.members + spare];
        let mut machine = Machine::new(&sizes, seed);
        machine.run(|run| {
            self.format(run, !seed).unwrap();
            let pool = Pool::open(&run.devices()[..self.members], &run.open_options()).unwrap();
            for name in 0..12 {
                let file = pool.create(Node::ROOT, &[b'a' + name], &new_inode(Kind::File)).unwrap();
                for len in [10, 5000, 200, 200, 30] {
                    pool.write(file.node, 0, &Data(len, name).bytes(), Default::default()).unwrap();
                }
            }
            pool.abandon();
        });
        machine
    }

    pub fn formatted_machine(&self, seed: u64) -> Machine {
        let mut machine = self.used_machine(seed);
        machine.run(|run| self.format(run, seed)).unwrap();
        machine
    }

    pub fn format(&self, run: &Recording, seed: u64) -> Result<(), PoolError> {
        let options = FormatOptions {
            size: Some(self.member_size as u64),
            protection: self.protection,
            lanes: Some(self.lanes),
            owner: Some((0, 0)),
            ..run.format_options(seed)
        };
        Pool::format(&run.devices()[..self.members], &options)
    }
}

/// A pool in plain memory that nothing records.
pub fn unrecorded_devices(size: usize, protection: Protection) -> Vec<Device> {
    let devices = vec![Device::Memory(Memory::new(size))];
    let chunk_size = Some(128 << 10);
    let options = FormatOptions { protection, chunk_size, lanes: Some(4), ..Default::default() };
    Pool::format(&devices, &options).unwrap();
    devices
}

/// Options for the `nth` open of a pool. Each one's clock starts a second after the one before.
pub fn open_options(run: &Recording, nth: i64) -> OpenOptions {
    let clock = pmfs_sim::Metronome::starting_at((1_700_000_000 + nth) * 1_000_000_000);
    OpenOptions { script: Some(clock), ..run.open_options() }
}

/// Passes if fsck, which writes nothing here, has no complaint.
pub fn fsck(devices: &[Device]) -> Result<(), String> {
    Members::first(devices.len()).fsck(devices)
}

/// Turns any error into a complaint that says what was being done.
pub trait Context<T> {
    fn context(self, doing: &str) -> Result<T, String>;
}

impl<T, E: std::fmt::Display> Context<T> for Result<T, E> {
    fn context(self, doing: &str) -> Result<T, String> {
        self.map_err(|error| format!("{doing}: {error}"))
    }
}
