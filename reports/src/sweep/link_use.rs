//! The part of a sweep's report that shows the busiest links, and where the time goes.

use collsim_models::Result;
use collsim_scenarios::Point;
use collsim_scenarios::diagnosis::Diagnosis;

use crate::plot::{Bar, BarPlot};
use crate::report::Report;
use crate::{counted, diagnosis};

/// Of each variant, in the plot.
const PLOTTED_LINKS: usize = 3;
/// A link that is busy for less of the time gets no bar.
const IDLE: f64 = 0.01;

fn call(point: &Point) -> String {
    format!("{} of {} on {}", point.operation, point.size, counted(point.nodes, "node"))
}

fn plot(variants: &[(&Point, Diagnosis)]) -> BarPlot {
    let bars = variants.iter().enumerate().flat_map(|(colour, (point, found))| {
        let prefix = if variants.len() > 1 { format!("{}: ", point.variant) } else { String::new() };
        let links = found.links.iter().take(PLOTTED_LINKS).filter(|link| link.busy >= IDLE);
        links.map(move |link| Bar {
            label: format!("{prefix}{}", link.name),
            colour,
            lengths: vec![link.busy],
        })
    });
    BarPlot {
        title: format!("Share of the time that a link is busy: {}", call(variants[0].0)),
        parts: vec!["busy".into()],
        bars: bars.collect(),
        reach: 1.0,
        unit: |share| format!("{:.0}%", 100.0 * share),
    }
}

/// `highlights` are in the order of their collectives.
pub fn add(report: &mut Report, highlights: &[(&Point, Diagnosis)]) -> Result<()> {
    let explanation = match highlights {
        [] => "No call was traced for this report. The command “collsim explain” shows the links of any.",
        _ => {
            "The busiest links in the largest calls that are cheap to trace; “collsim explain” shows any other. \
             A link near 100% limits the call."
        }
    };
    report.page.heading("Link use").paragraph(explanation);
    for variants in highlights.chunk_by(|a, b| a.0.operation == b.0.operation) {
        let plot = plot(variants);
        if plot.bars.is_empty() {
            report.page.paragraph(&format!("No link is busy for 1% of {}.", call(variants[0].0)));
        } else {
            report.figure(&format!("{}-links", variants[0].0.operation), plot.figure()?);
        }
        for (point, found) in variants {
            report.page.fold(
                &format!("Where the time goes: {}, {}", call(point), point.variant),
                variants.len() == 1,
                |page| {
                    page.list(&[diagnosis::conclusion(found), diagnosis::caveats(found)].concat());
                    let tables = [diagnosis::critical_path(found), diagnosis::busiest_links(found)];
                    tables
                        .iter()
                        .filter(|table| !table.rows.is_empty())
                        .for_each(|table| _ = page.table(table));
                },
            );
        }
    }
    Ok(())
}
