//! What a seed decides before any code is written: the features, the build and how it is probed.

use super::random::Random;

/// Each program has about half of these, so that a failure points at few of them, and no feature
/// always hides another's fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    TailCalls,
    TailCycles,
    Pointers,
    LibcTailCalls,
    DeepRecursion,
    JumpTables,
    ColdParts,
    Cleanups,
    Exceptions,
    Destructors,
    Longjmp,
    Coroutines,
    /// Coroutines are resumed by other threads.
    Migration,
    Signals,
    /// A timer's signal arrives at any instruction.
    Ticks,
    Threads,
    Cancellation,
    Forks,
    EarlyExit,
}

impl Feature {
    pub const ALL: [Self; 19] = [
        Self::TailCalls,
        Self::TailCycles,
        Self::Pointers,
        Self::LibcTailCalls,
        Self::DeepRecursion,
        Self::JumpTables,
        Self::ColdParts,
        Self::Cleanups,
        Self::Exceptions,
        Self::Destructors,
        Self::Longjmp,
        Self::Coroutines,
        Self::Migration,
        Self::Signals,
        Self::Ticks,
        Self::Threads,
        Self::Cancellation,
        Self::Forks,
        Self::EarlyExit,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    C,
    Cpp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compiler {
    Gcc,
    Clang,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Linking {
    Pie,
    Fixed,
    Static,
    StaticPie,
}

/// How the program reaches the generated functions that are in a shared library.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    Absent,
    Linked,
    Opened,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probed {
    /// The runtime's functions too, though only the generated ones are judged.
    Everything,
    Generated,
    Subset,
}

#[derive(Debug)]
pub struct Recipe {
    pub language: Language,
    pub compiler: Compiler,
    pub optimisation: &'static str,
    pub linking: Linking,
    pub flags: Vec<&'static str>,
    pub library: Library,
    pub features: Vec<Feature>,
    pub probed: Probed,
    /// The tool attaches with `-p`, rather than starting the program.
    pub attaches: bool,
}

impl Recipe {
    pub fn new(random: &mut Random) -> Self {
        use Linking::*;
        let language = random.pick(&[Language::C, Language::Cpp]);
        let linking = random.pick(&[Pie, Pie, Pie, Pie, Fixed, Fixed, Static, StaticPie]);
        let is_static = matches!(linking, Static | StaticPie);

        let mut flags = vec![random.pick(&["-fuse-ld=bfd", "-fuse-ld=lld"])];
        for flag in ["-fno-omit-frame-pointer", "-fcf-protection", "-fno-plt", "-Wl,-z,now"] {
            if random.one_in(4) {
                flags.push(flag);
            }
        }

        let mut features = Vec::new();
        for feature in Feature::ALL {
            let is_possible = match feature {
                Feature::Exceptions | Feature::Destructors => language == Language::Cpp,
                Feature::Migration => features.contains(&Feature::Coroutines),
                Feature::Cancellation => features.contains(&Feature::Threads),
                _ => true,
            };
            if is_possible && random.below(100) < 55 {
                features.push(feature);
            }
        }

        let library = random.pick(&[Library::Absent, Library::Linked, Library::Opened]);
        let probed = match random.pick(&[Probed::Everything, Probed::Generated, Probed::Subset]) {
            // All of libc would take seconds to probe.
            Probed::Everything if is_static => Probed::Subset,
            probed => probed,
        };
        Self {
            language,
            compiler: random.pick(&[Compiler::Gcc, Compiler::Clang]),
            optimisation: random.pick(&["-O0", "-O1", "-O2", "-O2", "-O2", "-O3", "-Os"]),
            linking,
            flags,
            library: if is_static { Library::Absent } else { library },
            features,
            probed,
            attaches: random.one_in(4),
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }
}
