//! `top`, in a real terminal.

use crate::support::*;

/// A tmux server of its own, with a shell that says what state it finds the terminal in.
struct Terminal(Scratch);

impl Terminal {
    fn run(options: &str) -> Self {
        let terminal = Self(Scratch::new());
        let script = format!(
            "before=$(stty -g); sh -c 'echo $$ >{}; exec \"$@\"' sh {FLAT_PROBE} top -i 100ms {options}; code=$?
             [ \"$before\" = \"$(stty -g)\" ] && echo restored $code; exec cat",
            terminal.0.path("pid")
        );
        terminal.tmux(&[
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            "100",
            "-y",
            "40",
            "sh",
            "-c",
            &script,
        ]);
        terminal
    }

    fn tmux(&self, words: &[&str]) -> String {
        succeed(&[&["env", "LC_ALL=C.UTF-8", "tmux", "-S", &self.0.path("socket")], words].concat())
    }

    #[track_caller]
    fn shows(&self, what: &str, is_it: impl Fn(&[&str]) -> bool) {
        let screen = || self.tmux(&["capture-pane", "-p"]);
        let mut tries = 0..3000;
        eventually(what, || is_it(&Vec::from_iter(screen().lines())) || tries.next().is_none());
        assert!(!tries.is_empty(), "it never showed {what}:\n{}", screen());
    }

    #[track_caller]
    fn is_restored(&self, code: u8) {
        self.shows("the shell", |lines| lines.contains(&&*format!("restored {code}")));
        assert_eq!(
            self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"]),
            "0 1 1\n"
        );
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        run(&["tmux", "-S", &self.0.path("socket"), "kill-server"]);
    }
}

fn names<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    let rows =
        lines.iter().filter(|line| line.starts_with([' ', '>']) && line.contains("subject::"));
    rows.map(|line| line.split_whitespace().next().unwrap()).collect()
}

#[harness::test]
fn it_sorts_selects_survives_resizing_and_ends_with_a_report() {
    needs!("tmux");
    let mut target = Running::start(&[&subject()]);
    let terminal = Terminal::run(&format!("work nap --slowest 2 -p {}", target.pid()));
    terminal.shows("its table", |lines| names(lines).len() == 2);
    target.ask("calls 500");
    target.ask("naps 50");
    let press = |keys: &[&str]| terminal.tmux(&[&["send-keys"], keys].concat());
    let has = |lines: &[&str], text: &str| lines.iter().any(|line| line.contains(text));
    press(&["c"]);
    terminal
        .shows("the slowest naps", |lines| has(lines, "the slowest calls") && has(lines, "  2. "));
    press(&["d"]);
    terminal.shows("the naps first, with their histogram", |lines| {
        names(lines) == [">subject::nap", "subject::work"]
            && has(lines, "subject::nap: 50 calls")
            && has(lines, "█")
    });
    press(&["Down", "Right", "Right"]);
    terminal.shows("the selection first, by rate", |lines| {
        names(lines) == [">subject::work", "subject::nap"]
            && has(lines, "↓calls/s")
            && has(lines, "work: 500 calls")
    });
    press(&["r"]);
    terminal.shows("it reversed", |lines| names(lines) == ["subject::nap", ">subject::work"]);

    for (width, height) in [(3, 2), (20, 5), (200, 60), (80, 12)] {
        terminal.tmux(&["resize-window", "-x", &width.to_string(), "-y", &height.to_string()]);
        terminal.shows("its keys on the last line", |lines| {
            height < 5 || lines.len() == height && lines[height - 1].contains("select")
        });
    }
    terminal.tmux(&["resize-window", "-x", "100", "-y", "120"]);
    press(&["q"]);
    terminal.is_restored(0);
    terminal.shows("the whole run's report", |lines| has(lines, "500 calls, min"));
}

#[harness::test]
fn the_terminal_is_restored_however_it_ends() {
    needs!("tmux");
    for ending in ["C-c", "TERM", "QUIT", "HUP", "exit"] {
        let mut target = Running::start(&[&subject()]);
        let terminal = Terminal::run(&format!("work -p {}", target.pid()));
        terminal.shows("its table", |lines| names(lines).len() == 1);
        match ending {
            "C-c" => terminal.tmux(&["send-keys", ending]),
            "exit" => target.finish(),
            signal => {
                succeed(&["sh", "-c", &format!("kill -{signal} $(cat {})", terminal.0.path("pid"))])
            }
        };
        terminal.is_restored(0);
    }
    Terminal::run(&format!("work -- {} 'naps 100' 'exit 9'", subject())).is_restored(9);
    Terminal::run("--uprobe no_such_function -- true").is_restored(1);
    assert_mentions(&flat_probe(&["top", "--", "true"]).stderr, &["needs a terminal"]);
}
