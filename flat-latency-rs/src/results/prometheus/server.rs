//! Serves one page over HTTP, with a thread for each client.

use super::render;
use crate::model::error::{Error, OrCannot, Result};
use crate::results::report::Report;
use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

/// A further client puts out the oldest, so that idle connections cannot keep a scrape waiting.
const MAX_CLIENTS: usize = 64;
/// A client gets this long to ask, and as long to read the answer.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_REQUEST: u64 = 16 << 10;

type Page = Mutex<Arc<str>>;

/// Serves `/metrics` until it is dropped.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    page: Arc<Page>,
}

impl Server {
    /// `address` is `HOST:PORT`; or `PORT` or `:PORT`, which mean loopback. Port 0 is any free one.
    pub fn bind(address: &str) -> Result<Self> {
        let wrong = || {
            Error::Usage(format!(
                "`{address}` is not an address: write a port, as in 9464, or HOST:PORT, as in 0.0.0.0:9464"
            ))
        };
        let places: Vec<SocketAddr> = match address.trim_start_matches(':').parse::<u16>() {
            Ok(port) => vec![(Ipv4Addr::LOCALHOST, port).into()],
            Err(_) => address.to_socket_addrs().map_err(|_| wrong())?.collect(),
        };
        let action = format!("listen on {address}");
        let listener = TcpListener::bind(&places[..]).or_cannot(&action)?;
        let server = Self {
            address: listener.local_addr().or_cannot(&action)?,
            listener,
            page: Arc::default(),
        };
        let listener = server.listener.try_clone().or_cannot(&action)?;
        let page = Arc::downgrade(&server.page);
        thread().spawn(move || accept(&listener, &page)).or_cannot("start a thread")?;
        Ok(server)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves these totals from now on. See [`render`].
    pub fn publish(&self, report: &Report) {
        let page = render(report).into();
        *self.page.lock().unwrap_or_else(PoisonError::into_inner) = page;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        use nix::sys::socket::{Shutdown, shutdown};
        // This ends the wait for a client.
        let _ = shutdown(std::os::fd::AsRawFd::as_raw_fd(&self.listener), Shutdown::Both);
    }
}

fn thread() -> std::thread::Builder {
    std::thread::Builder::new().name("flat-metrics".into())
}

fn accept(listener: &TcpListener, page: &Weak<Page>) {
    let mut clients = VecDeque::<Weak<TcpStream>>::new();
    while page.strong_count() > 0 {
        let Ok((client, _)) = listener.accept() else {
            // Out of descriptors, or being dropped.
            std::thread::sleep(Duration::from_millis(100));
            continue;
        };
        clients.retain(|client| client.strong_count() > 0);
        if clients.len() >= MAX_CLIENTS
            && let Some(oldest) = clients.pop_front().and_then(|oldest| oldest.upgrade())
        {
            let _ = oldest.shutdown(Shutdown::Both);
        }
        let (client, page) = (Arc::new(client), page.clone());
        clients.push_back(Arc::downgrade(&client));
        let _ = thread().spawn(move || answer(Hurried(client, Instant::now() + PATIENCE), &page));
    }
}

fn answer(mut client: Hurried, page: &Weak<Page>) -> io::Result<()> {
    let mut lines = BufReader::new((&mut client).take(LONGEST_REQUEST)).lines();
    let request = lines.next().transpose()?.unwrap_or_default();
    // Closing with a header unread would reset the connection.
    while !lines.next().transpose()?.unwrap_or_default().is_empty() {}
    let mut words = request.split([' ', '?']);
    let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let page = page
        .upgrade()
        .map(|page| Arc::clone(&page.lock().unwrap_or_else(PoisonError::into_inner)))
        .unwrap_or_default();
    let (status, body) = match (method, path) {
        ("GET" | "HEAD", "/metrics") if page.is_empty() => {
            ("503 Service Unavailable", "Nothing is attached yet.\n")
        }
        ("GET" | "HEAD", "/metrics") => ("200 OK", &*page),
        ("GET" | "HEAD", _) => ("404 Not Found", "The metrics are at /metrics.\n"),
        _ => ("405 Method Not Allowed", "Use GET.\n"),
    };
    client.1 = Instant::now() + PATIENCE;
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.write_all(head.as_bytes())?;
    client.write_all(if method == "HEAD" { b"" } else { body.as_bytes() })
}

/// A client with a deadline, which a trickle of bytes does not put off.
struct Hurried(Arc<TcpStream>, Instant);

impl Hurried {
    fn left(&self) -> io::Result<Option<Duration>> {
        self.1
            .checked_duration_since(Instant::now())
            .map(Some)
            .ok_or(io::ErrorKind::TimedOut.into())
    }
}

impl Read for Hurried {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.set_read_timeout(self.left()?).and_then(|()| (&*self.0).read(bytes))
    }
}

impl Write for Hurried {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.set_write_timeout(self.left()?).and_then(|()| (&*self.0).write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
