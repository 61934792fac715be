//! HTML pages, as Chromium reads them.

use crate::saved::sample;
use crate::support::*;

/// The document that the browser has built.
fn in_browser(scratch: &Scratch, page: &str) -> String {
    let profile = format!("--user-data-dir={}", scratch.path("profile"));
    let quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ];
    let as_root = nix::unistd::geteuid().is_root().then_some("--no-sandbox");
    succeed(
        &[
            &["chromium", "--headless", &profile],
            &quiet[..],
            as_root.as_slice(),
            &["--dump-dom", &format!("file://{page}")],
        ]
        .concat(),
    )
}

fn tags(document: &str, tag: &str) -> usize {
    document.matches(&format!("<{tag}")).count()
}

#[harness::test]
fn a_run_with_intervals_has_a_histogram_a_curve_and_a_heat_map() {
    needs!("chromium");
    let scratch = Scratch::new();
    let (page, saved) = (scratch.path("live.html"), scratch.path("run.json"));
    succeed(&[
        FLAT_PROBE,
        "nap",
        "-i",
        "20ms",
        "--html",
        &page,
        "-o",
        &saved,
        "--",
        &subject(),
        "naps 100",
    ]);
    assert_eq!(succeed(&[FLAT_PROBE, "report", &saved, "-o", &scratch.path("again.html")]), "");
    assert_eq!(std::fs::read(&page).unwrap(), std::fs::read(scratch.path("again.html")).unwrap());
    let document = in_browser(&scratch, &page);
    assert_mentions(
        &document,
        &["<td>subject::nap</td><td>100</td>", "Percentiles", "Histogram", "Heat map"],
    );
    assert_eq!([tags(&document, "svg"), tags(&document, "polyline")], [3, 1]);
    assert!(
        !["src=", "href=", "url(", "NaN", "inf"].iter().any(|text| document.contains(text)),
        "{document}"
    );
}

#[harness::test]
fn every_view_makes_a_page_in_which_names_stay_text() {
    needs!("chromium");
    const HOSTILE: &str =
        r#"</pre></title></svg><img id=\"bad\" src=x><script>1</script>'\"\u001b&lt;"#;
    let (scratch, mut files) = (Scratch::new(), Vec::new());
    for view in ["latency", "trace", "stat", "locks", "hwlat", "list", "diff"] {
        let mut json = std::fs::read_to_string(sample(view)).unwrap();
        for field in ["name", "host", "kernel", "key", "path", "by", "hypervisor"] {
            json = json.replace(&format!("\"{field}\":\""), &format!("\"{field}\":\"{HOSTILE}"));
        }
        files.push(scratch.path(view));
        std::fs::write(scratch.path(view), json).unwrap();
    }
    let page = scratch.path("all.html");
    let text = succeed(
        &[
            &[FLAT_PROBE, "report", "--html", &page],
            &Vec::from_iter(files.iter().map(String::as_str))[..],
        ]
        .concat(),
    );
    let document = in_browser(&scratch, &page);
    assert!(
        !text.contains('\x1b')
            && document.contains("&lt;script&gt;1&lt;/script&gt;'\"\\u{1b}&amp;lt;")
    );
    assert_eq!(
        [tags(&document, "img"), tags(&document, "script"), tags(&document, "h1")],
        [0, 0, 2]
    );
    let gaps = Lines::parse(&std::fs::read_to_string(sample("hwlat")).unwrap()).0.len() - 1;
    assert_eq!(tags(&document, "circle"), gaps);
}

#[harness::test]
fn a_page_has_the_slowest_calls_and_a_targets_text_in_them_stays_text() {
    needs!("chromium");
    let scratch = Scratch::new();
    let (page, saved) = (scratch.path("page.html"), scratch.path("run.json"));
    let run = std::fs::read_to_string(sample("slowest")).unwrap();
    std::fs::write(&saved, run.replace("\"id\":77", "\"id\":\"<marquee>\"")).unwrap();
    succeed(&[FLAT_PROBE, "report", &saved, "--html", &page]);
    let document = in_browser(&scratch, &page);
    assert_mentions(&document, &["the slowest calls", "checkouts::pay id=", "&lt;marquee&gt;"]);
    assert_eq!(tags(&document, "marquee"), 0);
}

#[harness::test]
fn the_page_of_why_has_its_pictures_and_a_targets_names_in_them_stay_text() {
    needs_host!();
    needs!("root", "chromium");
    let program = crate::why::Planted::build();
    let [page, saved] = ["page.html", "why.json"].map(|name| program.scratch.path(name));
    program.run(
        &[FLAT_PROBE, "why", "serve", "--slower-than", "7ms", "-o", &saved],
        &["0.5", "loop", "lock"],
    );
    let hostile = r#"</title></text></svg><marquee a=\"'>"#;
    let run = std::fs::read_to_string(&saved).unwrap();
    std::fs::write(&saved, run.replace("rehash_table", hostile).replace("ledger_lock", hostile))
        .unwrap();
    succeed(&[FLAT_PROBE, "report", &saved, "--html", &page]);
    let document = in_browser(&program.scratch, &page);
    let captions =
        ["Flame graph of the slow calls", "Flame graph of the typical calls", "Heat map"];
    assert_mentions(&document, &captions);
    assert_mentions(&document, &[">grow_index</text>", "&lt;marquee"]);
    assert_eq!(document.matches("<figcaption>Timeline of a call").count(), 5);
    assert_eq!([tags(&document, "svg"), tags(&document, "marquee")], [10, 0]);
    assert!(
        !["NaN", "=\"inf", "width=\"-", "\\n"].iter().any(|text| document.contains(text)),
        "{document}"
    );
}
