//! The rules of the hardware: which stores are not yet certain to survive a power cut.

use std::collections::HashMap;
use std::thread::ThreadId;

use crate::medium::{LINE, Medium, WORD};
use crate::trace::Store;

/// One bit for each word of a cache line.
pub(crate) type Words = u8;

/// The part of one store that falls in one cache line.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    /// Shared by the pieces of one store.
    pub store: usize,
    pub device: usize,
    /// The offset of the line in the device.
    pub line: usize,
    pub words: Words,
    pub cached: bool,
    bytes: [u8; LINE],
    /// The thread that holds it in a write-combining buffer, where no flush reaches it.
    buffered_by: Option<ThreadId>,
    flushed_by: Vec<ThreadId>,
    /// Words that another thread has since overwritten durably. Nothing orders the two stores, so a
    /// cut may still find this one on top.
    overtaken: Words,
}

impl Piece {
    pub fn place(&self) -> (usize, usize) {
        (self.device, self.line)
    }

    /// The words that differ from what is durable.
    pub fn changes(&self, medium: &Medium) -> Words {
        let durable = &medium.bytes(self.device)[self.line..][..LINE];
        let differs = |word: &usize| durable[word * WORD..][..WORD] != *self.word(*word);
        each_word(self.words).filter(differs).fold(0, |words, word| words | 1 << word)
    }

    pub fn land(&self, words: Words, medium: &mut Medium) {
        match words {
            0 => {}
            Words::MAX => medium.write(self.device, self.line, &self.bytes),
            _ => each_word(words).for_each(|word| {
                medium.write(self.device, self.line + word * WORD, self.word(word))
            }),
        }
    }

    fn word(&self, word: usize) -> &[u8] {
        &self.bytes[word * WORD..][..WORD]
    }

    fn is_fenced_by(&self, thread: ThreadId) -> bool {
        self.buffered_by == Some(thread) || self.flushed_by.contains(&thread)
    }
}

pub(crate) fn each_word(words: Words) -> impl Iterator<Item = usize> {
    (0..LINE / WORD).filter(move |word| words & 1 << word != 0)
}

/// The stores that are visible but not yet durable, oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct InFlight {
    pieces: Vec<Piece>,
    stores: usize,
}

impl InFlight {
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    pub fn store(&mut self, store: &Store) {
        let (mut offset, mut rest) = (store.offset, &store.bytes[..]);
        while !rest.is_empty() {
            let start = offset % LINE;
            let (part, after) = rest.split_at(rest.len().min(LINE - start));
            let mut bytes = [0; LINE];
            bytes[start..][..part.len()].copy_from_slice(part);
            self.pieces.push(Piece {
                store: self.stores,
                device: store.device,
                line: offset - start,
                words: Words::MAX >> ((LINE - part.len()) / WORD) << (start / WORD),
                cached: store.cached,
                bytes,
                buffered_by: (!store.cached).then_some(store.thread),
                flushed_by: Vec::new(),
                overtaken: 0,
            });
            (offset, rest) = (offset + part.len(), after);
        }
        self.stores += 1;
    }

    pub fn flush(&mut self, thread: ThreadId, device: usize, offset: usize, len: usize) {
        let lines = offset - offset % LINE..offset + len;
        for piece in &mut self.pieces {
            if piece.device == device && lines.contains(&piece.line) && piece.buffered_by.is_none()
            {
                piece.flushed_by.push(thread);
            }
        }
    }

    /// Makes durable what `thread` has stored non-temporally or flushed.
    pub fn fence(&mut self, thread: ThreadId, medium: &mut Medium) {
        let mut left: Vec<Piece> = Vec::new();
        let mut left_in_line: HashMap<_, Vec<usize>> = HashMap::new();
        for piece in self.pieces.drain(..) {
            if !piece.is_fenced_by(thread) {
                left_in_line.entry(piece.place()).or_default().push(left.len());
                left.push(piece);
                continue;
            }
            piece.land(piece.words & !piece.overtaken, medium);
            for &older in left_in_line.get(&piece.place()).into_iter().flatten() {
                let older = &mut left[older];
                match older.buffered_by {
                    Some(_) => older.overtaken |= piece.words,
                    None => older.words &= !piece.words,
                }
            }
        }
        left.retain(|piece| piece.words != 0);
        self.pieces = left;
    }

    /// The process dies: its stores stay visible, but only a new flush and fence makes them durable.
    pub fn kill(&mut self) {
        for piece in &mut self.pieces {
            piece.words &= !piece.overtaken;
            piece.buffered_by = None;
            piece.flushed_by.clear();
        }
    }

    /// Shows the medium as a running program sees it.
    pub fn land_all(&self, medium: &mut Medium) {
        self.pieces.iter().for_each(|piece| piece.land(piece.words & !piece.overtaken, medium));
    }
}
