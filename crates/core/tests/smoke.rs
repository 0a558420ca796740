//! One pass over the engine. The thorough tests are in the workspace's `tests` crate.

use pmfs_core::*;

#[test]
fn everything_written_is_there_after_a_kill_and_after_a_close()
-> Result<(), Box<dyn std::error::Error>> {
    for protection in [Protection::Checksums, Protection::Parity, Protection::Mirror] {
        let devices = [Device::Memory(Memory::new(64 << 20))];
        Pool::format(&devices, &FormatOptions { protection, ..FormatOptions::default() })?;
        let mut pool = Pool::open(&devices, &OpenOptions::default())?;
        let empty = pool.space();
        let mut random = fastrand::Rng::with_seed(1);
        let mut files = vec![Vec::new(); 200];
        let name = |index: usize| index.to_string().into_bytes();
        for index in 0..files.len() {
            pool.create(Node::ROOT, &name(index), &NewInode::new(Kind::File, 0o644))?;
        }
        for round in 0..4 {
            for _ in 0..5000 {
                let index = random.usize(..files.len()) >> random.u32(..8);
                let (offset, mut data) = (
                    random.usize(..50_000),
                    vec![0; 1 + (random.usize(..20_000) >> random.u32(..10))],
                );
                random.fill(&mut data);
                pool.write(
                    pool.lookup(Node::ROOT, &name(index))?.0,
                    offset as u64,
                    &data,
                    WriteFlags::default(),
                )?;
                let file = &mut files[index];
                file.resize(file.len().max(offset + data.len()), 0);
                file[offset..][..data.len()].copy_from_slice(&data);
            }
            if round % 2 == 0 {
                pool.abandon()
            } else {
                pool.close()?
            }
            pool = Pool::open(&devices, &OpenOptions::default())?;
            assert_eq!(
                (pool.info().read_only_reason, pool.info().recovered),
                (None, round % 2 == 0)
            );
            for (index, expected) in files.iter().enumerate() {
                let mut found = Vec::new();
                pool.read_to_end(pool.lookup(Node::ROOT, &name(index))?.0, &mut found)?;
                assert!(found == *expected, "file {index} in round {round}");
            }
        }
        let report = pool.scrub(&mut |_, _| true)?;
        assert_eq!((report.repaired, report.damaged.len()), (0, 0));
        (0..files.len()).try_for_each(|index| pool.unlink(Node::ROOT, &name(index)))?;
        assert_eq!(pool.space(), empty);
    }
    Ok(())
}
