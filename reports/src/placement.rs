//! The cores, GPU and NIC of every rank.

use collsim_models::binding::{Overview, RankPlace};

use crate::{Cell, Format, Table};

/// Every node is bound alike, so a reader has seen enough by then.
const MOST_ROWS_FOR_PEOPLE: usize = 512;

const COLUMNS: [&str; 12] =
    ["rank", "node", "host", "leaf", "cores", "numa", "socket", "gpu", "visible", "allowed", "nic", "path"];

fn row(place: RankPlace<'_>) -> Vec<Cell> {
    let number = |number: u32| Cell::Integer(number.into());
    let gpus = |gpus: &[u8]| match gpus {
        [] => Cell::Empty,
        _ => Cell::text(gpus.iter().map(u8::to_string).collect::<Vec<_>>().join(",")),
    };
    let cores = match (place.first_core, place.last_core) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    vec![
        number(place.rank),
        number(place.node),
        place.host.map_or(Cell::Empty, Cell::text),
        number(place.leaf),
        Cell::Quantity(cores),
        number(place.numa.into()),
        number(place.socket.into()),
        place.gpu.map_or(Cell::Empty, |gpu| number(gpu.into())),
        gpus(place.visible_gpus),
        gpus(place.allowed_gpus),
        number(place.nic.into()),
        Cell::text(place.path),
    ]
}

pub fn render(overview: &Overview<'_>, format: Format) -> String {
    match format {
        Format::Json => {
            let object = |place| serde_json::to_string(&place).expect("a place has only text keys");
            format!("[\n  {}\n]\n", overview.ranks().map(object).collect::<Vec<_>>().join(",\n  "))
        }
        Format::Csv => Table::new(COLUMNS, overview.ranks().map(row)).render(format),
        Format::Table => {
            let mut table = Table::new(COLUMNS, overview.ranks().take(MOST_ROWS_FOR_PEOPLE).map(row));
            for column in (0..COLUMNS.len()).rev() {
                if table.rows.iter().all(|row| row[column] == Cell::Empty) {
                    table.columns.remove(column);
                    table.rows.iter_mut().for_each(|row| _ = row.remove(column));
                }
            }
            match overview.ranks().len() - table.rows.len() {
                0 => table.render(format),
                more => format!("{}and {more} more ranks, which --format csv lists\n", table.render(format)),
            }
        }
    }
}
