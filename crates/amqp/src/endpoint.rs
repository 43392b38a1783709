//! `amqp://` and `amqps://` URLs, extended with a list of cluster nodes.

use std::str::FromStr;

use lazaret_net::{InvalidUrl, Node, Secret, TlsFiles, percent_decode as decode, split_login};

const OPTIONS: [&str; 5] = ["cacertfile=", "certfile=", "keyfile=", "auth_mechanism=", "heartbeat="];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// Tried in order; never empty.
    pub nodes: Vec<Node>,
    pub vhost: String,
    pub user: String,
    pub password: Secret,
    pub secure: bool,
    pub tls: TlsFiles,
    /// Log in by the client certificate instead of a password.
    pub external: bool,
    /// Seconds; 0 turns heartbeats off.
    pub heartbeat: u16,
}

impl FromStr for Endpoint {
    type Err = InvalidUrl;

    fn from_str(url: &str) -> Result<Self, InvalidUrl> {
        let (secure, rest) = match url.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("amqp") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("amqps") => (true, rest),
            _ => return Err(InvalidUrl("it does not start with amqp:// or amqps://")),
        };
        let (login, rest) = split_login(rest, &OPTIONS);
        let login = login.unwrap_or("guest:guest");
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, vhost) = rest.split_once('/').unwrap_or((rest, ""));
        let default_port = if secure { 5671 } else { 5672 };
        let mut endpoint = Self {
            nodes: hosts
                .split(',')
                .map(|node| Node::parse(node.trim(), default_port))
                .collect::<Result<_, _>>()?,
            vhost: if vhost.is_empty() { "/".into() } else { decode(vhost)? },
            user: decode(user)?,
            password: Secret(decode(password)?),
            secure,
            tls: TlsFiles::default(),
            external: false,
            // The broker drops a silent client after three of these, and only then can another take its place.
            heartbeat: 7,
        };
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            endpoint.set_option(name, decode(value)?)?;
        }
        Ok(endpoint)
    }
}

impl Endpoint {
    fn set_option(&mut self, name: &str, value: String) -> Result<(), InvalidUrl> {
        match name {
            "heartbeat" => {
                self.heartbeat =
                    value.parse().map_err(|_| InvalidUrl("heartbeat is not a number of seconds"))?;
            }
            "auth_mechanism" => match value.to_ascii_lowercase().as_str() {
                "plain" => self.external = false,
                "external" => self.external = true,
                _ => return Err(InvalidUrl("auth_mechanism is neither plain nor external")),
            },
            _ if self.tls.set(name, value) => {}
            _ => {
                return Err(InvalidUrl(
                    "it has an option other than cacertfile, certfile, keyfile, auth_mechanism and heartbeat",
                ));
            }
        }
        Ok(())
    }

    /// The nodes, without the login.
    pub fn address(&self) -> String {
        Node::join(&self.nodes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_nodes_login_vhost_and_options() {
        let endpoint: Endpoint = "amqps://al%20ice:p@s/s?@a:1,[::1],b/%2Fapp?heartbeat=3".parse().unwrap();
        assert_eq!(endpoint.address(), "a:1,[::1]:5671,b:5671");
        assert_eq!((endpoint.user.as_str(), endpoint.password.0.as_str()), ("al ice", "p@s/s?"));
        assert_eq!((endpoint.vhost.as_str(), endpoint.heartbeat), ("/app", 3));
        assert!(!format!("{endpoint:?}").contains("p@s"));
    }

    #[test]
    fn an_at_sign_in_a_files_name_does_not_start_the_host() {
        let endpoint: Endpoint = "amqps://u:pw@mq/shop?cacertfile=/etc/openssl@3/cert.pem".parse().unwrap();
        assert_eq!([&endpoint.address(), &endpoint.password.0], ["mq:5671", "pw"]);
        assert_eq!(endpoint.tls.ca, Some("/etc/openssl@3/cert.pem".into()));
    }

    #[test]
    fn an_empty_path_is_the_default_vhost() {
        for url in ["amqp://host", "amqp://host/", "amqp://host//", " amqp://host/%2f\n"] {
            assert_eq!(url.parse::<Endpoint>().unwrap().vhost, "/", "{url}");
        }
    }

    #[test]
    fn errors_name_the_fault_and_not_the_password() {
        for (url, fault) in
            [("amqp://u:hunter2", "port"), ("http://u:hunter2@h", "amqp://"), ("amqp://u:hunter2@", "host")]
        {
            let error = url.parse::<Endpoint>().unwrap_err().to_string();
            assert!(error.contains(fault) && !error.contains("hunter2"), "{error}");
        }
    }
}
