//! Keeps one copy of each value. The pods of a workload differ in little but their names.

use std::collections::HashSet;
use std::hash::Hash;
use std::rc::Rc;

use crate::selector::{LabelSet, Labels};

pub(crate) struct Interner<T: ?Sized>(HashSet<Rc<T>>);

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self(HashSet::new())
    }
}

impl<T: ?Sized + Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: impl Into<Rc<T>>) -> Rc<T> {
        let value = value.into();
        if let Some(known) = self.0.get(&value) {
            return known.clone();
        }
        self.0.insert(value.clone());
        value
    }
}

impl Interner<str> {
    pub fn labels(&mut self, labels: &Labels) -> LabelSet {
        let pairs = labels.iter();
        let shared = pairs.map(|(key, value)| (self.intern(&**key), self.intern(&**value)));
        LabelSet(shared.collect())
    }
}
