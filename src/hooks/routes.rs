//! Which counters take a function's calls on a thread. Each thread remembers what it has found.

use super::counting::{Cell, Counter};
use super::listeners::{self, Listener, ThreadId, deafly};
use crate::marker::function::Function;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

thread_local! {
    static KNOWN: RefCell<KnownRoutes> =
        const { RefCell::new(KnownRoutes { generation: 0, routes: BTreeMap::new() }) };
}

struct KnownRoutes {
    /// When the routes of counters that had gone were last dropped.
    generation: u64,
    /// The key has the function's address.
    routes: BTreeMap<(usize, ThreadId), Known>,
}

struct Known {
    generation: u64,
    route: Option<Arc<Route>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hearing {
    Heard,
    /// The counter hears every thread, and so has no unheard calls to set beside these.
    HeardWithAll,
    Unheard,
}

pub(super) struct Member {
    pub listener: Arc<Listener>,
    pub hearing: Hearing,
}

impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.listener, &other.listener) && self.hearing == other.hearing
    }
}

/// A cell with the counters that share it. It lives while a thread or a call under way uses it.
pub(super) struct Route {
    pub cell: Arc<Cell>,
    /// There is at least one.
    pub members: Vec<Member>,
}

impl Route {
    /// The caller must be deaf.
    #[inline]
    pub fn of(function: &Function) -> Option<Arc<Self>> {
        let key = (std::ptr::from_ref(function).addr(), ThreadId::current());
        let generation = listeners::generation();
        let remembered = KNOWN.try_with(|known| {
            let mut known = known.borrow_mut();
            match known.routes.get(&key) {
                Some(found) if found.generation == generation => found.route.clone(),
                _ => known.renew(key, generation, function),
            }
        });
        // A thread that is ending has nowhere to keep it.
        remembered.unwrap_or_else(|_| Self::new(function, members(function)))
    }

    fn new(function: &Function, members: Vec<Member>) -> Option<Arc<Self>> {
        let clock = Counter::of(&members.first()?.listener)?.clock;
        let cell = Arc::new(Cell::new(function, clock, members.len()));
        for (index, Member { listener, hearing }) in members.iter().enumerate() {
            Counter::of(listener)?.join(&cell, (*hearing == Hearing::Unheard).then_some(index));
        }
        Some(Arc::new(Self { cell, members }))
    }

    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.members[0].listener.is_inherited()
    }

    fn is_live(&self) -> bool {
        self.members.iter().any(|member| member.listener.is_live())
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        if !self.is_inherited() {
            for counter in self.members.iter().filter_map(|member| Counter::of(&member.listener)) {
                deafly(|| counter.retire(&self.cell));
            }
        }
    }
}

impl KnownRoutes {
    #[cold]
    fn renew(
        &mut self,
        key: (usize, ThreadId),
        generation: u64,
        function: &Function,
    ) -> Option<Arc<Route>> {
        let previous = std::mem::replace(&mut self.generation, generation);
        if previous != generation {
            // A route that has gone unused for a generation may be that of a task which has ended.
            self.routes.retain(|_, known| {
                known.generation == previous && known.route.as_deref().is_some_and(Route::is_live)
            });
        }
        // Most changes are those of other tests, and leave this route as it is.
        let members = members(function);
        let before = self.routes.remove(&key).and_then(|known| known.route);
        let route = match before {
            Some(route) if route.members == members => Some(route),
            _ => Route::new(function, members),
        };
        self.routes.insert(key, Known { generation, route: route.clone() });
        route
    }
}

fn members(function: &Function) -> Vec<Member> {
    let (all, thread) = (listeners::all(), ThreadId::current());
    let mut members = Vec::new();
    for listener in all.iter().filter(|it| Counter::of(it).is_some() && it.names(function)) {
        let is_another_tests =
            || all.iter().any(|other| other.maker != listener.maker && other.has_claimed(thread));
        let hearing = if listener.hears_all_threads() {
            Hearing::HeardWithAll
        } else if listener.has_claimed(thread) {
            Hearing::Heard
        } else if is_another_tests() {
            continue;
        } else {
            Hearing::Unheard
        };
        members.push(Member { listener: Arc::clone(listener), hearing });
    }
    members
}
