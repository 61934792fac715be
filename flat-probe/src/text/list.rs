//! Draws a listing.

use super::{Safe, counted, paragraph};
use flat_latency::list::{Argument, File, Kernel, Listing, Marker};
use std::fmt::Write;

/// Longer names push their own line out, and no other.
const WIDEST_NAME: usize = 48;

#[derive(Clone, Copy)]
pub struct Style {
    /// Show the problems in place of the markers.
    pub check: bool,
    pub hide_empty_files: bool,
}

pub fn draw(listing: &Listing, style: Style) -> String {
    let mut out = listing.kernel.as_ref().map(draw_kernel).unwrap_or_default();
    let is_empty =
        |file: &File| file.markers.is_empty() && file.functions.as_ref().is_none_or(Vec::is_empty);
    for file in listing
        .files
        .iter()
        .filter(|file| file.error.is_none() && !(style.hide_empty_files && is_empty(file)))
    {
        if !out.is_empty() {
            out.push('\n');
        }
        draw_file(&mut out, file, style.check);
    }
    if out.is_empty() && style.hide_empty_files {
        let _ = writeln!(
            out,
            "nothing to list in {}",
            counted(listing.files.len() as u64, "mapped file")
        );
    }
    out
}

/// One line for each, as it is named in a probe, so that it can be searched.
fn draw_kernel(kernel: &Kernel) -> String {
    let functions = match &kernel.functions {
        Some(functions) => counted(functions.len() as u64, "function"),
        None if kernel.has_kprobes => "--functions adds its functions".into(),
        None => "no kprobes, so no functions".into(),
    };
    let (syscalls, tracepoints) = (
        counted(kernel.syscalls.len() as u64, "system call"),
        counted(kernel.tracepoints.len() as u64, "tracepoint"),
    );
    let mut out = format!("kernel: {syscalls}, {tracepoints}; {functions}\n");
    out.extend(kernel.syscalls.iter().map(|name| format!("  syscall     {}\n", Safe(name))));
    for tracepoint in &kernel.tracepoints {
        let fields = Vec::from_iter(
            tracepoint.fields.iter().map(|field| format!("{}: {}", field.name, field.type_name)),
        );
        let _ = writeln!(
            out,
            "  tracepoint  {}  ({})",
            Safe(&tracepoint.name),
            Safe(&fields.join(", "))
        );
    }
    out.extend(
        kernel.functions.iter().flatten().map(|name| format!("  kprobe      {}\n", Safe(name))),
    );
    out
}

fn draw_file(out: &mut String, file: &File, check: bool) {
    let faulty = file.markers.iter().filter(|marker| !marker.problems.is_empty()).count();
    let _ =
        write!(out, "{}: {}", Safe(&file.path), counted(file.markers.len() as u64, "marker site"));
    if let Some(functions) = &file.functions {
        let _ = write!(out, ", {}", counted(functions.len() as u64, "function"));
    }
    let _ = match (faulty, check) {
        (0, true) => writeln!(out, ", no problems"),
        (0, false) => writeln!(out),
        (_, true) => writeln!(out, ", {faulty} with problems"),
        (_, false) => writeln!(out, ", {faulty} with problems (marked !; --check explains)"),
    };

    let label = |marker: &Marker| [&*marker.provider, ":", &marker.name].concat();
    let mut markers: Vec<_> = file.markers.iter().map(|marker| (label(marker), marker)).collect();
    markers.sort_by(|one, other| (&one.0, one.1.address).cmp(&(&other.0, other.1.address)));
    let width = markers.iter().map(|(label, _)| label.len()).max().unwrap_or(0).min(WIDEST_NAME);
    let digits = markers
        .iter()
        .map(|(_, marker)| marker.address.max(1).ilog(16) as usize + 3)
        .max()
        .unwrap_or(0);
    for (label, marker) in
        markers.iter().filter(|(_, marker)| !check || !marker.problems.is_empty())
    {
        let sign = if marker.problems.is_empty() { ' ' } else { '!' };
        let semaphore = if marker.semaphore == 0 { "   " } else { "sem" };
        let _ = write!(
            out,
            "{sign} {}{:gap$}  {:#digits$x}  {semaphore}  (",
            Safe(label),
            "",
            marker.address,
            gap = width.saturating_sub(label.len())
        );
        for (index, found) in marker.args.iter().enumerate() {
            out.push_str(if index == 0 { "" } else { ", " });
            argument(out, found);
        }
        out.push(')');
        let _ = match &marker.function {
            Some(function) => writeln!(out, "  in {}", Safe(function)),
            None => writeln!(out),
        };
        for problem in marker.problems.iter().filter(|_| check) {
            paragraph(out, "    ", &format!("{}.", problem.message));
        }
    }

    for function in file.functions.iter().flatten() {
        let note = match &function.engine_reason {
            _ if function.ifunc => "  (IFUNC)".into(),
            Some(reason) if function.patchable => {
                format!("  (uprobes by default: {})", Safe(reason))
            }
            Some(reason) => format!("  (needs uprobes: {})", Safe(reason)),
            None => String::new(),
        };
        // A C++ name has the types of its parameters already.
        let name = match (&function.signature, function.name.rfind('(')) {
            (Some(signature), Some(at))
                if function.symbol.starts_with("_Z") && !function.symbol.ends_with('E') =>
            {
                [&function.name[..at], signature].concat()
            }
            (Some(signature), _) => [&function.name, &**signature].concat(),
            (None, _) => function.name.clone(),
        };
        let place = function.file.as_ref().zip(function.line);
        let place =
            place.map(|(file, line)| format!("  {}:{line}", Safe(file))).unwrap_or_default();
        let _ = writeln!(
            out,
            "  {:#10x} {:7}  {}{place}{note}",
            function.address,
            function.size,
            Safe(&name)
        );
    }
}

fn argument(out: &mut String, argument: &Argument) {
    let _ = match (&argument.name, &argument.location) {
        (_, None) => write!(out, "?{}", Safe(&argument.text)),
        (Some(name), _) => write!(out, "{}: {}", Safe(name), Safe(&argument.value_type)),
        (None, _) => write!(out, "{}", Safe(&argument.value_type)),
    };
}
