//! Draws a diagnosis.

use super::{Safe, paragraph};
use flat_latency::doctor::{Diagnosis, Status};

pub fn draw(diagnosis: &Diagnosis) -> String {
    let mut out = format!("Linux {}\n", Safe(&diagnosis.header.kernel));
    for check in &diagnosis.checks {
        let status = match check.status {
            Status::Ok => "ok",
            Status::Limited => "limited",
            _ => "NO",
        };
        paragraph(&mut out, &format!("{status:8}{:19}", Safe(&check.name)), &check.detail);
    }
    out
}
