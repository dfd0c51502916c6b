//! The results of `messages`.

use collsim_sim::comm::Rank;
use collsim_sim::verify::Verdict;

use crate::{Cell, Format, Table};

pub fn render(verdict: &Verdict, format: Format) -> String {
    #[derive(serde::Serialize)]
    struct Listing<'a> {
        sends: &'a [Vec<(Rank, u64)>],
        hazards: Vec<String>,
    }
    let sends = &verdict.record.sends;
    match format {
        Format::Json => {
            let listing =
                Listing { sends, hazards: verdict.hazards().iter().map(ToString::to_string).collect() };
            serde_json::to_string(&listing).expect("lists of numbers and text are JSON") + "\n"
        }
        Format::Csv => {
            let rows = (0..).zip(sends).flat_map(|(rank, sends)| {
                sends.iter().map(move |(to, bytes)| format!("{rank},{to},{bytes}\n"))
            });
            ["source,destination,bytes\n".into()].into_iter().chain(rows).collect()
        }
        Format::Table => {
            let row = |(rank, sends): (u64, &Vec<(Rank, u64)>)| {
                let runs = sends.chunk_by(|a, b| a == b).map(|run| match run {
                    [(to, bytes)] => format!("{bytes} B to {to}"),
                    _ => format!("{} x {} B to {}", run.len(), run[0].1, run[0].0),
                });
                vec![
                    Cell::Integer(rank),
                    Cell::Integer(sends.len() as u64),
                    Cell::Text(runs.collect::<Vec<_>>().join(", ")),
                ]
            };
            let table = Table::new(["rank", "messages", "sends, in order"], (0..).zip(sends).map(row));
            format!("{}\n{}", verdict.record.algorithm(), table.render(format))
        }
    }
}
