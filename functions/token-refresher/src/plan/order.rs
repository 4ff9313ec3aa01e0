//! Which clusters go first, in a run that may not have time for all.

use jiff::Timestamp;
use steward_core::config::RENEWAL_MARGIN;

/// The golden ratio's fraction. Steps of this size round a circle spread out evenly, however few.
const STEP: f64 = 0.618_033_988_749_895;

/// The time by which a cluster needs its turn, from the expiries last seen at its destinations.
///
/// One of which nothing is known may have just fallen due. A token that an earlier run could not
/// keep from lapsing counts for nothing: a dead destination would be first on every run.
pub fn need(expiries: &[Timestamp], now: Timestamp) -> Timestamp {
    if expiries.is_empty() {
        return now + RENEWAL_MARGIN;
    }
    let live = expiries.iter().filter(|expires| now < **expires);
    live.min().copied().unwrap_or(Timestamp::MAX)
}

/// Starts the list at another point each minute. This needs no memory, so even if every run is a
/// new process, nothing is last on every run.
pub fn rotate<T>(items: &mut [T], now: Timestamp) {
    let minute = now.as_second() / 60;
    let share = (minute as f64 * STEP).fract();
    items.rotate_left((share * items.len() as f64) as usize);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::scene::MINUTE;

    fn at(minute: i32) -> Timestamp {
        Timestamp::UNIX_EPOCH + MINUTE * minute
    }

    #[test]
    fn the_nearest_expiry_is_first_and_a_lapsed_token_is_last() {
        let in_order: [&[Timestamp]; 5] = [
            &[at(30), at(11)],
            &[at(0), at(14)],
            &[],
            &[at(16)],
            &[at(9)],
        ];
        let needs = in_order.map(|expiries| need(expiries, at(10)));
        assert!(needs.is_sorted_by(|one, next| one < next), "{needs:?}");
    }

    #[test]
    fn runs_that_each_reach_two_fifths_of_a_list_reach_all_of_it_in_any_three_minutes() {
        let reached = |minute| {
            let mut items: Vec<_> = (0..1000).collect();
            rotate(&mut items, at(minute));
            items.into_iter().take(400)
        };
        for start in 30_000_000..30_000_100 {
            let all: std::collections::HashSet<_> = (start..start + 3).flat_map(reached).collect();
            assert_eq!(all.len(), 1000);
        }
    }
}
