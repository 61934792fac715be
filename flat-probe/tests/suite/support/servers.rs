//! Debian's servers, each on a private socket.

use super::*;
use crate::listing::POSTGRES;
use nix::sys::signal::Signal;

/// It is the server when it has the server's name.
pub const REDIS: &str = "/usr/bin/redis-check-rdb";

pub struct Redis {
    pub server: Process,
    pub socket: String,
    _scratch: Scratch,
}

impl Redis {
    /// `wrapper` runs the rest of a command line.
    pub fn start(wrapper: &[&str]) -> Self {
        let scratch = Scratch::new();
        let (program, socket) = (scratch.copy(REDIS, "redis-server"), scratch.path("socket"));
        let words = [
            &*program,
            "--port",
            "0",
            "--unixsocket",
            &socket,
            "--save",
            "",
            "--logfile",
            "/dev/null",
        ];
        let mut server = command(&[wrapper, &words, &["--enable-debug-command", "yes"]].concat());
        let server = Process(server.spawn().unwrap());
        eventually("redis is up", || run(&["redis-cli", "-s", &socket, "ping"]).code == 0);
        Self { server, socket, _scratch: scratch }
    }

    pub fn ask(&self, words: &[&str]) -> String {
        succeed(&[&["redis-cli", "-s", &self.socket], words].concat())
    }

    /// Keeps it busy with `GET`, among many keys.
    pub fn load(&self) -> Process {
        self.ask(&["debug", "populate", "200000"]);
        in_background(&[
            "redis-benchmark",
            "-s",
            &self.socket,
            "-t",
            "get",
            "-n",
            "100000000",
            "-c",
            "10",
        ])
    }
}

pub struct Nginx {
    pub server: Process,
    scratch: Scratch,
}

impl Nginx {
    pub fn program() -> String {
        text(workspace().join("target/tools/nginx/usr/sbin/nginx"))
    }

    /// A limit on the rate makes `/slow` last for a second, while `/fast` is served meanwhile.
    pub fn start() -> Self {
        let scratch = Scratch::new();
        let (directory, socket) = (scratch.path(""), scratch.path("socket"));
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let settings = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary} server {{
                listen unix:{socket}; root {directory}; location /slow {{ limit_rate 4k; }} location /fast {{ return 200; }} }} }}"
        );
        fs::write(scratch.path("nginx.conf"), settings).unwrap();
        fs::write(scratch.path("slow"), [b'x'; 8000]).unwrap();
        let server = in_background(&[
            &Self::program(),
            "-p",
            &directory,
            "-c",
            "nginx.conf",
            "-e",
            "errors",
        ]);
        let nginx = Self { server, scratch };
        eventually("nginx is up", || nginx.get("/fast").code == 0);
        nginx
    }

    /// The output ends with the seconds that it took.
    pub fn get(&self, path: &str) -> Finished {
        let (socket, url) = (self.scratch.path("socket"), format!("http://localhost{path}"));
        run(&[
            "curl",
            "-qfs",
            "--noproxy",
            "*",
            "--unix-socket",
            &socket,
            "-w",
            " %{time_total}",
            &url,
        ])
    }
}

pub struct Postgres {
    pub server: Process,
    pub scratch: Scratch,
}

impl Postgres {
    pub fn start() -> Self {
        let scratch = Scratch::new();
        let (data, socket) = (scratch.path("data"), scratch.path(""));
        // It takes a guest a minute to make a database.
        let archive = scratch.keep("postgres.tar", "data.tar", |archive| {
            succeed(
                &[
                    &AS_NOBODY[..],
                    &[
                        &Self::tool("initdb"),
                        "--no-sync",
                        "--no-locale",
                        "-A",
                        "trust",
                        "-U",
                        "tester",
                        &data,
                    ],
                ]
                .concat(),
            );
            succeed(&["tar", "-C", &socket, "--remove-files", "-cf", archive, "data"]);
        });
        succeed(&["tar", "-C", &socket, "-xf", &archive]);
        let server = [
            POSTGRES,
            "-D",
            &data,
            "-k",
            &socket,
            "-c",
            "listen_addresses=",
            "-c",
            "log_min_messages=panic",
            "-c",
            "autovacuum=off",
        ];
        let server =
            Process(command(&[&AS_NOBODY[..], &server].concat()).current_dir("/").spawn().unwrap());
        let postgres = Self { server, scratch };
        eventually("postgres is up", || postgres.client("psql", &["-Xc", "select"], run).code == 0);
        postgres
    }

    fn tool(name: &str) -> String {
        POSTGRES.replace("bin/postgres", &format!("bin/{name}"))
    }

    pub fn client<T>(&self, name: &str, options: &[&str], run: fn(&[&str]) -> T) -> T {
        run(&[
            &[&*Self::tool(name), "-h", &self.scratch.path(""), "-U", "tester"],
            options,
            &["postgres"],
        ]
        .concat())
    }

    pub fn stop(&mut self) {
        self.server.signal(Signal::SIGINT);
        assert_eq!(self.server.wait(), 0);
    }
}

pub fn in_background(words: &[&str]) -> Process {
    Process(command(words).stdout(std::process::Stdio::null()).spawn().unwrap())
}
