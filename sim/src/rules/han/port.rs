//! Carries HAN rules from one release to another.

use collsim_models::Diagnostic;

use super::{Algorithm, Component, HanRules, Level, LevelRules};
use crate::Collective;
use crate::rules::Release;

impl HanRules {
    /// Changes rules that `from` reads so that they do the same under `to`, and names those that cannot.
    pub fn port(&mut self, from: Release, to: Release) -> Vec<Diagnostic> {
        let (old, new) = (from.dialect(), to.dialect());
        let mut found = Vec::new();
        for rules in &mut self.collectives {
            let collective = rules.id.collective();
            for LevelRules { level, line, blocks } in &mut rules.levels {
                let global = *level == Level::Global;
                if !global && old.han_sub_levels != new.han_sub_levels {
                    let (with, without) = if new.han_sub_levels { (to, from) } else { (from, to) };
                    let message =
                        format!("{level} rules can take effect in Open MPI {with}, but not in {without}");
                    found.push(Diagnostic::warning(message).at_line(*line));
                }
                for rule in blocks.iter_mut().flat_map(|block| &mut block.rules) {
                    let default_gather =
                        (collective, rule.component) == (Some(Collective::Gather), Component::Han);
                    if !old.han_algorithms {
                        // Gather's default changed from `intra` to `simple` when algorithms were introduced.
                        rule.algorithm =
                            if default_gather && global { Algorithm::Intra } else { Algorithm::Default };
                    }
                    let crashes =
                        global && collective == Some(Collective::Allreduce) && !new.han_delegates_allreduce;
                    if crashes && matches!(rule.component, Component::Tuned | Component::Basic) {
                        let message = format!(
                            "`{}` would crash Open MPI {to} here; `libnbc` is written, which makes HAN fall back on tuned",
                            rule.component
                        );
                        found.push(Diagnostic::warning(message).at_line(rule.line));
                        rule.component = Component::Libnbc;
                    }
                }
            }
        }
        found
    }
}
