//! One file's reference to one page, in twelve bytes.

use crate::format::{Epoch, Page, PageRecord, page_state};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum State {
    Written = page_state::WRITTEN as isize,
    Unwritten = page_state::UNWRITTEN as isize,
    Unprotected = page_state::UNPROTECTED as isize,
}

/// One file's reference to a page. The default is a hole.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub struct PageRef {
    pub page: Page,
    pub crc: u32,
    /// The birth epoch above two bits of state.
    tag: u32,
}

/// A reference that has ended, and the epochs in which it lived.
pub type DeadRef = (PageRef, std::ops::Range<Epoch>);

impl PageRef {
    #[inline]
    pub fn new(record: &PageRecord, birth: Epoch) -> PageRef {
        let word = record.address_and_state.get();
        let tag = birth.0 << 2 | (word & page_state::MASK) as u32;
        PageRef { page: record.page(), crc: record.crc.get(), tag }
    }

    #[inline]
    pub fn record(self) -> PageRecord {
        self.state().record(self.page, self.crc)
    }

    #[inline]
    pub fn state(self) -> State {
        match u64::from(self.tag) & page_state::MASK {
            page_state::WRITTEN => State::Written,
            page_state::UNWRITTEN => State::Unwritten,
            _ => State::Unprotected,
        }
    }

    #[inline]
    pub fn is_unwritten(self) -> bool {
        self.state() == State::Unwritten
    }

    /// The first epoch in which the file had this page here.
    #[inline]
    pub fn birth(self) -> Epoch {
        Epoch(self.tag >> 2)
    }

    #[inline]
    pub fn born_in(self, birth: Epoch) -> PageRef {
        PageRef { tag: birth.0 << 2 | self.tag & 3, ..self }
    }

    pub fn moved_to(self, page: Page) -> PageRef {
        PageRef { page, ..self }
    }

    #[inline]
    pub fn present(self) -> Option<PageRef> {
        (self.tag != 0).then_some(self)
    }
}

impl State {
    #[inline]
    pub fn record(self, page: Page, crc: u32) -> PageRecord {
        PageRecord { address_and_state: (page.address().0 | self as u64).into(), crc: crc.into() }
    }
}
