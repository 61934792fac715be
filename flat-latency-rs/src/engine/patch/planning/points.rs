//! Makes room for the hooks of single places: markers, and the entries of functions whose exits are
//! left alone.

use super::functions::{Functions, describe};
use super::wishes::Point;
use crate::model::step::Step;
use crate::symbols::decode::Location;
use crate::symbols::decode::patching::Destination;

const CHAINED: &str = "one of its functions jumps to another, so that a call would count twice";

/// Where a point's hook goes.
pub(super) struct CoveredPoint {
    pub address: u64,
    /// The jumps back to that place within one call, which must skip the hook.
    pub restarts: Vec<u64>,
}

impl Functions<'_, '_> {
    /// Covers all the points of one probe, or none.
    pub fn cover_points(&mut self, points: &[Point]) -> Result<Vec<CoveredPoint>, &'static str> {
        let checkpoints = self.checkpoints();
        let covered: Result<Vec<_>, _> =
            points.iter().map(|point| self.cover_point(point, points)).collect();
        if covered.is_err() {
            self.roll_back(checkpoints);
        }
        covered
    }

    fn cover_point(&mut self, point: &Point, all: &[Point]) -> Result<CoveredPoint, &'static str> {
        let Location { file, address } = point.location;
        if !point.is_entry {
            match point.step {
                Step::SetJump => self.windows[file].cover_sound_site(address),
                _ => self.windows[file].cover_site(address),
            }
            .map_err(describe)?;
            return Ok(CoveredPoint { address, restarts: Vec::new() });
        }
        let outline = self.outline(point.location)?;
        let mut covered =
            CoveredPoint { address: outline.first_instruction(), restarts: Vec::new() };
        self.windows[file].cover(&outline, covered.address).map_err(describe)?;
        for departure in &outline.departures {
            let is_sibling =
                |function: &Location| all.iter().any(|other| other.location == *function);
            match departure.destination {
                Destination::Direct { function, address }
                    if function == point.location && address == covered.address =>
                {
                    self.windows[file].cover(&outline, departure.address).map_err(describe)?;
                    covered.restarts.push(departure.address);
                }
                _ if departure.functions().iter().any(is_sibling) => return Err(CHAINED),
                _ => {}
            }
        }
        Ok(covered)
    }
}
