//! Events that own their data, so that they can wait for those of other engines.

use super::event::{CallId, Event, EventKind, Hit, Moment, Reading, Style};
use super::step::Step;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct QueuedEvent {
    pub at: Moment,
    pub kind: QueuedKind,
}

/// Each is the [`EventKind`] of that name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum QueuedKind {
    Hit(QueuedHit),
    Named(String),
    Executed(String),
    Exited,
    Gap,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct QueuedHit {
    pub probe: usize,
    pub step: Step,
    pub call: CallId,
    pub is_wanted: bool,
    pub cost: u32,
    /// Most hits have none.
    pub arguments: Option<Box<QueuedArguments>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct QueuedArguments {
    pub group: Option<OwnedReading>,
    pub shown: Vec<(Arc<str>, OwnedReading)>,
}

/// Each is the [`Reading`] of that name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum OwnedReading {
    Number(u64, Style),
    Named(u64, Style, String),
    Text { bytes: Vec<u8>, is_cut: bool },
    Unreadable,
}

impl OwnedReading {
    pub fn borrowed(&self) -> Reading<'_> {
        match self {
            Self::Number(bits, style) => Reading::Number(*bits, *style),
            Self::Named(bits, style, name) => Reading::Named(*bits, *style, name),
            Self::Text { bytes, is_cut } => Reading::Text { bytes, is_cut: *is_cut },
            Self::Unreadable => Reading::Unreadable,
        }
    }
}

impl QueuedEvent {
    #[inline]
    pub fn lend(&self, take: impl FnOnce(&Event)) {
        let shown;
        let kind = match &self.kind {
            QueuedKind::Hit(QueuedHit { probe, step, call, is_wanted, cost, arguments }) => {
                let named = arguments.iter().flat_map(|arguments| &arguments.shown);
                shown = Vec::from_iter(named.map(|(name, value)| (&**name, value.borrowed())));
                let group = arguments.as_ref().and_then(|arguments| arguments.group.as_ref());
                EventKind::Hit(Hit {
                    argument: group.map(OwnedReading::borrowed),
                    is_wanted: *is_wanted,
                    shown: &shown,
                    cost: (*cost).into(),
                    ..Hit::new(*probe, *step, *call)
                })
            }
            QueuedKind::Named(name) => EventKind::Named(name.as_bytes()),
            QueuedKind::Executed(name) => EventKind::Executed(name.as_bytes()),
            QueuedKind::Exited => EventKind::Exited,
            QueuedKind::Gap => EventKind::Gap,
        };
        take(&Event { at: self.at, kind });
    }
}
