//! The guide and the recipes, followed word for word with the released archive.

use crate::listing::{POSTGRES, PYTHON};
use crate::release::{path_with_cargo, unpack};
use crate::service::Service;
use crate::support::*;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

fn page(name: &str) -> String {
    std::fs::read_to_string(workspace().join("docs").join(name)).unwrap()
}

/// A user's shell, with the archive on its PATH.
struct Shell(Scratch);

impl Shell {
    fn new() -> Self {
        let scratch = Scratch::new();
        unpack(&scratch, "x86_64");
        Self(scratch)
    }

    /// Runs every block of commands in `text`, in a terminal, and gives what they print. Whatever
    /// looks for a process finds `pid`, and so no other test's.
    fn follow(&self, text: &str, pid: &str) -> String {
        let mut script = format!(
            "set -e; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT; sudo() {{ \"$@\"; }}
            pidof() {{ echo {pid}; }}; pgrep() {{ pidof; }}; docker() {{ pidof; }}\n"
        );
        for block in text.split("```sh\n").skip(1) {
            for line in block.split("```").next().unwrap().lines() {
                match line.strip_suffix("# this fails") {
                    Some(failing) => script += &format!("if {failing}; then exit 1; fi\n"),
                    None => script += &format!("{line}\n"),
                }
            }
        }
        std::fs::write(self.0.path("script.sh"), script).unwrap();
        let mut shell = command(&["script", "-qec", "bash script.sh", "/dev/null"]);
        shell.current_dir(self.0.path("")).env("FLAT", workspace()).env_remove("CARGO_TARGET_DIR");
        let output = shell
            .env("PATH", format!("{}:{}", self.0.path("bin"), path_with_cargo()))
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout).replace('\r', "");
        assert!(output.status.success(), "{printed}");
        if let Ok(directory) = std::env::var("FLAT_TEST_TRANSCRIPTS") {
            let title = text.lines().next().unwrap().trim_start_matches("# ");
            std::fs::write(Path::new(&directory).join(title), &printed).unwrap();
        }
        printed
    }

    /// Follows a recipe, while `work` is done over and over.
    fn recipe(&self, title: &str, pid: &str, work: impl Fn() + Sync) -> String {
        let (recipes, is_done) = (page("recipes.md"), AtomicBool::new(false));
        let recipe = recipes.split("\n## ").find(|section| section.starts_with(title)).unwrap();
        std::thread::scope(|scope| {
            let following = scope.spawn(|| self.follow(recipe, pid));
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    work();
                    std::thread::sleep(Duration::from_millis(300));
                }
            });
            let printed = following.join();
            is_done.store(true, Relaxed);
            printed.unwrap()
        })
    }
}

#[harness::test(slow)]
fn the_guide_leads_to_the_line_and_its_fix() {
    needs_host!();
    let (shell, guide) = (Shell::new(), page("guide.md"));
    needs_alone!("root");
    let source = std::fs::read_to_string(workspace().join("examples/pricing.rs")).unwrap();
    let line = 1 + source.lines().position(|line| line.contains("seen.contains")).unwrap();
    assert_mentions(&guide, &[&format!("on line {line}:")]);
    let expected =
        ["wholesaler", &format!("main.rs:{line}"), "p99 must be below", "faster", "is kept by"];
    let printed = shell.follow(&guide, "");
    assert_mentions(&printed, &expected);
    // The timed function is inlined into that one, which is no use to time next.
    assert!(!printed.contains("time pricing::main"), "{printed}");
}

#[harness::test(slow)]
fn redis() {
    needs_host!();
    let shell = Shell::new();
    needs_alone!("root", REDIS, "redis-benchmark");
    let redis = Redis::start(&[]);
    let _load = redis.load();
    let printed =
        shell.recipe("Redis", &redis.server.pid(), || drop(redis.ask(&["keys", "*none"])));
    assert_mentions(&printed, &["patch engine", " GET ", " keys ", "keysCommand"]);
}

#[harness::test(slow)]
fn postgresql() {
    needs_host!();
    let shell = Shell::new();
    needs_alone!("root", POSTGRES);
    let mut postgres = Postgres::start();
    let script = postgres.scratch.path("script.sql");
    std::fs::write(&script, "select 1;\n".repeat(200) + "select pg_sleep(0.1);\n").unwrap();
    let work = || drop(postgres.client("psql", &["-X", "-f", &script], succeed));
    let printed = shell.recipe("PostgreSQL", &postgres.server.pid(), work);
    assert_mentions(&printed, &["select pg_sleep(?)", "select pg_sleep(0.1);", "WaitLatch"]);
    postgres.stop();
}

#[harness::test(slow)]
fn nginx() {
    needs_host!();
    let shell = Shell::new();
    needs!("root", &Nginx::program(), "curl");
    let nginx = Nginx::start();
    let work = || drop((nginx.get("/fast?page=[1-200]"), nginx.get("/slow")));
    assert_mentions(
        &shell.recipe("nginx", &nginx.server.pid(), work),
        &["/fast", "/slow", "busy period"],
    );
}

#[harness::test(slow)]
fn a_go_service() {
    needs_host!();
    let shell = Shell::new();
    needs_alone!("root", "go");
    let server = in_background(&[&go_program("server.go"), &shell.0.path("socket")]);
    eventually("the server is up", || Path::new(&shell.0.path("socket")).exists());
    let printed = shell.recipe("A Go service", &server.pid(), || ());
    assert_mentions(&printed, &["main.serve", "ServeHTTP (uprobe", "time.Sleep"]);
}

#[harness::test(slow)]
fn a_tokio_service() {
    needs_host!();
    let shell = Shell::new();
    needs_alone!("root", "curl");
    let service = Service::start();
    let work = || drop((service.get("/orders/[1-100]"), service.get("/stock/[1-20]")));
    let printed = shell.recipe("A tokio service", &service.process.pid(), work);
    assert_mentions(
        &printed,
        &["/orders/{id}", "/stock/{id}", "flat::spawned_task", "suspended in service::tax"],
    );
}

#[harness::test(slow)]
fn the_collectors_of_the_jvm_and_of_python() {
    needs_host!();
    let shell = Shell::new();
    needs!("root", "java", PYTHON);
    let source = shell.0.path("Garbage.java");
    let code = r#"class Garbage { static byte[] kept; public static void main(String[] words) throws Exception {
        System.out.println("ready"); for (;;) { kept = new byte[100000]; Thread.sleep(1); } } }"#;
    std::fs::write(&source, code).unwrap();
    let java = Running::start(&["java", "-Xmx64m", &source]);
    assert_mentions(&shell.recipe("The JVM", &java.pid(), || ()), &["CollectForAllocation"]);

    let code = "import time\nprint('ready', flush=True)\nwhile True: kept = [[] for _ in range(9000)]; time.sleep(0.01)";
    let python = Running::start(&[PYTHON, "-c", code]);
    assert_mentions(
        &shell.recipe("Python", &python.pid(), || ()),
        &["gc__start", "by arg0", "patch engine"],
    );
}

#[harness::test(slow)]
fn a_container() {
    needs_host!();
    let shell = Shell::new();
    needs_alone!("root", REDIS, "redis-benchmark");
    // The program is moved to a path that exists only inside.
    let inside =
        r#"mount -t tmpfs none /mnt && cp $0 /mnt/redis-server && exec /mnt/redis-server "$@""#;
    let namespaces = ["--mount-proc", "--pid", "--net", "--kill-child"];
    let redis = Redis::start(&[&["unshare"][..], &namespaces, &["sh", "-c", inside]].concat());
    let _load = redis.load();
    let pid = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", redis.server.pid()))
        .unwrap();
    let printed = shell.recipe("A container", pid.trim(), || drop(redis.ask(&["keys", "*none"])));
    assert_mentions(&printed, &["call (uprobe", "keysCommand"]);
}

#[harness::test(slow)]
fn continuous_integration() {
    needs_host!();
    let (shell, shop) = (Shell::new(), program("shop"));
    needs_alone!("bash");
    for side in ["old", "new"] {
        std::fs::create_dir(shell.0.path(side)).unwrap();
        shell.0.copy(&shop, &format!("{side}/shop"));
    }
    assert_mentions(&shell.recipe("CI", "", || ()), &["shop::checkout", "is kept by"]);
    assert_mentions(&std::fs::read_to_string(shell.0.path("latency.html")).unwrap(), &["<svg"]);
}

/// The anchor that a heading gets where the pages are shown.
fn anchor(heading: &str) -> String {
    let mut anchor = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
    anchor
}

#[harness::test]
fn every_link_leads_somewhere() {
    needs_host!();
    let folders = [workspace(), workspace().join("docs")];
    let files = folders.iter().flat_map(|folder| folder.read_dir().unwrap());
    let pages = files.map(|file| file.unwrap().path()).filter(|path| text(path).ends_with(".md"));
    let mut broken = Vec::new();
    for page in pages {
        let source = std::fs::read_to_string(&page).unwrap();
        let prose = String::from_iter(source.split("```").step_by(2));
        for link in prose.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there = std::fs::read_to_string(target).is_ok_and(|text| {
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                wanted.is_empty() || headings.any(|heading| anchor(heading) == wanted)
            });
            if !is_there && !link.starts_with("https:") {
                broken.push(format!("{}: {link}", text(&page)));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
