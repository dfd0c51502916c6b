//! The state of each pair of ranks and tag that has messages under way, and of no other.

use rustc_hash::FxHashMap;

use super::pool::NONE;
use crate::comm::Envelope;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    /// Messages of which only one side is posted, oldest first. They all lack the same side.
    pub first_unmatched: u32,
    pub last_unmatched: u32,
    /// The last message in line to drain.
    pub last_launched: u32,
}

impl Connection {
    const IDLE: Connection = Connection { first_unmatched: NONE, last_unmatched: NONE, last_launched: NONE };

    #[inline]
    fn is_idle(&self) -> bool {
        self.first_unmatched == NONE && self.last_launched == NONE
    }
}

/// A rank mostly hears from one peer at a time, so one connection lives here and needs no hashing.
#[derive(Clone, Copy)]
struct Inbox {
    source: u32,
    tag: u32,
    connection: Connection,
    overflowing: u32,
}

pub struct Connections {
    inboxes: Vec<Inbox>,
    overflow: FxHashMap<Envelope, Connection>,
}

impl Connections {
    pub fn new(ranks: u32) -> Connections {
        let inbox = Inbox { source: NONE, tag: 0, connection: Connection::IDLE, overflowing: 0 };
        Connections { inboxes: vec![inbox; ranks as usize], overflow: FxHashMap::default() }
    }

    #[inline(always)]
    pub fn update<R>(&mut self, envelope: Envelope, change: impl FnOnce(&mut Connection) -> R) -> R {
        let inbox = &mut self.inboxes[envelope.destination as usize];
        if (inbox.source, inbox.tag) != (envelope.source, envelope.tag) {
            if inbox.overflowing > 0 || !inbox.connection.is_idle() {
                return self.update_overflow(envelope, change);
            }
            (inbox.source, inbox.tag) = (envelope.source, envelope.tag);
        }
        change(&mut inbox.connection)
    }

    #[inline(never)]
    fn update_overflow<R>(&mut self, envelope: Envelope, change: impl FnOnce(&mut Connection) -> R) -> R {
        use std::collections::hash_map::Entry;
        let inbox = &mut self.inboxes[envelope.destination as usize];
        let mut entry = match self.overflow.entry(envelope) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(_) if inbox.connection.is_idle() => {
                (inbox.source, inbox.tag) = (envelope.source, envelope.tag);
                return change(&mut inbox.connection);
            }
            Entry::Vacant(entry) => {
                inbox.overflowing += 1;
                entry.insert_entry(Connection::IDLE)
            }
        };
        let result = change(entry.get_mut());
        if entry.get().is_idle() {
            entry.remove();
            inbox.overflowing -= 1;
        }
        result
    }

    /// The oldest unmatched message of each connection that has one.
    pub fn unmatched(&self) -> impl Iterator<Item = u32> {
        let all = self.inboxes.iter().map(|inbox| &inbox.connection).chain(self.overflow.values());
        all.map(|connection| connection.first_unmatched).filter(|&message| message != NONE)
    }
}
