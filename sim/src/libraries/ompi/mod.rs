//! Open MPI's collective framework: which component takes a call, which algorithm it runs, and why.
//!
//! A [`Component`] holds its parameters. On each communicator that it accepts it puts a [`Module`] on
//! the [`Stack`], and the highest module that provides an operation gets the call. A module may hand the
//! call down, and algorithms that are built from other collectives call back into the top.

mod accelerator;
mod adapt;
mod alone;
mod basic;
mod han;
mod libnbc;
mod ml;
mod parameters;
mod quirks;
mod roster;
mod sm;
mod stack;
mod sync;
mod tuned;
mod world;

use std::collections::BTreeMap;

use collsim_models::{Cluster, Diagnostic, Result};

use self::parameters::Parameters;
use self::roster::Roster;
use self::world::World;
use super::{Library, Loaded, Settings};
use crate::comm::{Buf, Collectives};
use crate::rules::Release;

struct OpenMpi {
    release: Release,
    roster: Roster,
    values: BTreeMap<String, String>,
}

/// Reads the parameters and rule files as the release nearest to `name` would.
pub(super) fn load(name: &str, settings: &Settings) -> Result<Loaded> {
    let (release, note) = Release::nearest(name)?;
    let mut parameters = Parameters::collect(release, settings)?;
    let roster = Roster::register(&mut parameters, &settings.info)?;
    let untraced = (release.major >= 6).then(|| {
        Diagnostic::note("Open MPI 6.0 is modelled from its source; no trace of a real run confirms it")
    });
    let stand_in = (release.major < 4).then(|| {
        Diagnostic::note("coll/ml is modelled from its source; the other components of Open MPI 1.10 are stood in for by those of 4.1.4, whose decisions and rule ids differ")
    });
    let values = parameters.values();
    let diagnostics = note.into_iter().chain(untraced).chain(stand_in).chain(parameters.finish()).collect();
    Ok(Loaded { library: Box::new(OpenMpi { release, roster, values }), diagnostics })
}

impl Library for OpenMpi {
    fn name(&self) -> String {
        format!("ompi-{}", self.release)
    }

    fn values(&self) -> BTreeMap<String, String> {
        self.values.clone()
    }

    fn open<'a>(&'a self, cluster: &'a Cluster) -> Result<Box<dyn Collectives + 'a>> {
        Ok(Box::new(World::new(self, cluster)?))
    }
}

/// The elements in a segment of about `bytes`, as Open MPI rounds. 0 means that `buf` stays whole.
fn segment_length(bytes: u32, buf: Buf) -> u64 {
    let (bytes, element) = (u64::from(bytes), u64::from(buf.element));
    if bytes < element || bytes >= buf.bytes() {
        return 0;
    }
    bytes / element + u64::from(bytes % element > element / 2)
}

/// Whether there is an element for each rank of the largest power of two, as Rabenseifner's halving needs.
fn halves_to_the_end(ranks: u32, buf: Buf) -> bool {
    buf.count >= 1 << ranks.ilog2()
}
