//! An HTTP client.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{PemItem, RootCerts, TlsConfig};

use crate::model::error::AtPath;
use crate::model::{Result, Seconds};

/// Trusts the authorities in `ca_file`, or else the system's. It follows no redirect, which could carry a token away.
pub fn agent(ca_file: Option<&Path>, patience: Seconds) -> Result<ureq::Agent> {
    let own = |pem: Vec<u8>| {
        let certificates = ureq::tls::parse_pem(&pem)
            .filter_map(|item| if let Ok(PemItem::Certificate(found)) = item { Some(found) } else { None });
        RootCerts::from(certificates)
    };
    let roots =
        ca_file.map(|path| std::fs::read(path).at_path(path)).transpose()?.map_or(RootCerts::PlatformVerifier, own);
    let tls = TlsConfig::builder()
        .root_certs(roots)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let config =
        ureq::Agent::config_builder().tls_config(tls.build()).http_status_as_error(false).max_redirects(0).proxy(None);
    let config = config
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_global(Some(Duration::from_secs(patience.0.unsigned_abs())));
    Ok(config.build().into())
}
