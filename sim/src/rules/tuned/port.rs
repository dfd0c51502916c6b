//! Carries tuned rules from one release to another.

use collsim_models::Diagnostic;

use super::{Rule, Traits, TunedRules, algorithm_name};
use crate::rules::Release;

impl TunedRules {
    /// Changes rules that `from` reads so that they do the same under `to`, and names those that cannot.
    pub fn port(&mut self, from: Release, to: Release) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        for rules in &mut self.collectives {
            let Some(collective) = rules.id.collective() else { continue };
            for Rule { choice, line, .. } in rules.blocks.iter_mut().flat_map(|block| &mut block.rules) {
                let is_radix = |release| Traits::of(collective, choice.algorithm, release).fanout_is_radix;
                let remains = algorithm_name(collective, choice.algorithm, to).is_some();
                match (is_radix(from), is_radix(to)) {
                    (false, true) => choice.fanout = 2,
                    (true, false) if remains && choice.fanout != 2 => {
                        let message =
                            format!("the radix {} is lost: in Open MPI {to} it is always 2", choice.fanout);
                        found.push(Diagnostic::warning(message).at_line(*line));
                    }
                    _ => {}
                }
            }
        }
        found
    }
}
