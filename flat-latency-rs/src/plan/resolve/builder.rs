//! Collects a plan, so that no row and no site is in it twice.

use crate::model::cost::Cost;
use crate::model::error::{Error, Result};
use crate::model::kind::Kind;
use crate::model::purpose::Purpose;
use crate::model::step::Step;
use crate::plan::{Action, Place, Plan, Row, Site, Tap, TapSource};
use crate::symbols::binaries::{Binary, FileId};
use flat::__private::Count;
use std::collections::HashMap;

/// The kernel searches an event's sites for duplicates each time it gains one.
pub(super) const MAX_SITES: usize = 50_000;
pub(super) const MAX_ROWS: usize = 10_000;
/// Each takes a descriptor for each thread and CPU, and tens of milliseconds to close.
const MAX_TAPS: usize = 256;

#[derive(PartialEq, Eq, Hash)]
struct RowId {
    kind: Kind,
    name: String,
    purpose: Purpose,
    key: Option<String>,
    file: Option<FileId>,
}

/// With whether it is at a return.
#[derive(PartialEq, Eq, Hash)]
enum SiteId {
    User(FileId, u64, bool),
    Kernel(String, bool),
}

#[derive(Default)]
pub(super) struct Builder {
    pub plan: Plan,
    /// Of the rows that are now being added.
    pub purpose: Purpose,
    /// Set while the functions that are being added stand for one step of theirs.
    pub instant: Option<Step>,
    rows: HashMap<RowId, usize>,
    sites: HashMap<SiteId, usize>,
}

impl Builder {
    /// Functions of one name in two files are two rows; markers of one name are one.
    pub fn row(&mut self, mut row: Row) -> Result<usize> {
        if let Some(step) = self.instant {
            let space = if row.kind == Kind::Kprobe { "k" } else { "u" };
            row.name =
                format!("{space}{}probe:{}", if step == Step::End { "ret" } else { "" }, row.name);
        }
        (row.purpose, row.instant) = (self.purpose, self.instant);
        let file = row.file.as_ref().filter(|_| row.kind == Kind::Uprobe).map(|file| file.id);
        let id = RowId {
            kind: row.kind,
            name: row.name.clone(),
            purpose: row.purpose,
            key: row.key.clone(),
            file,
        };
        let index = *self.rows.entry(id).or_insert(self.plan.rows.len());
        match self.plan.rows.get_mut(index) {
            Some(known) => {
                known.blind_spot = known.blind_spot.take().or(row.blind_spot);
                known.is_optional &= row.is_optional;
            }
            None => self.plan.rows.push(row),
        }
        check_limit(self.plan.rows.len(), MAX_ROWS, "functions").map(|()| index)
    }

    /// `semaphore` is an offset in the file.
    pub fn in_file(
        &mut self,
        binary: &Binary,
        address: u64,
        cost: Cost,
        semaphore: Option<u64>,
        action: Action,
    ) -> Result<()> {
        let outside = || {
            binary.error(sdt_reader::Error::Corrupt(format!(
                "{address:#x} is not loaded from the file"
            )))
        };
        let offset = binary.elf.file_offset(address).ok_or_else(outside)?;
        let id = SiteId::User(binary.open.id, offset, cost == Cost::Trampoline);
        let site = self.site(
            id,
            Place::User { file: binary.open.clone(), offset, semaphore, cost },
            action,
        )?;
        if let Place::User { semaphore: known @ None, .. } = &mut site.place {
            *known = semaphore;
        }
        Ok(())
    }

    pub fn in_kernel(&mut self, function: &str, at_return: bool, action: Action) -> Result<()> {
        let place = Place::Kernel { function: function.into(), at_return };
        self.site(SiteId::Kernel(function.into(), at_return), place, action).map(drop)
    }

    fn site(&mut self, id: SiteId, place: Place, action: Action) -> Result<&mut Site> {
        let sites = &mut self.plan.sites;
        let index = *self.sites.entry(id).or_insert(sites.len());
        sites.extend((index == sites.len()).then(|| Site { place, actions: Vec::new() }));
        check_limit(sites.len(), MAX_SITES, "places to probe")?;
        add_once(&mut sites[index].actions, action);
        Ok(&mut sites[index])
    }

    /// `filter` says which hits this use of it needs.
    pub fn tap(&mut self, source: TapSource, filter: Option<&str>) -> Result<&mut Tap> {
        let taps = &mut self.plan.taps;
        let index = taps.iter().position(|tap| tap.source == source).unwrap_or_else(|| {
            taps.push(Tap { filter: filter.map(str::to_owned), ..Tap::new(source) });
            taps.len() - 1
        });
        check_limit(taps.len(), MAX_TAPS, "tracepoints")?;
        taps[index].filter.take_if(|known| Some(known.as_str()) != filter);
        Ok(&mut taps[index])
    }

    pub fn warn(&mut self, warning: String) {
        if !self.plan.warnings.contains(&warning) {
            self.plan.warnings.push(warning);
        }
    }
}

pub(super) fn add_once(actions: &mut Vec<Action>, action: Action) {
    if !actions.iter().any(|known| (known.row, known.step) == (action.row, action.step)) {
        actions.push(action);
    }
}

pub(super) fn check_limit(count: usize, limit: usize, what: &str) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    let limit = Count(limit as u64);
    Err(Error::Limit(format!(
        "this matches more than {limit} {what}, the limit of one run: narrow the glob, or name a FILE"
    )))
}
