//! Sets of offers as interned bit sets, so that comparing and intersecting them again costs a lookup.

use std::{cell::RefCell, rc::Rc};

use rustc_hash::FxHashMap;

/// Equal sets have equal ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Set(u32);

impl Set {
    pub const EMPTY: Self = Self(0);
}

/// Holds only the words from the first member to the last, since most sets lie within one pool.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Bits {
    start: usize,
    words: Vec<u64>,
}

impl Bits {
    fn trimmed(start: usize, mut words: Vec<u64>) -> Self {
        let Some(first) = words.iter().position(|word| *word != 0) else { return Self::default() };
        words.truncate(words.iter().rposition(|word| *word != 0).unwrap_or(first) + 1);
        words.drain(..first);
        Self { start: start + first, words }
    }

    fn end(&self) -> usize {
        self.start + self.words.len()
    }

    fn word(&self, index: usize) -> u64 {
        self.words.get(index.wrapping_sub(self.start)).copied().unwrap_or(0)
    }

    pub fn contains(&self, member: usize) -> bool {
        self.word(member / 64) >> (member % 64) & 1 == 1
    }

    pub fn count(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        self.words.iter().zip(self.start..).flat_map(|(word, index)| {
            let rests = std::iter::successors(Some(*word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|rest| *rest != 0).map(move |rest| index * 64 + rest.trailing_zeros() as usize)
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operation {
    Both,
    Either,
    Except,
}

pub struct Sets {
    bits: RefCell<Vec<Rc<Bits>>>,
    ids: RefCell<FxHashMap<Rc<Bits>, Set>>,
    results: RefCell<FxHashMap<(Operation, Set, Set), Set>>,
}

impl Sets {
    pub fn new() -> Self {
        let sets = Self { bits: RefCell::default(), ids: RefCell::default(), results: RefCell::default() };
        sets.intern(Bits::default());
        sets
    }

    fn intern(&self, bits: Bits) -> Set {
        *self.ids.borrow_mut().entry(Rc::new(bits)).or_insert_with_key(|bits| {
            let mut known = self.bits.borrow_mut();
            known.push(Rc::clone(bits));
            Set(known.len() as u32 - 1)
        })
    }

    pub fn of(&self, members: impl IntoIterator<Item = usize>) -> Set {
        let mut words = Vec::new();
        for member in members {
            words.resize(words.len().max(member / 64 + 1), 0);
            words[member / 64] |= 1 << (member % 64);
        }
        self.intern(Bits::trimmed(0, words))
    }

    pub fn bits(&self, set: Set) -> Rc<Bits> {
        Rc::clone(&self.bits.borrow()[set.0 as usize])
    }

    pub fn both(&self, a: Set, b: Set) -> Set {
        if a == b { a } else { self.combine(Operation::Both, a.min(b), a.max(b)) }
    }

    pub fn either(&self, a: Set, b: Set) -> Set {
        if a == Set::EMPTY { b } else { self.combine(Operation::Either, a, b) }
    }

    pub fn except(&self, a: Set, b: Set) -> Set {
        if b == Set::EMPTY { a } else { self.combine(Operation::Except, a, b) }
    }

    fn combine(&self, operation: Operation, a: Set, b: Set) -> Set {
        *self.results.borrow_mut().entry((operation, a, b)).or_insert_with(|| {
            let (a, b) = (self.bits(a), self.bits(b));
            let (range, apply): (_, fn(u64, u64) -> u64) = match operation {
                Operation::Both => (a.start.max(b.start)..a.end().min(b.end()), |a, b| a & b),
                Operation::Either => (a.start.min(b.start)..a.end().max(b.end()), |a, b| a | b),
                Operation::Except => (a.start..a.end(), |a, b| a & !b),
            };
            self.intern(Bits::trimmed(range.start, range.map(|index| apply(a.word(index), b.word(index))).collect()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_sets_get_one_id_however_they_were_made() {
        let sets = Sets::new();
        let (low, high) = (sets.of([1, 70, 200]), sets.of([200, 900]));
        assert_eq!(sets.both(low, high), sets.of([200]));
        assert_eq!(sets.except(low, high), sets.of([70, 1]));
        assert_eq!(sets.both(sets.of([1]), sets.of([900])), Set::EMPTY);
        assert_eq!(sets.bits(sets.either(low, high)).iter().collect::<Vec<_>>(), [1, 70, 200, 900]);
    }
}
