//! The modules of one communicator, and how a call finds its way through them.

use std::rc::Rc;

use collsim_models::Cluster;

use super::OpenMpi;
use super::han::Withdrawals;
use super::quirks::Quirks;
use super::roster::{Entry, Preference};
use crate::comm::{Call, Choice, Collectives, Comm, HazardKind, Task};
use crate::rules::Release;
use crate::rules::han::Level;
use crate::{Collective, Operation};

/// All that selection knows of a communicator. Communicators that agree in it can share a [`Stack`].
#[derive(Clone)]
pub struct Site<'a> {
    pub library: &'a OpenMpi,
    pub cluster: &'a Cluster,
    pub withdrawals: Rc<Withdrawals>,
    pub level: Level,
    pub size: u32,
    /// Its `ompi_comm_coll_preference`.
    pub preference: &'a str,
}

impl Site<'_> {
    pub fn spans_nodes(&self) -> bool {
        self.level != Level::IntraNode && self.size > 1 && self.cluster.placement().nodes() > 1
    }
}

/// A component with its parameters read.
pub trait Component: Send + Sync {
    /// Its module for a communicator, unless it declines.
    fn offer<'a>(&'a self, site: &Site<'a>) -> Option<Box<dyn Module + 'a>>;
}

/// A component on one communicator.
pub trait Module {
    fn provides(&self, operation: Operation) -> bool;

    /// The operations that some module below must provide, or this one is left out.
    fn needs(&self, _operation: Operation) -> bool {
        false
    }

    fn foresee(&self, _turn: &Turn) -> Outlook {
        Outlook::default()
    }

    /// Decides at once, and returns the algorithm to run.
    fn call<'a>(&'a self, turn: Turn<'a, '_>) -> Task<'a>;
}

/// What a module would make of a call, for the defects of HAN that depend on it.
#[derive(Clone, Copy, Default)]
pub struct Outlook {
    pub returns_error: bool,
    /// It reads the real module's own data, such as its rules or its pool of requests.
    pub reads_state: bool,
}

/// For a module without state of its own, which is a reference to its component.
impl<M: Module> Module for &M {
    fn provides(&self, operation: Operation) -> bool {
        M::provides(self, operation)
    }

    fn needs(&self, operation: Operation) -> bool {
        M::needs(self, operation)
    }

    fn foresee(&self, turn: &Turn) -> Outlook {
        M::foresee(self, turn)
    }

    fn call<'a>(&'a self, turn: Turn<'a, '_>) -> Task<'a> {
        M::call(self, turn)
    }
}

struct Layer<'a> {
    entry: &'a Entry,
    module: Box<dyn Module + 'a>,
    preferred: bool,
}

/// The length of a table by collective.
pub const COLLECTIVES: usize = Collective::MPI.len();

fn operations() -> impl Iterator<Item = Operation> {
    Collective::MPI
        .iter()
        .flat_map(|&collective| [false, true].map(|nonblocking| Operation { collective, nonblocking }))
}

pub struct Stack<'a> {
    pub site: Site<'a>,
    /// From the bottom up.
    layers: Vec<Layer<'a>>,
    /// For each collective, blocking and not, a bit for each layer that provides it.
    providers: [[u32; 2]; COLLECTIVES],
}

impl<'a> Stack<'a> {
    pub fn select(site: Site<'a>) -> Stack<'a> {
        let Preference { preferred, ignored } = Preference::parse(site.preference);
        let favour =
            |entry: &Entry| preferred.iter().position(|&name| name == entry.name).map(std::cmp::Reverse);
        let mut entries: Vec<_> = site.library.roster.entries.iter().collect();
        entries.retain(|entry| !ignored.contains(&entry.name));
        entries.sort_by_key(|entry| favour(entry));

        let drops = Quirks(site.library.release).drops_component_without_fallback();
        let mut stack = Stack { site, layers: Vec::new(), providers: Default::default() };
        for entry in entries {
            let Some(module) = entry.component.offer(&stack.site) else { continue };
            if drops
                && operations().any(|operation| module.needs(operation) && stack.top(operation).is_none())
            {
                continue;
            }
            for Operation { collective, nonblocking } in
                operations().filter(|&operation| module.provides(operation))
            {
                stack.providers[collective as usize][usize::from(nonblocking)] |= 1 << stack.layers.len();
            }
            stack.layers.push(Layer { entry, module, preferred: favour(entry).is_some() });
        }
        stack
    }

    /// An operation that no module provides. Open MPI then fails to create the communicator.
    pub fn gap(&self) -> Option<Operation> {
        operations().find(|&operation| self.top(operation).is_none())
    }

    fn providers(&self, operation: Operation) -> u32 {
        self.providers[operation.collective as usize][usize::from(operation.nonblocking)]
    }

    fn top(&self, operation: Operation) -> Option<u32> {
        self.providers(operation).checked_ilog2()
    }

    /// The component that gets an operation first.
    pub fn top_component(&self, operation: Operation) -> Option<&'static str> {
        self.top(operation).map(|layer| self.layers[layer as usize].entry.name)
    }

    fn why_on_top(&self, layer: u32) -> String {
        let Layer { entry, preferred, .. } = &self.layers[layer as usize];
        match self.site.level {
            _ if !preferred => format!("first by {}", entry.priority),
            Level::Global => format!("first by ompi_comm_coll_preference={}", self.site.preference),
            _ => format!("HAN prefers {} on this communicator", entry.name),
        }
    }
}

impl Collectives for Stack<'_> {
    fn call<'a>(&'a self, comm: Comm<'a>, call: Call<'a>) -> Task<'a> {
        let layer = self.top(call.operation()).expect("basic and libnbc provide every operation");
        let turn = Turn { stack: self, layer, comm, call, route: &|| self.why_on_top(layer) };
        self.layers[layer as usize].module.call(turn)
    }
}

/// A call in the hands of one module.
#[derive(Clone, Copy)]
pub struct Turn<'a, 'r> {
    pub stack: &'a Stack<'a>,
    layer: u32,
    pub comm: Comm<'a>,
    pub call: Call<'a>,
    /// How the call came to this module. Only a decision that is recorded formats it.
    route: &'r dyn Fn() -> String,
}

/// What a module decided on a call.
#[derive(Clone, Copy)]
pub struct Pick<'r> {
    pub algorithm: &'static str,
    /// The size that the decision rests on.
    pub bytes: u64,
    pub reason: &'r dyn Fn() -> String,
}

impl<'a> Turn<'a, '_> {
    pub fn release(&self) -> Release {
        self.stack.site.library.release
    }

    pub fn quirks(&self) -> Quirks {
        Quirks(self.release())
    }

    /// Whether no module above provides this collective.
    pub fn is_top_for(&self, collective: Collective) -> bool {
        self.stack.top(collective.into()) == Some(self.layer)
    }

    fn providers_below(&self) -> u32 {
        self.stack.providers(self.call.operation()) & ((1 << self.layer) - 1)
    }

    /// The layer of a component, if it lies below this one and provides the operation.
    pub fn below(&self, component: &str) -> Option<u32> {
        let layer = self.stack.layers.iter().position(|layer| layer.entry.name == component)? as u32;
        (self.providers_below() >> layer & 1 == 1).then_some(layer)
    }

    /// Lets a lower layer decide. `reason` replaces the route so far.
    pub fn hand_to(self, layer: u32, reason: &dyn Fn() -> String) -> Task<'a> {
        self.stack.layers[layer as usize].module.call(Turn { layer, route: reason, ..self })
    }

    /// Lets the module decide that had the operation before this one.
    pub fn fall_back(self, reason: &dyn Fn() -> String) -> Task<'a> {
        match self.providers_below().checked_ilog2() {
            Some(layer) => self.hand_to(layer, reason),
            None => {
                let pick = Pick { algorithm: "fallback", bytes: self.call.send.bytes(), reason };
                self.fail(pick, HazardKind::Crash, "the component has no other below it to fall back on")
            }
        }
    }

    /// What [`Turn::fall_back`] would lead to.
    pub fn outlook_below(&self) -> Outlook {
        let below = self.providers_below().checked_ilog2();
        below.map(|layer| self.stack.layers[layer as usize].module.foresee(self)).unwrap_or_default()
    }

    /// The component that a collective would go to without this one.
    pub fn top_of_others(&self, collective: Collective) -> Option<&'static str> {
        let layer = (self.stack.providers(collective.into()) & !(1 << self.layer)).checked_ilog2()?;
        Some(self.stack.layers[layer as usize].entry.name)
    }

    /// The same turn without its route, to carry into an algorithm that hands the call down later.
    pub fn kept(self) -> Turn<'a, 'static> {
        Turn { route: &String::new, stack: self.stack, layer: self.layer, comm: self.comm, call: self.call }
    }

    /// The same module's turn for another call.
    pub fn with(self, comm: Comm<'a>, call: Call<'a>) -> Self {
        Turn { comm, call, ..self }
    }

    /// Records the decision and boxes its algorithm, so that a rank's state is no larger than it needs.
    #[inline]
    pub fn run(self, pick: Pick, algorithm: impl AsyncFnOnce(&Comm<'a>, &Call<'a>) + 'a) -> Task<'a> {
        let (scope, call) = (self.record(pick), self.call);
        Box::pin(async move { algorithm(&scope, &call).await })
    }

    fn record(&self, pick: Pick) -> crate::comm::Scope<'a> {
        let level = match self.stack.site.level {
            Level::Global => "world",
            level => level.into(),
        };
        let (component, operation) =
            (self.stack.layers[self.layer as usize].entry.name, self.call.operation());
        let choice = Choice { level, operation, bytes: pick.bytes, component, algorithm: pick.algorithm };
        self.comm.decided(choice, || {
            let parts = [(self.route)(), (pick.reason)()];
            parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
        })
    }

    /// Records the decision, and that the real call goes no further.
    pub fn fail(self, pick: Pick, kind: HazardKind, cause: &str) -> Task<'a> {
        let cause = format!("{}: {cause}", self.describe(pick));
        self.run(pick, async move |comm, _| comm.abort(kind, cause).await)
    }

    /// Reports that the algorithm runs to its end, but does harm.
    pub fn warn(&self, pick: Pick, kind: HazardKind, cause: &str) {
        self.comm.hazard(kind, || format!("{}: {cause}", self.describe(pick)));
    }

    /// Reports a wrong result if the operation is not commutative.
    pub fn reorders(&self, pick: Pick) {
        if !self.call.commutative {
            let cause = "it does not keep the rank order that a non-commutative operation needs";
            self.warn(pick, HazardKind::WrongResult, cause);
        }
    }

    fn describe(&self, pick: Pick) -> String {
        let component = self.stack.layers[self.layer as usize].entry.name;
        let (operation, ranks) = (self.call.operation(), self.comm.size());
        format!("{operation} by {component} {} on {ranks} ranks [{}]", pick.algorithm, (pick.reason)())
    }

    /// One rank's block, or the mean one, or the whole buffer of a collective without blocks.
    pub fn block_bytes(&self) -> u64 {
        let all = self.call.send.bytes().max(self.call.recv.bytes());
        if self.call.collective.is_blockwise() { all / u64::from(self.comm.size()) } else { all }
    }

    /// Whether an alltoall of any kind is in place, even on a rank that has nothing to exchange.
    pub fn swaps_in_place(&self) -> bool {
        self.call.send.space == self.call.recv.space
    }
}

/// Runs an algorithm as the decision of a turn: `run!(turn, pick, |comm, call| bcast::tree(comm, call, ..))`.
macro_rules! run {
    ($turn:expr, $pick:expr, |$comm:ident, $call:pat_param| $algorithm:expr) => {
        $turn.run($pick, async move |$comm, $call| $algorithm.await)
    };
}
pub(super) use run;
