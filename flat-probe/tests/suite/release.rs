//! What `scripts/release` makes, used as an operator would.

use crate::support::*;
use std::sync::LazyLock;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A file of the release, which is built first.
fn released(name: &str) -> String {
    static BUILD: LazyLock<()> = LazyLock::new(|| {
        let mut script = command(&[&text(workspace().join("scripts/release"))]);
        build(script.env("CARGO_TARGET_DIR", built("release")).env("PATH", path_with_cargo()));
    });
    *BUILD;
    built(&format!("release/dist/{name}"))
}

/// Under sudo, PATH may not lead to the toolchain.
pub fn path_with_cargo() -> String {
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap();
    format!("{}:{}", std::env::var("PATH").unwrap(), text(toolchain))
}

/// Unpacks an archive into `scratch`, and gives the path of its program.
pub fn unpack(scratch: &Scratch, architecture: &str) -> String {
    let archive = released(&format!("flat-probe-{VERSION}-{architecture}-linux.tar.gz"));
    succeed(&["tar", "-xf", &archive, "-C", &scratch.path(""), "--strip-components=1"]);
    scratch.path("bin/flat-probe")
}

#[harness::test(slow)]
fn every_file_has_its_checksum() {
    needs_host!();
    let checked =
        succeed(&["env", "-C", &released(""), "LC_ALL=C", "sha256sum", "-c", "SHA256SUMS"]);
    assert_eq!(checked.matches(": OK").count(), 4, "{checked}");
}

#[harness::test(slow)]
fn the_archive_works_in_an_empty_root() {
    needs_host!();
    needs!("root");
    let root = Scratch::new();
    unpack(&root, "x86_64");
    let source = root.path("target.c");
    let code = "__attribute__((noipa)) void work(void) {}\nint main(void) { for (int i = 0; i < 500; i++) work(); }";
    std::fs::write(&source, code).unwrap();
    succeed(&["gcc", "-static", &source, "-o", &root.path("target")]);

    // It has no library, no shell, no /etc and no /tmp. Every tracer needs the kernel's own file systems.
    let enter = r#"mkdir -p $0/proc $0/sys && mount -t proc none $0/proc && mount -t sysfs none $0/sys && exec chroot $0 /bin/flat-probe "$@""#;
    let inside = |words: &[&str]| {
        succeed(&[&["unshare", "--mount", "sh", "-c", enter, &root.path("")], words].concat())
    };
    for engine in ["patch", "perf"] {
        let json = inside(&["--uprobe", "work", "--engine", engine, "--json", "--", "/target"]);
        assert_eq!(Report::parse(&json).get("work", "count"), 500, "{engine}");
    }
    assert_mentions(&inside(&["why", "--uprobe", "work", "--", "/target"]), &["500 calls"]);
    assert_mentions(
        &inside(&["doctor"]),
        &["a patched function costs", "#[flat::probe] functions cost"],
    );
}

#[harness::test(slow)]
fn the_static_program_finds_the_functions_of_a_shared_c_library() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let tool = unpack(&scratch, "x86_64");
    let counts = |tool: &str| {
        let json = succeed(&[
            tool,
            "--uprobe",
            "libc:strlen",
            "--uprobe",
            "libc:malloc",
            "--json",
            "--",
            "ls",
            "-d",
            "/",
        ]);
        ["strlen", "malloc"].map(|name| Report::parse(&json).get(name, "count"))
    };
    let expected = counts(FLAT_PROBE);
    assert!(expected[0] > 0 && expected[1] > 0);
    assert_eq!(counts(&tool), expected);
}

#[harness::test(slow)]
fn the_archive_for_aarch64_runs_without_libraries() {
    needs_host!();
    needs!("qemu-aarch64");
    let scratch = Scratch::new();
    let tool = unpack(&scratch, "aarch64");
    let listed = succeed(&["qemu-aarch64", &tool, "list", &subject()]);
    assert_eq!(listed, succeed(&[FLAT_PROBE, "list", &subject()]));
}

#[harness::test(slow)]
fn the_package_installs_and_leaves_nothing_when_it_is_removed() {
    needs_host!();
    needs!("root", "dpkg", "man");
    let (root, package) = (Scratch::new(), released(&format!("flat-probe_{VERSION}_amd64.deb")));
    std::fs::create_dir_all(root.path("var/lib/dpkg")).unwrap();
    let dpkg = |words: &[&str]| {
        succeed(&[&["dpkg", "--root", &root.path(""), "--log=/dev/null"], words].concat())
    };
    dpkg(&["--install", &package]);

    let (tool, share) =
        (root.path("usr/bin/flat-probe"), |path: &str| root.path(&format!("usr/share/{path}")));
    let json = succeed(&[&tool, "--json", "--", &program("failures")]);
    assert_eq!(Report::parse(&json).get("attempt", "count"), 20);
    assert_mentions(&succeed(&["man", "-M", &share("man"), "flat-probe"]), &["FLAT-PROBE WHY"]);
    let completes = "source $0 && complete -p flat-probe";
    succeed(&["bash", "-c", completes, &share("bash-completion/completions/flat-probe")]);
    let notices = std::fs::read_to_string(share("doc/flat-probe/copyright")).unwrap();
    assert_mentions(&notices, &["======== gimli v", "GNU LESSER GENERAL PUBLIC LICENSE"]);

    dpkg(&["--purge", "flat-probe"]);
    assert!(!std::path::Path::new(&root.path("usr")).exists());
}
