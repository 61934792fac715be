//! Many threads, children and functions, and a large file. The benchmark has their costs.

use crate::support::*;
use std::fmt::Write;

#[harness::test]
fn a_thousand_threads_and_a_thousand_children() {
    needs!("root");
    for engine in engines() {
        let mut target = Running::start(&[&subject()]);
        target.ask("waiting-threads 1000");
        let tool = Tool::start(&[
            "prlimit",
            "--nofile=1024:",
            FLAT_PROBE,
            "work",
            "--engine",
            engine,
            "-p",
            &target.pid(),
        ]);
        target.ask("wake 3");
        let children = if in_guest() { 50 } else { 1000 };
        target.ask(&format!("forks {children} 2"));
        assert_eq!(tool.interrupt().fates("work"), [3000 + 2 * children, 0, 0], "{engine}");
    }
}

fn many_functions(scratch: &Scratch, count: usize) -> String {
    let mut assembly = String::from(".section .note.GNU-stack\n.text\n.globl main\nmain:\n");
    (0..count).for_each(|index| writeln!(assembly, "call many_{index}").unwrap());
    assembly += "xor %eax, %eax; ret\n";
    (0..count).for_each(|index| writeln!(assembly, ".type many_{index}, @function\nmany_{index}: push %rbx; pop %rbx; ret\n.size many_{index}, 3").unwrap());
    std::fs::write(scratch.path("many.s"), assembly).unwrap();
    scratch.compile(&scratch.path("many.s"), "many", &[])
}

#[harness::test]
fn five_thousand_functions_in_a_gigabyte_file() {
    needs_x86!();
    needs!("root");
    let scratch = Scratch::new();
    let functions = if in_guest() { 500 } else { 5000 };
    let program = many_functions(&scratch, functions);
    succeed(&["truncate", "--size=1G", &program]);
    for engine in PLAIN_ENGINES {
        let report = measure_unchanged(&["--engine", engine, "--uprobe", "many_*"], &[&program]);
        assert_eq!(
            Vec::from_iter(report.counts().into_iter().map(|(_, count)| count)),
            vec![1; functions]
        );
    }
}

#[harness::test]
fn too_many_functions_are_refused_with_what_to_narrow() {
    needs_x86!();
    let scratch = Scratch::new();
    let finished = flat_probe(&["--uprobe", "many_*", "--", &many_functions(&scratch, 10_001)]);
    assert_eq!(finished.code, 1);
    assert_mentions(&finished.stderr, &["more than 10,000 functions", "narrow the glob"]);
}
