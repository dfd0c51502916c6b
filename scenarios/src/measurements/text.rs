//! What launchers and shells add to a log.

use collsim_models::Buffers;

use super::Test;
use crate::fields::Named;

/// The lines without the rank labels of `srun -l` and `mpirun --tag-output`.
pub(super) fn untagged(text: &str) -> Vec<String> {
    text.lines().map(|line| without_tags(without_label(line)).trim().to_owned()).collect()
}

fn without_label(line: &str) -> &str {
    match line.trim_start().split_once(':') {
        Some((rank, rest)) if rank.parse::<u32>().is_ok() && rest.chars().next().is_none_or(|c| c == ' ') => {
            rest
        }
        _ => line,
    }
}

/// A tag such as `[1,0]<stdout>:` stands wherever a write began, so also within a row.
fn without_tags(line: &str) -> String {
    let mut pieces: Vec<&str> = line.split("]<stdout>:").collect();
    let last = pieces.pop().unwrap_or_default();
    pieces.iter().map(|piece| piece.rsplit_once('[').map_or(*piece, |(text, _)| text)).chain([last]).collect()
}

pub(super) fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// The word after `marker`.
pub(super) fn word_after<'l>(line: &'l str, marker: &str) -> Option<&'l str> {
    line.split_once(marker)?.1.split_whitespace().next()
}

/// A row of a table: the size that it starts with, and its cells.
pub(super) fn row(line: &str) -> Option<(u64, Vec<&str>)> {
    let cells = words(line);
    Some((cells.first()?.parse().ok()?, cells))
}

pub(super) fn number(cells: &[&str], column: usize) -> Option<f64> {
    cells.get(column)?.parse().ok()
}

/// Gives each test what the commands and NCCL's messages before it set. Variables last until they are
/// set again, and a launcher's flags until the next launch.
pub(super) fn add_settings(lines: &[String], tests: &mut [Test]) {
    let mut variables: Vec<(String, String)> = Vec::new();
    let (mut launch, mut read) = (Vec::new(), 0);
    for test in tests {
        for line in &lines[read..test.line] {
            let words = shell_words(line);
            for (name, value) in words.iter().filter_map(|word| assignment(word)).chain(reported(line)) {
                variables.retain(|(known, _)| *known != name);
                variables.push((name, value));
            }
            if let [unset, names @ ..] = &words[..]
                && unset == "unset"
            {
                variables.retain(|(known, _)| !names.contains(known));
            }
            if words.iter().any(|word| ["srun", "mpirun", "mpiexec"].iter().any(|name| word.ends_with(name)))
            {
                launch = words;
            }
        }
        read = test.line;
        let prefix = if test.stated.uses_nccl() { "NCCL_" } else { "OMPI_MCA_" };
        test.stated.env.extend(variables.iter().filter(|(name, _)| name.starts_with(prefix)).cloned());
        add_launch(&launch, test);
    }
}

/// Of a line that a prompt, a shell trace or its first word shows to be a command.
fn shell_words(line: &str) -> Vec<String> {
    let command = line.trim_start_matches(['+', '$', ' ']);
    let starts = ["export ", "unset ", "srun ", "mpirun ", "mpiexec ", "NCCL_", "OMPI_MCA_"];
    if command.len() < line.len() || starts.iter().any(|start| line.starts_with(start)) {
        shlex::split(command).unwrap_or_default()
    } else {
        Vec::new()
    }
}

/// These concern the log or the harness, or name files of the cluster.
const WITHOUT_EFFECT: [&str; 6] =
    ["NCCL_DEBUG", "NCCL_TESTS_", "NCCL_SOCKET_", "NCCL_TOPO_", "NCCL_HOME", "NCCL_VERSION"];

fn setting(name: &str, value: &str) -> Option<(String, String)> {
    let counts = name.starts_with("NCCL_") || name.starts_with("OMPI_MCA_");
    (counts && !WITHOUT_EFFECT.iter().any(|start| name.starts_with(start)))
        .then(|| (name.into(), value.into()))
}

pub(super) fn assignment(word: &str) -> Option<(String, String)> {
    word.split_once('=').and_then(|(name, value)| setting(name, value))
}

/// `NCCL INFO NCCL_BUFFSIZE set by environment to 8388608.`
fn reported(line: &str) -> Option<(String, String)> {
    let (before, value) = line.split_once(" set by environment to ")?;
    setting(before.rsplit(' ').next()?, value.trim_end_matches('.'))
}

fn add_launch(words: &[String], test: &mut Test) {
    let value = |flags: &[&str]| {
        words.iter().enumerate().find_map(|(position, word)| {
            let rest = flags.iter().find_map(|flag| word.strip_prefix(flag))?;
            let value = if rest.is_empty() { words.get(position + 1)? } else { rest.trim_start_matches('=') };
            value.parse::<u32>().ok()
        })
    };
    // `-N` counts nodes for srun, and ranks on each for mpirun.
    let (nodes, ppn) = match words.iter().any(|word| word.ends_with("srun")) {
        true => (value(&["--nodes", "-N"]), value(&["--ntasks-per-node"])),
        false => (None, value(&["--npernode", "-npernode", "--ppn", "-ppn", "-N"])),
    };
    let stated = &mut test.stated;
    if stated.uses_nccl() {
        // One process may drive several GPUs, so the launcher's counts are not NCCL's.
        return;
    }
    (stated.nodes, stated.ppn) = (nodes.and_then(super::one), ppn.and_then(super::one));
    test.ranks = test.ranks.or_else(|| value(&["--ntasks", "-np", "-n"]));
    for flag in words.windows(3).filter(|flag| flag[0] == "--mca" || flag[0] == "-mca") {
        stated.mca.push((flag[1].clone(), flag[2].clone()));
    }
    if let Some(flag) = words.windows(2).find(|flag| flag[0] == "--map-by") {
        stated.map_by = flag[1].parse().ok();
    }
    if words.ends_with(&["H".into(), "H".into()]) {
        stated.buffers = Some(Named(Buffers::Host));
    }
}
