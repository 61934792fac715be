//! Takes each seed's program through a build, an unprobed run, a probed run and the judge.

use super::compile::{Machine, Toolchain, binary_name};
use super::generate::{File, Program};
use super::judge::{self, Fault, Finding, Kind};
use super::recipe::{Feature, Library, Probed, Recipe};
use super::tool::{Behaviour, Tool};
use super::trees::TreeJudge;
use super::{MAX_FLAGGED_PERCENT, say, truth};
use crate::support::*;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

/// Between them, these have every feature and every kind of build.
const HOST_SEEDS: &str = "1-60";
/// A guest runs what the last run outside it built, so these are among the host's.
const GUEST_SEEDS: &str = "1-6,13";
const SLOW_SEEDS: &str = "61-1000";

/// A patch that is alone keeps its trees in the target. Beside a system call, its hits are events.
const TOOLS: [&str; 5] = [
    "perf --by thread --slowest 5",
    "patch",
    "auto",
    "patch --by thread --slowest 5",
    "auto --syscall getpgid --slowest 5",
];

/// On aarch64, clang starts a leaf with a load and then the log's exclusive loop. Neither may move in
/// a program that recovers from faults, so such a leaf cannot be patched.
const MAX_FLAGGED_IN_ARM_PATCHES: usize = 20;

/// Parses a list such as `7,20-29`.
fn parse(list: &str) -> Vec<u64> {
    let number = |text: &str| -> u64 {
        text.parse().unwrap_or_else(|_| panic!("`{list}` is not a list of seeds such as 7,20-29"))
    };
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        number(first)..=number(last)
    };
    list.split(',').flat_map(range).collect()
}

#[derive(Default)]
struct Verdict {
    faults: Vec<Fault>,
    /// How many probed functions were called, and what is amiss with the flagged ones.
    rows: usize,
    flags: Vec<String>,
    calls: usize,
    unwound: usize,
    unwound_reported: usize,
    /// How many slow calls were compared with a true tree.
    trees: usize,
}

struct Gauntlet {
    tools: Vec<Tool>,
    toolchain: Toolchain,
    cross_toolchain: Toolchain,
}

impl Gauntlet {
    /// Returns a verdict for each tool.
    fn try_seed(&self, seed: u64) -> Vec<Verdict> {
        let (program, directory) = (Program::new(seed), Scratch::new());
        self.build(seed, &program, &directory);
        let try_tool = |tool| {
            let verdict = Self::try_program(tool, &program, &directory);
            Self::show(seed, tool, &program, &directory, &verdict);
            verdict
        };
        self.tools.iter().map(try_tool).collect()
    }

    fn show(seed: u64, tool: &Tool, program: &Program, directory: &Scratch, verdict: &Verdict) {
        // A flag is no failure, so it is shown only for a seed that was asked for.
        let shows_flags = !verdict.flags.is_empty() && std::env::var_os("GAUNTLET_SEEDS").is_some();
        if !verdict.faults.is_empty() || shows_flags {
            let outcome = if verdict.faults.is_empty() { "has flagged rows" } else { "failed" };
            let mut lines =
                vec![format!("seed {seed} {outcome} with {}: {:?}", tool.name(), program.recipe)];
            lines.extend(verdict.faults.iter().map(Fault::to_string));
            lines.extend(verdict.flags.iter().map(|flag| format!("Flagged: {flag}")));
            lines.push(format!("repeat it: GAUNTLET_SEEDS={seed} scripts/test gauntlet::seeds"));
            if !in_guest() {
                let kept = built(&format!("gauntlet/{seed}"));
                let script = "rm -rf \"$1\" && mkdir -p \"$1\" && cp -r \"$0\"/. \"$1\"";
                succeed(&["sh", "-c", script, &directory.path(""), &kept]);
                lines.push(format!("its files are in {kept}"));
            }
            say(&lines.join("\n    "));
        }
    }

    fn build(&self, seed: u64, program: &Program, directory: &Scratch) {
        if !parse(GUEST_SEEDS).contains(&seed) {
            return self.toolchain.build(program, directory);
        }
        let key = format!("gauntlet-{seed}.tar");
        if builds_for_arm64() {
            let archive = directory.path("arm64.tar");
            pack(&self.cross_toolchain, program, &archive);
            keep_for_arm64(&archive, &key);
        }
        let archive =
            directory.keep(&key, "built.tar", |archive| pack(&self.toolchain, program, archive));
        succeed(&["tar", "-C", &directory.path(""), "-xf", &archive]);
    }

    fn try_program(tool: &Tool, program: &Program, directory: &Scratch) -> Verdict {
        let [executable, log, library] =
            [binary_name(File::Program), "log", binary_name(File::Library)]
                .map(|name| directory.path(name));
        let target = [&*executable, &log, &library];
        let expected = Behaviour::unprobed(&target, directory);
        assert!(expected.status < 99, "the program fails unprobed: {expected:?}");

        let (mut probes, mut refused) = (probes(program, directory), Vec::new());
        let report = loop {
            let outcome = if program.recipe.attaches {
                tool.attach(&probes, &target, directory)
            } else {
                tool.launch(&probes, &target, directory)
            };
            let fault = match outcome.report.as_ref().err().and_then(refused_function) {
                // Such a function counts as flagged, and the others are tried without it.
                Some(name) if tool.only_patches() && !refused.contains(&name) => {
                    probes.retain(|probe| !probe.ends_with(&format!(":{name}")));
                    refused.push(name);
                    continue;
                }
                _ => match outcome.unharmed(&expected) {
                    Ok(report) => break report,
                    Err(fault) => fault,
                },
            };
            return Verdict { faults: vec![fault], ..Verdict::default() };
        };

        let mut verdict = Verdict::default();
        let truths = truth::read(&log, program.functions.len());
        let slowest = tool.slowest();
        let trees =
            TreeJudge { report: &report, program, truths: &truths, refused: &refused, slowest };
        for (number, (function, truth)) in program.functions.iter().zip(&truths).enumerate() {
            if !function.is_probed {
                continue;
            }
            match trees.judge(number) {
                Ok(compared) => verdict.trees += compared,
                Err(fault) => verdict.faults.push(fault),
            }
            let finding = if refused.contains(&function.name) {
                Finding {
                    flag: Some(format!("{} was refused", function.name)),
                    ..Finding::default()
                }
            } else {
                judge::judge(&report, &function.name, truth)
            };
            verdict.faults.extend(finding.faults);
            let calls: usize = truth.fates().iter().sum();
            if calls > 0 {
                verdict.rows += 1;
                verdict.flags.extend(finding.flag);
                verdict.calls += calls;
                verdict.unwound += truth.unwound.len();
                verdict.unwound_reported += finding.unwound;
            }
        }
        verdict
    }
}

/// The function that was named and cannot be patched, if that is why there is no report.
fn refused_function(fault: &Fault) -> Option<String> {
    let (before, _) = fault.detail.split_once(" needs --engine perf: it cannot be patched")?;
    let name = before.rsplit("flat-probe: ").next()?;
    // Each variant of a destructor has a suffix.
    name.split(' ').next().map(String::from)
}

fn pack(toolchain: &Toolchain, program: &Program, archive: &str) {
    let directory = Scratch::new();
    toolchain.build(program, &directory);
    succeed(&["tar", "-C", &directory.path(""), "-cf", archive, "."]);
}

fn probes(program: &Program, directory: &Scratch) -> Vec<String> {
    let probe = |file, name: &str| format!("{}:{name}", directory.path(binary_name(file)));
    let glob = match program.recipe.probed {
        Probed::Everything => "*",
        Probed::Generated => "g_*",
        Probed::Subset => {
            let chosen = program.functions.iter().filter(|function| function.is_probed);
            return chosen.map(|function| probe(function.file, &function.name)).collect();
        }
    };
    let mut probes = vec![probe(File::Program, glob)];
    if program.recipe.library != Library::Absent {
        probes.push(probe(File::Library, glob));
    }
    probes
}

/// The verdicts of all seeds. A run mostly waits for the kernel, so two share each CPU.
fn try_all(gauntlet: &Gauntlet, seeds: &[u64]) -> BTreeMap<u64, Vec<Verdict>> {
    let workers =
        if in_guest() { 1 } else { 2 * std::thread::available_parallelism().unwrap().get() };
    let (waiting, verdicts) = (Mutex::new(seeds.iter()), Mutex::new(BTreeMap::new()));
    let next = || waiting.lock().unwrap().next();
    let work = || {
        while let Some(&seed) = next() {
            let verdict = std::panic::catch_unwind(|| gauntlet.try_seed(seed))
                .unwrap_or_else(|_| panic!("the harness failed on seed {seed}"));
            verdicts.lock().unwrap().insert(seed, verdict);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(work);
        }
    });
    verdicts.into_inner().unwrap()
}

#[harness::test]
fn generated_programs_are_unharmed_and_truly_measured() {
    let usual = if in_guest() { GUEST_SEEDS } else { HOST_SEEDS };
    run(&parse(&std::env::var("GAUNTLET_SEEDS").unwrap_or(usual.into())));
}

#[harness::test(slow)]
fn more_generated_programs() {
    run(&parse(SLOW_SEEDS));
}

#[harness::test]
fn the_fixed_seeds_have_every_ingredient() {
    let recipes = |list| Vec::from_iter(parse(list).iter().map(|seed| Program::new(*seed).recipe));
    for list in [HOST_SEEDS, GUEST_SEEDS] {
        for feature in Feature::ALL {
            assert!(recipes(list).iter().any(|recipe| recipe.has(feature)), "{list}: {feature:?}");
        }
    }
    let recipes = recipes(HOST_SEEDS);
    let kinds =
        |choice: fn(&Recipe) -> String| BTreeSet::from_iter(recipes.iter().map(choice)).len();
    assert_eq!(kinds(|recipe| format!("{:?} {:?}", recipe.compiler, recipe.language)), 4);
    assert_eq!(kinds(|recipe| recipe.optimisation.into()), 5);
    assert_eq!(kinds(|recipe| format!("{:?}", recipe.linking)), 4);
    assert_eq!(kinds(|recipe| format!("{:?}", recipe.library)), 3);
    assert_eq!(kinds(|recipe| format!("{:?} {}", recipe.probed, recipe.attaches)), 6);
}

fn run(seeds: &[u64]) {
    needs_alone!("root");
    let compilers = ["gcc", "g++", "clang", "clang++", "ld.lld", "aarch64-linux-gnu-g++"];
    if !in_guest() {
        compilers.into_iter().for_each(require);
    }
    let gauntlet = Gauntlet {
        tools: Tool::for_engines(&TOOLS),
        toolchain: Toolchain::new(Machine::This),
        cross_toolchain: Toolchain::new(Machine::Arm64),
    };
    let verdicts = try_all(&gauntlet, seeds);
    let mut problems = Vec::new();
    for (index, tool) in gauntlet.tools.iter().enumerate() {
        let of_tool = verdicts.iter().map(|(seed, verdicts)| (*seed, &verdicts[index]));
        problems.extend(
            sum_up(tool, &of_tool.collect())
                .err()
                .map(|problem| format!("{}: {problem}", tool.name())),
        );
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

fn sum_up(tool: &Tool, verdicts: &BTreeMap<u64, &Verdict>) -> Result<(), String> {
    let mut failures = BTreeMap::<Kind, BTreeSet<u64>>::new();
    for (seed, verdict) in verdicts {
        for fault in &verdict.faults {
            failures.entry(fault.kind).or_default().insert(*seed);
        }
    }
    let sum = |field: fn(&Verdict) -> usize| verdicts.values().copied().map(field).sum::<usize>();
    let (rows, flagged) = (sum(|verdict| verdict.rows), sum(|verdict| verdict.flags.len()));
    let unwound = sum(|verdict| verdict.unwound);
    let unwound_reported = sum(|verdict| verdict.unwound_reported);
    say(&format!(
        "gauntlet, {}: {} of {} seeds failed; {} calls in {rows} rows, of which {flagged} were flagged; \
         {unwound_reported} of {unwound} unwound calls were told from unfinished ones; {} trees were compared",
        tool.name(),
        sum(|verdict| usize::from(!verdict.faults.is_empty())),
        verdicts.len(),
        sum(|verdict| verdict.calls),
        sum(|verdict| verdict.trees),
    ));
    if !failures.is_empty() {
        return Err(format!("the seeds of each kind of fault: {failures:?}"));
    }
    if rows == 0 {
        return Err("no probed function was called".into());
    }
    if tool.slowest() > 0 && verdicts.len() >= 20 && sum(|verdict| verdict.trees) < verdicts.len() {
        return Err("hardly any tree could be compared".into());
    }
    let is_restricted = cfg!(target_arch = "aarch64") && tool.only_patches();
    let limit = if is_restricted { MAX_FLAGGED_IN_ARM_PATCHES } else { MAX_FLAGGED_PERCENT };
    if flagged * 100 > rows * limit {
        let flagging = verdicts.iter().filter(|(_, verdict)| !verdict.flags.is_empty());
        let seeds = Vec::from_iter(flagging.map(|(seed, _)| seed));
        return Err(format!("over {limit}% of the rows were flagged, in the seeds {seeds:?}"));
    }
    Ok(())
}
