//! The state of each pair of ranks and tag that has messages under way.

use std::collections::hash_map::Entry;

use super::messages::Side;
use super::nearby::{Nearby, NearbyMap};
use super::pool::NONE;
use crate::comm::{Envelope, prefetch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    /// Messages of which only one side is posted, oldest first. They all lack the same side.
    pub first_unmatched: u32,
    pub last_unmatched: u32,
    /// The last message in line to drain.
    pub last_launched: u32,
    pub lacking: Side,
}

impl Connection {
    const IDLE: Connection =
        Connection { first_unmatched: NONE, last_unmatched: NONE, last_launched: NONE, lacking: Side::Send };

    #[inline]
    fn is_idle(&self) -> bool {
        self.first_unmatched & self.last_launched == NONE
    }
}

/// The connections to one rank. It mostly hears from one peer at a time, whose connection needs no hashing.
#[derive(Clone)]
#[repr(align(32))]
struct Inbox {
    /// Source and tag.
    sender: (u32, u32),
    connection: Connection,
    /// How many more it has in [`Connections::overflow`].
    overflowing: u32,
}

pub struct Connections {
    inboxes: Vec<Inbox>,
    /// None of these is idle.
    overflow: NearbyMap<Envelope, Connection>,
}

impl Connections {
    pub fn new(ranks: u32) -> Connections {
        let inbox = Inbox { sender: (NONE, 0), connection: Connection::IDLE, overflowing: 0 };
        Connections { inboxes: vec![inbox; ranks as usize], overflow: NearbyMap::default() }
    }

    #[inline(always)]
    pub fn update<R>(&mut self, envelope: Envelope, change: impl FnOnce(&mut Connection) -> R) -> R {
        let (inbox, sender) =
            (&mut self.inboxes[envelope.destination as usize], (envelope.source, envelope.tag));
        if inbox.sender == sender || (inbox.overflowing == 0 && inbox.connection.is_idle()) {
            inbox.sender = sender;
            return change(&mut inbox.connection);
        }
        self.update_among_several(envelope, change)
    }

    #[inline(never)]
    fn update_among_several<R>(
        &mut self,
        envelope: Envelope,
        change: impl FnOnce(&mut Connection) -> R,
    ) -> R {
        let inbox = &mut self.inboxes[envelope.destination as usize];
        match self.overflow.entry(Nearby(envelope)) {
            Entry::Occupied(mut known) => {
                let result = change(known.get_mut());
                if known.get().is_idle() {
                    known.remove();
                    inbox.overflowing -= 1;
                }
                result
            }
            Entry::Vacant(_) if inbox.connection.is_idle() => {
                inbox.sender = (envelope.source, envelope.tag);
                change(&mut inbox.connection)
            }
            Entry::Vacant(new) => {
                let mut connection = Connection::IDLE;
                let result = change(&mut connection);
                if !connection.is_idle() {
                    new.insert(connection);
                    inbox.overflowing += 1;
                }
                result
            }
        }
    }

    /// A rank that is about to run will post receives.
    #[inline(always)]
    pub fn prefetch(&self, rank: u32) {
        self.inboxes.get(rank as usize).into_iter().for_each(prefetch::<1, _>);
    }

    /// The oldest unmatched message of each connection that has one.
    pub fn unmatched(&self) -> impl Iterator<Item = u32> {
        let all = self.inboxes.iter().map(|inbox| &inbox.connection).chain(self.overflow.values());
        all.map(|connection| connection.first_unmatched).filter(|&message| message != NONE)
    }
}
