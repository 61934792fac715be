//! The README's commands, run as they are written.

use crate::support::*;

/// Other tests run these: the first runs this one, and `installing` has the second.
const ELSEWHERE: [&str; 2] = ["scripts/test", "cargo install"];

#[harness::test]
fn every_command_of_the_readme_runs() {
    // It shares a target directory with `installing`.
    needs_tracefs_alone!();
    let (scratch, readme) =
        (Scratch::new(), std::fs::read_to_string(workspace().join("README.md")).unwrap());
    let shop =
        Process(command(&[&program("shop")]).stderr(std::process::Stdio::null()).spawn().unwrap());
    // `pidof` must find this shop and no other test's.
    let preamble = format!(
        "set -e; sudo() {{ \"$@\"; }}; pidof() {{ echo {}; }}; flat-probe() {{ {FLAT_PROBE} \"$@\"; }}",
        shop.pid()
    );
    let blocks = readme.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let lines = Vec::from_iter(
        blocks
            .flat_map(str::lines)
            .filter(|line| !ELSEWHERE.iter().any(|start| line.starts_with(start))),
    );
    assert!(lines.len() > 8);
    for line in lines {
        let mut shell = command(&["script", "-qec", &format!("{preamble}; {line}"), "/dev/null"]);
        shell.env("SHELL", "/bin/bash").current_dir(scratch.path(""));
        if line.starts_with("cargo") {
            // Optimising would take minutes, and change nothing that is checked here.
            let cargo = users_cargo(&[]);
            shell = command(&[
                "bash",
                "-c",
                &line.replace("cargo ", &format!("{} ", env!("CARGO"))).replace(" --release", ""),
            ]);
            shell
                .envs(cargo.get_envs().filter_map(|(name, value)| Some((name, value?))))
                .current_dir(workspace());
        }
        let output = shell.output().unwrap();
        assert!(
            output.status.success() && !output.stdout.is_empty(),
            "{line}: {}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
}
