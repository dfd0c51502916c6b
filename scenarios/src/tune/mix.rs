//! How often an application makes each call: a CSV file with the columns `collective`, `bytes` and `calls`.

use std::path::Path;

use collsim_models::diagnostic::read_lines;
use collsim_models::{Bytes, Diagnostic, Result};
use collsim_sim::{Collective, Operation};

use crate::spreadsheet::{Row, Table};

const COLUMNS: [&str; 3] = ["collective", "bytes", "calls"];
const MAX_ROWS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Calls {
    pub operation: Operation,
    pub size: Bytes,
    pub count: f64,
    /// Of the one job that makes them. Else all do.
    pub nodes: Option<u32>,
}

impl Calls {
    pub fn are(&self, operation: Operation, size: u64, nodes: u32) -> bool {
        (self.operation, self.size.0) == (operation, size) && self.nodes.is_none_or(|own| own == nodes)
    }
}

pub fn load(path: &Path) -> Result<Vec<Calls>> {
    read(&read_lines(path)?).map_err(|error| error.in_file(path))
}

fn read(text: &str) -> Result<Vec<Calls>> {
    let Some(table) = Table::find(text, &COLUMNS) else {
        let error = Diagnostic::error("no line names the columns `collective`, `bytes` and `calls`");
        return Err(
            error.help("a scenario with a workload goes in place of --mix, as in `collsim tune step.ron`")
        );
    };
    let read =
        |row: &Row| calls(COLUMNS.map(|column| row.text(column))).map_err(|error| error.at_line(row.line));
    let mix: Vec<Calls> = table.rows(&COLUMNS)?.iter().map(read).collect::<Result<_>>()?;
    match mix.len() {
        _ if mix.iter().all(|calls| calls.count == 0.0) => Err(Diagnostic::error("the mix has no calls")),
        0..=MAX_ROWS => Ok(mix),
        _ => Err(Diagnostic::error(format!("the mix has more than the limit of {MAX_ROWS} rows"))
            .help("merge similar sizes")),
    }
}

fn calls([name, size, count]: [&str; 3]) -> Result<Calls> {
    let name = name.to_lowercase();
    let operation: Operation = name.strip_prefix("mpi_").unwrap_or(&name).parse()?;
    let size = if operation.collective == Collective::Barrier {
        Bytes(0)
    } else {
        size.parse().map_err(Diagnostic::error)?
    };
    let number = count.parse().ok().filter(|count: &f64| (0.0..1e18).contains(count));
    let count = number.ok_or_else(|| Diagnostic::error(format!("`{count}` is not a number of calls")))?;
    Ok(Calls { operation, size, count, nodes: None })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_spreadsheet_reads_like_a_clean_file() {
        let clean = read("collective,bytes,calls\nallreduce,1024,500\nbarrier,0,2").unwrap();
        let saved = "My solver;;\r\n\r\nCalls;\"Collective\";Bytes\r\n5e2; MPI_Allreduce ;1 KiB\r\n;;\r\n2;barrier;\r\n";
        assert_eq!(read(saved).unwrap(), clean);
        assert_eq!(
            clean[0],
            Calls { operation: Collective::Allreduce.into(), size: Bytes(1024), count: 500.0, nodes: None }
        );
        let error = read("collective,bytes,calls\n\nbcast,8,many").unwrap_err();
        assert_eq!(error.to_string(), "line 3: `many` is not a number of calls");
    }

    proptest! {
        #[test]
        fn no_row_panics(rows in "(bcast|barrier|[,;\"\n#0-9eK.-]| ){0,40}") {
            _ = read(&format!("collective,bytes,calls\n{rows}"));
        }
    }
}
