//! The little of HTTP that a scrape needs, with a bound on all that a client can make rperf hold.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{sleep, timeout};

/// One more ends the oldest connection, so that idle ones cannot keep a scrape out.
const MOST_CLIENTS: usize = 256;
const LONGEST_REQUEST: usize = 16 * 1024;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_TO_READ: Duration = Duration::from_secs(20);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Where the page for one scrape is to be sent.
pub type Scrape = oneshot::Sender<Arc<str>>;

/// Serves in the background, for as long as the runtime lives.
pub fn scrapes(listener: TcpListener) -> mpsc::Receiver<Scrape> {
    let (scrapes, receiver) = mpsc::channel(MOST_CLIENTS);
    tokio::spawn(async move {
        let mut clients = VecDeque::<JoinHandle<_>>::new();
        loop {
            let Ok((client, _)) = listener.accept().await else {
                // Out of files, most likely. Trying again at once would spin.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            clients.retain(|client| !client.is_finished());
            if clients.len() == MOST_CLIENTS {
                clients.pop_front().inspect(JoinHandle::abort);
            }
            // A client that fails or dawdles harms only its own scrape.
            clients.push_back(tokio::spawn(answer(client, scrapes.clone())));
            yield_now().await;
        }
    });
    receiver
}

async fn answer(mut client: TcpStream, scrapes: mpsc::Sender<Scrape>) -> io::Result<()> {
    let request = timeout(TIME_TO_ASK, read_request(&mut client)).await??;
    let plain = |status, text: &str| (status, "text/plain; charset=utf-8", Arc::from(text));
    let (status, content_type, body) = match request.as_ref().map(|(m, path)| (&m[..], &path[..])) {
        Some(("GET" | "HEAD", "/metrics" | "/metrics/")) => {
            let (scrape, page) = oneshot::channel();
            scrapes.send(scrape).await.map_err(io::Error::other)?;
            ("200 OK", OPEN_METRICS, page.await.map_err(io::Error::other)?)
        }
        Some(("GET" | "HEAD", "/")) => plain("200 OK", "rperf: the metrics are at /metrics\n"),
        Some(("GET" | "HEAD", _)) => plain("404 Not Found", "the metrics are at /metrics\n"),
        Some(_) => plain("405 Method Not Allowed", "use GET\n"),
        None => plain("400 Bad Request", "send plain HTTP, with at most 16 KiB of headers\n"),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let body = if request.is_some_and(|(method, _)| method == "HEAD") { "" } else { &body };
    let reply = async {
        client.write_all(head.as_bytes()).await?;
        client.write_all(body.as_bytes()).await?;
        client.shutdown().await?;
        // Closing with input unread would reset the connection, and the reply could be lost.
        tokio::io::copy(&mut client.take(4 * LONGEST_REQUEST as u64), &mut tokio::io::sink()).await
    };
    timeout(TIME_TO_READ, reply).await?.map(drop)
}

/// The method and the path, or `None` for what is no request.
async fn read_request(client: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    // A silent client gets no buffer.
    client.readable().await?;
    let (mut bytes, mut length) = (vec![0; LONGEST_REQUEST], 0);
    loop {
        match client.read(&mut bytes[length..]).await? {
            0 => return Ok(None),
            more => length += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..length]) {
            Ok(httparse::Status::Partial) if length < LONGEST_REQUEST => {}
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.and_then(|path| path.split('?').next());
                return Ok(request
                    .method
                    .zip(path)
                    .map(|(method, path)| (method.into(), path.into())));
            }
            _ => return Ok(None),
        }
    }
}
