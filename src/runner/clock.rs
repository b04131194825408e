//! A run's own clock, so that its length is true even if the machine's clock is set while it runs.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use crate::model::Timestamp;

pub(super) struct RunClock {
    began: Instant,
    began_at: DateTime<Utc>,
}

impl RunClock {
    pub fn start() -> Self {
        Self { began: Instant::now(), began_at: Utc::now() }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn now(&self) -> Timestamp {
        Timestamp((self.began_at + self.elapsed()).timestamp())
    }
}
