//! The components of a release, their priorities, and the lists that include or exclude them.

use std::ops::Range;

use collsim_models::{Diagnostic, Result};

use super::parameters::{Parameters, Setting};
use super::stack::Component;
use super::{accelerator, adapt, alone, basic, han, libnbc, ml, sm, sync, tuned};

struct Known {
    name: &'static str,
    /// The major releases in which it has this default priority.
    releases: Range<u32>,
    priority: i64,
    register: fn(&mut Parameters) -> Box<dyn Component>,
}

const fn known(
    name: &'static str,
    releases: Range<u32>,
    priority: i64,
    register: fn(&mut Parameters) -> Box<dyn Component>,
) -> Known {
    Known { name, releases, priority, register }
}

const ALWAYS: Range<u32> = 0..u32::MAX;

/// In the order that breaks ties: of two equal priorities, the later ends up higher.
const COMPONENTS: &[Known] = &[
    known("adapt", 4..u32::MAX, 0, adapt::register),
    known("basic", ALWAYS, 10, basic::register),
    known("han", 4..5, 0, han::register),
    known("han", 5..u32::MAX, 35, han::register),
    known("libnbc", ALWAYS, 10, libnbc::register),
    known("ml", 1..2, 0, ml::register),
    known("self", ALWAYS, 75, alone::register),
    known("sync", ALWAYS, 50, sync::register),
    known("tuned", ALWAYS, 30, tuned::register),
    known("cuda", 0..6, 78, accelerator::register),
    known("accelerator", 6..u32::MAX, 78, accelerator::register),
    known("sm", 0..6, 0, sm::register),
];

/// Real components that never serve an application's intra-communicator.
const IRRELEVANT: [&str; 4] = ["demo", "ftagree", "inter", "monitoring"];
/// Real components that can, and that are taken to decline.
const UNMODELLED: [&str; 8] = ["acoll", "fca", "hcoll", "hierarch", "ml", "portals4", "ucc", "xhc"];

pub fn is_unmodelled(component: &str) -> bool {
    IRRELEVANT.contains(&component) || UNMODELLED.contains(&component)
}

pub struct Entry {
    pub name: &'static str,
    pub priority: Setting<i64>,
    pub component: Box<dyn Component>,
}

impl Entry {
    fn rank(&self) -> i64 {
        self.priority.value.min(100)
    }
}

/// The components that may serve a communicator.
pub struct Roster {
    /// From the lowest priority to the highest.
    pub entries: Vec<Entry>,
    /// The `ompi_comm_coll_preference` of the communicator that the application uses.
    pub preference: String,
}

const PREFERENCE_KEY: &str = "ompi_comm_coll_preference";

impl Roster {
    pub fn register(parameters: &mut Parameters, info: &[(String, String)]) -> Result<Roster> {
        let major = parameters.release.major;
        let built: Vec<_> = COMPONENTS.iter().filter(|known| known.releases.contains(&major)).collect();
        let names: Vec<_> = built.iter().map(|known| known.name).collect();
        let admits = read_list(parameters, &names)?;
        parameters.harmless("coll_base_", &["verbose"]);
        let mut entries = Vec::new();
        for &Known { name, priority, register, .. } in built {
            let priority = parameters.integer(format!("coll_{name}_priority"), priority);
            let component = register(parameters);
            let absence = match priority.value {
                _ if !admits(name) => format!("the `coll` parameter leaves {name} out"),
                ..0 => format!("{priority} switches {name} off"),
                _ => {
                    entries.push(Entry { name, priority, component });
                    continue;
                }
            };
            if matches!(name, "basic" | "libnbc") {
                let error = Diagnostic::error(format!("Open MPI cannot start: {absence}"));
                return Err(error.help("some collectives exist only in basic, and some only in libnbc"));
            }
            parameters.dismiss_all(&format!("coll_{name}_"), &absence);
        }
        entries.sort_by_key(Entry::rank);
        let roster = Roster { entries, preference: read_info(parameters, info, &names) };
        roster.check_priorities(parameters);
        Ok(roster)
    }

    fn check_priorities(&self, parameters: &mut Parameters) {
        let rivals = ["adapt", "basic", "han", "sm", "tuned"];
        let rivals: Vec<_> = self.entries.iter().filter(|entry| rivals.contains(&entry.name)).collect();
        for pair in rivals.windows(2).filter(|pair| pair[0].rank() == pair[1].rank() && pair[0].rank() > 0) {
            let (lower, higher) = (pair[0].name, pair[1].name);
            let tie =
                format!("{lower} and {higher} have the same priority, so their order depends on the build");
            parameters.report(
                Diagnostic::warning(tie).help(format!("collsim puts {higher} on top; raise one of them")),
            );
        }
        for (position, entry) in rivals.iter().enumerate() {
            let covers = |above: &&&Entry| matches!(above.name, "basic" | "tuned");
            if let Some(above) = rivals[position + 1..].iter().rfind(covers)
                && !matches!(entry.name, "basic" | "tuned")
                && !self.preference.split(',').any(|name| name == entry.name)
                // Above libnbc, adapt serves the non-blocking calls.
                && (entry.name != "adapt" || entry.rank() <= 10)
                && (entry.name == "han" || !han::may_call_others(parameters))
            {
                let name = if entry.name == "han" { "HAN" } else { entry.name };
                let why = format!("{name} never runs, as {} is below {}", entry.priority, above.priority);
                parameters.dismiss_all(&format!("coll_{}_", entry.name), &why);
            }
        }
    }
}

/// Reads the `coll` parameter, and returns which components it lets through.
fn read_list(parameters: &mut Parameters, built: &[&str]) -> Result<impl Fn(&str) -> bool + use<>> {
    let list = parameters.text("coll").value;
    let excludes = list.starts_with('^') || list.is_empty();
    let names: Vec<String> =
        list.trim_start_matches('^').split(',').filter(|name| !name.is_empty()).map(String::from).collect();
    for name in names.iter().filter(|name| !built.contains(&name.as_str())) {
        let stops =
            |cause: String| Diagnostic::error(format!("Open MPI cannot start with `coll={list}`: {cause}"));
        let was_ever_built = is_unmodelled(name) || COMPONENTS.iter().any(|known| known.name == name);
        if name.contains('^') {
            let help = "one leading `^` excludes the whole list, as in `^han,adapt`";
            return Err(parameters.located("coll", stops("`^` may only come first".into()).help(help)));
        } else if excludes && !was_ever_built {
            let warning =
                Diagnostic::warning(format!("`coll={list}` excludes `{name}`, which is no component"));
            parameters.report_on("coll", warning.suggest(name, built));
        } else if !excludes && !is_unmodelled(name) {
            let error = stops(format!("it has no component `{name}`")).suggest(name, built);
            return Err(parameters.located("coll", error));
        } else if !excludes && !IRRELEVANT.contains(&name.as_str()) {
            let warning = format!("coll/{name} is not modelled; collsim goes on as if it declined");
            parameters.report_on("coll", Diagnostic::warning(warning));
        }
    }
    Ok(move |name: &str| names.iter().any(|listed| listed == name) != excludes)
}

fn read_info(parameters: &mut Parameters, info: &[(String, String)], built: &[&str]) -> String {
    let mut preference = String::new();
    for (key, value) in info {
        if key == PREFERENCE_KEY {
            preference.clone_from(value);
        } else {
            let warning = Diagnostic::warning(format!("the info key `{key}` is not modelled"));
            parameters.report(warning.suggest(key, [PREFERENCE_KEY]));
        }
    }
    let Preference { preferred, ignored } = Preference::parse(&preference);
    for name in preferred.iter().chain(&ignored).filter(|name| !built.contains(name)) {
        let warning =
            Diagnostic::warning(format!("`{name}` in {PREFERENCE_KEY} matches no modelled component"));
        parameters.report(warning.suggest(name, built));
    }
    preference
}

/// A value of `ompi_comm_coll_preference`, such as `sm,libnbc,^han,adapt`.
pub struct Preference<'a> {
    /// Best first.
    pub preferred: Vec<&'a str>,
    pub ignored: Vec<&'a str>,
}

impl Preference<'_> {
    pub fn parse(text: &str) -> Preference<'_> {
        let mut preferred: Vec<_> = text.split(',').filter(|name| !name.is_empty()).collect();
        let first_ignored = preferred.iter().position(|name| name.starts_with('^'));
        let mut ignored = preferred.split_off(first_ignored.unwrap_or(preferred.len()));
        if let Some(first) = ignored.first_mut() {
            *first = &first[1..];
        }
        Preference { preferred, ignored }
    }
}
