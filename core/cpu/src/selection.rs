//! Partial sorting.

use std::cmp::Ordering;

/// Leaves the `count` least items, in order.
///
/// An item that is past the `count`-th least so far costs one comparison, and the others are selected among in batches.
pub fn sort_least<T>(items: &mut Vec<T>, count: usize, compare: impl Fn(&T, &T) -> Ordering) {
    let batch = count.saturating_mul(2).max(64);
    let mut kept = 0;
    let mut has_bound = false;
    for at in 0..items.len() {
        if has_bound && compare(&items[at], &items[count]).is_ge() {
            continue;
        }
        items.swap(kept, at);
        kept += 1;
        if kept == batch {
            items[..kept].select_nth_unstable_by(count, &compare);
            kept = count + 1;
            has_bound = true;
        }
    }
    items.truncate(kept);
    items.sort_unstable_by(compare);
    items.truncate(count);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_whole_sort() {
        for (len, count) in [(0, 0), (5, 0), (5, 5), (1000, 1), (1000, 40), (1000, 499), (1000, 1000)] {
            let scrambled = (0..len).map(|at| at * 7919 % 613);
            for mut items in [scrambled.collect::<Vec<usize>>(), (0..len).rev().collect()] {
                let mut expected = items.clone();
                expected.sort_unstable();
                sort_least(&mut items, count, Ord::cmp);
                assert_eq!(items, expected[..count]);
            }
        }
    }
}
