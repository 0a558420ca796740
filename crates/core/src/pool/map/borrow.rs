//! Reading without a copy.
#![allow(unsafe_code)]

use super::Loan;
use crate::error::{Errno, Result};
use crate::format::{Address, PAGE, PAGE_SIZE, Run};
use crate::fs::Contents;
use crate::fs::write::pages_of;
use crate::pool::files::Access;
use crate::{Node, Pool};
use std::ops::Range;

static ZEROS: [u8; 16 * PAGE_SIZE] = [0; 16 * PAGE_SIZE];

enum Part {
    Pool(Address, usize),
    Zeros(usize),
    /// A page that exists nowhere in one piece.
    Copied(Box<[u8]>),
}

/// Verified bytes of a file that stay as they are while this is held, whatever writers do.
pub struct Borrowed {
    parts: Vec<Part>,
    len: usize,
    loan: Loan,
}

impl Borrowed {
    /// How many bytes it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes, in order.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.parts.iter().flat_map(|part| {
            let (bytes, len): (&[u8], _) = match part {
                Part::Pool(address, len) => {
                    // SAFETY: the loan holds each page, and written pages never change.
                    (unsafe { self.loan.engine().volume().media.lend(*address, *len) }, *len)
                }
                Part::Zeros(len) => (&ZEROS, *len),
                Part::Copied(bytes) => (bytes, bytes.len()),
            };
            (0..len).step_by(bytes.len()).map(move |start| &bytes[..bytes.len().min(len - start)])
        })
    }

    /// Adds the bytes from `range.start` to the end of a page or hole, and returns how many.
    fn extend(&mut self, contents: Contents<'_>, range: Range<u64>) -> Result<usize> {
        let (index, start) = (range.start / PAGE, (range.start % PAGE) as usize);
        let data = contents.next_data(index).map_or(range.end, |data| range.end.min(data * PAGE));
        if data > range.start {
            self.parts.push(Part::Zeros((data - range.start) as usize));
            return Ok((data - range.start) as usize);
        }
        let len = (range.end - range.start).min((PAGE_SIZE - start) as u64) as usize;
        let chunk_pages = self.loan.engine().volume().layout.chunk_pages;
        let held = self.loan.lendable(contents, index);
        let held = held.filter(|&page| self.loan.engine().volume().media.can_lend(page));
        held.inspect(|&page| self.loan.hold(Run::single(page)));
        match (held, self.parts.last_mut()) {
            (Some(page), Some(Part::Pool(address, joined)))
                if *address + *joined == page.address() && page.0 % chunk_pages != 0 =>
            {
                *joined += len;
            }
            (Some(page), _) => self.parts.push(Part::Pool(page.address() + start, len)),
            (None, _) => {
                let mut bytes = vec![0; len].into_boxed_slice();
                contents.read(range.start, &mut bytes)?;
                self.parts.push(Part::Copied(bytes));
            }
        }
        Ok(len)
    }
}

impl Pool {
    /// Borrows up to `len` bytes of a file.
    pub fn borrow(&self, node: Node, offset: u64, len: u64) -> Result<Borrowed> {
        let mut borrowed = Borrowed { parts: Vec::new(), len: 0, loan: Loan::new(self)? };
        self.consult(node, |inode| {
            let contents = self.contents(node, inode)?;
            let len = len.min(contents.size().saturating_sub(offset));
            if usize::try_from(len).map_err(|_| Errno::ENOMEM)? > 0 {
                inode.require_unleased(pages_of(offset, len)?)?;
            }
            while (borrowed.len as u64) < len {
                borrowed.len +=
                    borrowed.extend(contents, offset + borrowed.len as u64..offset + len)?;
            }
            Ok(())
        })?;
        Ok(borrowed)
    }
}
