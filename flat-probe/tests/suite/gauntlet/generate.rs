//! Writes a program's functions, from the macros of `tests/sources/gauntlet/flow.h`.

use super::random::Random;
use super::recipe::{Feature, Library, Probed, Recipe};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum File {
    Program,
    Library,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// It makes no call.
    Leaf,
    /// It only returns or makes a tail call, so it needs no frame.
    Frameless,
    Full,
    /// It calls itself, to a great depth.
    Recursive,
    /// It forks, and so returns twice.
    Forking,
    /// It is a virtual destructor, for which the compiler emits several symbols.
    Destructor,
}

pub struct Function {
    /// As a report names it. Its index is its number in the log.
    pub name: String,
    pub file: File,
    pub is_probed: bool,
    pub definition: String,
    shape: Shape,
    is_static: bool,
}

impl Function {
    /// Whether it has the signature that calls and tables expect.
    fn is_callable(&self) -> bool {
        !matches!(self.shape, Shape::Forking | Shape::Destructor)
    }
}

pub struct Program {
    pub recipe: Recipe,
    pub functions: Vec<Function>,
    plan: String,
}

const LIBC_CALLS: [&str; 5] = [
    "strlen(TEXT + PICK(200))",
    "(word)memcpy(BUFFER, TEXT, PICK(9000))",
    "(word)memset(BUFFER, 1, PICK(300))",
    "strspn(TEXT, TEXT + 290 + PICK(8))",
    // This one is no IFUNC.
    "strtoul(TEXT + 290 + PICK(8), 0, 10)",
];

impl Program {
    pub fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        let recipe = Recipe::new(&mut random);
        let mut functions = declare(&recipe, &mut random);
        for current in 0..functions.len() {
            let mut writer =
                Writer { recipe: &recipe, functions: &functions, random: &mut random, current };
            functions[current].definition = writer.definition();
        }
        let plan = plan(&recipe, &functions, &mut random);
        Self { recipe, functions, plan }
    }

    pub fn source(&self, file: File) -> String {
        let mut lines =
            vec!["#include \"flow.h\"\n#include <stdlib.h>\n#include <string.h>".into()];
        lines.push("#include <unistd.h>\n".into());
        for function in &self.functions {
            if function.shape == Shape::Destructor {
                lines.push(
                    "struct g_object { flow *c; word x; NOINLINE virtual ~g_object(); };".into(),
                );
            } else if function.is_callable() && (function.file == file || !function.is_static) {
                let storage = if function.is_static { "static " } else { "" };
                lines.push(format!("{storage}body {};", function.name));
            }
        }
        let own = self.functions.iter().filter(|function| function.file == file);
        lines.extend(own.clone().map(|function| format!("\n{}", function.definition)));
        let names = own.filter(|function| function.is_callable()).map(|function| &*function.name);
        let names = Vec::from_iter(names).join(", ");
        lines.push(match file {
            File::Program => format!("\nstatic body *const table[] = {{{names}}};\n{}", self.plan),
            File::Library => format!("\nbody *exported[] = {{{names}, 0}};\n"),
        });
        lines.join("\n")
    }
}

fn declare(recipe: &Recipe, random: &mut Random) -> Vec<Function> {
    use Shape::*;
    let mut shapes = Vec::new();
    for _ in 0..7 + random.below(6) {
        shapes.push((File::Program, random.pick(&[Leaf, Frameless, Full, Full, Full])));
    }
    if recipe.library != Library::Absent {
        shapes.extend([Full, Frameless, Full, Leaf].map(|shape| (File::Library, shape)));
    }
    for (feature, shape) in [
        (Feature::DeepRecursion, Recursive),
        (Feature::Forks, Forking),
        (Feature::Destructors, Destructor),
    ] {
        if recipe.has(feature) {
            shapes.push((File::Program, shape));
        }
    }
    // So every other function has a later one to call.
    shapes.push((File::Program, Leaf));

    let (last, surely_probed) = (shapes.len() - 1, random.below(7));
    let declared = shapes.into_iter().enumerate().map(|(number, (file, shape))| Function {
        name: if shape == Destructor {
            "g_object::~g_object".into()
        } else {
            format!("g_{number}")
        },
        file,
        is_probed: recipe.probed != Probed::Subset || number == surely_probed || random.one_in(3),
        definition: String::new(),
        shape,
        is_static: number != last && random.one_in(4),
    });
    declared.collect()
}

/// The definition of flow.h's `plan`.
fn plan(recipe: &Recipe, functions: &[Function], random: &mut Random) -> String {
    let last_of = |shape| {
        let found = functions.iter().rfind(|function| function.shape == shape);
        found.map_or("0", |function| &function.name)
    };
    let special = [Shape::Leaf, Shape::Recursive, Shape::Forking].map(last_of).join(", ");
    let switches = [
        recipe.has(Feature::Longjmp),
        recipe.has(Feature::Exceptions),
        recipe.has(Feature::Ticks),
        recipe.has(Feature::Cancellation),
        recipe.has(Feature::Migration),
        recipe.has(Feature::EarlyExit),
        random.one_in(2),
    ];
    let switches = switches.map(|is_on| if is_on { "1" } else { "0" }).join(", ");
    format!(
        "const struct plan plan = {{table, sizeof table / sizeof *table, {special}, {switches}}};\n"
    )
}

/// Writes the function `current`.
struct Writer<'a> {
    recipe: &'a Recipe,
    functions: &'a [Function],
    random: &'a mut Random,
    current: usize,
}

impl Writer<'_> {
    fn definition(&mut self) -> String {
        let Function { name, shape, .. } = &self.functions[self.current];
        let mut head = format!("word {name}(struct flow *c, word x)");
        let mut lines = vec![format!("ENTER({});", self.current)];
        match shape {
            Shape::Leaf => lines.extend(["x += *c->cell;".into(), "return MIX(10);".into()]),
            Shape::Frameless => {
                lines.push(self.mix());
                if self.random.one_in(2) {
                    lines.push(format!("if (PICK(2)) {{ {} }}", self.ending()));
                }
                lines.push(self.ending());
            }
            Shape::Full => {
                for _ in 0..2 + self.random.below(4) {
                    lines.push(format!("{} {}", self.mix(), self.branch_or_step()));
                }
                lines.push(self.ending());
            }
            Shape::Recursive => lines.extend([
                format!("CALL({name});"),
                "if (c->depth % 40 == 0) MAYBE_ESCAPE;".into(),
                "return x;".into(),
            ]),
            Shape::Forking => {
                head = format!("int {name}(struct flow *c)");
                lines.push("return fork();".into());
            }
            Shape::Destructor => {
                head = format!("{name}()");
                lines.push("work(c, x);".into());
            }
        }
        format!("NOINLINE {head} {{\n    {}\n}}", lines.join("\n    "))
    }

    fn mix(&mut self) -> String {
        format!("MIX({});", self.random.below(1000))
    }

    fn branch_or_step(&mut self) -> String {
        match self.random.below(8) {
            0 if self.recipe.has(Feature::JumpTables) => {
                let cases = (0..6).map(|case| {
                    format!("\n    case {case}: {} {} break;", self.mix(), self.step_or_ending())
                });
                format!("switch (PICK(7)) {{{}\n    }}", String::from_iter(cases))
            }
            1 if self.recipe.has(Feature::ColdParts) => format!(
                "if (__builtin_expect(PICK(3) == 0, 0)) {{ x = rarely(x); {} }}",
                self.step_or_ending()
            ),
            2 => format!("if (PICK(3) == 0) {{ {} }}", self.ending()),
            3 => format!("for (int left = PICK(4); left > 0; left--) {{ {} }}", self.step()),
            _ => self.step(),
        }
    }

    fn step_or_ending(&mut self) -> String {
        if self.random.one_in(2) { self.step() } else { self.ending() }
    }

    /// A statement after which the function usually goes on.
    fn step(&mut self) -> String {
        let (callee, other) = (self.callee(), self.named_callee(0));
        let mut steps = vec![format!("CALL({callee});"); 3];
        steps.extend(["x = work(c, x);", "MAYBE_ESCAPE;"].repeat(2).into_iter().map(String::from));
        let optional = [
            (Feature::Exceptions, format!("CALL_WITH_CATCH({callee});")),
            (Feature::Longjmp, format!("CALL_WITH_SETJMP({callee});")),
            (Feature::Cleanups, format!("CALL_WITH_CLEANUP({callee}, {other});")),
            (Feature::Coroutines, "x = yield(c, x);".into()),
            (Feature::Coroutines, "x = in_coroutines(c, FROM_TABLE, yield(c, x));".into()),
            (Feature::Signals, format!("x = in_signal(c, {callee}, x);")),
            (Feature::Signals, "x = in_fault(c, FROM_TABLE, x);".into()),
            (Feature::Threads, "x = in_threads(c, FROM_TABLE, x);".into()),
            (Feature::Forks, format!("x = in_child(c, {callee}, x);")),
            (Feature::Destructors, DELETION.into()),
        ];
        for (feature, step) in optional {
            if self.recipe.has(feature) {
                steps.push(step);
            }
        }
        if self.recipe.library == Library::Opened {
            steps.push("x = with_library(c, FROM_TABLE, x);".into());
        }
        steps.swap_remove(self.random.below(steps.len()))
    }

    /// Statements that return. A tail call that could close a cycle burns fuel.
    fn ending(&mut self) -> String {
        let has = |feature| self.recipe.has(feature);
        let fuelled = |callee: &str| format!("if (HAS_FUEL) return {callee}(c, x); return x;");
        match self.random.below(9) {
            0 | 1 if has(Feature::TailCalls) => {
                format!("return {}(c, x);", self.named_callee(self.current + 1))
            }
            // A constant argument invites GCC to clone the callee.
            2 if has(Feature::TailCalls) => {
                format!("return {}(c, 77);", self.named_callee(self.current + 1))
            }
            3 if has(Feature::TailCycles) => fuelled(&self.functions[self.current].name),
            4 if has(Feature::TailCycles) => fuelled(&self.named_callee(0)),
            5 | 6 if has(Feature::Pointers) => fuelled(self.random.pick(&POINTERS)),
            7 if has(Feature::LibcTailCalls) => {
                format!("return {};", self.random.pick(&LIBC_CALLS))
            }
            8 if has(Feature::TailCalls) => {
                format!("return {}(c, x);", self.random.pick(&["work", "yield"]))
            }
            _ => "return x;".into(),
        }
    }

    fn callee(&mut self) -> String {
        if self.recipe.has(Feature::Pointers) && self.random.one_in(3) {
            return self.random.pick(&POINTERS).into();
        }
        self.named_callee(0)
    }

    /// A function, from number `first` on, that the linker lets the current one name.
    fn named_callee(&mut self, first: usize) -> String {
        let file = self.functions[self.current].file;
        let is_visible = |function: &&Function| {
            let is_loaded =
                function.file == File::Program || self.recipe.library == Library::Linked;
            function.is_callable() && (function.file == file || is_loaded && !function.is_static)
        };
        let visible = Vec::from_iter(self.functions[first..].iter().filter(is_visible));
        self.random.pick(&visible).name.clone()
    }
}

const POINTERS: [&str; 2] = ["FROM_TABLE", "c->hook"];

/// The volatile pointer keeps the call virtual. A tick may have interrupted the allocator.
const DELETION: &str = "if (!c->is_asynchronous && begin_call(c)) { g_object *volatile object = new g_object; \
    object->c = c; object->x = x; delete object; x = end_call(c, x); }";
