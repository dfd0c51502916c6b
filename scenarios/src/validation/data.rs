//! Real bytes for a call: what each rank puts in, and what it must get out.

use std::ops::Range;

use collsim_models::{Rank, Result};
use collsim_sim::comm::WorldCall;
use collsim_sim::verify::{Stretch, stretches};
use half::{bf16, f16};

use crate::Case;
use crate::fields::Datatype::{self, *};

/// Inputs repeat after this many elements. It is a prime, so that a misplaced block seldom goes unseen.
const PERIOD: u64 = 1021;
/// So many terms of up to 4 have a sum that is exact in every type, in any order.
const MOST_TERMS: u32 = 31;

/// What a reduction does to two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Sum(Datatype),
    /// Associative but not commutative: each byte is a map `x → ax + b` modulo 16, and maps are composed.
    Compose,
}

impl Operator {
    pub fn compose(left: u8, right: u8) -> u8 {
        let (factor, term) = (left >> 4, left & 15);
        (factor * (right >> 4)) << 4 | (factor * (right & 15) + term) & 15
    }
}

fn hash(rank: Rank, index: u64) -> u64 {
    let mixed = (u64::from(rank) << 32 | index).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32
}

fn encode(number: u8, datatype: Datatype) -> Vec<u8> {
    match datatype {
        Uint8 | Int8 => vec![number],
        Uint16 | Int16 => u16::from(number).to_ne_bytes().into(),
        Uint32 | Int32 => u32::from(number).to_ne_bytes().into(),
        Uint64 | Int64 => u64::from(number).to_ne_bytes().into(),
        Float16 => f16::from(number).to_ne_bytes().into(),
        Bfloat16 => bf16::from(number).to_ne_bytes().into(),
        Float32 => f32::from(number).to_ne_bytes().into(),
        Float64 => f64::from(number).to_ne_bytes().into(),
    }
}

pub struct Data<'c> {
    call: &'c WorldCall,
    pub datatype: Datatype,
    /// That of the call, if it reduces.
    pub operator: Operator,
}

impl<'c> Data<'c> {
    pub fn of(case: &'c Case) -> Result<Data<'c>> {
        let spec = case.call.spec();
        let datatype = case.setup.datatype(spec.operation.collective, case.size)?;
        let sums = spec.commutative && spec.operation.collective.reduces();
        Ok(Data {
            call: &case.call,
            datatype,
            operator: if sums { Operator::Sum(datatype) } else { Operator::Compose },
        })
    }

    /// The inputs of `ranks` combined, for one period or as far as `reach` bytes.
    fn period(&self, ranks: Range<Rank>, reach: u64) -> Vec<u8> {
        match self.operator {
            Operator::Compose => {
                // With an odd factor no map forgets the others.
                let byte = |index| {
                    ranks.clone().map(|rank| hash(rank, index) as u8 | 0x10).reduce(Operator::compose)
                };
                (0..reach.min(PERIOD)).filter_map(byte).collect()
            }
            Operator::Sum(datatype) => {
                let turns = u64::from(self.call.ranks().div_ceil(MOST_TERMS));
                let element = |index: u64| {
                    let takes_part = |&rank: &Rank| (u64::from(rank) + index).is_multiple_of(turns);
                    let terms = ranks.clone().filter(takes_part).map(|rank| 1 + hash(rank, index) as u8 % 4);
                    encode(terms.sum(), datatype)
                };
                (0..reach.div_ceil(datatype.bytes().into()).min(PERIOD)).flat_map(element).collect()
            }
        }
    }

    pub fn input(&self, rank: Rank) -> Vec<u8> {
        let bytes = self.call.arguments(rank).send.bytes();
        let period = self.period(rank..rank + 1, bytes);
        let mut input = period.repeat((bytes as usize).div_ceil(period.len().max(1)));
        input.truncate(bytes as usize);
        input
    }

    /// The position of the first wrong byte in `rank`'s receive buffer.
    pub fn first_fault(&self, rank: Rank, received: &[u8]) -> Option<usize> {
        let mut position = 0;
        for Stretch { bytes, ranks, offset } in stretches(self.call, rank) {
            let mut period = self.period(ranks, offset + bytes);
            let length = period.len();
            period.rotate_left(offset as usize % length);
            for found in received[position..][..bytes as usize].chunks(length) {
                if *found != period[..found.len()] {
                    return found.iter().zip(&period).position(|(a, b)| a != b).map(|at| position + at);
                }
                position += found.len();
            }
        }
        None
    }
}
