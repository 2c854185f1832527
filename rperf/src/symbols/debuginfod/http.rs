//! The HTTP client under the `debuginfod` crate, with time

use std::fmt;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::time::Duration;

use debuginfod::{HttpClient, HttpClientError, Readable};
use ureq::config::Config;
use ureq::http::{StatusCode, Uri};
use ureq::tls::TlsConfig;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, BodyReader};

const MOST_ADDRESSES: usize = 8;

/// For one server.
#[derive(Debug)]
pub struct Http {
    server: String,
    agent: Agent,
}

impl Http {
    pub fn new(server: &str, silence: Duration, download: Duration) -> Self {
        #[expect(deprecated, reason = "the post-quantum provider is far dearer to build")]
        let cryptography = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(cryptography.into());
        let config = Config::builder()
            .user_agent(concat!("rperf/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .timeout_connect(Some(silence))
            .timeout_per_read(Some(silence))
            .timeout_global(Some(download));
        let agent = Agent::with_parts(config.build(), DefaultConnector::default(), Getent);
        Self { server: server.into(), agent }
    }
}

impl HttpClient for Http {
    fn get(&self, url: &str) -> Result<Box<dyn Readable>, HttpClientError> {
        // The crate drops the path of a server's URL.
        let request = url.rfind("/buildid/").map_or(url, |start| &url[start..]);
        match self.agent.get(format!("{}{request}", self.server)).call() {
            Ok(response) => Ok(Box::new(Body(response.into_body().into_reader()))),
            Err(ureq::Error::StatusCode(code)) => {
                Err(HttpClientError::StatusCode(code.try_into().unwrap_or(StatusCode::BAD_GATEWAY)))
            }
            Err(error) => Err(HttpClientError::Other(error.to_string().into())),
        }
    }
}

struct Body(BodyReader<'static>);

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Body")
    }
}

/// Asks the system's own program for a host's addresses: a static glibc may crash in the name
/// service modules of another release.
#[derive(Debug)]
struct Getent;

impl Resolver for Getent {
    fn resolve(
        &self,
        uri: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let host = uri.host().ok_or(ureq::Error::HostNotFound)?.trim_matches(['[', ']']);
        let port =
            uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        let listed = match host.parse::<IpAddr>() {
            Ok(_) => host.into(),
            Err(_) => Command::new("getent").args(["ahosts", "--", host]).output()?.stdout,
        };
        let listed = String::from_utf8_lossy(&listed);
        let found = listed
            .lines()
            .filter_map(|line| line.split_whitespace().next()?.parse::<IpAddr>().ok());
        let (mut found, mut addresses) = (Vec::from_iter(found), self.empty());
        found.dedup();
        found
            .into_iter()
            .take(MOST_ADDRESSES)
            .for_each(|ip| addresses.push(SocketAddr::new(ip, port)));
        if addresses.is_empty() { Err(ureq::Error::HostNotFound) } else { Ok(addresses) }
    }
}
