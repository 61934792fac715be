//! Results, read from their JSON as a script would.

use serde_json::Value;

#[derive(Debug)]
pub struct Report(pub Value);

impl Report {
    #[track_caller]
    pub fn parse(json: &str) -> Self {
        let report =
            Self(serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}: {json}")));
        // So every test also checks that a result which has codes has one for each warning.
        if let Some(codes) = report.0["warning_codes"].as_array() {
            assert_eq!(codes.len(), report.list("warnings").len(), "{json}");
        }
        report
    }

    fn probes(&self) -> &[Value] {
        self.list("probes")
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

    /// An event's count while the gate was open, and its total.
    #[track_caller]
    pub fn counted(&self, name: &str) -> [u64; 2] {
        ["count", "total"]
            .map(|field| self.event(name)[field].as_u64().unwrap_or_else(|| panic!("{self:?}")))
    }

    #[track_caller]
    pub fn event(&self, name: &str) -> &Value {
        self.list("events")
            .iter()
            .find(|event| event["name"] == name)
            .unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    pub fn list(&self, field: &str) -> &[Value] {
        self.0[field].as_array().unwrap()
    }

    pub fn lost(&self) -> u64 {
        self.0["lost_events"].as_u64().unwrap()
    }

    /// The reasons why parts of the run are unmeasured.
    pub fn unmeasured(&self) -> String {
        let parts = self.0["unmeasured"].as_array().into_iter().flatten();
        Vec::from_iter(parts.map(|part| part["reason"].as_str().unwrap())).join("\n")
    }

    pub fn warning_codes(&self) -> Vec<&str> {
        let codes = self.0["warning_codes"].as_array().into_iter().flatten();
        codes.map(|code| code.as_str().unwrap()).collect()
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

/// The lines of a trace.
#[derive(Debug)]
pub struct Lines(pub Vec<Value>);

impl Lines {
    pub fn parse(text: &str) -> Self {
        Self(text.lines().map(|line| Report::parse(line).0).collect())
    }

    /// Each name without its path, after a dot for each level.
    pub fn tree(&self) -> Vec<String> {
        let drawn = |line: &Value| {
            ".".repeat(line["depth"].as_u64().unwrap() as usize)
                + line["name"].as_str().unwrap().rsplit("::").next().unwrap()
        };
        self.0.iter().map(drawn).collect()
    }
}
