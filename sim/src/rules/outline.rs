//! The nesting that the author of a counted file intended, even where the counts are wrong.
//!
//! HAN's and tuned's files are both trees: an entry is a key, a count, and that many children, and the
//! innermost children are rules. Where the counts add up they are followed. Otherwise rules are told by
//! their look, and the entries before each run of rules by their number.

use collsim_models::Diagnostic;
use collsim_models::c_numbers::Base;

use super::words::Word;

pub(super) struct Grammar<'g> {
    /// What each depth counts, outermost first; rules come last.
    pub counted: &'g [&'g str],
    /// How many of these words belong to the rule that starts with the first.
    pub rule_length: &'g dyn Fn(&[Word]) -> usize,
    /// Whether a line looks like a rule.
    pub is_rule: &'g dyn Fn(&[Word]) -> bool,
}

pub(super) struct Entry<'w> {
    pub key: Word<'w>,
    count: Word<'w>,
    announced: Option<u64>,
    pub children: Vec<Entry<'w>>,
    pub rules: Vec<&'w [Word<'w>]>,
}

impl<'w> Entry<'w> {
    fn new(key: Word<'w>, count: Word<'w>) -> Entry<'w> {
        let announced = count.number("", Base::Prefixed, &mut Vec::new());
        Entry { key, count, announced, children: Vec::new(), rules: Vec::new() }
    }

    fn given(&self) -> u64 {
        (self.children.len() + self.rules.len()) as u64
    }

    fn is_short(&self) -> bool {
        self.announced.is_some_and(|announced| self.given() < announced)
    }

    /// The last entry `depth` below this one.
    fn last(&mut self, depth: usize) -> Option<&mut Entry<'w>> {
        (0..depth).try_fold(self, |entry, _| entry.children.last_mut())
    }

    fn check_counts(&self, counted: &[&str], found: &mut Vec<Diagnostic>) {
        let (what, given) = (counted[0], self.given());
        let announced = self.count.number(&format!("the number of {what}"), Base::Prefixed, found);
        if let Some(announced) = announced.filter(|&announced| announced != given) {
            let fault =
                self.count.error(format!("this announces {announced} {what}, but the file gives {given}"));
            found.push(fault.help(format!("write {given}; Open MPI goes by the counts alone")));
        }
        self.children.iter().for_each(|child| child.check_counts(&counted[1..], found));
    }
}

pub(super) struct Outline<'w> {
    /// The outermost ones.
    pub entries: Vec<Entry<'w>>,
    /// False if the shape could be told only up to some point.
    pub is_complete: bool,
}

/// `None` for a file without words. Reports wrong counts and stray words.
pub(super) fn outline<'w>(
    words: &'w [Word<'w>],
    grammar: &Grammar,
    found: &mut Vec<Diagnostic>,
) -> Option<Outline<'w>> {
    let (&total, rest) = words.split_first()?;
    let mut counter = Counter { grammar, rest, previous_line: total.line, ragged: false, stray: Vec::new() };
    let counted = counter.fill(Entry::new(total, total), 0);
    let adds_up = counted.is_some() && counter.rest.is_empty() && !counter.ragged;
    let mut laid_out = Entry::new(total, total);
    let layout = (!adds_up).then(|| by_layout(&mut laid_out, rest, grammar));
    let root = match (layout, counted) {
        (Some(Ok(())), _) => laid_out,
        (_, Some(root)) => {
            found.append(&mut counter.stray);
            let unread = "Open MPI stops before this, having read all that the counts announce";
            found.extend(counter.rest.first().map(|word| word.warning(unread)));
            root
        }
        (layout, None) => {
            // What comes before the break can still be checked, but its counts cannot.
            found.extend(layout.and_then(Result::err));
            return Some(Outline { entries: laid_out.children, is_complete: false });
        }
    };
    root.check_counts(grammar.counted, found);
    Some(Outline { entries: root.children, is_complete: true })
}

/// Follows the counts.
struct Counter<'g, 'w> {
    grammar: &'g Grammar<'g>,
    rest: &'w [Word<'w>],
    previous_line: usize,
    /// Some rule runs over a line end and shares a line with its neighbour: the counts add up by chance.
    ragged: bool,
    stray: Vec<Diagnostic>,
}

impl<'w> Counter<'_, 'w> {
    fn take(&mut self, length: usize) -> Option<&'w [Word<'w>]> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        let (first, last) = (taken.first()?.line, taken.last()?.line);
        self.ragged |= first != last
            && (first == self.previous_line || rest.first().is_some_and(|next| next.line == last));
        (self.rest, self.previous_line) = (rest, last);
        Some(taken)
    }

    fn fill(&mut self, mut entry: Entry<'w>, depth: usize) -> Option<Entry<'w>> {
        for _ in 0..entry.announced? {
            if depth + 1 == self.grammar.counted.len() {
                entry.rules.push(self.take((self.grammar.rule_length)(self.rest))?);
                continue;
            }
            let key = self.take(1)?[0];
            while !self.rest.first()?.has_digit() {
                let skipped = self.take(1)?[0];
                self.stray.push(skipped.stray());
            }
            let child = Entry::new(key, self.take(1)?[0]);
            entry.children.push(self.fill(child, depth + 1)?);
        }
        Some(entry)
    }
}

/// Follows the look of the lines.
fn by_layout<'w>(root: &mut Entry<'w>, words: &'w [Word<'w>], grammar: &Grammar) -> Result<(), Diagnostic> {
    let innermost = grammar.counted.len() - 1;
    let (mut headers_start, mut position) = (0, 0);
    for line in words.chunk_by(|a, b| a.line == b.line) {
        if (grammar.is_rule)(line) {
            place_headers(root, &words[headers_start..position], innermost, true)?;
            root.last(innermost).ok_or_else(|| missing_header(line[0]))?.rules.push(line);
            headers_start = position + line.len();
        }
        position += line.len();
    }
    place_headers(root, &words[headers_start..], innermost, false)
}

fn missing_header(near: Word) -> Diagnostic {
    near.error("a number is missing or surplus near here")
        .help("every entry is its key, then the count of what it holds")
}

/// Hangs the entries between two runs of rules into the tree.
fn place_headers<'w>(
    root: &mut Entry<'w>,
    mut headers: &'w [Word<'w>],
    innermost: usize,
    rules_follow: bool,
) -> Result<(), Diagnostic> {
    if headers.len() % 2 == 1 {
        // One word on its own is a rule that was cut short, if the block still lacks one.
        let block = root.last(innermost).filter(|block| block.is_short() && block.given() > 0);
        block.ok_or_else(|| missing_header(headers[0]))?.rules.push(&headers[..1]);
        headers = &headers[1..];
    }
    let entries: Vec<Entry> = headers.chunks(2).map(|pair| Entry::new(pair[0], pair[1])).collect();
    // Those that lead straight to the rules are nested. Any before them are empty, and go where there is room.
    let leading = entries.iter().rev().skip(1).take_while(|entry| entry.announced != Some(0)).count() + 1;
    let nested = if rules_follow { leading.min(innermost) } else { 0 };
    for (index, (following, entry)) in (0..entries.len()).rev().zip(entries).enumerate() {
        let with_room =
            (0..innermost).rfind(|&depth| root.last(depth).is_some_and(|parent| parent.is_short()));
        let by_position = (following < nested).then(|| innermost - 1 - following);
        // Only the counts of entries that were just opened can be trusted over the position.
        let depth = if index == 0 { by_position.or(with_room) } else { by_position.max(with_room) };
        depth
            .and_then(|depth| root.last(depth))
            .ok_or_else(|| missing_header(entry.key))?
            .children
            .push(entry);
    }
    Ok(())
}
