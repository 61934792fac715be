//! Results as one page that needs nothing else. It has no script, and forbids any.

mod flame;
pub mod hwlat;
pub mod latency;
mod plot;
mod why;

use crate::text::Safe;
use crate::text::table::compact;
use flat::__private::Count;
use flat_latency::report::{Header, Times};
use std::fmt::{self, Write};

const STYLE: &str = include_str!("style.css");
const TIME_HEADINGS: [&str; 7] = ["count", "p50", "p90", "p99", "p99.9", "max", "total"];

/// Text that stays text, in an element or an attribute.
struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Safe(self.0).to_string().chars().try_for_each(|letter| match letter {
            '<' | '>' | '&' | '"' | '\'' => write!(out, "&#{};", u32::from(letter)),
            _ => out.write_char(letter),
        })
    }
}

pub fn page(body: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>flat-probe</title>\n<style>\n{STYLE}</style></head>\n<body>\n{body}</body></html>\n"
    )
}

/// What a terminal would show.
pub fn verbatim(text: &str) -> String {
    format!(
        "<pre>{}</pre>\n",
        text.trim_matches('\n').lines().map(|line| format!("{}\n", Text(line))).collect::<String>()
    )
}

fn heading(out: &mut String, title: &str, header: &Header, summary: &str, warnings: &[String]) {
    let (host, kernel) = (Text(&header.host), Text(&header.kernel));
    let _ = writeln!(
        out,
        "<h1>{title}</h1>\n<p>{}<br>{host}, Linux {kernel}, from {}</p>",
        Text(&summary.trim().replace('\n', " ")),
        date(header.start_time_ns)
    );
    for warning in warnings.iter() {
        _ = writeln!(out, "<p class=\"warning\">{}</p>", Text(warning))
    }
}

/// The first column names each row.
fn table<'a>(
    out: &mut String,
    headings: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = Vec<String>>,
) {
    out.push_str("<table>\n<tr>");
    out.extend(headings.into_iter().map(|heading| format!("<th>{}</th>", Text(heading))));
    for row in rows {
        out.push_str("</tr>\n<tr>");
        out.extend(row.iter().map(|cell| format!("<td>{}</td>", Text(cell))));
    }
    out.push_str("</tr>\n</table>\n");
}

/// A name, and then the columns of [`TIME_HEADINGS`].
fn time_cells(name: String, times: &Times) -> Vec<String> {
    let figures =
        [times.p50_ns, times.p90_ns, times.p99_ns, times.p999_ns, times.max_ns, times.total_ns];
    let cells = figures.map(|nanos| if times.count == 0 { "-".into() } else { compact(nanos) });
    [name, Count(times.count).to_string()].into_iter().chain(cells).collect()
}

fn date(nanos: u64) -> String {
    humantime::format_rfc3339_seconds(
        std::time::UNIX_EPOCH + std::time::Duration::from_nanos(nanos),
    )
    .to_string()
}
