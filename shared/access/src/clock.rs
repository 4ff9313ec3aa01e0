//! The wall clock, as a value that a test can replace.

use jiff::Timestamp;

/// The wall clock, which a test can replace. Unlike a timer, it also runs while Lambda has the
/// process frozen.
#[derive(Clone, Copy, Debug)]
pub struct Clock(pub fn() -> Timestamp);

impl Clock {
    pub const SYSTEM: Self = Self(Timestamp::now);

    pub fn now(self) -> Timestamp {
        self.0()
    }
}
