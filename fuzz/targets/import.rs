//! hwloc's and NCCL's XML, the output of nvidia-smi, and Slurm's topologies.
#![no_main]

use collsim_models::Machine;
use collsim_models::import::Importer;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut importer = Importer::default();
    if let Ok(imported) = importer.add_text("file", text).and_then(|()| importer.finish("site", None)) {
        Machine::from_ron(&imported.ron).expect("what an import writes can be read");
    }
});
