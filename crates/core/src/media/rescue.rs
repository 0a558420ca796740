//! Saves what is sound in a granule of devdax that has been lost to poison.
//!
//! The kernel reports a whole granule, usually 2 MiB, and maps no less. But it maps the granule
//! again, and then only a load from a bad line faults. So each sector is tried through a view of
//! its own.

use super::device::Opened;
use super::view::{Purpose, View};
use crate::format::STRIP_SIZE;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

pub struct Rescued {
    start: u64,
    /// Zeros where `bad` says so.
    bytes: Vec<u8>,
    pub bad: Vec<Range<u64>>,
}

impl Rescued {
    /// The sectors in `listed` are known to be bad, and are spared another machine check.
    pub fn copy(
        opened: &Arc<Opened>,
        granule: Range<u64>,
        listed: &[Range<u64>],
    ) -> io::Result<Rescued> {
        let mut bytes = vec![0; (granule.end - granule.start) as usize];
        let mut bad = Vec::new();
        let mut view = View::new(opened, granule.clone(), Purpose::Work)?;
        for (sector, offset) in bytes.chunks_mut(STRIP_SIZE).zip((0..).step_by(STRIP_SIZE)) {
            let start = granule.start + offset as u64;
            let place = start..start + STRIP_SIZE as u64;
            if listed.iter().any(|listed| listed.start < place.end && place.start < listed.end) {
                bad.push(place);
                continue;
            }
            let words = view.words(offset, STRIP_SIZE / 8);
            for (to, word) in sector.as_chunks_mut().0.iter_mut().zip(words) {
                *to = word.load(Relaxed).to_ne_bytes();
            }
            // The handler runs on this thread, within those loads.
            compiler_fence(SeqCst);
            if view.watch.count() > 0 {
                sector.fill(0);
                bad.push(place);
                view = View::new(opened, granule.clone(), Purpose::Work)?;
            }
        }
        Ok(Rescued { start: granule.start, bytes, bad })
    }

    /// The `len` bytes at `offset` of the device, if they lie in this granule.
    pub fn get(&self, offset: u64, len: usize) -> Option<&[u8]> {
        self.bytes.get(offset.checked_sub(self.start)? as usize..)?.get(..len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::media::mapping::{HUGE_PAGE, Placement};
    use std::os::unix::fs::FileExt;

    #[test]
    fn only_sectors_that_fault_or_are_listed_are_lost() {
        let file = tempfile::tempfile_in("/dev/shm").unwrap();
        // The last page of the second granule lies past the end of the file, and faults.
        let end = 2 * HUGE_PAGE as u64;
        file.write_all_at(&vec![7; end as usize - 4096], 0).unwrap();
        let opened = Arc::new(Opened {
            lock: file.try_clone().unwrap(),
            file,
            dax: None,
            is_kept: false.into(),
            granule: HUGE_PAGE,
            placement: Placement { writable: false, synchronous: false },
        });
        let listed = end / 2 + 512..end / 2 + 1024;

        let rescued = Rescued::copy(&opened, end / 2..end, std::slice::from_ref(&listed)).unwrap();
        let faulting = (end - 4096..end).step_by(512).map(|start| start..start + 512);
        assert_eq!(rescued.bad, [listed].into_iter().chain(faulting).collect::<Vec<_>>());
        assert_eq!(rescued.bytes.iter().filter(|&&byte| byte == 7).count(), HUGE_PAGE - 9 * 512);
        assert_eq!(rescued.get(end / 2 + 511, 2), Some(&[7, 0][..]));
        assert_eq!(rescued.get(0, 1), None);
    }
}
