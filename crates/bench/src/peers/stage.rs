//! Sets up the peers that a measurement asks for, each empty and ready to be timed.

use super::floor::{HUGE_PAGE, Libpmem, RawMapping};
use super::media::{Media, Medium, scratch_in};
use super::mount::Mount;
use super::volume::Volume;
use crate::harness::rounds::Pace;
use crate::options::{Options, Scale};
use crate::run::Unavailable;
use anyhow::{Context, Result, bail, ensure};
use nix::sys::statfs::{EXT4_SUPER_MAGIC, TMPFS_MAGIC, statfs};
use pmfs::Pmfs;
use pmfs_core::Protection;
use pmfs_sim::{Emulation, Emulator};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tempfile::TempDir;

pub const PMFS: &str = "pmfs";
pub const TMPFS: &str = "tmpfs";
pub const BINDFS: &str = "bindfs";
pub const LIBPMEM: &str = "libpmem";
pub const MEMCPY: &str = "memcpy";
pub const BUILT_IN_PEERS: [&str; 5] = [PMFS, TMPFS, BINDFS, LIBPMEM, MEMCPY];

/// What a pool needs for itself, however little it holds.
const POOL_OVERHEAD: u64 = 64 << 20;
/// A million files in 2 GiB.
pub const ROOM_PER_FILE: u64 = (2 << 30) / 1_000_000;
const SHARED_MEMORY: &str = "/dev/shm";

pub struct Stage<'a> {
    pub options: &'a Options,
    pub scale: Scale,
    pub pace: Pace,
    pub libpmem: Option<Libpmem>,
    media: Media,
}

#[derive(Clone, Copy)]
pub struct PoolSetup {
    pub size: u64,
    pub protection: Protection,
    pub emulation: Option<Emulation>,
    pub buffer: Option<u64>,
    pub writers_per_device: Option<usize>,
    pub has_bad_block: bool,
}

/// The fields are dropped in this order, which is the order to take a peer down in.
pub struct Peer<'a> {
    pub name: String,
    pub volume: Volume,
    /// The directory under a pass-through mount.
    backing: Option<Volume>,
    pub emulator: Option<Arc<Emulator>>,
    pub mount: Option<Mount>,
    /// Where other programs find the volume.
    path: Option<PathBuf>,
    _scratch: Option<TempDir>,
    _medium: Option<Medium<'a>>,
}

pub struct Floor<'a> {
    pub mapping: RawMapping,
    _medium: Medium<'a>,
}

impl<'a> Stage<'a> {
    pub fn new(options: &'a Options) -> Result<Stage<'a>> {
        let media = match options.device.as_slice() {
            [] => Media::in_directory(&options.pool_dir)?,
            devices => Media::on_devices(devices, options.force)?,
        };
        let (scale, pace, libpmem) = (options.scale(), options.pace(), Libpmem::load().ok());
        Ok(Stage { options, scale, pace, libpmem, media })
    }

    pub fn wants(&self, peer: &str) -> bool {
        self.options.peers.is_empty() || self.options.peers.iter().any(|wanted| wanted == peer)
    }

    /// A pool as the command line describes it, that the working set fills by half.
    pub fn setup(&self) -> PoolSetup {
        self.setup_for(0)
    }

    /// The same, with room for `files` small files.
    pub fn setup_for_files(&self, files: usize) -> PoolSetup {
        self.setup_for(files as u64 * ROOM_PER_FILE)
    }

    /// The same, with at least `bytes` of room.
    pub fn setup_for(&self, bytes: u64) -> PoolSetup {
        let copies = if self.options.data == Protection::Mirror { 2 } else { 1 };
        let room = copies * bytes.max(2 * self.scale.working_set);
        PoolSetup {
            size: (room + POOL_OVERHEAD).next_multiple_of(HUGE_PAGE as u64),
            protection: self.options.data,
            emulation: self.options.emulate.as_ref().map(|spec| spec.emulation),
            buffer: self.options.buffer,
            writers_per_device: None,
            has_bad_block: false,
        }
    }

    /// A pool with room for `bytes` and little more, whatever the working set.
    pub fn setup_for_only(&self, bytes: u64) -> PoolSetup {
        let redundancy = match self.options.data {
            Protection::Checksums => 0,
            Protection::Parity => bytes / 8,
            Protection::Mirror => bytes,
        };
        let size = (bytes + redundancy + POOL_OVERHEAD).next_multiple_of(HUGE_PAGE as u64);
        PoolSetup { size, ..self.setup() }
    }

    pub fn medium(&self, setup: PoolSetup) -> Result<Medium<'_>> {
        let medium = self.media.format(setup.size, setup.protection)?;
        medium.touch().with_context(|| format!("cannot read {}", medium.path().display()))?;
        Ok(medium)
    }

    pub fn library(&self, name: &str, setup: PoolSetup) -> Result<Peer<'_>> {
        let medium = self.medium(setup)?;
        let emulator = setup.emulation.map(Emulator::new);
        let bad_block = (0, setup.size / 4..setup.size / 4 + 512);
        let pool = medium.open(&pmfs_core::OpenOptions {
            bad_blocks: setup.has_bad_block.then_some(bad_block).into_iter().collect(),
            buffer: setup.buffer,
            writers_per_device: setup.writers_per_device,
            routine: self.options.routine,
            tap: emulator.clone().map(|emulator| emulator as _),
            ..Default::default()
        })?;
        pool.wait_for_prefault();
        let peer = Peer::new(name, Volume::Library(Pmfs::from_core(pool)));
        Ok(Peer { emulator, _medium: Some(medium), ..peer })
    }

    pub fn floor(&self) -> Result<Floor<'_>> {
        // Formatting first finds out whether the medium is free to use, and how large it is.
        let PoolSetup { size, protection, .. } = self.setup();
        let medium = self.media.format(size, protection)?;
        let options = pmfs_core::OpenOptions { no_threads: true, ..Default::default() };
        let size: u64 = medium.open(&options)?.info().members.iter().map(|m| m.size).sum();
        let needed = self.scale.working_set;
        ensure!(size >= needed, "{} is smaller than the working set", medium.path().display());
        Ok(Floor { mapping: RawMapping::new(medium.path(), needed as usize)?, _medium: medium })
    }

    /// Whether a floor of this name can stand beside the peers that are already set up.
    pub fn has_floor(&self, name: &str) -> bool {
        self.wants(name) && self.media.has_free() && (name != LIBPMEM || self.libpmem.is_some())
    }

    pub fn tmpfs(&self) -> Result<Peer<'_>> {
        if statfs(SHARED_MEMORY)?.filesystem_type() != TMPFS_MAGIC {
            bail!(Unavailable(format!("{SHARED_MEMORY} is not a tmpfs")));
        }
        Peer::under(TMPFS, Path::new(SHARED_MEMORY))
    }

    /// The library, each `--dir`, and tmpfs.
    pub fn peers(&self, setup: PoolSetup) -> Result<Vec<Peer<'_>>> {
        let mut peers = Vec::new();
        if self.wants(PMFS) {
            peers.push(self.library(PMFS, setup)?);
        }
        peers.extend(self.directories()?);
        if self.wants(TMPFS) {
            peers.push(self.tmpfs()?);
        }
        Ok(peers)
    }

    /// A pmfs mount, each `--dir`, bindfs over tmpfs, and tmpfs itself.
    pub fn mounted_peers(&self, setup: PoolSetup) -> Result<Vec<Peer<'_>>> {
        let mut peers = Vec::new();
        if self.wants(PMFS) {
            peers.push(self.mounted_pmfs(setup)?);
        }
        peers.extend(self.directories()?);
        if self.wants(BINDFS) {
            peers.push(self.bindfs()?);
        }
        if self.wants(TMPFS) {
            peers.push(self.tmpfs()?);
        }
        Ok(peers)
    }

    fn directories(&self) -> Result<Vec<Peer<'_>>> {
        let wanted = self.options.dir.iter().filter(|dir| self.wants(&dir.name));
        wanted.map(|dir| Peer::under(&dir.name, &dir.path)).collect()
    }

    /// The host's own file system, if that is ext4.
    pub fn ext4(&self) -> Result<Peer<'_>> {
        let places = [std::env::temp_dir(), "/var/tmp".into()];
        let is_ext4 = |dir: &&PathBuf| {
            statfs(*dir).is_ok_and(|found| found.filesystem_type() == EXT4_SUPER_MAGIC)
        };
        let Some(dir) = places.iter().find(is_ext4) else {
            bail!(Unavailable("neither TMPDIR nor /var/tmp is on ext4".into()));
        };
        Peer::under("ext4", dir)
    }

    pub fn mounted_pmfs(&self, setup: PoolSetup) -> Result<Peer<'_>> {
        let medium = self.medium(setup)?;
        let emulate = self.options.emulate.iter().map(|spec| format!("emulate={}", spec.text));
        let buffer = self.options.buffer.map(|bytes| format!("buffer={bytes}"));
        let routine = self.options.routine.map(|routine| format!("routine={routine}"));
        let options: Vec<_> = emulate.chain(buffer).chain(routine).collect();
        let peer = Peer::mounted(PMFS, scratch_in(&std::env::temp_dir())?, |point| {
            Mount::pmfs(medium.path(), point, &options)
        })?;
        Ok(Peer { _medium: Some(medium), ..peer })
    }

    fn bindfs(&self) -> Result<Peer<'_>> {
        let scratch = scratch_in(Path::new(SHARED_MEMORY))?;
        let source = scratch.path().join("source");
        std::fs::create_dir(&source)?;
        let peer = Peer::mounted(BINDFS, scratch, |point| Mount::bindfs(&source, point))?;
        Ok(Peer { backing: Some(Volume::directory(&source)?), ..peer })
    }
}

impl Peer<'_> {
    fn new(name: &str, volume: Volume) -> Self {
        Peer {
            name: name.to_owned(),
            volume,
            backing: None,
            emulator: None,
            mount: None,
            path: None,
            _scratch: None,
            _medium: None,
        }
    }

    /// The library, connected to a new directory on a mount.
    pub fn connected(name: &str, mount: &Path) -> Result<Self> {
        let mut peer = Peer::under(name, mount)?;
        peer.volume = Volume::Library(Pmfs::connect(peer.path()?)?);
        Ok(peer)
    }

    pub fn under(name: &str, parent: &Path) -> Result<Self> {
        let scratch = scratch_in(parent)?;
        let peer = Peer::new(name, Volume::directory(scratch.path())?);
        Ok(Peer { path: Some(scratch.path().to_owned()), _scratch: Some(scratch), ..peer })
    }

    fn mounted(
        name: &str,
        scratch: TempDir,
        start: impl Fn(&Path) -> Result<Mount>,
    ) -> Result<Self> {
        let point = scratch.path().join("mount");
        let mount = start(&point)?;
        let peer = Peer::new(name, Volume::directory(&point)?);
        Ok(Peer { mount: Some(mount), path: Some(point), _scratch: Some(scratch), ..peer })
    }

    /// The quickest way to put files in place before anything is timed.
    pub fn for_setup(&self) -> &Volume {
        self.backing.as_ref().unwrap_or(&self.volume)
    }

    pub fn fs(&self) -> Result<&Pmfs> {
        match &self.volume {
            Volume::Library(fs) => Ok(fs),
            Volume::Directory(_) => bail!("{} is not the library", self.name),
        }
    }

    pub fn path(&self) -> Result<&Path> {
        let Some(path) = &self.path else { bail!("{} is not a directory", self.name) };
        Ok(path)
    }
}
