//! Tuned rules that are well-formed but never apply, do something else than they say, or are dangerous.

use collsim_models::Diagnostic;
use strum::VariantArray;

use super::{Block, Distribution, Rule, Traits, TunedRules, algorithm_names};
use crate::Collective::{self, *};
use crate::rules::{CollectiveId, Release, Span};

impl TunedRules {
    pub fn lint(&self, release: Release) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        let in_force: Vec<_> = CollectiveId::all().map(|id| self.in_force(id)).collect();
        for rules in &self.collectives {
            let id = rules.id;
            let last = in_force[usize::from(id.number())].filter(|&last| !std::ptr::eq(last, rules));
            let mut unused = |cause: String| found.push(Diagnostic::warning(cause).at_line(rules.line));
            match (
                id.collective().filter(|&collective| !algorithm_names(collective, release).is_empty()),
                last,
            ) {
                (None, _) => unused(format!("tuned has no {id}, so these rules are never used")),
                (_, Some(last)) => unused(format!(
                    "these rules never apply: those for {id} on line {} replace them",
                    last.line
                )),
                (Some(collective), None) => {
                    Linter { release, collective, found: &mut found }.blocks(&rules.blocks)
                }
            }
        }
        found.sort_by_key(|diagnostic| diagnostic.line);
        found
    }
}

/// For each span, the largest size for which it is the first match.
fn reach(spans: impl ExactSizeIterator<Item = Span>) -> Vec<Option<u64>> {
    let mut reach = vec![None; spans.len()];
    for (piece, winner) in Span::first_matches(spans) {
        if let Some(winner) = winner {
            reach[winner] = Some(piece.max);
        }
    }
    reach
}

fn never_applies(kind: &str, span: Span, line: usize) -> Diagnostic {
    let (cause, help) = if span.is_empty() {
        (
            "its range is empty",
            "list sizes in strictly ascending order: the search stops at the first that is too large",
        )
    } else {
        ("earlier ones cover all of its range", "the first match wins, so put the narrower entry first")
    };
    Diagnostic::warning(format!("this {kind} never applies: {cause}")).at_line(line).help(help)
}

struct Linter<'f> {
    release: Release,
    collective: Collective,
    found: &'f mut Vec<Diagnostic>,
}

impl Linter<'_> {
    fn blocks(&mut self, blocks: &[Block]) {
        let ranks = |on: Distribution| blocks.iter().map(move |block| block.ranks_on(on));
        let reaches: Vec<_> = Distribution::VARIANTS.iter().map(|&on| reach(ranks(on))).collect();
        for (index, block) in blocks.iter().enumerate() {
            let Some(most_ranks) = reaches.iter().filter_map(|reach| reach[index]).max() else {
                self.found.push(never_applies("block", block.ranks, block.line));
                continue;
            };
            for (rule, reach) in block.rules.iter().zip(reach(block.rules.iter().map(|rule| rule.bytes))) {
                let finding = match reach {
                    None => Some(never_applies("rule", rule.bytes, rule.line)),
                    Some(_) => self.size(rule).or_else(|| self.choice(rule, most_ranks)),
                };
                self.found.extend(finding.map(|finding| finding.at_line(rule.line)));
            }
        }
    }

    fn size(&self, rule: &Rule) -> Option<Diagnostic> {
        let collective = self.collective;
        (matches!(collective, Barrier | Alltoallv) && rule.bytes.min > 0).then(|| {
            Diagnostic::warning(format!("this rule never applies: tuned looks {collective} up with size 0"))
                .help("keep one rule, for size 0")
        })
    }

    /// The gravest thing to say about a rule's algorithm and columns.
    fn choice(&self, rule: &Rule, most_ranks: u64) -> Option<Diagnostic> {
        let (Linter { release, collective, .. }, choice) = (self, rule.choice);
        let names = algorithm_names(*collective, *release);
        let Some(name) = names.get(choice.algorithm as usize) else {
            let message = format!(
                "{collective} has no algorithm {} in Open MPI {release}: the call fails with MPI_ERR_ARG",
                choice.algorithm
            );
            return Some(Diagnostic::error(message).help(format!("ids run from 0 to {}", names.len() - 1)));
        };
        let traits = Traits::of(*collective, choice.algorithm, *release);
        let unused = [
            (choice.fanout > 0 && !traits.uses_fanout).then_some("fan-out"),
            (choice.segment_bytes > 0 && !traits.uses_segments).then_some("segment size"),
            (choice.max_requests > Some(0) && !traits.uses_max_requests).then_some("number of requests"),
        ];
        let unused: Vec<_> = unused.into_iter().flatten().collect();
        Some(if traits.needs_two_ranks && most_ranks > 2 {
            Diagnostic::error(format!("`{name}` fails on more than 2 ranks, and this block serves those too"))
                .help("start the next block at 3 ranks")
        } else if traits.fanout_is_radix && choice.fanout < 2 {
            Diagnostic::error(format!("Open MPI {release} takes the fan-out for the radix of `{name}`, and below 2 it hangs or crashes"))
                .help("write a fan-out of 2 or more")
        } else if traits.needs_commutativity {
            Diagnostic::warning(format!(
                "{collective} by `{name}` gives a wrong result for a non-commutative operation"
            ))
            .help("a rule cannot tell operations apart; keep it only if applications define none")
        } else if matches!(collective, Scan | Exscan) && rule.bytes.min > 0 {
            Diagnostic::warning(format!(
                "tuned looks {collective} up with datatype size × ranks, whatever the count"
            ))
        } else if *name == "knomial" && *collective == Bcast && choice.fanout > 0 {
            Diagnostic::warning("the fan-out does not set the radix of `knomial`")
                .help("set `coll_tuned_bcast_algorithm_knomial_radix`")
        } else if unused.is_empty() {
            return None;
        } else {
            Diagnostic::note(format!("{collective} by `{name}` ignores the {}", unused.join(" and the ")))
        })
    }
}
