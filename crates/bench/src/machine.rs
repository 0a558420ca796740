//! What a run ran on.

use crate::harness::cores;
use crate::peers::stage::{PMFS, Stage};
use anyhow::{Context, Result};
use pmfs_core::{Backing, Routine};
use serde::{Deserialize, Serialize};
use std::fs::read_to_string;

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    pub cores: usize,
    pub virtualized: bool,
    pub memory: u64,
    pub kernel: String,
    pub debug_build: bool,
    /// What the pools lay on, and whether that was only DRAM.
    pub backing: String,
    pub dram_stands_in: bool,
    pub routine: String,
    /// Whether the routine has VPCLMULQDQ, which checksums at the speed of the copy.
    pub fused_checksum: bool,
    /// Whether the pool and the floor got huge pages. Known only in shared memory.
    pub pool_on_huge_pages: Option<bool>,
    pub floor_on_huge_pages: Option<bool>,
}

impl Machine {
    pub fn describe(stage: &Stage) -> Result<Machine> {
        let huge_bytes = || bytes_in("/proc/self/smaps_rollup", "ShmemPmdMapped").ok();
        let is_huge = |bytes: Option<u64>| Some(bytes? >= stage.scale.working_set);
        let (info, pool_huge) = {
            let pool = stage.library(PMFS, stage.setup())?;
            (pool.fs()?.core().info(), huge_bytes())
        };
        let floor_huge = stage.floor().map(|_floor| huge_bytes())?;
        let backing = info.members.first().and_then(|member| member.backing);
        let backing = backing.context("the pool has no device")?;
        let in_shared_memory = backing == Backing::Tmpfs;

        let cpu_field = |name| field("/proc/cpuinfo", name).unwrap_or_default();
        Ok(Machine {
            cpu: match cpu_field("model name").as_str() {
                "" => std::env::consts::ARCH.to_owned(),
                name => format!(
                    "{name} (family {}, model {})",
                    cpu_field("cpu family"),
                    cpu_field("model")
                ),
            },
            cores: cores::allowed()?.len(),
            virtualized: cpu_field("flags").split(' ').any(|flag| flag == "hypervisor"),
            memory: bytes_in("/proc/meminfo", "MemTotal")?,
            kernel: read_to_string("/proc/sys/kernel/osrelease")?.trim().to_owned(),
            debug_build: cfg!(debug_assertions),
            backing: backing.to_string(),
            dram_stands_in: in_shared_memory,
            routine: info.routine.to_string(),
            fused_checksum: matches!(info.routine, Routine::Avx512Clmul | Routine::Avx2Clmul),
            pool_on_huge_pages: is_huge(pool_huge).filter(|_| in_shared_memory),
            floor_on_huge_pages: is_huge(floor_huge).filter(|_| in_shared_memory),
        })
    }
}

fn field(file: &str, name: &str) -> Result<String> {
    let text = read_to_string(file)?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let value =
        fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned());
    value.with_context(|| format!("{file} has no {name}"))
}

/// Reads a line such as `MemTotal: 123 kB`.
pub fn bytes_in(file: &str, name: &str) -> Result<u64> {
    Ok(field(file, name)?.trim_end_matches(" kB").parse::<u64>()? << 10)
}
