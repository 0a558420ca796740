//! From devices to a volume.

use super::{FaultLog, Journaling, Mode, Protection, Shape, Volume, members};
use crate::current::Current;
use crate::error::{PoolError, refuse};
use crate::media::{Access, Durability, Media, Region, Vacancy};
use crate::{Device, Legacy, OpenOptions};
use zerocopy::FromZeros;

/// What the options ask of every device, including those that join later.
#[derive(Clone, Copy)]
pub(crate) struct Demands {
    no_msync: bool,
    require_durable: bool,
}

impl Demands {
    pub fn impose_on(self, region: &mut Region) -> Result<(), PoolError> {
        if self.no_msync && region.method == Durability::Msync {
            region.method = Durability::Process;
        }
        if self.require_durable && !region.durability().survives_power_cut() {
            let (device, backing) = (&region.device, region.backing);
            let why = region.hardware.volatility.unwrap_or("msync is turned off");
            refuse!(
                Volatile,
                "{device} ({backing}) is volatile and would not survive a power cut: {why}; use persistent memory, or drop require_durable"
            );
        }
        Ok(())
    }
}

impl From<&OpenOptions> for Demands {
    fn from(options: &OpenOptions) -> Demands {
        Demands { no_msync: options.no_msync, require_durable: options.require_durable }
    }
}

impl Volume {
    /// Opens and locks the devices. Of a whole pool it writes nothing but the opener's records.
    pub fn open(devices: &[Device], options: &OpenOptions) -> Result<Volume, PoolError> {
        Volume::open_after(None, devices, options)
    }

    /// The same, in place of the process that has left `legacy`.
    pub(crate) fn open_after(
        legacy: Option<&Legacy>,
        devices: &[Device],
        options: &OpenOptions,
    ) -> Result<Volume, PoolError> {
        let access = match legacy {
            _ if options.read_only => Access::Read(options.wait),
            None => Access::Write(options.wait),
            Some(legacy) => Access::Inherit(&legacy.locks),
        };
        // A successor goes on as its predecessor would have.
        let degraded = options.degraded || legacy.is_some();
        let mut regions = members::gather(devices, access, degraded)?;
        let vacancy = Vacancy::wait(&regions, options.wait)?;
        let (mut superblock, mut device_of) = members::identify(&regions, degraded)?;
        let name = &regions[0].device;
        if superblock.read_only_features != 0 && !options.read_only {
            refuse!(
                NewerFormat,
                "{name} has newer features that this pmfs can only read; open it read-only or upgrade pmfs"
            );
        }
        for (member, bytes) in &options.bad_blocks {
            if let Some(&Some(device)) = device_of.get(*member) {
                regions[device].list_as_bad([bytes.clone()]);
            }
        }
        for region in &mut regions {
            Demands::from(options).impose_on(region)?;
            if !options.read_only {
                // A copy of a pool may be sparse.
                region.reserve(region.len())?;
            }
        }
        if !options.read_only {
            vacancy.claim(&mut regions)?;
            // Another opener may have come and gone since the first look.
            (superblock, device_of) = members::identify(&regions, degraded)?;
        }

        let mut volume = Volume::assemble(Shape::new(superblock, regions, &device_of), options)?;
        if options.read_only {
            volume.protect();
        }
        volume.do_without_missing_parts()?;
        volume.read_faults();
        Ok(volume)
    }

    pub(crate) fn assemble(shape: Shape, options: &OpenOptions) -> Result<Volume, PoolError> {
        let layout = shape.layout()?;
        let media = Media::new(shape.arrangement(&layout), options.routine, options.tap.clone())?;
        let loads_once = media.routine().loads_once()
            && layout.protection == Protection::Checksums
            && options.tap.is_none();
        Ok(Volume {
            copies_first: options.racy_buffers && !loads_once,
            media,
            layout: Current::new(layout),
            superblock: shape.superblock,
            key: crate::format::Key(shape.superblock.key.get()),
            name: Current::new(shape.name()),
            latest: shape.clone().into(),
            journaling: Journaling::new(shape.superblock.has_stale_parts()),
            shape: Current::new(shape),
            demands: options.into(),
            keeper: options.keeper.clone(),
            mode: Mode::new(true),
            faults: FaultLog::new_zeroed().into(),
        })
    }

    pub(crate) fn demands(&self) -> Demands {
        self.demands
    }
}
