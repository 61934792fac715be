//! `--tracepoint`, tracepoints as single events, and `--syscall`.
//!
//! System calls come from the two `raw_syscalls` tracepoints, however many are asked for.

use super::Resolver;
use super::arguments::ArgumentSource;
use super::builder::add_once;
use crate::model::error::{Error, Result};
use crate::model::event::Style;
use crate::model::kind::Kind;
use crate::model::purpose::Duty;
use crate::model::step::Step;
use crate::model::warning::WarningCode;
use crate::os::kernel::syscalls::{self, RESTORED, Syscall};
use crate::os::kernel::{Field, Format, Storage};
use crate::plan::{Action, Fetch, KernelEventSource, Number, Operand, Pairing, PlannedProbe};
use crate::spec::pattern::suggestions;
use crate::spec::{Arg, ArgName, Span};
use flat::__private::matches;
use std::sync::Arc;

const SYSCALL_ARGUMENTS: usize = 6;

/// A tracepoint's `SYS:NAME`, and its layout.
#[derive(Clone)]
pub(super) struct KnownTracepoint {
    pub name: String,
    pub format: Arc<Format>,
}

impl KnownTracepoint {
    pub fn source(&self) -> KernelEventSource {
        KernelEventSource::Tracepoint(self.name.clone(), Arc::clone(&self.format))
    }

    /// Errors continue a sentence that starts with the tracepoint.
    pub fn field(&self, arg: &Arg) -> Result<Operand, String> {
        let field = match &arg.which {
            ArgName::Index(index) => self.format.own_fields().nth(*index),
            ArgName::Name(name) => self.format.field(name),
        };
        let field = field.ok_or_else(|| {
            let names = Vec::from_iter(self.format.own_fields().map(|field| field.name.as_str()));
            format!(
                "has no {}: it has {}",
                arg.which,
                if names.is_empty() { "no fields".into() } else { names.join(", ") }
            )
        })?;
        let &Field { offset, size, storage, .. } = field;
        if storage != Storage::Scalar || !(1..=8).contains(&size) {
            return Ok(Operand::Array { offset, size, storage, is_text: field.is_text() });
        }
        if arg.is_text() {
            return Err(only_a_pointer(arg));
        }
        // The tracepoints of system calls widen every argument to a word, and call it unsigned.
        let (size, style) = match field.type_name.trim_start_matches("const ") {
            name if name.contains('*') => (size, Style::Address),
            "bool" => (size, Style::Bool),
            "int" | "pid_t" => (size.min(4), Style::Signed),
            _ if field.is_signed => (size, Style::Signed),
            _ => (size, Style::Unsigned),
        };
        let is_exit =
            self.name == syscalls::TRACEPOINTS[1] || self.name.starts_with("syscalls:sys_exit");
        Ok(Operand::Number(Number {
            is_syscall_result: is_exit && field.name == "ret",
            ..Number::new(Fetch::Field { offset, size }, size as u8, style)
        }))
    }

    /// An action that shows those of these fields that there are.
    pub fn showing(&self, probe: usize, step: Step, pairing: Pairing, fields: &[&str]) -> Action {
        let mut action = Action::new(probe, step, pairing);
        action.arguments.shown = fields
            .iter()
            .filter_map(|name| Some((name.to_string(), self.field(&Arg::named(name)).ok()?)))
            .collect();
        action
    }
}

fn only_a_pointer(arg: &Arg) -> String {
    format!(
        "records {} as a number, not the string that it points to: read that with --uprobe or --kprobe",
        arg.which
    )
}

pub(super) fn syscalls_named(pattern: &str) -> Vec<Syscall> {
    let is_meant = |call: &Syscall| call.has_name || pattern == "*" || pattern == call.name;
    syscalls::all().filter(|call| matches(pattern, &call.name) && is_meant(call)).collect()
}

impl Resolver<'_> {
    pub(super) fn tracepoint(&self, name: &str) -> Result<KnownTracepoint> {
        Ok(KnownTracepoint {
            name: name.into(),
            format: Arc::new(self.kernel.tracefs()?.format(name)?),
        })
    }

    /// Fails if there is none.
    fn tracepoints(&self, pattern: &str) -> Result<Vec<String>> {
        let tracefs = self.kernel.tracefs()?;
        let found = tracefs.tracepoints(pattern);
        if found.is_empty() {
            let near = suggestions(pattern, tracefs.tracepoints("*").into_iter());
            return Err(Error::NotFound(format!(
                "no tracepoint {pattern}.{near} `flat-probe list --kernel` shows them all."
            )));
        }
        Ok(found)
    }

    pub(super) fn add_tracepoint_events(&mut self, duty: Duty, pattern: &str) -> Result<()> {
        for name in self.tracepoints(pattern)? {
            if self.is_excepted(duty, &name) {
                continue;
            }
            let probe = self
                .builder
                .probe(duty, PlannedProbe::without_file(name.clone(), Kind::Tracepoint))?;
            self.add_tracepoint(&name, probe, Step::Point, None)?;
        }
        Ok(())
    }

    pub(super) fn add_tracepoint_span(&mut self, duty: Duty, span: &Span) -> Result<()> {
        let mut outcome = Ok(());
        let probes_before = self.builder.plan.probes.len();
        for begin in self.tracepoints(&span.begin)? {
            let end = span.partner(&begin);
            let ends = self
                .tracepoints(&end)
                .map_err(|missing| outcome = Err(missing))
                .unwrap_or_default();
            if ends.is_empty() || self.is_excepted(duty, &begin) {
                continue;
            }
            let missed_exit_reason = self
                .request
                .inherit
                .map(|_| "its end may come in another task, which -a would see".into());
            let probe = PlannedProbe {
                key: span.key_label(),
                missed_exit_reason,
                ..PlannedProbe::without_file(format!("{begin},{end}"), Kind::Tracepoint)
            };
            let probe = self.builder.probe(duty, probe)?;
            let [begin_key, end_key] = span.keys();
            self.add_tracepoint(&begin, probe, Step::Begin, begin_key)?;
            ends.iter().try_for_each(|end| self.add_tracepoint(end, probe, Step::End, end_key))?;
        }
        if self.builder.plan.probes.len() > probes_before { Ok(()) } else { outcome }
    }

    fn add_tracepoint(
        &mut self,
        name: &str,
        probe: usize,
        step: Step,
        key: Option<&Arg>,
    ) -> Result<()> {
        let tracepoint = self.tracepoint(name)?;
        let usual = tracepoint.format.own_fields().map(|field| Arg::named(&field.name)).collect();
        let read = |arg: &_| tracepoint.field(arg);
        let source = ArgumentSource::of_kernel(name, &read, usual);
        let pairing = match key {
            None => Pairing::Thread,
            Some(key) => Pairing::MachineKey(source.key(key)?),
        };
        if name.starts_with("sched:sched_wak")
            && step == Step::Point
            && self.request.inherit.is_some()
        {
            self.builder.warn(WarningCode::WakeupInWaker, format!(
                "{name} fires in the waker or on the way from it, not in the task that is woken: only -a sees every wake-up"
            ));
        }
        let action = self.action(probe, step, pairing, &source);
        add_once(&mut self.builder.kernel_event(tracepoint.source(), None)?.actions, action);
        Ok(())
    }

    /// `names` are separated by commas.
    pub(super) fn add_syscalls(&mut self, duty: Duty, names: &str) -> Result<()> {
        let mut calls = Vec::new();
        for pattern in names.split(',').map(str::trim) {
            let found = syscalls_named(pattern);
            if found.is_empty() {
                let near = suggestions(pattern, syscalls::all().map(|call| call.name));
                let arch = std::env::consts::ARCH;
                return Err(Error::NotFound(format!(
                    "no system call `{pattern}` on {arch}.{near} `flat-probe list --kernel` shows them all."
                )));
            }
            calls.extend(found.into_iter().map(|call| (call, pattern == "*")));
        }
        calls.retain(|(call, _)| !self.is_excepted(duty, &call.name));
        let [enter, exit] = syscalls::TRACEPOINTS
            .map(|name| self.tracepoints(name).and_then(|_| self.tracepoint(name)));
        let (enter, exit) = (enter?, exit?);
        let argument = |arg: &Arg| match (&arg.which, enter.format.field("args")) {
            (&ArgName::Index(index), Some(field)) if index < SYSCALL_ARGUMENTS => {
                if arg.is_text() {
                    Err(only_a_pointer(arg))
                } else {
                    Ok(Operand::Number(Number::new(
                        Fetch::Field { offset: field.offset + 8 * index, size: 8 },
                        8,
                        Style::Signed,
                    )))
                }
            }
            _ => Err(format!("has no {}: a system call has arg0 to arg5, and ret", arg.which)),
        };
        let result = |arg: &Arg| if arg.is_result() { exit.field(arg) } else { argument(arg) };
        for (Syscall { number, name, .. }, is_optional) in calls {
            let probe = self.builder.probe(
                duty,
                PlannedProbe {
                    is_optional,
                    ..PlannedProbe::without_file(name.clone(), Kind::Syscall)
                },
            )?;
            let source = ArgumentSource::of_kernel(&name, &argument, Vec::new());
            let begin = self.action(probe, Step::Begin, Pairing::Thread, &source);
            let source = ArgumentSource::of_kernel(&name, &result, vec![Arg::named("ret")]);
            let end = self.action(probe, Step::End, Pairing::Thread, &source);
            let number_at_exit = if name == "rt_sigreturn" { RESTORED } else { number };
            let mut steps = vec![(&enter, number, begin), (&exit, number_at_exit, end.clone())];
            // On x86-64 every new program starts as if from `execve`.
            if name == "execveat" && cfg!(target_arch = "x86_64") {
                steps.push((&exit, libc::SYS_execve as u64, end));
            }
            for (tracepoint, number, action) in steps {
                add_once(
                    self.builder
                        .kernel_event(tracepoint.source(), None)?
                        .by_syscall
                        .entry(number)
                        .or_default(),
                    action,
                );
            }
        }
        Ok(())
    }
}
