//! Direct access: the pool's own pages as slices.
//!
//! What is lent for reading holds a reference to each page, so writers, who never overwrite, leave
//! it alone. What is lent for writing is an exclusive lease on pages that nothing else sees.

mod borrow;
mod export;
mod extents;
mod lease;
mod loan;
mod read_only;

pub use borrow::Borrowed;
pub use export::{Borrower, ExportRecord, Exports};
pub use extents::Extent;
pub use lease::MappingMut;
pub use loan::{Loan, Loans};
pub use read_only::Mapping;

use crate::format::PAGE_SIZE;
use std::ops::Range;

/// Where a range of a file lies in a map of its pages.
fn bytes_of(offset: u64, len: u64) -> Range<usize> {
    let start = (offset % PAGE_SIZE as u64) as usize;
    start..start + len as usize
}
