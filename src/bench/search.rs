//! Looks for the highest rate at which latency stays within a bound.

use std::time::Duration;

use super::outcome::Outcome;

/// Each halves the uncertainty, which ends at 1/64 of the rate at saturation.
const STEPS: usize = 6;
/// A run below this share of its rate has not kept up.
const KEPT_UP_SHARE: f64 = 0.98;

/// `is_good` makes a run at a rate of at most `ceiling`. `None` if no run was good.
pub fn highest_rate<E>(
    ceiling: usize,
    mut is_good: impl FnMut(usize) -> Result<bool, E>,
) -> Result<Option<usize>, E> {
    let (mut good, mut bad) = (0_usize, ceiling + 1);
    for _ in 0..STEPS {
        match good.midpoint(bad) {
            rate if rate == good => break,
            rate if is_good(rate)? => good = rate,
            rate => bad = rate,
        }
    }
    Ok((good > 0).then_some(good))
}

pub fn produced_per_second(run: &Outcome) -> f64 {
    run.figures()
        .produced
        .map_or(0.0, |flow| flow.records_per_second.mean)
}

/// Judges by the windows' median p99: from end to end if there were readers, and else of Produce.
pub fn keeps(run: &Outcome, rate: usize, p99: Duration) -> bool {
    let figures = run.figures();
    let latency = figures.end_to_end_latency.or(figures.produce_latency);
    produced_per_second(run) >= KEPT_UP_SHARE * rate as f64
        && latency.is_some_and(|latency| latency.window_median.p99_ms <= p99.as_secs_f64() * 1e3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_closes_in_from_below() {
        let found =
            |ceiling, limit| highest_rate(ceiling, |rate| Ok::<_, ()>(rate <= limit)).unwrap();
        assert_eq!(
            [found(6400, 1234), found(6400, 9999), found(6400, 50)],
            [Some(1200), Some(6300), None]
        );
        assert_eq!([found(3, 9), found(0, 9)], [Some(3), None]);
    }
}
