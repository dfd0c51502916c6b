//! The variants of a scenario: those of its file, of its axes, and its baseline.

use collsim_models::{Diagnostic, Result};

use crate::Scenario;
use crate::fields::List;

/// Of the values of one scenario's axes.
const MAX_COMBINATIONS: usize = 1000;

impl Scenario {
    /// Each variant in full, with `flags` on top. A scenario without variants is its own, unnamed one.
    pub(crate) fn resolve(&self, flags: &Scenario) -> Vec<Scenario> {
        let common = Scenario { name: None, variants: Vec::new(), ..self.clone() };
        match &self.variants[..] {
            [] => vec![common.under(flags)],
            variants => variants.iter().map(|variant| common.under(variant).under(flags)).collect(),
        }
    }

    /// Each variant with `flags` on top, at every combination of the machine's values. Baselines come first,
    /// as reports compare with the first variant. Never empty.
    pub fn sweep(&self, flags: &Scenario) -> Result<Vec<Scenario>> {
        let variants = self.resolve(flags);
        let mut all = baselines(&variants);
        let has_baseline = !all.is_empty();
        for variant in variants {
            all.extend(variant.along_axes()?);
        }
        for variant in all.iter_mut().filter(|_| has_baseline) {
            variant.name.get_or_insert("what if".into());
        }
        Ok(all)
    }

    /// Those of `variants` that have one of the `names`; without names, all.
    pub fn named(variants: &[Scenario], names: &[String]) -> Result<Vec<Scenario>> {
        let known: Vec<&str> = variants.iter().filter_map(|variant| variant.name.as_deref()).collect();
        if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
            let error = Diagnostic::unknown("variant", unknown, &known);
            return Err(if known.is_empty() { error.help("the scenario has no variants") } else { error });
        }
        let is_named = |variant: &&Scenario| variant.name.as_ref().is_some_and(|name| names.contains(name));
        Ok(variants.iter().filter(|variant| names.is_empty() || is_named(variant)).cloned().collect())
    }

    /// The one configuration that a search starts from.
    pub fn only(variants: Vec<Scenario>) -> Result<Scenario> {
        <[_; 1]>::try_from(variants).map(|[only]| only).map_err(|_| {
            Diagnostic::error("tuning starts from one configuration, and the scenario has variants")
                .help("choose one with --variant NAME, and give --set one value")
        })
    }

    /// One scenario for each combination of the values that `set` lists, named after them.
    fn along_axes(self) -> Result<Vec<Scenario>> {
        let mut all = vec![Scenario { set: Vec::new(), ..self.clone() }];
        for (position, (key, values)) in self.set.iter().enumerate() {
            if self.set[position + 1..].iter().any(|(later, _)| later == key) {
                continue;
            }
            let fault = |problem: &str| self.blame(Diagnostic::error(format!("`{key}` {problem}")), key, "");
            let List::<String>(values) = values.parse().map_err(|_| fault("has no value"))?;
            if all.len() * values.len() > MAX_COMBINATIONS {
                return Err(fault(&format!("makes more than {MAX_COMBINATIONS} combinations")));
            }
            if (1..values.len()).any(|next| values[..next].contains(&values[next])) {
                return Err(fault("lists a value twice"));
            }
            let with = |scenario: &Scenario, value: &String| {
                let mut scenario = scenario.clone();
                scenario.set.push((key.clone(), value.clone()));
                if values.len() > 1 {
                    let label = format!("{}={value}", key.split('+').next().unwrap_or(key).trim());
                    scenario.name =
                        Some(scenario.name.map_or(label.clone(), |name| format!("{name}, {label}")));
                }
                scenario
            };
            all = all.iter().flat_map(|scenario| values.iter().map(|value| with(scenario, value))).collect();
        }
        Ok(all)
    }
}

/// The variants that ask for it on the machine as it is, unless the sweep has that already.
fn baselines(variants: &[Scenario]) -> Vec<Scenario> {
    let plain = |variant: &Scenario| Scenario { name: None, baseline: None, ..variant.without_conditions() };
    let mut known = Vec::from_iter(variants.iter().filter(|variant| !variant.is_hypothetical()).map(plain));
    let mut added = Vec::new();
    for variant in variants.iter().filter(|variant| variant.baseline == Some(true)) {
        if !known.contains(&plain(variant)) {
            known.push(plain(variant));
            let name = variant.name.as_ref().map_or("baseline".into(), |name| format!("baseline of {name}"));
            added.push(Scenario { name: Some(name), ..plain(variant) });
        }
    }
    added
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_beat_variants_which_beat_the_scenario() {
        let file = r#"(nodes: 2, ppn: 4, root: 1, mca: {"a": 1}, variants: [(name: "x", ppn: 8, root: 2, mca: {"a": 2})])"#;
        let flags = Scenario { root: Some(3), ..Scenario::default() };
        let expected = r#"(name: "x", nodes: 2, ppn: 8, root: 3, mca: {"a": 1, "a": 2})"#;
        assert_eq!(
            Scenario::from_ron(file).unwrap().resolve(&flags),
            [Scenario::from_ron(expected).unwrap()]
        );
    }

    #[test]
    fn a_baseline_is_added_once_for_each_configuration_that_lacks_one() {
        let names = |keys: &str| {
            let scenario = Scenario::from_ron(&format!("(baseline: true, {keys})")).unwrap();
            let variants = scenario.sweep(&Scenario::default()).unwrap();
            Vec::from_iter(variants.into_iter().map(|variant| variant.name.unwrap())).join("; ")
        };
        assert_eq!(names(r#"slow: "rank:0=50%""#), "baseline; what if");
        assert_eq!(names(r#"set: {"x": [1, 2]}"#), "baseline; x=1; x=2");
        let faults = r#"(name: "a", failed: "nic:0"), (name: "b", late: "1us")"#;
        assert_eq!(names(&format!("variants: [{faults}]")), "baseline of a; a; b");
        assert_eq!(names(&format!(r#"variants: [(name: "well"), {faults}]"#)), "well; a; b");
    }
}
