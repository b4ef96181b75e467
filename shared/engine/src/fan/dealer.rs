//! Which lane each object of one announcement goes to.
//!
//! A lane with work starts a producer and commits, however little it has. So an announcement takes
//! another lane only once those that it has are busy enough, and keeps them level.

use crate::stored;

/// An object's claim and its read take about as long as this many bytes.
const OBJECT_WEIGHT: u64 = 128 << 10;
/// One process works on two lanes at once, so a second pays this much sooner than a third.
const SECOND_LANE_SOONER: u64 = 16;

pub struct Dealer {
    lanes: i32,
    lane_share: u64,
    /// Each lane that has been taken, and the bytes that it has got.
    loads: Vec<(i32, u64)>,
}

impl Dealer {
    pub fn new(lanes: i32, lane_share: u64) -> Dealer {
        Dealer { lanes, lane_share, loads: Vec::new() }
    }

    /// The first object's name decides where an announcement begins, so that many spread evenly.
    pub fn deal(&mut self, name: &str, size: u64) -> i32 {
        let weight = size.saturating_add(OBJECT_WEIGHT);
        let taken = self.loads.len();
        let busy = if taken == 1 { self.lane_share / SECOND_LANE_SOONER } else { self.lane_share };
        if let Some((lane, load)) = self.loads.iter_mut().min_by_key(|(_, load)| *load)
            && (*load < busy || taken == self.lanes as usize)
        {
            *load = load.saturating_add(weight);
            return *lane;
        }
        let lane =
            self.loads.last().map_or_else(|| spread(name, self.lanes), |(last, _)| (last + 1) % self.lanes);
        self.loads.push((lane, weight));
        lane
    }

    pub fn start_over(&mut self) {
        self.loads.clear();
    }
}

/// One of `count` places, always the same for the same name.
pub fn spread(name: &str, count: i32) -> i32 {
    let [a, b, c, d, ..] = stored::digest(&[name]);
    (u32::from_be_bytes([a, b, c, d]) % count as u32) as i32
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::fan::Target;

    /// How many objects each lane gets, the most first.
    fn dealt(count: usize, size: u64) -> Vec<usize> {
        let Target { lanes, lane_share, .. } = Target::new("orders");
        let (mut dealer, mut counts) = (Dealer::new(lanes, lane_share), BTreeMap::new());
        (0..count).for_each(|number| *counts.entry(dealer.deal(&number.to_string(), size)).or_default() += 1);
        assert!(counts.keys().all(|lane| (0..lanes).contains(lane)));
        let mut counts: Vec<usize> = counts.into_values().collect();
        counts.sort_by(|a, b| b.cmp(a));
        counts
    }

    #[test]
    fn more_work_takes_more_lanes() {
        assert_eq!(dealt(10, 1000), [10]);
        assert_eq!(dealt(6, 10 << 20), [3, 3]);
        assert_eq!(dealt(4, 1 << 30), [1; 4]);
        assert_eq!(dealt(10_000, 1000), [2500; 4]);
        assert_eq!(dealt(8, u64::MAX).len(), 4);
    }

    #[test]
    fn small_announcements_spread_over_all_lanes() {
        let (mut dealer, mut counts) = (Dealer::new(4, 64 << 20), [0; 4]);
        for number in 0..1000 {
            counts[dealer.deal(&format!("in/{number}.log"), 1000) as usize] += 1;
            dealer.start_over();
        }
        assert!(counts.iter().all(|count| (200..300).contains(count)), "{counts:?}");
    }
}
