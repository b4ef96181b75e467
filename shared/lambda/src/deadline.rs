//! From Lambda's deadline to the moment at which a job winds down.

use millrace_engine::Deadline;

/// Earlier than this is no date: `cargo lambda watch` hands out its timeout in place of a deadline.
const YEAR_2000: i64 = 946_684_800_000;
const MAX_RESERVE: i64 = 60_000;

pub fn from_lambda(deadline: u64, now: i64) -> Deadline {
    let given = deadline.min(i64::MAX as u64) as i64;
    let end = if given < YEAR_2000 { now + given } else { given };
    Deadline { wind_down: end - ((end - now).max(0) / 3).min(MAX_RESERVE), end }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000_000;

    #[test]
    fn a_third_is_kept_for_committing_up_to_a_minute() {
        assert_eq!(
            from_lambda(NOW as u64 + 9_000, NOW),
            Deadline { wind_down: NOW + 6_000, end: NOW + 9_000 }
        );
        assert_eq!(from_lambda(NOW as u64 + 840_000, NOW).wind_down, NOW + 780_000);
    }

    #[test]
    fn a_deadline_in_1970_is_a_timeout() {
        assert_eq!(from_lambda(600_000, NOW).end, NOW + 600_000);
    }
}
