//! How large a simulation may be.

use collsim_models::{Diagnostic, Result};
use collsim_sim::engine;

use crate::{Case, Effort};

/// Limits of one simulation. Each of these takes about 6 GB.
pub(crate) const MAX_OPEN_MESSAGES: f64 = 4e7;
pub(crate) const MAX_STRANDS: f64 = 1e7;
/// And this an hour or more.
pub(crate) const MAX_SIMULATED_MESSAGES: f64 = 2e10;
const MAX_LISTED_MESSAGES: f64 = 2e7;

/// What three sampled runs cost, in runs with the fewest steps.
const SAMPLED_RUNS: f64 = 5.0;

impl Case<'_> {
    pub(crate) fn check_listing(&self) -> Result<()> {
        self.within(self.load(true)?.messages, "messages to list", MAX_LISTED_MESSAGES)
    }

    /// Refuses at once a simulation that could not finish.
    pub fn check_size(&self, effort: &Effort) -> Result<()> {
        let (load, calls) = (
            self.load(effort.exact || !self.cluster.steps_repeat())?,
            f64::from(self.call_counts(effort)[0].0) * f64::from(self.repeats()?),
        );
        self.within(load.open_messages, "messages in flight", MAX_OPEN_MESSAGES)?;
        self.within(load.strands, "ranks and thread blocks at work", MAX_STRANDS)?;
        let sampled =
            if self.cluster.steps_repeat() { SAMPLED_RUNS * load.sampled_messages } else { f64::INFINITY };
        let with_shortcuts = load.messages.min(sampled);
        if effort.exact && with_shortcuts <= MAX_SIMULATED_MESSAGES {
            let fits = self.within(calls * load.messages, "messages to simulate", MAX_SIMULATED_MESSAGES);
            return fits.map_err(|error| error.help("leave out --exact"));
        }
        self.within(calls * with_shortcuts, "messages to simulate", MAX_SIMULATED_MESSAGES)
    }

    /// Zero for a job too small to matter.
    fn load(&self, every_message: bool) -> Result<engine::Load> {
        let (ranks, bytes) = (f64::from(self.cluster.ranks()), self.call.working_set().0 as f64);
        if ranks <= 2048.0 && (!every_message || ranks * bytes <= MAX_LISTED_MESSAGES) {
            return Ok(engine::Load::default());
        }
        Ok(engine::estimate(&*self.setup.library.open(&self.cluster)?, &self.call))
    }

    fn within(&self, amount: f64, of: &str, limit: f64) -> Result<()> {
        let (operation, size, ranks) = (self.call.spec().operation, self.size, self.cluster.ranks());
        within(format_args!("{operation} of {size} on {ranks} ranks"), amount, of, limit)
    }
}

pub(crate) fn within(subject: std::fmt::Arguments, amount: f64, of: &str, limit: f64) -> Result<()> {
    if amount <= limit {
        return Ok(());
    }
    Err(Diagnostic::error(format!("{subject} has about {amount:.1e} {of}; the limit is {limit:.0e}")))
}
