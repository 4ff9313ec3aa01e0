//! EC2 instances: their IDs and states.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// `i-` and 8 or 17 hex digits. Nothing else reaches EC2, whose filters read `*` and `?` as
/// wildcards.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct InstanceId(String);

impl InstanceId {
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("i-")?;
        let is_hex = digits
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        (is_hex && matches!(digits.len(), 8 | 17)).then(|| Self(text.to_owned()))
    }
}

impl TryFrom<String> for InstanceId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
            .ok_or_else(|| format!("{text:.40?} is not an instance ID like i-0123456789abcdef0"))
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An instance's state. It prints as EC2 spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Pending,
    Running,
    /// Stopping or hibernating. The machine may still run pods.
    Stopping,
    Stopped,
    /// The machine may still run pods.
    ShuttingDown,
    Terminated,
}

impl State {
    /// Whether the machine is on, or about to be.
    pub fn is_alive(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An instance as EC2 describes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instance {
    pub state: State,
    /// The latest start, not the first.
    pub launched: Timestamp,
    /// If true, a stopped instance may resume with its processes as they were.
    pub can_hibernate: bool,
}
