//! Sites that join a running sampler, and can leave it again.
//!
//! A site cannot leave a trace event, so each set has events of its own. They write to the
//! sampler's rings, which keeps all hits in one order.

use super::attach::{AttachRequest, Attachment};
use super::decoder::{DecoderRules, SampleDecoder};
use super::overhead_model::OverheadModel;
use super::rings::{RingRecord, Rings};
use super::stream::Streams;
use crate::model::error::Result;
use crate::model::event::{Event, EventKind};
use crate::os::sys::perf::Sideband;
use crate::os::target::{Readers, Scope};
use crate::plan::{Plan, Site};
use std::thread::JoinHandle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SiteSetId(pub(super) u32);

/// Fields drop in order: the events must close before their definitions can go.
pub(super) struct SiteSet {
    pub id: SiteSetId,
    pub attachment: Attachment,
    streams: Streams,
    decoder: SampleDecoder,
}

/// What a set takes from its sampler.
pub(super) struct Base<'a> {
    pub rings: &'a Rings,
    pub readers: &'a Readers,
    pub probes: usize,
    pub overhead_model: OverheadModel,
}

impl SiteSet {
    pub fn attach(id: SiteSetId, sites: &[Site], scope: &Scope, base: Base) -> Result<Self> {
        let streams = Streams::new(&Plan::default(), sites)?;
        let request = AttachRequest {
            scope,
            streams: &streams.all,
            counters: &[],
            sideband: Sideband::default(),
            rings: base.rings,
        };
        let mut attachment = Attachment::open(request, base.readers)?;
        if !scope.is_before_exec() {
            attachment.enable()?;
        }
        let rules = DecoderRules {
            streams: std::mem::take(&mut attachment.streams),
            follows: scope.follows(),
            only_processes: scope.only_processes(),
            is_live: vec![true; base.probes],
            counters: 0,
            sees_closings: false,
            start: crate::os::sys::now(),
            overhead_model: base.overhead_model,
        };
        let decoder = SampleDecoder::new(rules, base.rings.rings.len(), []);
        Ok(Self { id, attachment, streams, decoder })
    }

    /// Passes on the hits of its own sites. All else is the sampler's to report.
    #[inline]
    pub fn accept(&mut self, entry: &RingRecord, sink: &mut impl FnMut(&Event)) {
        self.decoder.accept(entry, &self.streams.all, &mut |event| {
            if let EventKind::Hit(_) = event.kind {
                sink(event);
            }
        });
    }

    pub fn discarded(&self) -> u64 {
        self.decoder.losses().discarded
    }
}

/// Closes sets on other threads, since the rings would fill while the kernel takes its time.
#[derive(Default)]
pub(super) struct Closer(Vec<JoinHandle<()>>);

impl Closer {
    pub fn close(&mut self, set: SiteSet) {
        self.0.retain(|thread| !thread.is_finished());
        // If no thread can be started, the set is dropped here.
        let thread = std::thread::Builder::new().name("flat-closer".into());
        self.0.extend(thread.spawn(move || drop(set)));
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        for thread in self.0.drain(..) {
            let _ = thread.join();
        }
    }
}
