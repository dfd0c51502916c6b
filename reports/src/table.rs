//! Rows and columns in each output format.

use collsim_models::Time;
use comfy_table::CellAlignment;
use serde_json::Value;

use crate::html::escape;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Empty,
    Text(String),
    /// Text that stands for a number, such as `64 KiB`, and is aligned like one.
    Quantity(String),
    Integer(u64),
    Number(f64),
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

impl Cell {
    pub fn text(text: impl ToString) -> Cell {
        Cell::Text(text.to_string())
    }

    pub fn percent(share: f64) -> Cell {
        Cell::Quantity(percent(share))
    }

    pub fn signed_percent(share: f64) -> Cell {
        Cell::Quantity(format!("{:+.1}%", 100.0 * share))
    }

    /// To four decimals, beyond which a measured figure is noise.
    pub fn rounded(number: f64) -> Cell {
        Cell::Number((number * 1e4).round() / 1e4)
    }

    pub fn microseconds(time: Option<Time>) -> Cell {
        time.map_or(Cell::Empty, |time| Cell::Number(time.as_us()))
    }

    pub fn joined(items: &[impl ToString]) -> Cell {
        let texts: Vec<String> = items.iter().map(ToString::to_string).collect();
        if texts.is_empty() { Cell::Empty } else { Cell::Text(texts.join("; ")) }
    }

    fn is_numeric(&self) -> bool {
        matches!(self, Cell::Quantity(_) | Cell::Integer(_) | Cell::Number(_))
    }

    /// For people.
    fn shown(&self) -> String {
        match self {
            Cell::Empty => "-".into(),
            Cell::Text(text) | Cell::Quantity(text) => text.replace(char::is_control, " "),
            Cell::Integer(number) => number.to_string(),
            Cell::Number(number) => format!("{number:.2}"),
        }
    }

    fn csv(&self) -> String {
        match self {
            Cell::Empty => String::new(),
            // A spreadsheet would run it as a formula.
            Cell::Text(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => format!("'{text}"),
            Cell::Text(text) | Cell::Quantity(text) => text.clone(),
            Cell::Integer(number) => number.to_string(),
            Cell::Number(number) => number.to_string(),
        }
    }

    fn json(&self) -> Value {
        match self {
            Cell::Empty => Value::Null,
            Cell::Text(text) | Cell::Quantity(text) => text.as_str().into(),
            Cell::Integer(number) => (*number).into(),
            Cell::Number(number) => (*number).into(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(
        columns: impl IntoIterator<Item: ToString>,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Table {
        Table {
            columns: columns.into_iter().map(|column| column.to_string()).collect(),
            rows: rows.into_iter().collect(),
        }
    }

    /// Ends with a line break. JSON is a list with one object for each row.
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Table => self.text(),
            Format::Csv => self.csv(),
            Format::Json => format!("{:#}\n", self.json()),
        }
    }

    pub fn json(&self) -> Value {
        let object = |row: &Vec<Cell>| {
            Value::Object(self.columns.iter().cloned().zip(row.iter().map(Cell::json)).collect())
        };
        self.rows.iter().map(object).collect()
    }

    fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().any(|row| row[column].is_numeric())
    }

    fn text(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        table.set_header(self.columns.iter().map(|name| Cell::text(name).shown()));
        table.add_rows(self.rows.iter().map(|row| row.iter().map(Cell::shown)));
        for (position, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if self.is_numeric(position) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.trim_fmt() + "\n"
    }

    fn csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let header = self.columns.iter().map(|name| Cell::text(name).csv()).collect();
        for record in [header]
            .into_iter()
            .chain(self.rows.iter().map(|row| row.iter().map(Cell::csv).collect::<Vec<_>>()))
        {
            writer.write_record(record).expect("every row has a cell for each column");
        }
        String::from_utf8(writer.into_inner().expect("memory takes any write")).expect("the cells are text")
    }

    pub fn html(&self) -> String {
        let class = |column: usize| if self.is_numeric(column) { " class=\"number\"" } else { "" };
        let classes = Vec::from_iter((0..self.columns.len()).map(class));
        let row = |tag: &str, cells: Vec<String>| {
            let cells = cells
                .iter()
                .zip(&classes)
                .map(|(text, class)| format!("<{tag}{class}>{}</{tag}>", escape(text)));
            format!("<tr>{}</tr>\n", cells.collect::<String>())
        };
        let body: String =
            self.rows.iter().map(|cells| row("td", cells.iter().map(Cell::shown).collect())).collect();
        format!("<table>\n{}{body}</table>\n", row("th", self.columns.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let table = Table::new(["name", "time"], [vec![Cell::text("=cmd(\"<b>\", 1)"), Cell::Number(1.5)]]);
        assert_eq!(table.render(Format::Csv), "name,time\n\"'=cmd(\"\"<b>\"\", 1)\",1.5\n");
        assert!(table.html().contains("<td>=cmd(&quot;&lt;b&gt;&quot;, 1)</td>"));
    }
}
