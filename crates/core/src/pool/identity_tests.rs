//! No generation or segment identity is ever used twice.

use crate::format::{MAX_OPENS, Superblock};
use crate::raw::Volume;
use crate::*;

fn new_pool() -> [Device; 1] {
    let devices = [Device::Memory(Memory::new(32 << 20))];
    Pool::format(&devices, &FormatOptions::default()).unwrap();
    devices
}

fn create(pool: &Pool, name: u32) -> u64 {
    let new = NewInode::new(Kind::File, 0o644);
    pool.create(Node::ROOT, name.to_string().as_bytes(), &new).unwrap().node.generation
}

#[test]
fn identities_go_on_rising_when_those_of_one_open_run_out() {
    let (devices, mut generations) = (new_pool(), Vec::new());
    for open in 0..3 {
        let pool = Pool::open(&devices, &OpenOptions::default()).unwrap();
        if open < 2 {
            pool.engine().store().spend_identities(100);
        }
        generations.extend((0..200).map(|name| create(&pool, 200 * open + name)));
        if open == 0 { pool.abandon() } else { pool.close().unwrap() }
    }
    assert!(generations.is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn a_pool_at_the_limit_of_opens_says_so_and_can_still_be_read() {
    let devices = new_pool();
    let volume = Volume::open(&devices, &OpenOptions::default()).unwrap();
    volume.publish(Superblock { opens: (MAX_OPENS - 1).into(), ..volume.superblock }).unwrap();
    drop(volume);
    let refusal = Pool::open(&devices, &OpenOptions::default()).unwrap_err();
    assert!(refusal.to_string().contains("the limit"), "{refusal}");
    Pool::open(&devices, &OpenOptions { read_only: true, ..Default::default() }).unwrap();
}
