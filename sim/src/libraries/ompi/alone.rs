//! coll/self: a communicator of one rank.

use super::parameters::Parameters;
use super::stack::{Component, Module, Pick, Site, Turn};
use crate::comm::Task;
use crate::{Collective, Operation};

struct Alone;

pub fn register(_: &mut Parameters) -> Box<dyn Component> {
    Box::new(Alone)
}

impl Component for Alone {
    fn offer<'a>(&'a self, site: &Site<'a>) -> Option<Box<dyn Module + 'a>> {
        (site.size == 1).then(|| Box::new(self) as _)
    }
}

impl Module for Alone {
    fn provides(&self, operation: Operation) -> bool {
        !operation.nonblocking
    }

    fn call<'a>(&'a self, turn: Turn<'a, '_>) -> Task<'a> {
        let pick = Pick { algorithm: "copy", bytes: turn.block_bytes(), reason: &|| "one rank".into() };
        turn.run(pick, async |comm, call| {
            if call.collective != Collective::Exscan {
                comm.copy(call.send, call.recv).await;
            }
        })
    }
}
