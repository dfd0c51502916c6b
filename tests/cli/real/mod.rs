//! `collsim validate` under real Open MPI.
//!
//! `OMPI_PREFIXES` may list installations, joined by colons. docs/validation.md says how to run them.

mod added;
mod algorithms;
#[cfg(feature = "cuda")]
mod gpu;
mod launches;

use std::process::Command;

use serde_json::Value;

use crate::Folder;

const COLLECTIVES: &str = "allgather,allgatherv,allreduce,alltoall,alltoallv,alltoallw,barrier,bcast,exscan,gather,\
                           gatherv,reduce,reduce_scatter,reduce_scatter_block,scan,scatter,scatterv";

/// Gives each rank the host name of its node.
const ON_NODES: &str = r#"node=node$((OMPI_COMM_WORLD_RANK / $1)) && shift
exec unshare --uts sh -c 'hostname "$0" && exec "$@"' "$node" "$@"
"#;

/// The command that starts `mpirun`, for each installation.
fn installations() -> Vec<String> {
    let of =
        |prefix: &str| format!("env LD_LIBRARY_PATH={prefix}/lib:{} {prefix}/bin/mpirun", library_path());
    std::env::var("OMPI_PREFIXES")
        .map_or(vec!["mpirun".into()], |prefixes| prefixes.split(':').map(of).collect())
}

fn library_path() -> String {
    std::env::var("LD_LIBRARY_PATH").unwrap_or_default()
}

/// Starts ranks on this host, however few cores it has.
fn launcher(mpirun: &str, ranks: u32) -> String {
    format!(
        "timeout 900 {mpirun} --allow-run-as-root --oversubscribe --bind-to none -n {ranks} \
         --mca pml ob1 --mca btl ^tcp,openib,ofi,uct,usnic --mca mpi_yield_when_idle 1"
    )
}

impl Folder {
    /// The same, but the ranks take themselves to be on several nodes.
    fn launcher_on_nodes(&self, mpirun: &str, nodes: u32, ppn: u32) -> String {
        self.write("on-nodes", ON_NODES);
        format!("unshare --map-root-user {} sh on-nodes {ppn}", launcher(mpirun, nodes * ppn))
    }

    /// `launcher collsim validate arguments`, with as few repeats as can be.
    fn launch(&self, launcher: &str, arguments: &str) -> crate::Outcome {
        let collsim = env!("CARGO_BIN_EXE_collsim");
        let command =
            format!("{launcher} '{collsim}' validate --out out --time-limit 0s --format json {arguments}");
        self.outcome(Command::new("sh").args(["-c", &command]))
    }

    /// The points of a launch in which all data must be right.
    fn measure(&self, launcher: &str, arguments: &str) -> Vec<Value> {
        let outcome = self.launch(launcher, arguments);
        assert_eq!(outcome.status, 0, "{launcher} {arguments}: {}", outcome.stderr);
        let points: Vec<Value> = serde_json::from_str(&outcome.stdout).expect(&outcome.stdout);
        assert!(
            points.iter().all(|point| point["data"] == "ok" && point["measured_us"].as_f64() > Some(0.0))
        );
        points
    }

    /// The message of a launch that must fail.
    fn refusal(&self, launcher: &str, arguments: &str) -> String {
        let outcome = self.launch(launcher, arguments);
        assert_eq!(outcome.status, 1, "{arguments}: {outcome:?}");
        outcome.stderr
    }

    /// Writes `s.ron`, with a variant for each set of keys.
    fn write_variants(&self, common: &str, variants: impl IntoIterator<Item: std::fmt::Display>) {
        let variants =
            variants.into_iter().enumerate().map(|(number, keys)| format!("(name: \"{number}\", {keys}),\n"));
        self.write("s.ron", &format!("({common}, variants: [\n{}])", variants.collect::<String>()));
    }
}
