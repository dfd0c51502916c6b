//! Textbook algorithms that compose freely over the levels of a machine.

mod blocks;
mod flat;
mod hierarchy;
mod pipeline;
mod plan;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;

use blocks::Blocks;
use collsim_models::{Cluster, Diagnostic, Rank, Result};
use hierarchy::{Hierarchy, LineUp};
use pipeline::Pipeline;
use plan::{Level, Plan};

use super::{Library, Loaded, Settings};
use crate::Collective::{self, *};
use crate::comm::{Buf, Call, CallSpec, Choice, Collectives, Comm, Task};

pub(super) fn load(settings: &Settings) -> Result<Loaded> {
    let plan = settings.plan.as_deref().unwrap_or_default().parse()?;
    let foreign = Settings { plan: None, env: Vec::new(), ..settings.clone() } != Settings::default()
        || settings.env.iter().any(|(name, _)| name.starts_with("OMPI_") || name.starts_with("NCCL_"));
    let warning = Diagnostic::warning("the generic library ignores Open MPI's and NCCL's settings");
    Ok(Loaded {
        library: Box::new(Generic { plan }),
        diagnostics: foreign.then_some(warning).into_iter().collect(),
    })
}

struct Generic {
    plan: Plan,
}

/// What `collective` does at the levels below the top.
fn lower_steps(collective: Collective) -> &'static [Collective] {
    match collective {
        Bcast => &[Bcast],
        Reduce => &[Reduce],
        Allreduce | Barrier => &[Reduce, Bcast],
        Gather => &[Gather],
        Scatter => &[Scatter],
        Allgather => &[Gather, Bcast],
        _ => &[],
    }
}

fn check_plan(plan: &Plan, collective: Collective) -> Result<()> {
    let Plan { levels, segment, leaders } = plan;
    if levels.len() > 1 && lower_steps(collective).is_empty() {
        let error = Diagnostic::error(format!("the generic library has no hierarchical {collective}"));
        return Err(error.help("give a plan of one algorithm"));
    }
    if (segment.0 > 0 || *leaders > 1) && !matches!(collective, Bcast | Reduce | Allreduce) {
        return Err(Diagnostic::error("`segment` and `leaders` apply only to bcast, reduce and allreduce"));
    }
    for &(level, family) in levels {
        let steps = if level == Level::All { &[collective] } else { lower_steps(collective) };
        let suits = |family: &plan::Family| steps.iter().all(|&step| flat::families(step).contains(family));
        if let Some(family) = family.filter(|family| !suits(family)) {
            let suitable = flat::families(steps[0]).iter().filter(|family| suits(family)).map(<&str>::from);
            let (family, level) = (<&str>::from(family), <&str>::from(level));
            return Err(Diagnostic::error(format!(
                "`{family}` cannot serve level `{level}` of {collective}"
            ))
            .help(format!("choose from {}", suitable.collect::<Vec<_>>().join(", "))));
        }
    }
    Ok(())
}

impl Library for Generic {
    fn name(&self) -> String {
        "generic".into()
    }

    fn admits(&self, call: &CallSpec) -> Result<()> {
        check_plan(&self.plan, call.operation.collective)
    }

    fn open<'a>(&'a self, cluster: &'a Cluster) -> Result<Box<dyn Collectives + 'a>> {
        Ok(Box::new(World { plan: &self.plan, cluster, layouts: OnceCell::new() }))
    }
}

struct World<'a> {
    plan: &'a Plan,
    cluster: &'a Cluster,
    layouts: OnceCell<Box<Layout>>,
}

/// The hierarchies for one root. They form a list, which can grow while its entries are borrowed.
struct Layout {
    root: Option<Rank>,
    parts: Vec<Hierarchy>,
    line_up: OnceCell<LineUp>,
    keeps_order: OnceCell<bool>,
    next: OnceCell<Box<Layout>>,
}

impl World<'_> {
    fn layout(&self, root: Option<Rank>) -> &Layout {
        let build = || {
            let levels: Vec<Level> = self.plan.levels.iter().map(|&(level, _)| level).collect();
            let parts = self.plan.leaders.min(self.cluster.placement().most_ranks_per_node());
            let parts = Hierarchy::for_parts(self.cluster, &levels, parts, root);
            Box::new(Layout {
                root,
                parts,
                line_up: OnceCell::new(),
                keeps_order: OnceCell::new(),
                next: OnceCell::new(),
            })
        };
        let mut layout = self.layouts.get_or_init(build);
        while layout.root != root {
            layout = layout.next.get_or_init(build);
        }
        layout
    }

    /// The parts of the data go through their hierarchies side by side.
    fn pipelined<'a>(&'a self, comm: Comm<'a>, call: &Call, layout: &'a Layout, sums: Buf) -> Task<'a> {
        let parts = (layout.parts.len() as u64).min(call.send.count).max(1) as u32;
        let length = self.plan.segment.0.div_ceil(call.send.element.into());
        let part = |part: u32| -> Task<'a> {
            let (send, recv) =
                (call.send.split_evenly(parts).block(part), sums.split_evenly(parts).block(part));
            let (hierarchy, Call { collective, commutative, .. }) = (&layout.parts[part as usize], *call);
            let pipeline = Pipeline {
                world: self,
                hierarchy,
                comm: comm.lane(part),
                collective,
                commutative,
                send,
                recv,
            };
            if send.segments(length).count() > 1 {
                Box::pin(pipeline.in_segments(length))
            } else {
                pipeline.whole()
            }
        };
        if parts == 1 {
            return part(0);
        }
        let tasks: Vec<Task> = (0..parts).map(part).collect();
        Box::pin(async move { comm.together(tasks).await })
    }
}

impl Collectives for World<'_> {
    fn call<'a>(&'a self, comm: Comm<'a>, call: Call<'a>) -> Task<'a> {
        let Plan { levels, segment, leaders } = self.plan;
        let (_, planned) = levels[levels.len() - 1];
        // A benchmark's own barrier can meet a plan that was made for another collective.
        if call.collective == Barrier && check_plan(self.plan, Barrier).is_err() {
            return flat::run(&comm, call, "all", None);
        }
        if levels.len() == 1 && segment.0 == 0 && *leaders == 1 {
            return flat::run(&comm, call, "all", planned);
        }
        let layout = self.layout(call.collective.is_rooted().then_some(call.root));
        let keeps_order = || layout.parts.iter().all(|hierarchy| hierarchy.line_up().is_rank_order);
        if call.collective.reduces() && !call.commutative && !layout.keeps_order.get_or_init(keeps_order) {
            let (operation, bytes) = (call.operation(), call.send.bytes());
            let choice = Choice { level: "world", operation, bytes, component: "generic", algorithm: "flat" };
            let comm = comm.decided(choice, || "the levels would reorder a non-commutative operation".into());
            return Box::pin(async move { flat::run(&comm, call, "all", planned).await });
        }
        match call.collective {
            Gather | Scatter | Allgather => {
                let hierarchy = &layout.parts[0];
                let blocks = Blocks {
                    world: self,
                    hierarchy,
                    line_up: layout.line_up.get_or_init(|| hierarchy.line_up()),
                    comm,
                };
                match call.collective {
                    Gather => Box::pin(async move { blocks.gather(&call).await }),
                    Scatter => Box::pin(async move { blocks.scatter(&call).await }),
                    _ => Box::pin(async move { blocks.allgather(&call).await }),
                }
            }
            Reduce if comm.rank() != call.root => Box::pin(async move {
                let sums = comm.scratch(call.send);
                self.pipelined(comm, &call, layout, *sums).await;
            }),
            _ => self.pipelined(comm, &call, layout, call.recv),
        }
    }
}
