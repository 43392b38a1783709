use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::{Error, Node};

/// PEM files. Without a CA file the system's roots are trusted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TlsFiles {
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    /// Defaults to the certificate's file.
    pub key: Option<PathBuf>,
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Tls(format!("cannot use {} as a PEM file: {cause}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| unreadable(path, cause))?;
    if found.is_empty() { Err(unreadable(path, "it holds no certificate")) } else { Ok(found) }
}

impl TlsFiles {
    /// Takes a URL option, by the names that RabbitMQ's URI specification gives them.
    pub fn set(&mut self, option: &str, path: String) -> bool {
        let file = match option {
            "cacertfile" => &mut self.ca,
            "certfile" => &mut self.certificate,
            "keyfile" => &mut self.key,
            _ => return false,
        };
        *file = Some(path.into());
        true
    }

    /// Loading the system's roots takes milliseconds, so a plain connection (`secure` false) skips them.
    pub fn client_config(&self, secure: bool) -> Result<ClientConfig, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(path) => certificates(path)?,
            None if secure => rustls_native_certs::load_native_certs().certs,
            None => Vec::new(),
        });
        let builder =
            ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .map_err(|cause| Error::Tls(cause.to_string()))?
                .with_root_certificates(roots);
        let Some(certificate) = &self.certificate else { return Ok(builder.with_no_client_auth()) };
        let key_path = self.key.as_ref().unwrap_or(certificate);
        let key = PrivateKeyDer::from_pem_file(key_path).map_err(|cause| unreadable(key_path, cause))?;
        builder
            .with_client_auth_cert(certificates(certificate)?, key)
            .map_err(|cause| unreadable(key_path, cause))
    }
}

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub(crate) async fn connect(node: &Node, tls: Option<&TlsFiles>) -> Result<Box<dyn Socket>, Error> {
    let config = tls.map(|files| files.client_config(true)).transpose()?;
    let unreachable = |cause| Error::Unreachable(format!("{node}: {cause}"));
    let stream = TcpStream::connect((node.host.as_str(), node.port)).await.map_err(unreachable)?;
    stream.set_nodelay(true).map_err(unreachable)?;
    let Some(config) = config else { return Ok(Box::new(stream)) };
    let failed = |cause: String| Error::Tls(format!("TLS with {node} failed: {cause}"));
    let name = ServerName::try_from(node.host.clone()).map_err(|cause| failed(cause.to_string()))?;
    let secured = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
    Ok(Box::new(secured.map_err(|cause| failed(cause.to_string()))?))
}
