//! When to try again, and when to give up.

use std::time::{Duration, Instant};

use super::error::{ClientError, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The retries of one operation. Progress starts a new one.
pub struct Backoff {
    started: Instant,
    timeout: Duration,
    pause: Duration,
}

impl Backoff {
    pub fn new(now: Instant, timeout: Duration) -> Self {
        Self {
            started: now,
            timeout,
            pause: FIRST_PAUSE,
        }
    }

    /// How long to pause before the next attempt, or the error to end with.
    pub fn after(&mut self, error: ClientError, now: Instant) -> Result<Duration> {
        if !error.is_retriable() {
            return Err(error);
        }
        let left = self.timeout.saturating_sub(now - self.started);
        if left.is_zero() {
            return Err(ClientError::GaveUp {
                timeout: self.timeout,
                last: error.into(),
            });
        }
        let pause = self.pause.min(left);
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(pause)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::ResponseError;

    use super::*;

    #[test]
    fn pauses_grow_until_the_deadline_and_only_for_passing_errors() {
        let mut now = Instant::now();
        let mut backoff = Backoff::new(now, Duration::from_millis(1200));
        assert!(
            backoff
                .after(ResponseError::InvalidRecord.into(), now)
                .is_err()
        );
        let mut pauses = Vec::new();
        while let Ok(pause) = backoff.after(ResponseError::NotLeaderOrFollower.into(), now) {
            pauses.push(pause.as_millis());
            now += pause;
        }
        assert_eq!(pauses, [10, 20, 40, 80, 160, 320, 500, 70]);
    }
}
