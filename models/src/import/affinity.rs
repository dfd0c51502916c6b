//! Sets of processors, as masks and as lists.

/// The cores behind an ascending list of processors. Linux numbers second threads after all first ones.
pub(super) fn cores_of(processors: &[u32]) -> Option<u32> {
    let runs: Vec<usize> = processors.chunk_by(|a, b| a + 1 == *b).map(<[u32]>::len).collect();
    match runs[..] {
        [] => None,
        [first, second] if first == second => Some(first as u32),
        _ => Some(processors.len() as u32),
    }
}

/// The set bits of a mask written as 32-bit hexadecimal words, the highest first.
pub(super) fn mask_bits(mask: &str) -> Vec<u32> {
    let words = mask
        .rsplit(',')
        .take(2048)
        .map(|word| u32::from_str_radix(word.trim().trim_start_matches("0x"), 16).unwrap_or(0));
    (0..)
        .zip(words)
        .flat_map(|(at, word)| (0..32).filter(move |bit| word >> bit & 1 == 1).map(move |bit| 32 * at + bit))
        .collect()
}

/// The numbers of a list such as `0-23,48-71`.
pub(super) fn list_members(list: &str) -> Option<Vec<u32>> {
    crate::hostlist::expand(&format!("[{}]", list.trim()))
        .ok()?
        .iter()
        .map(|number| number.parse::<u16>().ok().map(u32::from))
        .collect()
}
