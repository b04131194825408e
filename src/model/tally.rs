//! Sums by key, for scans that meet the same few keys a million times.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// Sums that can be added together.
pub trait Summary {
    fn absorb(&mut self, other: Self);
}

impl Summary for f64 {
    fn absorb(&mut self, other: Self) {
        *self += other;
    }
}

impl Summary for i128 {
    fn absorb(&mut self, other: Self) {
        *self = self.saturating_add(other);
    }
}

impl Summary for i64 {
    fn absorb(&mut self, other: Self) {
        *self = self.saturating_add(other);
    }
}

/// Unknown adds nothing.
impl<T: Summary> Summary for Option<T> {
    fn absorb(&mut self, other: Self) {
        match (self.as_mut(), other) {
            (Some(sum), Some(other)) => sum.absorb(other),
            (None, other) => *self = other,
            _ => {}
        }
    }
}

/// Position by position.
impl<T: Summary> Summary for Vec<T> {
    fn absorb(&mut self, other: Self) {
        let mut others = other.into_iter();
        self.iter_mut().zip(&mut others).for_each(|(sum, other)| sum.absorb(other));
        self.extend(others);
    }
}

const SEPARATOR: char = '\u{1f}';

/// A key is a list of names. Finding one that exists allocates nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tally<V> {
    positions: HashMap<String, usize>,
    values: Vec<V>,
    #[serde(skip)]
    scratch: String,
}

impl<V> Default for Tally<V> {
    fn default() -> Self {
        Self { positions: HashMap::default(), values: Vec::new(), scratch: String::new() }
    }
}

impl<V: Default> Tally<V> {
    pub fn entry<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> &mut V {
        let position = self.position(names);
        &mut self.values[position]
    }

    /// Where the key's value is among [`Tally::values_mut`], which never changes.
    #[inline]
    pub fn position<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> usize {
        self.scratch.clear();
        for name in names {
            self.scratch.push_str(name);
            self.scratch.push(SEPARATOR);
        }
        self.positions.get(&self.scratch).copied().unwrap_or_else(|| {
            self.positions.insert(self.scratch.clone(), self.values.len());
            self.values.push(V::default());
            self.values.len() - 1
        })
    }
}

impl<V> Tally<V> {
    /// In order of key.
    pub fn sorted(&self) -> Vec<(Vec<&str>, &V)> {
        self.sorted_where(|_| true)
    }

    pub fn sorted_where(&self, is_wanted: impl Fn(&[&str]) -> bool) -> Vec<(Vec<&str>, &V)> {
        let mut names = Vec::new();
        let wanted = self.positions.iter().filter(|(key, _)| {
            names.clear();
            names.extend(key.split_terminator(SEPARATOR));
            is_wanted(&names)
        });
        let mut entries: Vec<(&String, &usize)> = wanted.collect();
        entries.sort_unstable();
        entries
            .into_iter()
            .map(|(key, position)| (key.split_terminator(SEPARATOR).collect(), &self.values[*position]))
            .collect()
    }

    pub fn into_sorted(self) -> impl Iterator<Item = (Vec<String>, V)> {
        let mut keys: Vec<(String, usize)> = self.positions.into_iter().collect();
        keys.sort_unstable();
        let mut values: Vec<Option<V>> = self.values.into_iter().map(Some).collect();
        keys.into_iter().filter_map(move |(key, position)| {
            Some((key.split_terminator(SEPARATOR).map(str::to_owned).collect(), values[position].take()?))
        })
    }

    pub fn get<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Option<&V> {
        let mut key = String::with_capacity(64);
        for name in names {
            key.push_str(name);
            key.push(SEPARATOR);
        }
        self.positions.get(&key).map(|position| &self.values[*position])
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    pub fn values_mut(&mut self) -> &mut [V] {
        &mut self.values
    }
}

impl<V: Summary + Default> Summary for Tally<V> {
    fn absorb(&mut self, mut other: Self) {
        for (key, position) in other.positions {
            let value = std::mem::take(&mut other.values[position]);
            let own = *self.positions.entry(key).or_insert(self.values.len());
            match self.values.get_mut(own) {
                Some(sum) => sum.absorb(value),
                None => self.values.push(value),
            }
        }
    }
}
