//! `--kprobe`: probes made of a kernel function's entry and return.
//!
//! Both carry the stack pointer, which pairs them in any task, interrupt or idle loop.

use super::arguments::ArgumentSource;
use super::builder::check_limit;
use super::values::Convention;
use super::{Resolver, values};
use crate::model::error::{Error, Result};
use crate::model::kind::Kind;
use crate::model::phrases::some_of;
use crate::model::purpose::{Duty, Observes};
use crate::model::step::Step;
use crate::os::kernel::syscalls;
use crate::plan::PlannedProbe;
use crate::spec::pattern::suggestions;
use crate::symbols::name::Name;
use flat::__private::{is_glob, matches};
use std::collections::{BTreeMap, HashMap};

/// Every task on the machine pays for each, and the kernel takes milliseconds to remove one.
const MAX_FUNCTIONS: usize = 1000;

impl Resolver<'_> {
    /// Each function that matches, with its instances and clones as `kprobe_events` takes them.
    pub(super) fn kernel_functions(
        &self,
        module: Option<&str>,
        typed: &str,
    ) -> Result<BTreeMap<String, Vec<String>>> {
        if !self.kernel.tracefs()?.has_kprobes() {
            return Ok(BTreeMap::new());
        }
        let symbols = self.kernel.symbols()?;
        let stem_of = |symbol: &'_ str| symbol.split('.').next().unwrap_or_default().to_owned();
        let mut namesakes = HashMap::<&str, Vec<_>>::new();
        for symbol in symbols.functions() {
            let is_clone = || symbol.name.contains('.') && matches(typed, &stem_of(&symbol.name));
            if matches(typed, &symbol.name) || is_clone() {
                namesakes.entry(&symbol.name).or_default().push(symbol);
            }
        }
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for (symbol, instances) in namesakes {
            let name = match Name::demangle(symbol) {
                _ if symbol == typed => symbol.to_owned(),
                name if name.is_fragment => continue,
                name => name.path,
            };
            let is_chosen = |owner: Option<&str>| {
                module.is_none_or(|module| matches(module, owner.unwrap_or("vmlinux")))
            };
            for instance in
                instances.iter().filter(|instance| is_chosen(instance.module.as_deref()))
            {
                // The kernel refuses a name that several functions have.
                let is_plain = instances.len() == 1 || instance.address == 0;
                let place =
                    if is_plain { symbol.to_owned() } else { format!("{:#x}", instance.address) };
                found.entry(name.clone()).or_default().push(place);
            }
        }
        Ok(found)
    }

    pub(super) fn add_kernel_functions(
        &mut self,
        duty: Duty,
        module: Option<&str>,
        typed: &str,
    ) -> Result<()> {
        if !self.kernel.tracefs()?.has_kprobes() {
            return Err(self.no_kprobes(typed));
        }
        let mut found = self.kernel_functions(module, typed)?;
        if found.is_empty() {
            let near = suggestions(
                typed,
                self.kernel.symbols()?.functions().map(|symbol| symbol.name.clone()),
            );
            return Err(Error::NotFound(format!(
                "no kernel function `{typed}`.{near} It may be inlined, or in a module that is not loaded; `flat-probe list --kernel --functions` shows what there is."
            )));
        }
        found.retain(|name, _| !self.is_excepted(duty, name));
        check_limit(found.len(), MAX_FUNCTIONS, "kernel functions")?;
        let steps: &[Step] = if duty.observes == Observes::Entries {
            &[Step::Point]
        } else {
            &[Step::Begin, Step::End]
        };
        for (name, places) in found {
            let probe = self.builder.probe(
                duty,
                PlannedProbe {
                    is_optional: is_glob(typed),
                    ..PlannedProbe::without_file(name.clone(), Kind::Kprobe)
                },
            )?;
            for (&step, place) in
                steps.iter().flat_map(|step| places.iter().map(move |place| (step, place)))
            {
                let at_return = step == Step::End;
                let read = |arg: &_| values::function_argument(arg, Convention::C, at_return);
                let source = ArgumentSource::of_kernel(&name, &read, Vec::new());
                let action = self.action(probe, step, values::frame(at_return), &source);
                self.builder.in_kernel(place, at_return, action)?;
            }
        }
        Ok(())
    }

    fn no_kprobes(&self, typed: &str) -> Error {
        let plain = typed.trim_matches(['*', '_']);
        let words = Vec::from_iter(plain.split('_').filter(|word| word.len() > 2));
        // The longest run of its words that some tracepoint has.
        let runs = (1..=words.len()).rev().flat_map(|length| words.windows(length));
        let mut near = runs.map(|run| {
            let mut found = self
                .kernel
                .tracefs()
                .map(|tracefs| tracefs.tracepoints(&format!("*{}*", run.join("_"))))
                .unwrap_or_default();
            found.retain(|name| !name.starts_with("syscalls:"));
            found
        });
        let offer = match syscalls::served_by(plain) {
            Some(call) => format!("Time the system call with --syscall {call}"),
            None => match near.find(|found| !found.is_empty()) {
                Some(found) => format!(
                    "These tracepoints may serve, with --tracepoint or -e: {}",
                    some_of(&found)
                ),
                None => {
                    "Use --syscall or --tracepoint; `flat-probe list --kernel` shows both".into()
                }
            },
        };
        Error::Unsupported(format!(
            "this kernel has no kprobes (CONFIG_KPROBE_EVENTS), so `{typed}` cannot be probed. {offer}"
        ))
    }
}
