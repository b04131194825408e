//! The clock that a command runs by.

use super::Timestamp;

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    Fixed(Timestamp),
}

impl Clock {
    pub fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp(chrono::Utc::now().timestamp()),
            Self::Fixed(instant) => instant,
        }
    }
}
