//! A set of a snapshot's Nodes, at one bit each.

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeSet(Vec<u64>);

impl NodeSet {
    pub fn insert(&mut self, node: usize) {
        if self.0.len() <= node / 64 {
            self.0.resize(node / 64 + 1, 0);
        }
        self.0[node / 64] |= 1 << (node % 64);
    }

    pub fn remove(&mut self, node: usize) {
        if let Some(word) = self.0.get_mut(node / 64) {
            *word &= !(1 << (node % 64));
        }
    }

    pub fn contains(&self, node: usize) -> bool {
        let word = self.0.get(node / 64);
        word.is_some_and(|word| word & (1 << (node % 64)) != 0)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn intersect_with(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        for (word, other) in self.0.iter_mut().zip(&other.0) {
            *word &= other;
        }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.intersect_with(other);
        both
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.iter_from(0)
    }

    /// Every Node, starting near this one and wrapping round.
    pub fn iter_from(&self, node: usize) -> impl Iterator<Item = usize> {
        let first = (node / 64).min(self.0.len());
        (first..self.0.len()).chain(0..first).flat_map(|at| {
            let mut word = self.0[at];
            std::iter::from_fn(move || {
                let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
                word &= word - 1;
                Some(at * 64 + bit)
            })
        })
    }
}

impl FromIterator<usize> for NodeSet {
    fn from_iter<I: IntoIterator<Item = usize>>(nodes: I) -> Self {
        let mut set = Self::default();
        nodes.into_iter().for_each(|node| set.insert(node));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_of_different_lengths_combine_and_iterate_from_anywhere() {
        let long = NodeSet::from_iter([0, 63, 64, 200]);
        let short = NodeSet::from_iter([1, 63]);
        assert_eq!(Vec::from_iter(long.intersection(&short).iter()), [63]);
        assert_eq!(Vec::from_iter(long.iter_from(70)), [64, 200, 0, 63]);
        assert_eq!(Vec::from_iter(short.iter_from(900)), [1, 63]);
        assert!(long.overlaps(&short) && !short.contains(200) && long.len() == 4);
    }
}
