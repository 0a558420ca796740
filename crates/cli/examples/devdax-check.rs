//! The checks that need real dax devices. `scripts/devdax-test` runs them in its guest.
//!
//! Usage: `devdax-check write-map|read-map|write-per-node|read-per-node|poison POOL`

use std::os::unix::fs::FileExt;
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};
use pmfs::Pmfs;
use pmfs_core::PAGE_SIZE;
use rustix::thread::{CpuSet, sched_setaffinity};

const LARGE: usize = 8 << 20;
/// Less than a huge page, which is the least that devdax can map.
const SMALL: usize = 3 * PAGE_SIZE + 100;
const MAPPED_FILES: [(&str, usize); 2] = [("/mapped-large", LARGE), ("/mapped-small", SMALL)];
/// In the guest, CPU n is the only one on node n.
const NODES: [u32; 2] = [1, 0];

fn main() -> Result<()> {
    let [_, check, source] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: devdax-check CHECK POOL");
    };
    let fs = Pmfs::open(source)?;
    match check.as_str() {
        "write-map" => write_map(&fs, source),
        "read-map" => read_map(&fs),
        "write-per-node" => write_per_node(&fs),
        "read-per-node" => read_per_node(&fs),
        "poison" => poison(fs, source),
        _ => bail!("there is no check called {check}"),
    }?;
    println!("{check} {source}: passed");
    Ok(())
}

fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut page = [0; PAGE_SIZE + 1]; // so that no two neighbouring pages are alike
    fastrand::Rng::with_seed(seed).fill(&mut page);
    let mut bytes = page.repeat(len.div_ceil(page.len()));
    bytes.truncate(len);
    bytes
}

/// Stores through maps, and dies with them still in place.
fn write_map(fs: &Pmfs, device: &str) -> Result<()> {
    for (path, len) in MAPPED_FILES {
        let file = fs.create_file(path)?;
        file.write_all_at(&pattern(len, 1), 0)?;
        let mut map = file.map_mut(0, len as u64)?;
        ensure!(*map == pattern(len, 1), "the map of {path} does not show the file");
        let backing = mapped_path(map.as_ptr() as usize)?;
        ensure!(backing == device, "the map of {path} is over {backing:?}, not the pool");
        map.copy_from_slice(&pattern(len, 2));
        map.persist(0..len)?;
        std::mem::forget(map);
    }
    println!("write-map {device}: passed");
    std::process::exit(0)
}

/// What the kernel says is mapped at `address`.
fn mapped_path(address: usize) -> Result<String> {
    for line in std::fs::read_to_string("/proc/self/maps")?.lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-').context("no address range")?;
        if (usize::from_str_radix(start, 16)?..usize::from_str_radix(end, 16)?).contains(&address) {
            return Ok(fields.get(5).unwrap_or(&"").to_string());
        }
    }
    bail!("nothing is mapped at {address:#x}")
}

/// Where pmfs has mapped the whole of `device` for its own use.
fn base_of(device: &str) -> Result<usize> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let line = maps.lines().find(|line| line.ends_with(device) && line.contains("rw-s 00000000"));
    let (start, _) = line.and_then(|line| line.split_once('-')).context("it is not mapped")?;
    Ok(usize::from_str_radix(start, 16)?)
}

fn read_map(fs: &Pmfs) -> Result<()> {
    for (path, len) in MAPPED_FILES {
        ensure!(fs.read(path)? == pattern(len, 2), "{path} lost what was stored through its map");
        let map = fs.open_file(path)?.map(0, len as u64)?;
        ensure!(*map == pattern(len, 2), "a read-only map of {path} differs from the file");
    }
    Ok(())
}

fn write_per_node(fs: &Pmfs) -> Result<()> {
    for node in NODES {
        let fs = fs.clone();
        let writer = thread::spawn(move || -> io::Result<()> {
            let mut cpus = CpuSet::new();
            cpus.set(node as usize);
            sched_setaffinity(None, &cpus)?;
            fs.create_dir(format!("/node-{node}"))?;
            [LARGE, SMALL].into_iter().try_for_each(|len| {
                fs.write(format!("/node-{node}/{len}"), pattern(len, node.into()))
            })
        });
        writer.join().expect("the writer panicked")?;
    }
    read_per_node(fs)
}

fn read_per_node(fs: &Pmfs) -> Result<()> {
    let members = fs.core().info().members;
    for (node, len) in NODES.into_iter().flat_map(|node| [(node, LARGE), (node, SMALL)]) {
        let path = format!("/node-{node}/{len}");
        ensure!(fs.read(&path)? == pattern(len, node.into()), "{path} has changed");
        let extents = fs.core().extents(fs.open_file(&path)?.node())?;
        ensure!(!extents.is_empty(), "{path} has no pages");
        for extent in extents {
            let found = members[extent.member].numa_node;
            ensure!(found == Some(node), "{path} has {extent:?} on node {found:?}");
        }
    }
    Ok(())
}

/// Poisons a page of a file while the pool is both embedded and mounted.
fn poison(fs: Pmfs, source: &str) -> Result<()> {
    let contents = pattern(LARGE, 3);
    fs.write("/victim", &contents)?;
    let mount = pmfs_fuse::mount(&fs, "/mnt")?;
    let file = fs.open_file("/victim")?;
    let extents = fs.core().extents(file.node())?;
    let middle = extents.get(extents.len() / 2).context("the file has no pages")?;
    let address = base_of(source)? + middle.member_offset as usize + PAGE_SIZE;
    // Two mappings of the page hear of the poison, and neither may end the program.
    let borrowed = file.borrow_at(middle.file_offset, PAGE_SIZE as u64)?;
    let expected = &contents[middle.file_offset as usize..][..PAGE_SIZE];
    ensure!(borrowed.slices().eq([expected]), "the borrowed page is wrong");
    // SAFETY: the page lies in the pool's mapping, and no reference points into it.
    #[allow(unsafe_code)]
    let status = unsafe { libc::madvise(address as *mut _, PAGE_SIZE, libc::MADV_HWPOISON) };
    ensure!(status == 0, "MADV_HWPOISON failed: {}", io::Error::last_os_error());

    ensure!(borrowed.slices().eq([expected]), "the borrowed page changed");
    drop(borrowed);
    let through_library = lost_pages(&file, &contents)?;
    let through_mount = lost_pages(&std::fs::File::open("/mnt/victim")?, &contents)?;
    println!("pages that give EIO: {through_library} in the library, {through_mount} on the mount");
    // The kernel reports 2 MiB, but the poison is only pretended, so every line of it can be read.
    ensure!(through_library + through_mount == 0, "sound pages were lost");
    mount.unmount()?;

    drop(file);
    fs.write("/victim", pattern(LARGE, 4))?;
    ensure!(fs.core().scrub(&mut |_, _| true)?.damaged.is_empty(), "rewriting left damage");
    fs.close()?;
    ensure!(Pmfs::open(source)?.info().counters.retired_pages == 0, "sound pages were retired");
    ensure!(Pmfs::open(source)?.read("/victim")? == pattern(LARGE, 4), "the rewrite was lost");
    Ok(())
}

/// Counts the pages that give EIO. Every other page must be right.
fn lost_pages(file: &impl FileExt, contents: &[u8]) -> Result<usize> {
    let (mut lost, mut page) = (0, [0; PAGE_SIZE]);
    for (number, expected) in contents.chunks(PAGE_SIZE).enumerate() {
        match file.read_exact_at(&mut page, (number * PAGE_SIZE) as u64) {
            Err(error) if error.raw_os_error() == Some(libc::EIO) => lost += 1,
            read => ensure!(read.map(|()| page == expected)?, "page {number} has wrong bytes"),
        }
    }
    Ok(lost)
}
