//! Containers, replaced binaries and awkward paths.

use crate::support::*;

#[harness::test]
fn a_container_with_its_own_user_namespaces_root_and_filter() {
    needs!("root");
    let scratch = Scratch::new();
    scratch.copy(&subject(), "root/service/subject");
    let script = format!(
        "cd {}; mkdir -p usr; mount --bind . .; cd $PWD; mount --rbind /usr usr; ln -sfn usr/lib lib; ln -sfn usr/lib64 lib64
         mount -o remount,ro,bind .; exec chroot --userspec=65534:65534 . /service/subject",
        scratch.path("root")
    );
    let engine = engines().last().unwrap();
    for is_filtered in [false, true] {
        let mut target = Running::start(&[
            "unshare",
            "--mount",
            "--pid",
            "--net",
            "--ipc",
            "--kill-child",
            "sh",
            "-ec",
            &script,
        ]);
        if is_filtered {
            target.ask("sandbox");
        }
        let pid = target.only_child();
        let probes = [
            &["--probe", "work", "--engine", engine][..],
            &["--uprobe", "/service/subject:work", "--engine", "perf"],
            &["--sdt", "subject:subject:begin,end"],
        ];
        let tools =
            probes.map(|probe| Tool::start(&[&[FLAT_PROBE, "-p", &pid][..], probe].concat()));
        target.ask("calls 100");
        target.finish();
        assert_eq!(tools.map(|tool| tool.report().counts()[0].1), [100; 3]);
    }
}

#[harness::test]
fn flat_probe_inside_a_pid_namespace() {
    needs!("root");
    for engine in engines() {
        let words = [
            FLAT_PROBE,
            "--json",
            "--engine",
            engine,
            "work",
            "--",
            &subject(),
            "threads 2 10",
            "forks 1 5",
        ];
        let output =
            succeed(&[&["unshare", "--pid", "--fork", "--mount-proc"][..], &words].concat());
        assert_eq!(Report::parse(&output).fates("work"), [25, 0, 0]);
        assert_mentions(
            &run(&[&["unshare", "--pid", "--fork"][..], &words].concat()).stderr,
            &["another PID namespace"],
        );
    }
}

#[harness::test]
fn the_mapped_file_is_probed_when_its_awkward_path_holds_another() {
    needs!("root");
    let scratch = Scratch::new();
    let name = "a b:c#d\n-:uprobes/e/sub ject";
    for is_replaced in [false, true] {
        let file = scratch.copy(&subject(), name);
        assert_eq!(
            measure(&["--uprobe", &format!("{file}:work")], &[&file, "calls 3"]).0.fates("work"),
            [3, 0, 0]
        );
        let mut target = Running::start(&[&file]);
        std::fs::remove_file(&file).unwrap();
        if is_replaced {
            scratch.copy("/usr/bin/true", name);
        }
        let named = format!("{file}:work");
        for probe in ["work", &named] {
            let tools = [&["--uprobe", probe, "--engine", "perf"][..], &["--probe", "work"]]
                .map(|probe| target.attach(probe));
            target.ask("calls 100");
            assert_eq!(tools.map(|tool| tool.interrupt().fates("work")), [[100, 0, 0]; 2]);
            let tool = target.attach(&["--uprobe", probe]);
            target.ask("calls 100");
            assert_eq!(tool.interrupt().fates("work"), [100, 0, 0]);
        }
    }
}

#[harness::test]
fn a_library_that_is_opened_later_is_probed_when_it_is_named() {
    needs!("root");
    let scratch = Scratch::new();
    let plugin = program("examples/libplugin.so");
    let target = [&*scratch.compile("host.c", "host", &[]), &plugin, "late"];
    for (report, _) in before_and_after_exec(&["--uprobe", &format!("{plugin}:used")], &target) {
        assert_eq!(report.fates("used"), [100, 0, 0]);
    }
    for (report, _) in before_and_after_exec(&["--probe", &format!("{plugin}:used")], &target) {
        assert_eq!(report.fates("used"), [100, 0, 0]);
    }
}
