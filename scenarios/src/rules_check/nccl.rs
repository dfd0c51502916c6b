//! Checks `nccl.conf`, scripts of NCCL's variables, and the CSV of a tuner plugin.

use std::path::Path;

use collsim_models::diagnostic::read_bytes;
use collsim_models::{Diagnostic, Result};
use collsim_sim::libraries;
use collsim_sim::rules::Kind;
use collsim_sim::rules::nccl::{Version, tuner};

use super::{Checked, not_read_by, script_settings};

pub(super) fn check(
    path: &Path,
    kind: Kind,
    (version, warning): (Version, Option<Diagnostic>),
) -> Result<Checked> {
    let (library, bytes) = (format!("nccl-{version}"), read_bytes(path)?);
    let (kept, found) = match kind {
        Kind::NcclTuner => tuner_rules(&bytes, version),
        Kind::NcclConf | Kind::NcclScript | Kind::Script => {
            let found = libraries::load(&library, &script_settings(path))
                .map_or_else(|fatal| vec![fatal], |loaded| loaded.diagnostics);
            (true, found)
        }
        _ => return Err(not_read_by("NCCL", path, kind)),
    };
    let found = found.into_iter().map(|found| found.in_file(path)).chain(warning).collect();
    Ok(Checked::new(path, kind, library, kept, found))
}

fn tuner_rules(bytes: &[u8], version: Version) -> (bool, Vec<Diagnostic>) {
    if !version.since(19, 0) {
        return (
            false,
            vec![Diagnostic::error(format!("NCCL {version} has no tuner plugins; they came with 2.19"))],
        );
    }
    let mut reading = tuner::read(bytes);
    let trap = match version.since(30, 3) {
        true => Diagnostic::note("NCCL's example plugin runs every call that matches no rule on one channel"),
        false => Diagnostic::warning(format!(
            "the example plugin of NCCL {version} is missing, or crashes when a rule matches"
        )),
    };
    reading.diagnostics.push(trap.help("use a plugin without that fault"));
    (reading.rules.is_some(), reading.diagnostics)
}

#[cfg(test)]
mod tests {
    use super::super::{Outcome, check, default_library, kind_of};
    use super::*;

    fn checked(name: &str, text: &str) -> (Kind, Outcome) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        let kind = kind_of(&path, None).unwrap();
        (kind, check(&path, kind, default_library(kind)).unwrap().outcome)
    }

    #[test]
    fn each_kind_is_told_apart_and_judged_as_nccl_would() {
        use Outcome::{Accepted, Faulty};
        assert_eq!(checked("a.conf", "NCCL_ALGO=Ring\n"), (Kind::NcclConf, Accepted));
        assert_eq!(checked("a.conf", "export NCCL_ALGO=Ring\n"), (Kind::NcclConf, Faulty));
        assert_eq!(checked("a.sh", "export NCCL_ALGO=\"Ring\"\n"), (Kind::NcclScript, Accepted));
        assert_eq!(checked("a.sh", "export NCCL_ALGO=Rung\n"), (Kind::NcclScript, Faulty));
        assert_eq!(checked("a.conf", "allreduce,0,99,tree,ll,0,-1,-1\n"), (Kind::NcclTuner, Accepted));
        assert_eq!(checked("a.csv", "allreduce;0;99;tree;ll;0;-1;-1\n"), (Kind::NcclTuner, Faulty));
    }
}
