//! XML as hwloc and NCCL write it.

use roxmltree::{Document, Node, ParsingOptions};

use crate::{Diagnostic, Result};

const MAX_DEPTH: i64 = 64;

pub(super) fn parse(text: &str) -> Result<Document<'_>> {
    if text.contains("<!ENTITY") {
        return Err(Diagnostic::error("the XML declares entities, which no topology file does"));
    }
    check_depth(text)?;
    let options = ParsingOptions { allow_dtd: true, nodes_limit: 1 << 22, ..ParsingOptions::default() };
    Document::parse_with_options(text, options).map_err(|cause| match cause {
        roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => {
            Diagnostic::error("the XML ends too soon; was the file cut off?").at_line(text.lines().count())
        }
        _ => Diagnostic::error(format!("the XML is faulty: {cause}")).at_line(cause.pos().row as usize),
    })
}

/// The parser recurses, so the depth is bounded before it runs.
fn check_depth(text: &str) -> Result<()> {
    let (mut depth, mut rest) = (0, text);
    while let Some((_, tag)) = rest.split_once('<') {
        let mut quote = None;
        let mut ends_tag = |c: char| {
            quote = if quote == Some(c) { None } else { quote.or(Some(c).filter(|c| "\"'".contains(*c))) };
            quote.is_none() && c == '>'
        };
        let skipped = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>"), ("!", ">")];
        let end = match skipped.iter().find(|(start, _)| tag.starts_with(start)) {
            Some((_, end)) => tag.find(end),
            None => tag.find(&mut ends_tag).inspect(|&end| {
                depth = (depth
                    + if tag.starts_with('/') { -1 } else { i64::from(!tag[..end].ends_with('/')) })
                .max(0);
            }),
        };
        if depth > MAX_DEPTH {
            return Err(Diagnostic::error(format!("the XML nests more than {MAX_DEPTH} deep")));
        }
        rest = end.map_or("", |end| &tag[end..]);
    }
    Ok(())
}

pub(super) fn error_at(element: Node<'_, '_>, message: impl Into<String>) -> Diagnostic {
    Diagnostic::error(message).at_line(element.document().text_pos_at(element.range().start).row as usize)
}

/// Empty if it is missing.
pub(super) fn attribute<'a>(element: Node<'a, '_>, name: &str) -> &'a str {
    element.attribute(name).unwrap_or("").trim()
}

/// `None` if the attribute is missing or empty.
pub(super) fn number<T: std::str::FromStr>(element: Node<'_, '_>, name: &str) -> Result<Option<T>> {
    match attribute(element, name) {
        "" => Ok(None),
        text => text
            .parse()
            .map(Some)
            .map_err(|_| error_at(element, format!("`{name}=\"{text}\"` is not a number in range"))),
    }
}

pub(super) fn named<'a, 'i>(
    elements: impl Iterator<Item = Node<'a, 'i>>,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'i>>
where
    'i: 'a,
{
    elements.filter(move |element| element.has_tag_name(name))
}
