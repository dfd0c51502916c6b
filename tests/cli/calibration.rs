//! `compare` and `calibrate`.

use crate::Folder;

#[test]
fn a_calibrated_machine_passes_where_its_start_fails() {
    // Two NICs of 2 us each, and 8 GB/s.
    let row = |size: u32| format!("{size} {}\n", 4.0 + f64::from(size) / 8e3);
    let rows: String = (0..12).map(|power| row(4 << (2 * power))).collect();
    let folder = Folder::with(&[
        ("osu.txt", &format!("# OSU MPI Latency Test v7.5\n# Size Latency (us)\n{rows}")),
        ("start.ron", r#"(node: (nic: (rate: "10 GB/s", latency: "1 us")))"#),
    ]);
    let logs = "osu.txt --library generic --nodes 2";
    let error = folder.error(&format!("compare {logs} --machine start.ron --tolerance 10%"));
    assert!(error.contains("1 of 1 runs have a median error above 10%"), "{error}");
    let error = folder.error(&format!("calibrate {logs} --machine start.ron --out start.ron"));
    assert!(error.contains("never overwritten"), "{error}");

    folder.output(&format!("calibrate {logs} --machine start.ron --out site.ron"));
    assert!(folder.read("site.ron").contains("\"osu.txt\""));
    folder.output(&format!("compare {logs} --machine site.ron --tolerance 5% --out out"));
    assert!(folder.read("out/residuals.svg").contains("median error"));

    let trust = |machine: &str| folder.run(&format!("run --machine {machine} --nodes 4 --sizes 8")).stderr;
    assert!(trust("start.ron").contains("start is not calibrated for MPI"));
    assert!(trust("site.ron").contains("site is calibrated for MPI on pingpong (2 nodes)"));
    assert!(trust("site.ron").contains("goes beyond those measurements"));
}
