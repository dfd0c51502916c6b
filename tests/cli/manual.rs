//! The commands that the manual and `--help` show.
//!
//! Each runs in a folder with the examples, the files in `manual/`, and those that its page shows under a
//! `// NAME` line. Sweeps are cut to one size. One that names any other file must get as far as to miss it.

use std::fs;
use std::path::Path;

use crate::Folder;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// What a command may lack here.
const EXCUSES: [&str; 3] = ["cannot read the file: No such file", "built without MPI", "$SLURM"];

fn users_folder() -> Folder {
    let folder = Folder::with(&[]);
    std::os::unix::fs::symlink(Path::new(ROOT).join("scenarios"), folder.path().join("scenarios")).unwrap();
    for file in fs::read_dir(Path::new(ROOT).join("tests/cli/manual")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    folder
}

/// The arguments of collsim in a line of shell, up to any operator or comment.
fn arguments(line: &str) -> Option<Vec<String>> {
    let words = shlex::split(line.trim().trim_start_matches("$ ").strip_prefix("collsim ")?).expect(line);
    Some(words.into_iter().take_while(|word| ![">", "|", "&&"].contains(&word.as_str())).collect())
}

fn shortened(mut words: Vec<String>, folder: &Folder) -> Vec<String> {
    let text = |word: &String| fs::read_to_string(folder.path().join(word)).unwrap_or_default();
    let changes: &[[&str; 2]] = match words[0].as_str() {
        _ if words.iter().any(|word| word == "--counts" || text(word).contains("workload:")) => &[],
        "run" => &[["--sizes", "4K"]],
        "tune" => &[["--sizes", "4K"], ["--nodes", "2"], ["--collective", "bcast"], ["--work-limit", "3000"]],
        _ => &[],
    };
    for [flag, value] in changes {
        match words.iter().position(|word| word == flag) {
            Some(position) => words[position + 1] = value.to_string(),
            None => words.extend([flag.to_string(), value.to_string()]),
        }
    }
    words
}

/// Returns whether it ran to its end. `shown` is the output that the page has under it.
fn try_out(folder: &Folder, words: Vec<String>, shown: &[&str], complaints: &mut Vec<String>) -> bool {
    let line = shlex::try_join(shortened(words, folder).iter().map(String::as_str)).unwrap();
    let outcome = folder.run(&line);
    if EXCUSES.iter().any(|excuse| outcome.stderr.contains(excuse)) {
        return false;
    }
    let is_meant_to_fail = shown.iter().any(|line| line.starts_with("error: "));
    let printed = format!("{}{}", outcome.stdout, outcome.stderr);
    // Figures follow the presets, which are fitted anew from time to time.
    let wording = |text: &str| text.replace(|c: char| !c.is_alphabetic(), "");
    let is_timed = !["place", "rules", "machine"].iter().any(|command| line.starts_with(command));
    let absent = shown.iter().find(|line| !is_timed && !wording(&printed).contains(&wording(line)));
    if outcome.status != i32::from(is_meant_to_fail) || absent.is_some() {
        complaints
            .push(format!("collsim {line}\nexits with {}, lacks {absent:?}:\n{printed}", outcome.status));
    }
    true
}

#[test]
fn the_commands_of_the_manual_work() {
    let pages = fs::read_dir(Path::new(ROOT).join("docs"))
        .unwrap()
        .map(|page| page.unwrap().path())
        .filter(|page| page.is_file());
    let (mut ran, mut complaints) = (0, Vec::new());
    for page in pages.chain([Path::new(ROOT).join("README.md")]) {
        let (folder, text) = (users_folder(), fs::read_to_string(&page).unwrap().replace("\\\n", ""));
        for (position, part) in text.split("```").enumerate() {
            if position % 2 == 0 {
                let cells = part.split("| `").filter_map(|cell| Some(cell.split_once("` |")?.0));
                let commands = cells.filter(|cell| cell.contains(" --")).filter_map(arguments);
                commands.for_each(|words| ran += usize::from(try_out(&folder, words, &[], &mut complaints)));
                continue;
            }
            let lines: Vec<&str> = part.lines().skip(1).collect();
            if let Some(name) =
                lines[0].strip_prefix("// ").filter(|name| name.ends_with(".ron") && !name.contains(' '))
            {
                folder.write(name, &lines.join("\n"));
            }
            for (number, line) in lines.iter().enumerate() {
                let output = lines[number + 1..]
                    .iter()
                    .take_while(|next| line.starts_with('$') && !next.starts_with('$'));
                let shown: Vec<&str> = output.copied().collect();
                ran += usize::from(
                    arguments(line).is_some_and(|words| try_out(&folder, words, &shown, &mut complaints)),
                );
            }
        }
    }
    assert!(complaints.is_empty() && ran >= 30, "{ran} ran\n{}", complaints.join("\n"));
}

#[test]
fn every_command_has_examples_that_work() {
    let (mut commands, mut complaints) = (vec![String::new()], Vec::new());
    while let Some(command) = commands.pop() {
        let folder = users_folder();
        let help = folder.output(&format!("{command} --help")).replace("\\\n", "");
        let listed =
            help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names =
            listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
        let known = commands.len();
        commands.extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
        assert!(help.contains("\nExample") || commands.len() > known, "`{command}` has no example");
        for words in help.lines().skip_while(|line| !line.starts_with("Example")).filter_map(arguments) {
            try_out(&folder, words, &[], &mut complaints);
        }
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
fn bash_completes_commands_and_flags() {
    let folder = Folder::with(&[]);
    folder.write("script", &folder.output("completions bash"));
    let ask = r#". ./script; COMP_WORDS=(collsim run --mach); COMP_CWORD=2; _collsim collsim --mach run; echo "${COMPREPLY[@]}""#;
    let outcome = folder.outcome(std::process::Command::new("bash").args(["-c", ask]));
    assert_eq!(outcome.stdout, "--machine\n");
}
