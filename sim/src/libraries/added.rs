//! Algorithms that a program adds, each as a library of its own.

use std::sync::{Arc, RwLock};

use collsim_models::{Cluster, Diagnostic, Result};

use super::{Library, Loaded, Settings, generic};
use crate::Collective;
use crate::comm::{Call, CallSpec, Choice, Collectives, Comm, Only, Task};

#[derive(Clone)]
struct Added {
    name: &'static str,
    collective: Collective,
    algorithm: Arc<dyn Collectives + Send + Sync>,
}

static ADDED: RwLock<Vec<Added>> = RwLock::new(Vec::new());

/// Makes `name` a library for the rest of the process, which has `algorithm` for `collective`. Scenarios and
/// `--library` can then simulate it, check its data and run it over MPI. A built-in library keeps its name.
pub fn add(
    name: &'static str,
    collective: Collective,
    algorithm: impl AsyncFn(&Comm<'_>, &Call<'_>) + Send + Sync + 'static,
) {
    let added = Added { name, collective, algorithm: Arc::new(Only(algorithm)) };
    ADDED.write().expect("no holder of the lock panics").push(added);
}

fn all() -> Vec<Added> {
    ADDED.read().expect("no holder of the lock panics").clone()
}

/// The names that [`add`] was given.
pub fn added_names() -> Vec<&'static str> {
    all().iter().map(|added| added.name).collect()
}

/// `None` if nobody has added `name`.
pub(super) fn load(name: &str, settings: &Settings) -> Option<Result<Loaded>> {
    let added = all().into_iter().rfind(|added| added.name.eq_ignore_ascii_case(name))?;
    let with_others = |Loaded { library, diagnostics }| Loaded {
        library: Box::new(With { added, others: library }),
        diagnostics,
    };
    Some(generic::load(&Settings { plan: None, ..settings.clone() }).map(with_others))
}

/// The generic library is there for a benchmark's barrier.
struct With<Others> {
    added: Added,
    others: Others,
}

impl Library for With<Box<dyn Library>> {
    fn name(&self) -> String {
        self.added.name.into()
    }

    fn admits(&self, call: &CallSpec) -> Result<()> {
        let Added { name, collective, .. } = self.added;
        match call.operation.collective {
            asked if asked == collective => Ok(()),
            asked => Err(Diagnostic::error(format!("{name} has no {asked}"))
                .help(format!("give --collective {collective}"))),
        }
    }

    fn open<'a>(&'a self, cluster: &'a Cluster) -> Result<Box<dyn Collectives + 'a>> {
        Ok(Box::new(With { added: self.added.clone(), others: self.others.open(cluster)? }))
    }
}

impl Collectives for With<Box<dyn Collectives + '_>> {
    fn call<'a>(&'a self, comm: Comm<'a>, call: Call<'a>) -> Task<'a> {
        let Added { name, collective, ref algorithm } = self.added;
        if call.collective != collective {
            return self.others.call(comm, call);
        }
        let (operation, bytes) = (call.operation(), call.send.bytes());
        let choice = Choice { level: "world", operation, bytes, component: "added", algorithm: name };
        let comm = comm.decided(choice, || "the library has no other".into());
        Box::pin(async move { algorithm.call(*comm, call).await })
    }
}
