//! Builds a generated program in a directory, as `program` and perhaps `libgenerated.so`.

use super::generate::{File, Program};
use super::recipe::{Compiler, Language, Library, Linking};
use crate::support::{Scratch, source, succeed};
use std::fs;
use std::sync::OnceLock;

pub fn binary_name(file: File) -> &'static str {
    match file {
        File::Program => "program",
        File::Library => "libgenerated.so",
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Machine {
    This,
    Arm64,
}

/// The compilers for one machine. The runtime is the same in every program, so it is built once
/// for each language.
pub struct Toolchain {
    machine: Machine,
    scratch: Scratch,
    c_runtime: OnceLock<String>,
    cpp_runtime: OnceLock<String>,
}

impl Toolchain {
    pub fn new(machine: Machine) -> Self {
        let (c_runtime, cpp_runtime) = Default::default();
        Self { machine, scratch: Scratch::new(), c_runtime, cpp_runtime }
    }

    pub fn build(&self, program: &Program, directory: &Scratch) {
        let recipe = &program.recipe;
        let headers = format!("-I{}", source("gauntlet"));
        let mut common = self.driver(recipe.compiler, recipe.language);
        common.extend([recipe.optimisation, "-fexceptions", "-fno-builtin", "-w", &headers]);
        common.extend(recipe.flags.iter().filter_map(|flag| self.translate(flag)));

        let compile = |file: File, flags: &[&str]| {
            let output = directory.path(binary_name(file));
            let extension = if recipe.language == Language::C { "c" } else { "cpp" };
            let input = format!("{}.{extension}", output.trim_end_matches(".so"));
            fs::write(&input, program.source(file)).unwrap();
            succeed(&[&common[..], &[&input, "-o", &output], flags].concat());
        };

        let library = directory.path(binary_name(File::Library));
        let mut flags = vec![self.runtime(recipe.language), "-pthread"];
        flags.extend(match recipe.linking {
            Linking::Pie => ["-fPIE", "-pie"],
            Linking::Fixed => ["-fno-PIE", "-no-pie"],
            Linking::Static => ["-fno-PIE", "-static"],
            Linking::StaticPie => ["-fPIE", "-static-pie"],
        });
        if recipe.library != Library::Absent {
            compile(File::Library, &["-fPIC", "-shared", "-Wl,-soname,libgenerated.so"]);
            flags.push("-rdynamic");
        }
        if recipe.library == Library::Linked {
            flags.extend(["-Wl,--no-as-needed,-rpath,$ORIGIN", &library]);
        }
        compile(File::Program, &flags);
    }

    fn runtime(&self, language: Language) -> &str {
        let (object, name) = match language {
            Language::C => (&self.c_runtime, "c"),
            Language::Cpp => (&self.cpp_runtime, "c++"),
        };
        object.get_or_init(|| {
            let (input, output) = (source("gauntlet/runtime.c"), self.scratch.path(name) + ".o");
            let flags = ["-O2", "-fPIC", "-fexceptions", "-c", "-x", name, &input, "-o", &output];
            succeed(&[&self.driver(Compiler::Gcc, language)[..], &flags].concat());
            output
        })
    }

    fn driver(&self, compiler: Compiler, language: Language) -> Vec<&'static str> {
        let is_cross = self.machine == Machine::Arm64;
        let mut words = vec![match (compiler, language) {
            (Compiler::Gcc, Language::C) if is_cross => "aarch64-linux-gnu-gcc",
            (Compiler::Gcc, Language::Cpp) if is_cross => "aarch64-linux-gnu-g++",
            (Compiler::Gcc, Language::C) => "gcc",
            (Compiler::Gcc, Language::Cpp) => "g++",
            (Compiler::Clang, Language::C) => "clang",
            (Compiler::Clang, Language::Cpp) => "clang++",
        }];
        if is_cross && compiler == Compiler::Clang {
            words.push("--target=aarch64-linux-gnu");
        }
        if self.is_for_arm64() {
            // Otherwise logging is a call, and no function is a leaf.
            words.push("-mno-outline-atomics");
        }
        words
    }

    fn is_for_arm64(&self) -> bool {
        self.machine == Machine::Arm64 || cfg!(target_arch = "aarch64")
    }

    /// A recipe's flag as this machine's compilers take it.
    fn translate(&self, flag: &'static str) -> Option<&'static str> {
        match flag {
            "-fcf-protection" if self.is_for_arm64() => Some("-mbranch-protection=standard"),
            // Debian's cross GCC does not find lld.
            "-fuse-ld=lld" if self.machine == Machine::Arm64 => None,
            _ => Some(flag),
        }
    }
}
