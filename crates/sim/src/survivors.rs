//! Choosing which of the words in flight survive a cut.

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;

use crate::in_flight::{Piece, Words, each_word};
use crate::medium::Medium;

/// Up to this many words, every subset of them is tried.
const FEW_WORDS: usize = 6;
/// Up to this many stores, every subset of whole stores is tried.
const FEW_STORES: usize = 4;

/// The surviving words of each piece in flight.
pub(crate) type Survivors = Vec<Words>;

/// The outcomes that one cut can have.
pub(crate) struct Outcomes<'a> {
    pieces: &'a [Piece],
    /// The words whose loss can be seen.
    at_stake: Survivors,
    /// The pieces of each store. Cached stores that start in one line count as one.
    stores: Vec<Vec<usize>>,
    /// For each cached piece, the cached piece before it in the same line.
    follows: Vec<Option<usize>>,
}

impl<'a> Outcomes<'a> {
    pub fn new(pieces: &'a [Piece], medium: &Medium) -> Self {
        let mut at_stake: Survivors = Vec::with_capacity(pieces.len());
        let mut follows = Vec::with_capacity(pieces.len());
        let mut lines: HashMap<_, (Words, Option<usize>)> = HashMap::with_capacity(pieces.len());
        for (index, piece) in pieces.iter().enumerate() {
            let (changed, last_cached) = lines.entry(piece.place()).or_default();
            // A store of the durable value still matters if it covers an earlier one in flight.
            *changed |= piece.changes(medium);
            at_stake.push(piece.words & *changed);
            follows.push(if piece.cached { last_cached.replace(index) } else { None });
        }

        let mut stores: Vec<Vec<usize>> = Vec::new();
        let mut store_of = Vec::with_capacity(pieces.len());
        for (index, piece) in pieces.iter().enumerate() {
            let continues = index.checked_sub(1).filter(|&last| pieces[last].store == piece.store);
            let store = continues.or(follows[index]).map_or(stores.len(), |other| store_of[other]);
            stores.resize_with(stores.len().max(store + 1), Vec::new);
            stores[store].extend((at_stake[index] != 0).then_some(index));
            store_of.push(store);
        }
        stores.retain(|store| !store.is_empty());
        Self { pieces, at_stake, stores, follows }
    }

    /// Every subset where there are few words. Otherwise none, all, each store alone, all but each
    /// store, each store torn, and `samples` more at random.
    pub fn search(&self, samples: usize, rng: &mut Rng) -> BTreeSet<Survivors> {
        let words: u32 = self.at_stake.iter().map(|words| words.count_ones()).sum();
        let mut chosen = Vec::new();
        if words as usize <= FEW_WORDS {
            chosen.extend((0..1 << words).map(|subset| self.of_words(subset)));
        } else {
            let stores = self.stores.len();
            if stores <= FEW_STORES {
                chosen.extend((0..1 << stores).map(|set| self.of_stores(|s| set & 1 << s != 0)));
            }
            chosen.extend([self.of_stores(|_| false), self.of_stores(|_| true)]);
            for store in 0..stores {
                chosen.push(self.of_stores(|other| other == store));
                chosen.push(self.of_stores(|other| other != store));
                chosen.push(self.torn(store, rng));
            }
            chosen.extend((0..samples).map(|_| self.at_random(rng)));
        }
        chosen.into_iter().map(|survivors| self.in_cache_order(survivors)).collect()
    }

    /// For each word of a line, the non-temporal stores without it and with nothing else; and each
    /// of those with all of the cached stores and with none.
    pub fn torn_alike(&self) -> BTreeSet<Survivors> {
        let masks = each_word(Words::MAX).flat_map(|word| [1 << word, !(1 << word)]);
        let outcome = |streamed: Words, cached: Words| {
            let kept = self.pieces.iter().map(|piece| if piece.cached { cached } else { streamed });
            self.at_stake.iter().zip(kept).map(|(words, kept)| words & kept).collect()
        };
        masks.flat_map(|mask| [outcome(mask, 0), outcome(mask, Words::MAX)]).collect()
    }

    /// One outcome at random.
    pub fn sample(&self, rng: &mut Rng) -> Survivors {
        self.in_cache_order(self.at_random(rng))
    }

    pub fn land(&self, survivors: &Survivors, medium: &mut Medium) {
        self.pieces.iter().zip(survivors).for_each(|(piece, &words)| piece.land(words, medium));
    }

    /// One line of text for each store that did not survive whole.
    pub fn losses(&self, survivors: &Survivors) -> Vec<String> {
        let describe = |store: &Vec<usize>| {
            let count =
                |words: &Survivors| store.iter().map(|&i| words[i].count_ones()).sum::<u32>();
            let (all, kept) = (count(&self.at_stake), count(survivors));
            let Piece { device, line, cached, .. } = self.pieces[store[0]];
            let kind = if cached { "cached" } else { "non-temporal" };
            let lost = all - kept;
            (lost > 0)
                .then(|| format!("{lost} of {all} words at {line:#x} on device {device} ({kind})"))
        };
        self.stores.iter().filter_map(describe).collect()
    }

    fn of_words(&self, mut subset: u32) -> Survivors {
        let mut take = |kept: Words, word: usize| {
            let survives = subset as Words & 1;
            subset >>= 1;
            kept | survives << word
        };
        self.at_stake.iter().map(|&words| each_word(words).fold(0, &mut take)).collect()
    }

    fn of_stores(&self, survives: impl Fn(usize) -> bool) -> Survivors {
        let mut survivors = self.at_stake.clone();
        for (_, store) in self.stores.iter().enumerate().filter(|(index, _)| !survives(*index)) {
            store.iter().for_each(|&piece| survivors[piece] = 0);
        }
        survivors
    }

    /// Everything but one word of `store`.
    fn torn(&self, store: usize, rng: &mut Rng) -> Survivors {
        let mut survivors = self.at_stake.clone();
        self.drop_a_word(store, &mut survivors, rng);
        survivors
    }

    fn drop_a_word(&self, store: usize, survivors: &mut Survivors, rng: &mut Rng) {
        let pieces = &self.stores[store];
        let piece = pieces[rng.usize(..pieces.len())];
        let nth = rng.u32(..self.at_stake[piece].count_ones()) as usize;
        survivors[piece] &= !each_word(self.at_stake[piece]).nth(nth).map_or(0, |word| 1 << word);
    }

    /// Each store meets its own fate: a coin for every word would almost never leave one whole.
    fn at_random(&self, rng: &mut Rng) -> Survivors {
        let mut survivors = self.at_stake.clone();
        let percent_whole = [0, 40, 60, 80][rng.usize(..4)];
        for (index, store) in self.stores.iter().enumerate() {
            if rng.u8(..100) < percent_whole {
                continue;
            }
            let mut keep = |words: &mut dyn FnMut() -> Words, pieces: &[usize]| {
                pieces.iter().for_each(|&piece| survivors[piece] &= words());
            };
            match rng.u8(..5) {
                0 => keep(&mut || 0, store),
                1 => keep(&mut || 0, &store[rng.usize(..store.len())..]),
                2 => keep(&mut || if rng.bool() { Words::MAX } else { 0 }, store),
                3 => keep(&mut || rng.u8(..), store),
                _ => self.drop_a_word(index, &mut survivors, rng),
            }
        }
        survivors
    }

    /// A line that holds any of a cached store holds all the cached stores before it.
    fn in_cache_order(&self, mut survivors: Survivors) -> Survivors {
        let mut evicted: Vec<bool> = survivors.iter().map(|&words| words != 0).collect();
        for (piece, earlier) in self.follows.iter().enumerate().rev() {
            if let Some(earlier) = earlier.filter(|_| evicted[piece]) {
                (survivors[earlier], evicted[earlier]) = (self.at_stake[earlier], true);
            }
        }
        survivors
    }
}
