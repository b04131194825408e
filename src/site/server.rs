//! The settings for the service's network side: `[server]`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::faults;
use crate::model::Seconds;

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8642);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    pub listen: Option<SocketAddr>,
    /// Where people reach the portal, for links.
    pub url: Option<String>,
    /// In PEM.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Lets other machines use the service without TLS.
    pub allow_plain_http: bool,
    /// Addresses or networks.
    pub proxies: Vec<String>,
    /// The header in which one of `proxies` names the user that it has signed in.
    pub user_header: Option<String>,
    /// Holds what a proxy must send as `X-Proxy-Secret` for that header to count.
    pub proxy_secret_file: Option<PathBuf>,
    /// For a proxy on a machine where nobody else can run a program.
    pub allow_proxy_without_secret: bool,
    pub munge: bool,
    pub munge_socket: Option<PathBuf>,
    pub session_lasts: Seconds,
    /// For each person or token.
    pub requests_per_minute: u32,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: None,
            url: None,
            certificate: None,
            key: None,
            allow_plain_http: false,
            proxies: Vec::new(),
            user_header: None,
            proxy_secret_file: None,
            allow_proxy_without_secret: false,
            munge: true,
            munge_socket: None,
            session_lasts: Seconds::HOUR * 12,
            requests_per_minute: 30_000,
        }
    }
}

fn network(text: &str) -> Option<ipnet::IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(Into::into))
}

pub(super) fn is_web_address(url: &str) -> bool {
    url.starts_with("http://") || url.starts_with("https://")
}

impl Server {
    pub fn is_proxy(&self, peer: IpAddr) -> bool {
        self.proxies.iter().filter_map(|text| network(text)).any(|network| network.contains(&peer.to_canonical()))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        faults::first([
            (self.certificate.is_some() != self.key.is_some(), "server.certificate and server.key go together"),
            (
                self.proxies.iter().any(|text| network(text).is_none()),
                "server.proxies takes addresses like \"10.0.0.5\" or \"10.0.0.0/24\"",
            ),
            (
                self.user_header.is_some() && self.proxies.is_empty(),
                "server.user_header is believed only from server.proxies, which is empty",
            ),
            (
                self.user_header.is_some() && self.proxy_secret_file.is_none() && !self.allow_proxy_without_secret,
                "server.user_header lets anyone on the proxy's machine sign in as anyone; set \
                 server.proxy_secret_file, or if nobody can log in there, server.allow_proxy_without_secret",
            ),
            (
                self.url.as_ref().is_some_and(|url| !is_web_address(url)),
                "server.url must be like \"https://usage.example.org\"",
            ),
            (self.requests_per_minute == 0, "server.requests_per_minute must be above 0"),
        ])
    }
}
