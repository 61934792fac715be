//! The rows of the result.

/// What a row is held to.
#[derive(Clone, Copy)]
pub enum Goal {
    /// At most this many times the peer.
    Ratio(f64),
    /// Within this factor of the peer, either way.
    Factor(f64),
    /// At most this much above the peer.
    Within(f64),
    /// Below this, whatever the peer does.
    Below(f64),
    AtLeast(f64),
    None,
}

pub fn heading() {
    println!("{:44}{:>11}{:>11}{:>8}  target", "", "flat", "peer", "ratio");
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// `ours` and `theirs` hold one figure for each round, so that the machine's noise hits both.
pub fn row(what: &str, unit: &str, ours: &[f64], theirs: &[f64], goal: Goal) {
    let ratio =
        median(&Vec::from_iter(ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs)));
    let (ours, theirs) = (median(ours), median(theirs));
    let figures = format!("{:>11}{:>11}{ratio:>8.3}", shown(ours, unit), shown(theirs, unit));
    print(what, &figures, goal.judge(unit, ours, theirs, ratio));
}

/// A row that has no peer.
pub fn figure(what: &str, unit: &str, ours: &[f64], goal: Goal) {
    let ours = median(ours);
    print(
        what,
        &format!("{:>11}{:19}", shown(ours, unit), ""),
        goal.judge(unit, ours, f64::NAN, f64::NAN),
    );
}

impl Goal {
    /// Returns the goal as text, and whether it is met.
    fn judge(self, unit: &str, ours: f64, theirs: f64, ratio: f64) -> (String, bool) {
        match self {
            Goal::Ratio(limit) => (format!("<= {limit}x"), ratio <= limit),
            Goal::Factor(limit) => {
                (format!("within {limit}x"), ratio <= limit && ratio * limit >= 1.0)
            }
            Goal::Within(margin) => (format!("<= +{margin} {unit}"), ours <= theirs + margin),
            Goal::Below(limit) => (format!("< {limit} {unit}"), ours < limit),
            Goal::AtLeast(limit) => (format!(">= {limit} {unit}"), ours >= limit),
            Goal::None => (String::new(), true),
        }
    }
}

fn shown(value: f64, unit: &str) -> String {
    format!("{value:.*} {unit}", if value < 10.0 { 2 } else { usize::from(value < 100.0) })
}

fn print(what: &str, figures: &str, (target, is_met): (String, bool)) {
    let line = format!("  {what:42}{figures}  {target}{}", if is_met { "" } else { "  MISSED" });
    println!("{}", line.trim_end());
}
