//! flat outside its checkout: from git, from packages, and in shells.

use crate::support::*;
use std::fs;

const SERVICE: &str =
    "#[flat::probe]\nfn greet() {}\n\nfn main() {\n    (0..3).for_each(|_| greet());\n}\n";

/// Cargo takes an archive of the same version to be unchanged since it last unpacked and built it.
fn forget_packages() {
    let published = [
        "flat-recorder",
        "flat-sdt",
        "sdt-macros",
        "sdt-reader",
        "flat-symbols",
        "flat-latency-rs",
        "flat-probe",
    ];
    for name in published {
        let copies = format!("rm -rf $0/registry/src/-*/{name}-{}", env!("CARGO_PKG_VERSION"));
        succeed(&["sh", "-c", &copies, &built("home")]);
    }
    build(users_cargo(&["clean"]).args(published.map(|name| format!("--package={name}"))));
}

#[harness::test(slow)]
fn it_installs_from_git_and_from_its_packages() {
    needs!("git");
    let scratch = Scratch::new();
    let (clone, service) = (scratch.path("flat"), scratch.path("service"));
    let script = "mkdir $1 && cd $0 && git ls-files -z -co --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C $1 && cd $1 &&
        git init -q && git add . && git -c user.name=test -c user.email=test@example.org commit -qm test";
    succeed(&["sh", "-c", script, &text(workspace()), &clone]);
    fs::remove_dir_all(built("home/git")).ok();
    let cargo = |directory: &str, words: &[&str]| build(users_cargo(words).current_dir(directory));

    forget_packages();
    let url = format!("file://{clone}");
    cargo(
        "/",
        &[
            "install",
            "--debug",
            "--locked",
            "--git",
            &url,
            "--root",
            &scratch.path("installed"),
            "flat-probe",
        ],
    );
    fs::create_dir_all(format!("{service}/src")).unwrap();
    fs::write(format!("{service}/src/main.rs"), SERVICE).unwrap();
    fs::write(format!("{service}/Cargo.toml"), format!("[package]\nname = \"service\"\nedition = \"2021\"\n\n[dependencies]\nflat-sdt = {{ git = \"{url}\" }}\n")).unwrap();
    cargo(&service, &["build"]);
    let calls = |tool: &str| {
        Report::parse(&succeed(&[tool, "--json", "--", &built("user/debug/service")]))
            .get("greet", "count")
    };
    assert_eq!(calls(&scratch.path("installed/bin/flat-probe")), 3);

    let package = ["package", "--workspace", "--locked"];
    cargo(&clone, &[&package[..], &["--no-verify"]].concat());
    // This builds each package that is published from its archive, against the archives of the others.
    let unpublished = ["flat-bench", "harness", "library", "linking", "programs", "service"];
    forget_packages();
    let excluded = unpublished.map(|name| format!("--exclude={name}"));
    build(users_cargo(&package).args(excluded).current_dir(&clone));
    assert_eq!(calls(&built("user/debug/flat-probe")), 3);
}

#[harness::test]
fn the_oldest_rust_that_is_promised_compiles_the_command_and_the_macros() {
    let packages = ["-p", "flat-probe", "-p", "linking", "--bins", "--test", "meaning_2021"];
    build(oldest_cargo(&["check"]).args(packages));
}

#[harness::test]
fn bash_completes_views_and_options() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(flat-probe "$@"); COMP_CWORD=$#
        $(complete -p flat-probe | grep -o '_flat[^ ]*') flat-probe "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    let complete = |words: &[&str]| succeed(&[&["bash", "-c", script, FLAT_PROBE], words].concat());
    assert_eq!([complete(&["hw"]), complete(&["trace", "--slow"])], ["hwlat\n", "--slower-than\n"]);
    assert!(
        ["zsh", "fish"]
            .iter()
            .all(|shell| succeed(&[FLAT_PROBE, "completions", shell]).contains("hard-limit"))
    );
}

#[harness::test]
fn the_manual_page_has_every_view_and_no_warning() {
    needs!("man");
    let finished = run(&["sh", "-c", "$0 man | LC_ALL=C.UTF-8 man --warnings -l -", FLAT_PROBE]);
    assert_eq!((finished.code, &*finished.stderr), (0, ""));
    assert_mentions(
        &finished.stdout,
        &[
            "FLAT-PROBE LATENCY",
            "--prometheus",
            "FLAT-PROBE HWLAT",
            "flat-probe hwlat -C 3",
            "EXIT STATUS",
        ],
    );
}

#[harness::test]
fn help_has_examples_and_no_color_turns_its_styles_off() {
    let help = |setting: &str, view: &str| {
        succeed(&[
            "script",
            "-qec",
            &format!("env -u NO_COLOR TERM=xterm {setting} {FLAT_PROBE} {view} --help"),
            "/dev/null",
        ])
    };
    assert!(help("", "").contains('\x1b'));
    for view in ["latency", "trace", "top", "stat", "locks", "hwlat", "list", "report", "diff"] {
        let text = help("NO_COLOR=1", view);
        assert!(text.contains("Examples:") && !text.contains('\x1b'), "{text}");
    }
}
