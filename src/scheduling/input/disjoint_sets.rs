//! Disjoint sets of small numbers.

pub struct DisjointSets(Vec<usize>);

impl DisjointSets {
    pub fn new(size: usize) -> Self {
        Self((0..size).collect())
    }

    /// The lowest member of its set.
    pub fn root(&self, mut member: usize) -> usize {
        while self.0[member] != member {
            member = self.0[member];
        }
        member
    }

    pub fn join(&mut self, members: &[usize]) {
        let roots: Vec<_> = members.iter().map(|member| self.root(*member)).collect();
        let lowest = roots.iter().copied().min().unwrap_or_default();
        roots.iter().chain(members).for_each(|member| self.0[*member] = lowest);
    }
}
