//! A latency report, read from its JSON as a script would.

use serde_json::Value;

#[derive(Debug)]
pub struct Report(pub Value);

impl Report {
    #[track_caller]
    pub fn parse(json: &str) -> Self {
        Self(serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}: {json}")))
    }

    fn probes(&self) -> &[Value] {
        self.0["probes"].as_array().unwrap()
    }

    /// The one probe whose name is `tail`, or ends in `::` and `tail`.
    #[track_caller]
    pub fn probe(&self, tail: &str) -> &Value {
        let is_named = |probe: &&Value| {
            probe["name"] == tail || probe["name"].as_str().unwrap().ends_with(&format!("::{tail}"))
        };
        match Vec::from_iter(self.probes().iter().filter(is_named))[..] {
            [probe] => probe,
            _ => panic!("not one `{tail}` in {:?}", self.counts()),
        }
    }

    #[track_caller]
    pub fn get(&self, tail: &str, field: &str) -> u64 {
        self.probe(tail)[field]
            .as_u64()
            .unwrap_or_else(|| panic!("no {field} in {}", self.probe(tail)))
    }

    /// Completed, unwound and unfinished calls.
    #[track_caller]
    pub fn fates(&self, tail: &str) -> [u64; 3] {
        ["count", "unwound", "unfinished"].map(|field| self.get(tail, field))
    }

    /// Each probe's name and count, sorted.
    pub fn counts(&self) -> Vec<(&str, u64)> {
        counts(self.probes(), "name")
    }

    /// Each group's key and count, sorted.
    #[track_caller]
    pub fn groups(&self, tail: &str) -> Vec<(&str, u64)> {
        counts(self.probe(tail)["groups"].as_array().unwrap(), "key")
    }

    pub fn lost(&self) -> u64 {
        self.0["lost_events"].as_u64().unwrap()
    }

    pub fn warnings(&self) -> String {
        Vec::from_iter(
            self.0["warnings"].as_array().unwrap().iter().map(|warning| warning.as_str().unwrap()),
        )
        .join("\n")
    }
}

fn counts<'a>(entries: &'a [Value], label: &str) -> Vec<(&'a str, u64)> {
    let mut counts = Vec::from_iter(
        entries
            .iter()
            .map(|entry| (entry[label].as_str().unwrap(), entry["count"].as_u64().unwrap())),
    );
    counts.sort_unstable();
    counts
}
