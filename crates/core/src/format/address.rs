//! Places in the pool.

use super::PAGE_SIZE;
use serde::{Deserialize, Serialize};
use std::ops::{Add, Range};

/// A byte of the pool. Addresses run through the superblock's spans in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Address(pub u64);

impl Address {
    #[inline]
    pub fn page(self) -> Page {
        Page((self.0 / PAGE_SIZE as u64) as u32)
    }
}

impl Add<usize> for Address {
    type Output = Address;

    #[inline]
    fn add(self, bytes: usize) -> Address {
        Address(self.0 + bytes as u64)
    }
}

/// A page of the pool, by number.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Default, Serialize, Deserialize,
)]
pub struct Page(pub u32);

impl Page {
    /// The page that starts exactly at `address`.
    #[inline]
    pub fn at(address: u64) -> Option<Page> {
        let page = Address(address).page();
        (page.address().0 == address).then_some(page)
    }

    #[inline]
    pub fn address(self) -> Address {
        Address(u64::from(self.0) * PAGE_SIZE as u64)
    }
}

impl Add<u32> for Page {
    type Output = Page;

    #[inline]
    fn add(self, pages: u32) -> Page {
        Page(self.0 + pages)
    }
}

/// Consecutive pages.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub first: Page,
    pub count: u32,
}

impl Run {
    pub fn single(page: Page) -> Run {
        Run { first: page, count: 1 }
    }

    #[inline]
    pub fn pages(self) -> impl Iterator<Item = Page> {
        (self.first.0..self.first.0 + self.count).map(Page)
    }

    pub fn addresses(self) -> Range<Address> {
        self.first.address()..(self.first + self.count).address()
    }

    /// Removes and returns up to `count` pages from the front.
    #[inline]
    pub fn split_front(&mut self, count: u32) -> Run {
        let front = Run { first: self.first, count: count.min(self.count) };
        *self = Run { first: self.first + front.count, count: self.count - front.count };
        front
    }
}
