//! Keys of a scenario as its file writes them, for the logs of real runs.

use crate::Scenario;

fn plain(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

fn quoted(value: &Option<impl ToString>) -> Option<String> {
    plain(value).map(|text| format!("{text:?}"))
}

fn map(pairs: &[(String, String)]) -> Option<String> {
    let entries: Vec<String> = pairs.iter().map(|(key, value)| format!("{key:?}: {value:?}")).collect();
    (!entries.is_empty()).then(|| format!("{{{}}}", entries.join(", ")))
}

impl Scenario {
    /// Those of the blank-separated `keys` that are set, on one line.
    pub(crate) fn written(&self, keys: &str) -> String {
        let value = |key: &str| match key {
            "library" => quoted(&self.library),
            "collective" => quoted(&self.collective),
            "nodes" => quoted(&self.nodes),
            "ppn" => quoted(&self.ppn),
            "map_by" => quoted(&self.map_by),
            "rank_nodes" => quoted(&self.rank_nodes),
            "hosts" => quoted(&self.hosts),
            "gpu_bind" => quoted(&self.gpu_bind),
            "device_mask" => quoted(&self.device_mask),
            "plan" => quoted(&self.plan),
            "counts" => quoted(&self.counts),
            "cores_per_rank" => plain(&self.cores_per_rank),
            "device_count" => plain(&self.device_count),
            "calls" => plain(&self.calls),
            "root" => plain(&self.root),
            "in_place" => plain(&self.in_place),
            "non_commutative" => plain(&self.non_commutative),
            "env" => map(&self.env),
            "info" => map(&self.info),
            "skew" => self.skew.map(|skew| format!(r#"(step: "{}", period: "{}")"#, skew.step, skew.period)),
            _ => unreachable!("no log has the key `{key}`"),
        };
        Vec::from_iter(keys.split(' ').filter_map(|key| Some(format!("{key}: {}", value(key)?)))).join(", ")
    }
}
