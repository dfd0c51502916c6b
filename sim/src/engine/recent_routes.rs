//! The routes of the latest MPI messages. Neighbouring ranks and successive steps mostly ask for the same.

use collsim_models::Transport;
use collsim_models::costs::{Costs, Transfer};

use super::pool::NONE;

/// More would not stay in the processor's cache.
const MAX_SLOTS: usize = 8192;

/// All that the route of a message depends on: the locales of its ends, and its size and mode.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Question(u64, u64);

pub struct RecentRoutes {
    locales: Vec<u32>,
    /// A power of two of them. A new answer displaces the old one.
    slots: Vec<(Question, u32)>,
}

impl RecentRoutes {
    pub fn new(costs: &Costs) -> RecentRoutes {
        let locales = costs.locales();
        let wanted = 8 * (locales[locales.len() - 1] as usize + 8);
        RecentRoutes {
            locales,
            slots: vec![(Question::default(), NONE); wanted.next_power_of_two().min(MAX_SLOTS)],
        }
    }

    #[inline(always)]
    pub fn question(&self, transfer: &Transfer) -> Option<Question> {
        let locale = |rank: u32| u64::from(self.locales[rank as usize]);
        matches!(transfer.via, Transport::Mpi).then(|| {
            let ends = locale(transfer.from) << 32 | locale(transfer.to);
            Question(ends, transfer.bytes << 1 | u64::from(transfer.synchronous))
        })
    }

    /// Ranks that run one after another and reach equally far get neighbouring slots.
    #[inline(always)]
    fn slot(&self, Question(ends, _): Question) -> usize {
        const ODD: u64 = 2741;
        let (from, to) = (ends >> 32, ends);
        (2 * from).wrapping_add(to.wrapping_sub(from).wrapping_mul(ODD)) as usize & (self.slots.len() - 1)
    }

    #[inline(always)]
    pub fn get(&self, question: Question) -> Option<u32> {
        let (asked, route) = self.slots[self.slot(question)];
        (asked == question && route != NONE).then_some(route)
    }

    pub fn put(&mut self, question: Question, route: u32) {
        let slot = self.slot(question);
        self.slots[slot] = (question, route);
    }

    pub fn clear(&mut self) {
        self.slots.fill((Question::default(), NONE));
    }
}
