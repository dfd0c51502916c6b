//! `report.html` and the files beside it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::Folder;

/// On 8 nodes, the ring's 14 latencies lose to the 3 of recursive doubling, until its lesser traffic wins.
const RIVALS: &str = r#"(
    name: "<script>alert(1)</script>", machine: "reference", nodes: 8, ppn: 1, library: "generic", sizes: "8,64M",
    variants: [(name: "ring", plan: "ring"), (name: "<b>doubling</b>", plan: "recursive_doubling")],
)"#;
const LOG: &str = "# OSU MPI Allreduce Latency Test v7.0\n# Size       Avg Latency(us)\n8 9.0\n1024 12.0\n";

/// The folders of a report from each command.
fn reports() -> (Folder, [&'static str; 4]) {
    let folder = Folder::with(&[("rivals.ron", RIVALS), ("osu.txt", LOG)]);
    folder.output("run rivals.ron --out run");
    folder.output("run $ROOT/scenarios/examples/solver.ron --nodes 2 --out workload");
    folder.output("tune --machine alps --nodes 2 --ppn 2 --collective bcast --sizes 8,16 --out tune");
    folder.output("compare osu.txt --machine alps --nodes 2 --ppn 2 --library ompi-5.0 --out compare");
    (folder, ["run", "workload", "tune", "compare"])
}

#[test]
fn every_report_starts_with_its_conclusion_and_ends_with_its_command() {
    let (folder, names) = reports();
    for name in names {
        let page = folder.read(&format!("{name}/report.html"));
        let places = [">Conclusion</h2>", "<li>", "<svg", ">Inputs</h2>", &format!("--out {name}</pre>")];
        assert!(places.map(|text| page.find(text).expect(text)).is_sorted(), "{name}");
        let files = fs::read_dir(folder.path().join(name)).unwrap().map(|file| file.unwrap().path());
        let plots =
            Vec::from_iter(files.filter(|path| path.extension().is_some_and(|ending| ending == "svg")));
        assert_eq!(plots.len(), page.matches("<svg").count());
        assert!(
            plots.iter().all(|plot| fs::read(plot.with_extension("png")).unwrap().starts_with(b"\x89PNG"))
        );
    }
    assert!(
        folder.read("tune/report.html").contains(&folder.read("tune/mca-params.conf").replace('"', "&quot;"))
    );
    let page = folder.read("run/report.html");
    assert!(page.contains("“&lt;b&gt;doubling&lt;/b&gt;” at 8 B; “ring” at 64 MiB"), "{page}");
    // 14 steps of 2 us against 3, and three times 64 MiB against 14 times 8 MiB.
    assert!(page.contains(
        "faster at 1 of 2 points, by up to 4.67× (8 B), and slower at 1 of 2 points, by up to 1.71×"
    ));
}

#[test]
fn a_report_quotes_the_settings_of_a_script_and_not_its_secrets() {
    let folder = Folder::with(&[("job.sh", "export API_TOKEN=hunter2\nexport NCCL_ALGO=Tree\n")]);
    folder.output("run --machine hgx-a100 --nodes 1 --library nccl --sizes 8 --env-file job.sh --out out");
    let page = folder.read("out/report.html");
    assert!(page.contains("export NCCL_ALGO=Tree") && !page.contains("hunter2"));
    folder.write("t.conf", "1\n2\n1\n1\n1\n0 3 0 0 # doubling\n");
    folder.write("mca.conf", "coll_tuned_use_dynamic_rules=1\ncoll_tuned_dynamic_rules_filename=t.conf\n");
    folder.write("base.ron", r#"(base: "reference") // the lowest"#);
    folder.write("top.ron", r#"(base: "base.ron")"#);
    folder.output("run --machine top.ron --nodes 1 --sizes 8 --mca-file mca.conf --out out");
    let page = folder.read("out/report.html");
    assert!(page.contains("0 3 0 0 # doubling") && page.contains("// the lowest"));
}

/// Lists what a reader would find amiss, in the page's title.
const INSPECTOR: &str = r#"<script>
const faults = [];
if (document.scripts.length > 1 || document.querySelector("b")) faults.push("text became markup");
if (document.querySelector("[src], link, object") !== null) faults.push("it needs other files");
if (document.documentElement.scrollWidth > innerWidth) faults.push("it is wider than the window");
for (const plot of document.querySelectorAll("svg")) {
    const frame = plot.getBoundingClientRect();
    const labels = [...plot.querySelectorAll("text")].filter(label => label.textContent.trim());
    if (labels.length < 4) faults.push("a plot is empty");
    for (const [position, label] of labels.entries()) {
        const box = label.getBoundingClientRect();
        const isInside = box.left >= frame.left && box.right <= frame.right && box.top >= frame.top && box.bottom <= frame.bottom;
        if (!isInside) faults.push("cut off: " + label.textContent);
        const covers = ({ left, right, top, bottom }) =>
            Math.min(right, box.right) - Math.max(left, box.left) > 1 && Math.min(bottom, box.bottom) - Math.max(top, box.top) > 3;
        if (labels.slice(0, position).some(other => covers(other.getBoundingClientRect()))) faults.push("overlap: " + label.textContent);
    }
}
document.title = "faults: [" + faults.join("; ") + "]";
</script>"#;

#[test]
#[ignore = "needs chromium on PATH"]
fn reports_are_legible_in_a_browser() {
    let (folder, names) = reports();
    let is_root = fs::metadata(folder.path()).unwrap().uid() == 0;
    for (name, width) in names.into_iter().zip([500, 1100, 1100, 1100]) {
        // The page's own policy forbids every script.
        let page = folder.read(&format!("{name}/report.html")).replace("Content-Security-Policy", "none");
        folder.write("inspected.html", &(page + INSPECTOR));
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --dump-dom";
        let output = Command::new("chromium")
            .args(quiet.split_whitespace())
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--window-size={width},900"))
            .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
            .arg(folder.path().join("inspected.html"))
            .output()
            .expect("chromium is on PATH");
        let shown = String::from_utf8(output.stdout).unwrap();
        assert_eq!(
            shown.split(['<', '>']).find(|text| text.starts_with("faults: ")),
            Some("faults: []"),
            "{name}"
        );
    }
}
