use std::fs;
use std::path::Path;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Writes `ca.pem`, and a `.pem` and a `.key` for `server` (localhost) and `client` (user guest).
pub fn write(folder: &Path) -> Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "Lazaret lab");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    fs::write(folder.join("ca.pem"), authority.pem())?;
    for (file, name) in [("server", "localhost"), ("client", "guest")] {
        let (mut subject, key) = (CertificateParams::new([name.to_owned()])?, KeyPair::generate()?);
        subject.distinguished_name.push(DnType::CommonName, name);
        fs::write(folder.join(format!("{file}.pem")), subject.signed_by(&key, &authority)?.pem())?;
        fs::write(folder.join(format!("{file}.key")), key.serialize_pem())?;
    }
    Ok(())
}
