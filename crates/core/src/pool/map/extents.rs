//! Where a file lies on the devices.

use crate::error::{Errno, Result};
use crate::format::PAGE_SIZE;
use crate::inode::{Detail, State};
use crate::pool::files::Access;
use crate::{Node, Pool};

/// Pages of a file that are consecutive both in it and on a device.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// Where it starts in the file.
    pub file_offset: u64,
    /// Its length in bytes.
    pub len: u64,
    /// The member that holds it.
    pub member: usize,
    /// Where it starts in that member.
    pub member_offset: u64,
    /// It is allocated, and reads as zeros.
    pub unwritten: bool,
}

impl Pool {
    /// Where a file's pages lie. Inline and buffered writes are left out.
    pub fn extents(&self, node: Node) -> Result<Vec<Extent>> {
        self.inspect(node, Detail::Everything, |inode| {
            let mut extents: Vec<Extent> = Vec::new();
            for (index, page) in inode.file()?.pages.iter() {
                let (member, member_offset) =
                    self.engine().volume().locate(page.page.address()).ok_or(Errno::EIO)?;
                let (file_offset, unwritten) =
                    (index * PAGE_SIZE as u64, page.state() == State::Unwritten);
                let continues = |last: &&mut Extent| {
                    (
                        last.file_offset + last.len,
                        last.member,
                        last.member_offset + last.len,
                        last.unwritten,
                    ) == (file_offset, member, member_offset, unwritten)
                };
                match extents.last_mut().filter(continues) {
                    Some(last) => last.len += PAGE_SIZE as u64,
                    None => extents.push(Extent {
                        file_offset,
                        len: PAGE_SIZE as u64,
                        member,
                        member_offset,
                        unwritten,
                    }),
                }
            }
            Ok(extents)
        })
    }
}
