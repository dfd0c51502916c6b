//! What makes one run on a machine differ from the next.

use serde::{Deserialize, Serialize};

use crate::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Noise {
    /// Each message is delayed by a uniformly random time up to this.
    pub latency_jitter: Time,
}
