//! A closed pool in memory, whose bytes a test can change and put back.

use pmfs_core::format::{Address, Superblock};
use pmfs_core::raw::Volume;
use pmfs_core::{Device, Memory, OpenOptions, Pool, PoolError};
use pmfs_fsck::{Options, Report};
use std::sync::Arc;

pub struct Image {
    pub members: Vec<Arc<Memory>>,
    /// As it was before any damage.
    pub superblock: Superblock,
    saved: Vec<Vec<u8>>,
}

/// Opens a pool that does nothing by itself.
pub fn quiet() -> OpenOptions {
    OpenOptions {
        no_threads: true,
        script: Some(pmfs_sim::Metronome::starting_at(1 << 60)),
        ..OpenOptions::default()
    }
}

pub fn devices(members: &[Arc<Memory>]) -> Vec<Device> {
    members.iter().cloned().map(Device::Memory).collect()
}

impl Image {
    pub fn of(members: Vec<Arc<Memory>>) -> Image {
        let superblock = Volume::open(&devices(&members), &quiet()).unwrap().superblock;
        let mut image = Image { members, superblock, saved: Vec::new() };
        image.save();
        image
    }

    pub fn bytes(&self) -> Vec<Vec<u8>> {
        let copy = |member: &Arc<Memory>| {
            let mut bytes = vec![0; member.len()];
            member.read(0, &mut bytes);
            bytes
        };
        self.members.iter().map(copy).collect()
    }

    pub fn save(&mut self) {
        self.saved = self.bytes();
    }

    pub fn restore(&self) {
        self.members.iter().zip(&self.saved).for_each(|(member, bytes)| member.write(0, bytes));
    }

    pub fn is_unchanged(&self) -> bool {
        self.bytes() == self.saved
    }

    pub fn len(&self) -> u64 {
        self.superblock.spans().iter().map(|span| span.len.get()).sum()
    }

    /// The member that holds `address`, and the offset there.
    pub fn locate(&self, Address(mut address): Address) -> (usize, usize) {
        for span in self.superblock.spans() {
            if address < span.len.get() {
                return (span.member.get() as usize, (span.offset.get() + address) as usize);
            }
            address -= span.len.get();
        }
        panic!("outside the pool");
    }

    pub fn read(&self, address: Address, len: usize) -> Vec<u8> {
        let ((member, offset), mut bytes) = (self.locate(address), vec![0; len]);
        self.members[member].read(offset, &mut bytes);
        bytes
    }

    pub fn write(&self, address: Address, bytes: &[u8]) {
        let (member, offset) = self.locate(address);
        self.members[member].write(offset, bytes);
    }

    /// Makes every one of the bytes wrong.
    pub fn garble(&self, address: Address, len: usize) {
        let mut random = fastrand::Rng::with_seed(address.0);
        let wrong: Vec<_> =
            self.read(address, len).iter().map(|byte| byte ^ random.u8(1..)).collect();
        self.write(address, &wrong);
    }

    pub fn devices(&self) -> Vec<Device> {
        devices(&self.members)
    }

    pub fn volume(&self) -> Volume {
        Volume::open(&self.devices(), &quiet()).unwrap()
    }

    pub fn open(&self) -> Result<Pool, PoolError> {
        Pool::open(&self.devices(), &quiet())
    }

    pub fn open_read_only(&self) -> Result<Pool, PoolError> {
        Pool::open(&self.devices(), &OpenOptions { read_only: true, ..quiet() })
    }

    pub fn fsck(&self, options: &Options) -> Result<Report, PoolError> {
        pmfs_fsck::check(&self.devices(), options, &mut |_, _| {})
    }

    pub fn check(&self) -> Report {
        self.fsck(&Options::default()).unwrap()
    }

    pub fn repair(&self) -> Report {
        self.fsck(&Options { repair: true, ..Options::default() }).unwrap()
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        let report = self.check();
        assert!(report.is_clean(), "{report}");
    }
}
