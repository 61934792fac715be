//! Debug information is found wherever toolchains and distributions put it.

use crate::arguments::{SOURCE, check_c};
use crate::gauntlet::Random;
use crate::support::*;
use std::fs;

/// Runs a script in the directory. `$SOURCE` is the program's source, and `$FLAT` the tool.
#[track_caller]
fn script(scratch: &Scratch, text: &str) -> String {
    let variables = [format!("SOURCE={}", source(SOURCE)), format!("FLAT={FLAT_PROBE}")];
    succeed(&["env", "-C", &scratch.path(""), &variables[0], &variables[1], "sh", "-ec", text])
}

#[harness::test]
fn compressed_split_linked_and_shared() {
    needs_host!();
    needs!("root", "clang", "dwz", "dwp");
    let link =
        "objcopy --only-keep-debug p p.debug; strip p; objcopy --add-gnu-debuglink=p.debug p";
    for (name, commands) in [
        ("zlib", "gcc -O2 -g -gz=zlib $SOURCE -o p".into()),
        ("old-zlib", "gcc -O2 -g -gz=zlib-gnu $SOURCE -o p".into()),
        ("zstd", "gcc -O2 -g $SOURCE -o p; objcopy --compress-debug-sections=zstd p".into()),
        ("type-units", "gcc -O2 -gdwarf-4 -fdebug-types-section $SOURCE -o p".into()),
        ("split", "gcc -O2 -g -gsplit-dwarf -c $SOURCE -o p.o; gcc p.o -o p".into()),
        ("split-by-clang", "clang -O2 -g -gsplit-dwarf -c $SOURCE -o p.o; clang p.o -o p".into()),
        (
            "packaged",
            "gcc -O2 -gdwarf-4 -gsplit-dwarf -c $SOURCE -o p.o; gcc p.o -o p; dwp -e p; rm p.dwo"
                .into(),
        ),
        ("linked", format!("gcc -O2 -g $SOURCE -o p; {link}")),
        (
            "shared",
            format!(
                "gcc -O2 -g $SOURCE -o p; cp p q; dwz -m common -M common p q; test -s common; {link}"
            ),
        ),
        // Only DWARF has the names of these.
        ("unnamed", "gcc -O2 -g $SOURCE -o p; objcopy -N serve -N widths p".into()),
    ] {
        let scratch = Scratch::new();
        script(&scratch, &format!("mkdir {name}; cd {name}; {commands}"));
        check_c(&scratch.path(&format!("{name}/p")));
    }
}

#[harness::test]
fn a_missing_part_is_named() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    script(&scratch, "gcc -O2 -g -gsplit-dwarf -c $SOURCE -o p.o; gcc p.o -o p; rm p.dwo");
    let program = scratch.path("p");
    assert_mentions(
        &refusal(&["serve", "--by", "c->id"], &[&program]),
        &["p.dwo, which was not found"],
    );
    assert_eq!(measure(&["serve"], &[&program]).0.fates("serve"), [4, 0, 0]);
}

#[harness::test]
fn the_list_has_lines_and_signatures() {
    needs_host!();
    let scratch = Scratch::new();
    let program = scratch.compile(SOURCE, "described", &["-g", "-O2"]);
    let line = 1 + fs::read_to_string(source(SOURCE))
        .unwrap()
        .lines()
        .position(|line| line.contains("*look_up("))
        .unwrap();
    let list = |more: &[&str]| {
        succeed(
            &[&[FLAT_PROBE, "list", "--functions", "--match", "look_up", &program], more].concat(),
        )
    };
    assert_mentions(
        &list(&[]),
        &[&format!("look_up(c: client *) -> command * {}:{line}", source(SOURCE))],
    );
    let function = &Report::parse(&list(&["--json"])).0["files"][0]["functions"][0];
    assert_eq!((&function["file"], &function["line"]), (&source(SOURCE).into(), &line.into()));
}

/// The server listens on every interface, so it gets a network of its own with only loopback.
#[harness::test]
fn debuginfod_is_asked_only_when_it_is_set_and_needed() {
    needs_host!();
    needs!("root", "debuginfod", "curl", "ip");
    let scratch = Scratch::new();
    let session = r#"
        ip link set lo up
        debuginfod -d :memory: -p 8002 -F served >log 2>&1 &
        trap "kill -KILL $!" EXIT
        export no_proxy='*' DEBUGINFOD_CACHE_PATH=$PWD/cache
        id=$(readelf -n p | sed -n 's/.*Build ID: //p')
        until curl -fs -o /dev/null http://127.0.0.1:8002/buildid/$id/debuginfo; do kill -0 $!; sleep 0.1; done

        if $FLAT --uprobe serve -- ./p 2>unset; then exit 1; fi
        export DEBUGINFOD_URLS=http://127.0.0.1:8003
        if $FLAT --uprobe serve -- ./p 2>refused; then exit 1; fi
        export DEBUGINFOD_URLS="http://127.0.0.1:8003 http://127.0.0.1:8002/"
        $FLAT --uprobe puts -- ./p >/dev/null
        test ! -e cache/$id
        $FLAT --uprobe serve --by 'c->command->name' -o fetched.json -- ./p
        DEBUGINFOD_URLS=http://127.0.0.1:8003 $FLAT --uprobe serve -o cached.json -- ./p
    "#;
    fs::write(scratch.path("session"), session).unwrap();
    script(
        &scratch,
        "gcc -O2 -g $SOURCE -o p; mkdir served; objcopy --only-keep-debug p served/p.debug; strip p; unshare --net sh -e session",
    );
    let read = |name| fs::read_to_string(scratch.path(name)).unwrap();
    assert_mentions(&read("unset"), &["is stripped", "set DEBUGINFOD_URLS"]);
    assert_mentions(&read("refused"), &["debuginfod: http://127.0.0.1:8003"]);
    assert_eq!(
        Report::parse(&read("fetched.json")).groups("serve"),
        [("(unreadable)", 2), ("get", 1), ("set", 1)]
    );
    assert_eq!(Report::parse(&read("cached.json")).fates("serve"), [4, 0, 0]);
}

#[harness::test(slow)]
fn damaged_debug_information_is_an_error_or_harmless() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile(SOURCE, "damaged", &["-g", "-O2"]);
    let whole = fs::read(&program).unwrap();
    let offsets = script(
        &scratch,
        r"readelf -SW damaged | sed -n 's/.* \.\(debug_info\|symtab\)  *[A-Z]*  *0* \([0-9a-f]*\) .*/\2/p'",
    );
    let [start, end] =
        Vec::from_iter(offsets.lines().map(|it| usize::from_str_radix(it, 16).unwrap()))[..]
    else {
        panic!("{offsets}")
    };
    let (mut random, mut errors) = (Random::new(1), 0);
    for _ in 0..100 {
        let mut bytes = whole.clone();
        for _ in 0..8 {
            bytes[start + random.below(end - start)] = random.below(256) as u8;
        }
        fs::write(&program, bytes).unwrap();
        // The second name is a miss, which reads every unit and starts nothing.
        let probes = [
            "--span",
            "serve,widths",
            "--by",
            "c->command->name",
            "--uprobe",
            "reprice",
            "--",
            &program,
        ];
        for words in [&["list", "--functions", &program][..], &probes] {
            let finished = run(&[&["timeout", "60", FLAT_PROBE], words].concat());
            assert!(finished.code <= 1, "{finished:#?}");
            errors += usize::from(finished.stderr.contains("its debug information is damaged"));
        }
    }
    assert!(errors >= 20, "only {errors} runs met the damage");
}

/// Each unit names one long table of abbreviations, from another place in it.
#[harness::test]
fn overlapping_tables_take_no_more_memory_than_their_size() {
    needs_host!();
    let scratch = Scratch::new();
    let ballast = r"
        .section .note.GNU-stack
        .section .debug_abbrev
        table: code = 128
        .rept 16000
            .uleb128 code; .byte 0x11, 0, 0, 0; code = code + 1
        .endr
        .section .debug_info
        start = 0
        .rept 16000
            .long 9; .short 4; .long table + start * 6; .byte 8; .uleb128 128 + start; start = start + 1
        .endr
    ";
    fs::write(scratch.path("ballast.s"), ballast).unwrap();
    let limited = "gcc -O2 -g $SOURCE ballast.s -o p; ulimit -v 1000000; $FLAT list --functions p";
    assert_mentions(&script(&scratch, limited), &["serve(c: client *)"]);
}

#[harness::test]
fn another_users_fuse_mount_is_named_as_the_cause() {
    needs_host!();
    needs!("root", "/dev/fuse", "squashfuse", "mksquashfs");
    let scratch = Scratch::new();
    let session = r#"
        setpriv --ruid 65534 --rgid 65534 --euid 0 --egid 0 --clear-groups squashfuse -f image mount &
        server=$!
        trap 'kill -KILL $server $!' EXIT
        until grep -q "$PWD/mount" /proc/mounts; do kill -0 $server; sleep 0.05; done
        setpriv --reuid 65534 --regid 65534 --clear-groups sh -c 'exec mount/sleep 600' &
        until grep -q libc /proc/$!/maps && grep -q mount/sleep /proc/$!/maps; do kill -0 $!; sleep 0.05; done
        $FLAT --uprobe work -p $! 2>&1 || true
    "#;
    fs::write(scratch.path("session"), session).unwrap();
    let said = script(
        &scratch,
        "mkdir mount; mksquashfs /usr/bin/sleep image -quiet -no-progress; unshare --mount sh -e session",
    );
    assert_mentions(
        &said,
        &["mount/sleep", "It is on a FUSE mount", "Run flat-probe as that user"],
    );
}
