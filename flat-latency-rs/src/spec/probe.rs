//! Functions and spans.

use super::{Arg, split_file, split_list, usage};
use crate::model::error::{Error, Result};
use crate::model::kind::Kind;

/// Functions or spans to time. Names take globs.
///
/// `FILE` is a path, looked up in the target's root first, or a library's short name (`libc`).
/// Without it, the target's executable and libraries are searched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub(crate) file: Option<String>,
    pub(crate) kind: ProbeKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ProbeKind {
    Annotated(String),
    Function(String),
    Address(u64),
    Span(Span),
    /// From the entry of one function to that of another. The provider is empty.
    Functions(Span),
    /// A kernel function. The probe's file is then a module.
    Kernel(String),
    Syscall(String),
    /// Each name is `SYS:NAME`, and the provider is empty.
    Tracepoints(Span),
    Any(String),
}

impl ProbeKind {
    /// The kind of the probes that it resolves to. A bare name may have any.
    pub fn resolved(&self) -> Option<Kind> {
        match self {
            Self::Annotated(_) => Some(Kind::Probe),
            Self::Function(_) | Self::Address(_) => Some(Kind::Uprobe),
            Self::Span(_) => Some(Kind::Sdt),
            Self::Functions(_) => Some(Kind::Span),
            Self::Kernel(_) => Some(Kind::Kprobe),
            Self::Syscall(_) => Some(Kind::Syscall),
            Self::Tracepoints(_) => Some(Kind::Tracepoint),
            Self::Any(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub provider: String,
    pub begin: String,
    pub end: String,
    /// The argument to pair by, at the beginning and at the end.
    pub key: Option<[Arg; 2]>,
}

impl Span {
    pub fn keys(&self) -> [Option<&Arg>; 2] {
        self.key.as_ref().map_or([None; 2], |keys| keys.each_ref().map(Some))
    }

    pub fn key_label(&self) -> Option<String> {
        let [begin, end] = self.key.as_ref()?;
        Some(if begin == end { begin.to_string() } else { format!("{begin},{end}") })
    }

    /// The end that goes with one beginning: in `*__start,*__done` the stars stand for the same text.
    pub fn partner(&self, begin: &str) -> String {
        let starred = self
            .begin
            .split_once('*')
            .and_then(|(head, tail)| begin.strip_prefix(head)?.strip_suffix(tail));
        starred.map_or_else(|| self.end.clone(), |text| self.end.replacen('*', text, 1))
    }
}

impl Probe {
    /// `[FILE:]NAME`: functions that have `#[flat::probe]`.
    pub fn annotated(spec: &str) -> Result<Self> {
        Self::with_file(spec, "[FILE:]NAME", ProbeKind::Annotated)
    }

    /// `[FILE:]FUNC` or `[FILE:]0xADDR`: any function.
    pub fn uprobe(spec: &str) -> Result<Self> {
        let mut probe = Self::with_file(spec, "[FILE:]FUNC or FILE:0xADDR", ProbeKind::Function)?;
        if let ProbeKind::Function(name) = &probe.kind
            && let Some(digits) = name.strip_prefix("0x")
        {
            let address = u64::from_str_radix(digits, 16);
            probe.kind =
                ProbeKind::Address(address.map_err(|_| usage(name, "a hexadecimal address"))?);
        }
        Ok(probe)
    }

    /// `[FILE:]PROVIDER:BEGIN,END`: from one marker to another on the same thread.
    pub fn sdt(spec: &str) -> Result<Self> {
        let wrong =
            || usage(spec, "[FILE:]PROVIDER:BEGIN,END, as in postgresql:query__start,query__done");
        let (start, end) = spec.rsplit_once(',').ok_or_else(wrong)?;
        let (rest, begin) = start.rsplit_once(':').ok_or_else(wrong)?;
        let (file, provider) =
            rest.rsplit_once(':').map_or((None, rest), |(file, name)| (Some(file), name));
        let end = end.trim();
        let end = end.strip_prefix(provider).and_then(|rest| rest.strip_prefix(':')).unwrap_or(end);
        let names = [provider, begin.trim(), end];
        if file == Some("")
            || names.iter().any(|name| name.is_empty() || name.contains([':', ',', '/']))
        {
            return Err(wrong());
        }
        let [provider, begin, end] = names.map(str::to_owned);
        Ok(Self {
            file: file.map(str::to_owned),
            kind: ProbeKind::Span(Span { provider, begin, end, key: None }),
        })
    }

    /// `[FILE:]BEGIN,END`: from the entry of one function to that of another, on the same thread.
    pub fn span(spec: &str) -> Result<Self> {
        let wrong = || usage(spec, "[FILE:]BEGIN,END, as in accept_request,finish_request");
        let [begin, end] = Vec::from_iter(split_list(spec))[..] else { return Err(wrong()) };
        let (file, begin) = split_file(begin).ok_or_else(wrong)?;
        let (end_file, end) = split_file(end.trim()).ok_or_else(wrong)?;
        if end_file.is_some() && end_file != file {
            return Err(Error::Usage(format!(
                "`{spec}` names two files: for functions in different files, name none"
            )));
        }
        let span = Span { provider: String::new(), begin, end, key: None };
        Ok(Self { file, kind: ProbeKind::Functions(span) })
    }

    /// `[MODULE:]FUNC`: kernel functions.
    pub fn kprobe(spec: &str) -> Result<Self> {
        Self::with_file(spec, "[MODULE:]FUNC", ProbeKind::Kernel)
    }

    /// `NAME[,NAME...]`: system calls.
    pub fn syscall(spec: &str) -> Result<Self> {
        if spec.split(',').any(|name| name.trim().is_empty()) {
            return Err(usage(spec, "a system call's name, as in read or 'epoll_*'"));
        }
        Ok(Self { file: None, kind: ProbeKind::Syscall(spec.into()) })
    }

    /// `SYS:BEGIN,SYS:END`: from one tracepoint to another on the same thread.
    pub fn tracepoint(spec: &str) -> Result<Self> {
        let wrong = || usage(spec, "SYS:BEGIN,SYS:END, as in irq:softirq_entry,irq:softirq_exit");
        let (begin, end) = spec.split_once(',').ok_or_else(wrong)?;
        let (system, begin) = begin.trim().split_once(':').ok_or_else(wrong)?;
        let (end_system, end) = end.trim().split_once(':').unwrap_or((system, end.trim()));
        if [system, begin, end_system, end]
            .iter()
            .any(|name| name.is_empty() || name.contains([':', ',', '/']))
        {
            return Err(wrong());
        }
        let (begin, end) = (format!("{system}:{begin}"), format!("{end_system}:{end}"));
        Ok(Self {
            file: None,
            kind: ProbeKind::Tracepoints(Span { provider: String::new(), begin, end, key: None }),
        })
    }

    /// `[FILE:]NAME`: the first kind that has this name, of annotated functions, user functions,
    /// system calls and kernel functions. `probe:`, `uprobe:`, `syscall:` or `kprobe:` before it
    /// picks the kind.
    pub fn named(spec: &str) -> Result<Self> {
        match spec.split_once(':').filter(|(_, rest)| !rest.starts_with(':')) {
            Some(("probe", rest)) => Self::annotated(rest),
            Some(("uprobe", rest)) => Self::uprobe(rest),
            Some(("syscall", rest)) => Self::syscall(rest),
            Some(("kprobe", rest)) => Self::kprobe(rest),
            _ => Self::with_file(spec, "[FILE:]NAME", ProbeKind::Any),
        }
    }

    /// Pairs the ends of a span by this argument: markers and functions across the threads of a
    /// process, and tracepoints across the machine.
    pub fn key(self, key: Arg) -> Result<Self> {
        self.keys(key.clone(), key)
    }

    /// Like [`key`](Self::key), for two ends that have the key under different names.
    pub fn keys(mut self, at_begin: Arg, at_end: Arg) -> Result<Self> {
        let (ProbeKind::Span(span) | ProbeKind::Functions(span) | ProbeKind::Tracepoints(span)) =
            &mut self.kind
        else {
            return Err(Error::Usage(
                "--key pairs the ends of a span: put it after --span, --sdt or --tracepoint".into(),
            ));
        };
        match span.key.replace([at_begin, at_end]) {
            None => Ok(self),
            Some(_) => Err(Error::Usage("a span takes one --key".into())),
        }
    }

    fn with_file(spec: &str, form: &str, kind: fn(String) -> ProbeKind) -> Result<Self> {
        let (file, name) = split_file(spec).ok_or_else(|| usage(spec, form))?;
        Ok(Self { file, kind: kind(name) })
    }
}

/// How the perf engine sees an ordinary function return.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReturnProbe {
    /// Probes on the function's exits and around its calls, which leave the stack alone. Those
    /// that other calls pass as well are given up if those calls pay too much.
    #[default]
    Auto,
    /// The probes that `Auto` uses, kept whatever they cost.
    Sites,
    /// The kernel replaces the return address. This kills a program that unwinds through it.
    Trampoline,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_ends_at_the_last_single_colon() {
        for (spec, file, name) in [
            ("malloc", None, "malloc"),
            ("shop::cart::get", None, "shop::cart::get"),
            ("libc:malloc", Some("libc"), "malloc"),
            ("/a b:c/#d:ns::f(std::string)", Some("/a b:c/#d"), "ns::f(std::string)"),
        ] {
            let expected =
                Probe { file: file.map(String::from), kind: ProbeKind::Function(name.into()) };
            assert_eq!(Probe::uprobe(spec).unwrap(), expected);
        }
        assert_eq!(Probe::uprobe("a:0x1F").unwrap().kind, ProbeKind::Address(31));
        assert!(["", "libc:", ":f", "a:0xg"].iter().all(|spec| Probe::uprobe(spec).is_err()));
    }

    #[test]
    fn spans() {
        let probe = Probe::sdt("/x,y:z/pg:db:start,db:done").unwrap();
        let span =
            Span { provider: "db".into(), begin: "start".into(), end: "done".into(), key: None };
        assert_eq!(probe, Probe { file: Some("/x,y:z/pg".into()), kind: ProbeKind::Span(span) });
        assert!(
            ["db:start", "start,done", "db:a,", "db:a,b,c", "/pg:a,b"]
                .iter()
                .all(|spec| Probe::sdt(spec).is_err())
        );
    }

    #[test]
    fn tracepoints_pair_by_their_stars() {
        let ProbeKind::Tracepoints(span) = Probe::tracepoint("irq:*_entry, *_exit").unwrap().kind
        else {
            panic!()
        };
        assert_eq!(span.partner("irq:softirq_entry"), "irq:softirq_exit");
        assert!(
            ["a:b", "b,c", "a:b,", "../a:b,c"].iter().all(|spec| Probe::tracepoint(spec).is_err())
        );
    }

    proptest::proptest! {
        #[test]
        fn an_accepted_spec_loses_no_text(spec in "[ab:,é/#]{0,10}") {
            if let Ok(Probe { file, kind: ProbeKind::Function(name) }) = Probe::uprobe(&spec) {
                assert_eq!(file.map_or(name.clone(), |file| format!("{file}:{name}")), spec);
            }
            if let Ok(Probe { kind: ProbeKind::Span(span), .. }) = Probe::sdt(&spec) {
                assert!(spec.contains(&format!("{}:{},", span.provider, span.begin)) && spec.ends_with(&span.end));
            }
        }
    }
}
