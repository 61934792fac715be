//! Splits running stacks into causes.
//!
//! The stacks form a tree, whose levels are functions and their lines in turn. Two branches are two
//! causes, unless they are parts of one piece of work: the same calls take both, inside a function
//! that typical calls stay out of; or they are close lines of one function, as a loop's are.

use super::findings::Finding;
use rustc_hash::{FxHashMap, FxHashSet};

/// Lines that call nothing are one branch if they are no further apart than this.
const CLOSE_LINES: u32 = 3;
/// Typical calls stay out of a branch if they spend less than this of the slow calls' time in it.
const RARE: f64 = 0.1;
/// A branch goes with others if it has this much of its time in calls that take those too.
const TOGETHER: f64 = 0.5;
/// A cause's stack goes on into a function that has this much of its time.
const MAIN_PART: f64 = 1.0 / 3.0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Branch<'a> {
    Function(&'a str),
    Line(Option<u32>),
    Kernel(&'a str),
}

/// The stacks that end at a level take no branch there.
type Branches<'a> = Vec<(Option<Branch<'a>>, Cluster<'a>)>;

/// The branch that a stack takes at this level of the tree.
fn branch_of(finding: &Finding, level: usize) -> Option<Branch<'_>> {
    let frames = finding.frames_inside();
    match frames.iter().nth_back(level / 2) {
        Some(frame) if level.is_multiple_of(2) => Some(Branch::Function(&frame.function)),
        Some(frame) => Some(Branch::Line(frame.line)),
        None => finding
            .activity
            .wait
            .as_deref()
            .filter(|_| level == 2 * frames.len())
            .map(Branch::Kernel),
    }
}

/// Whether it calls only libraries and the kernel from this level on.
fn ends_here(finding: &Finding, level: usize) -> bool {
    finding.frames_inside().iter().rev().skip(level.div_ceil(2)).all(|frame| frame.is_library)
}

/// Findings that make one cause.
#[derive(Clone)]
pub(super) struct Cluster<'a> {
    pub findings: Vec<&'a Finding>,
    /// They have the same branches above this level. `None` if their stacks are the same throughout.
    level: Option<usize>,
}

/// The stack that stands for a cluster.
pub(super) struct Spot<'a> {
    pub finding: &'a Finding,
    /// How many of its innermost frames have too little of the time to be shown.
    pub skipped: usize,
    pub has_kernel: bool,
}

impl<'a> Cluster<'a> {
    pub fn whole(findings: Vec<&'a Finding>) -> Self {
        Self { findings, level: None }
    }

    /// Its stacks need have nothing in common.
    pub fn mixed(findings: Vec<&'a Finding>) -> Self {
        Self { findings, level: Some(0) }
    }

    fn slow(&self) -> f64 {
        self.findings.iter().map(|finding| finding.slow).sum()
    }

    pub fn typical(&self) -> f64 {
        self.findings.iter().map(|finding| finding.typical).sum()
    }

    pub fn excess(&self) -> f64 {
        self.slow() - self.typical()
    }

    pub fn by_call(&self) -> FxHashMap<usize, f64> {
        let mut times = FxHashMap::default();
        for (call, nanos) in self.findings.iter().flat_map(|finding| &finding.by_call) {
            *times.entry(*call).or_default() += nanos;
        }
        times
    }

    /// Whether most of its time is in calls that also spend time in the rest of `whole`.
    fn goes_with(&self, whole: &FxHashMap<usize, f64>) -> bool {
        let own = self.by_call();
        let shared = own
            .iter()
            .filter(|(call, nanos)| whole.get(call).is_some_and(|all| *all > 1.01 * **nanos));
        shared.map(|(_, nanos)| nanos).sum::<f64>() >= TOGETHER * own.values().sum::<f64>()
    }

    /// The branch that takes the most time comes first.
    fn branches(&self, level: usize) -> Branches<'a> {
        let mut branches = FxHashMap::<_, Vec<_>>::default();
        for &finding in &self.findings {
            branches.entry(branch_of(finding, level)).or_default().push(finding);
        }
        let cluster = |(branch, findings)| (branch, Self { findings, level: Some(level + 1) });
        let mut branches = Vec::from_iter(branches.into_iter().map(cluster));
        branches.sort_by(|one, other| other.1.excess().total_cmp(&one.1.excess()));
        branches
    }

    /// Follows the main branch down, and ends at a line.
    pub fn spot(&self) -> Option<Spot<'a>> {
        let heaviest = |it: &Self| {
            it.findings.iter().copied().max_by(|one, other| one.slow.total_cmp(&other.slow))
        };
        let Some(mut level) = self.level else {
            return Some(Spot { finding: heaviest(self)?, skipped: 0, has_kernel: true });
        };
        let mut main = self.clone();
        while let Some((Some(branch), next)) = main.branches(level).into_iter().next() {
            if !matches!(branch, Branch::Line(_))
                && level > 0
                && next.excess() < MAIN_PART * self.excess()
            {
                break;
            }
            (main, level) = (next, level + 1);
        }
        let finding = heaviest(&main)?;
        let depth = finding.frames_inside().len();
        Some(Spot {
            finding,
            skipped: depth.saturating_sub(level.div_ceil(2)),
            has_kernel: level > 2 * depth,
        })
    }
}

/// A cause takes at least the time `least` more than is typical, and has so many samples.
pub(super) fn split(findings: Vec<&Finding>, least: f64, least_samples: u32) -> Vec<Cluster<'_>> {
    let splitter = Splitter { least, least_samples };
    // Stacks with nothing in common make no cause together.
    let roots = Cluster::mixed(findings).branches(0).into_iter();
    roots.flat_map(|(_, root)| splitter.split(root, 1)).collect()
}

struct Splitter {
    least: f64,
    least_samples: u32,
}

impl Splitter {
    fn stands_out(&self, cluster: &Cluster) -> bool {
        if cluster.excess() < self.least {
            return false;
        }
        // The samples of typical work vary by about the root of their number.
        let samples =
            f64::from(cluster.findings.iter().map(|finding| finding.samples).sum::<u32>());
        let expected = samples * cluster.typical() / cluster.slow();
        self.least_samples == 0
            || samples >= f64::from(self.least_samples)
                && samples > expected + 3.0 * expected.sqrt()
    }

    fn split<'a>(&self, cluster: Cluster<'a>, level: usize) -> Vec<Cluster<'a>> {
        if !self.stands_out(&cluster) {
            return Vec::new();
        }
        let seen = || cluster.findings.iter().filter(|finding| finding.slow > 0.0);
        // A function's lines are still told apart, unless it is a library's.
        if level.is_multiple_of(2) && seen().all(|it| ends_here(it, level))
            || seen().all(|it| branch_of(it, level).is_none())
        {
            return vec![cluster];
        }
        let mut causes = Vec::new();
        let (loops, others) = loops_among(cluster.branches(level), level);
        causes.extend(loops.into_iter().filter(|it| self.stands_out(it)));
        for (branch, part) in others {
            if branch.is_some() {
                causes.extend(self.split(part, level + 1));
            }
        }
        causes.sort_by(|one, other| other.excess().total_cmp(&one.excess()));

        let is_timed_function = level == 1;
        let is_rare = cluster.typical() < RARE * cluster.slow() && !is_timed_function;
        let Some(others) = causes.get(1..) else { return vec![cluster] };
        if is_rare {
            let in_causes =
                Cluster::whole(causes.iter().flat_map(|it| it.findings.clone()).collect())
                    .by_call();
            // What other calls do in this function is no part of the same work.
            let mut work = cluster.clone();
            work.findings
                .retain(|it| it.by_call.iter().any(|(call, _)| in_causes.contains_key(call)));
            let in_work = work.by_call();
            if others.iter().all(|other| other.goes_with(&in_work)) {
                causes = vec![work];
            }
        }
        let taken = FxHashSet::from_iter(
            causes.iter().flat_map(|cause| &cause.findings).map(|it| std::ptr::from_ref(*it)),
        );
        let mut rest = cluster;
        rest.findings.retain(|it| !taken.contains(&std::ptr::from_ref(*it)));
        causes.extend(Some(rest).filter(|rest| self.stands_out(rest)));
        causes
    }
}

/// Joins the lines that call nothing and are close. Returns those, and the other branches.
fn loops_among<'a>(branches: Branches<'a>, level: usize) -> (Vec<Cluster<'a>>, Branches<'a>) {
    let (mut lines, mut others) = (Vec::new(), Vec::new());
    for (branch, part) in branches {
        match branch {
            Some(Branch::Line(line)) if part.findings.iter().all(|it| ends_here(it, level + 1)) => {
                lines.push((line.unwrap_or(0), part));
            }
            _ => others.push((branch, part)),
        }
    }
    lines.sort_by_key(|(line, _)| *line);
    let runs = lines.chunk_by(|one, next| next.0 - one.0 <= CLOSE_LINES);
    let join = |run: &[(u32, Cluster<'a>)]| Cluster {
        findings: run.iter().flat_map(|(_, part)| part.findings.iter().copied()).collect(),
        level: Some(level),
    };
    (runs.map(join).collect(), others)
}
