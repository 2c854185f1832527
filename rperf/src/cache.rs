//! A map of bounded size, for what can be worked out again.

use std::hash::Hash;
use std::num::NonZero;
use std::ops::{Deref, DerefMut};

use lru::LruCache;
use rustc_hash::FxBuildHasher;

/// Once it holds `CAPACITY` entries, each new one replaces the least recently used.
pub struct Cache<K, V, const CAPACITY: usize>(LruCache<K, V, FxBuildHasher>);

impl<K: Hash + Eq, V, const CAPACITY: usize> Default for Cache<K, V, CAPACITY> {
    fn default() -> Self {
        // Made with its capacity, it would allocate for all of that at once.
        let mut cache = LruCache::unbounded_with_hasher(FxBuildHasher);
        cache.resize(const { NonZero::new(CAPACITY).expect("a cache has room") });
        Self(cache)
    }
}

impl<K, V, const CAPACITY: usize> Deref for Cache<K, V, CAPACITY> {
    type Target = LruCache<K, V, FxBuildHasher>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K, V, const CAPACITY: usize> DerefMut for Cache<K, V, CAPACITY> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
