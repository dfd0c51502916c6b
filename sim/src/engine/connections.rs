//! The state of each pair of ranks and tag that has messages under way.

use rustc_hash::FxHashMap;

use super::messages::Side;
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

/// Source and tag.
type Sender = (u32, u32);

/// The connections to one rank. It mostly hears from one peer at a time, whose connection needs no hashing.
#[derive(Clone)]
struct Inbox {
    sender: Sender,
    connection: Connection,
    others: Option<Box<Others>>,
}

#[derive(Clone, Default)]
struct Others {
    /// Idle connections stay until their room is needed, since most are soon used again.
    connections: FxHashMap<Sender, Connection>,
}

pub struct Connections {
    inboxes: Vec<Inbox>,
}

impl Connections {
    pub fn new(ranks: u32) -> Connections {
        let inbox = Inbox { sender: (NONE, 0), connection: Connection::IDLE, others: None };
        Connections { inboxes: vec![inbox; ranks as usize] }
    }

    #[inline(always)]
    pub fn get(&mut self, envelope: Envelope) -> &mut Connection {
        let (inbox, sender) =
            (&mut self.inboxes[envelope.destination as usize], (envelope.source, envelope.tag));
        if inbox.sender != sender {
            if !inbox.connection.is_idle() || inbox.others.as_ref().is_some_and(|others| others.has(sender)) {
                return inbox.others.get_or_insert_default().get(sender);
            }
            inbox.sender = sender;
        }
        &mut inbox.connection
    }

    /// A rank that is about to run will post receives.
    #[inline(always)]
    pub fn prefetch(&self, rank: u32) {
        self.inboxes.get(rank as usize).into_iter().for_each(prefetch);
    }

    /// The oldest unmatched message of each connection that has one.
    pub fn unmatched(&self) -> impl Iterator<Item = u32> {
        let others = self
            .inboxes
            .iter()
            .flat_map(|inbox| &inbox.others)
            .flat_map(|others| others.connections.values());
        let all = self.inboxes.iter().map(|inbox| &inbox.connection).chain(others);
        all.map(|connection| connection.first_unmatched).filter(|&message| message != NONE)
    }
}

impl Others {
    #[inline(never)]
    fn has(&self, sender: Sender) -> bool {
        self.connections.get(&sender).is_some_and(|connection| !connection.is_idle())
    }

    #[inline(never)]
    fn get(&mut self, sender: Sender) -> &mut Connection {
        let connections = &mut self.connections;
        if connections.len() == connections.capacity() && !connections.contains_key(&sender) {
            connections.retain(|_, connection| !connection.is_idle());
            connections.reserve(connections.len() + 4);
        }
        connections.entry(sender).or_insert(Connection::IDLE)
    }
}
