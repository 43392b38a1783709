//! `tcp://`, `ssl://` and `failover:(...)` URLs, as ActiveMQ's own clients take them.

use std::str::FromStr;

use lazaret_net::{InvalidUrl, Node, Secret, TlsFiles, percent_decode, split_login};

const OPTIONS: [&str; 6] = ["jms.", "cacertfile=", "certfile=", "keyfile=", "user=", "password="];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// Tried in order; never empty.
    pub nodes: Vec<Node>,
    /// Empty for a broker without logins.
    pub user: String,
    pub password: Secret,
    pub secure: bool,
    pub tls: TlsFiles,
}

impl Endpoint {
    pub fn is_meant_by(url: &str) -> bool {
        ["tcp:", "ssl:", "nio:", "nio+ssl:", "failover:"]
            .iter()
            .any(|scheme| url.trim().to_ascii_lowercase().starts_with(scheme))
    }

    fn add_node(&mut self, url: &str) -> Result<(), InvalidUrl> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let secure = match scheme.to_ascii_lowercase().as_str() {
            "tcp" | "nio" => false,
            "ssl" | "nio+ssl" => true,
            _ => return Err(InvalidUrl("an address does not start with tcp:// or ssl://")),
        };
        if !self.nodes.is_empty() && secure != self.secure {
            return Err(InvalidUrl("it mixes addresses with and without TLS"));
        }
        let (login, rest) = split_login(rest, &OPTIONS);
        if let Some(login) = login.filter(|login| !login.is_empty()) {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (self.user, self.password) = (percent_decode(user)?, Secret(percent_decode(password)?));
        }
        let (address, options) = rest.split_once('?').unwrap_or((rest, ""));
        self.nodes.push(Node::parse(address.trim_end_matches('/'), if secure { 61617 } else { 61616 })?);
        self.secure = secure;
        self.set_options(options)
    }

    /// The rest tune Java's client, and come along when a URL is pasted from an application's settings.
    fn set_options(&mut self, options: &str) -> Result<(), InvalidUrl> {
        for (name, value) in options.split('&').filter_map(|option| option.split_once('=')) {
            match name {
                "jms.userName" => self.user = percent_decode(value)?,
                "jms.password" => self.password = Secret(percent_decode(value)?),
                _ => _ = self.tls.set(name, percent_decode(value)?),
            }
        }
        Ok(())
    }

    /// The nodes, without the login.
    pub fn address(&self) -> String {
        Node::join(&self.nodes)
    }
}

impl FromStr for Endpoint {
    type Err = InvalidUrl;

    fn from_str(url: &str) -> Result<Self, InvalidUrl> {
        let mut endpoint = Self {
            nodes: Vec::new(),
            user: String::new(),
            password: Secret(String::new()),
            secure: false,
            tls: TlsFiles::default(),
        };
        let Some(list) = url.trim().strip_prefix("failover:").map(|list| list.trim_start_matches('/')) else {
            return endpoint.add_node(url).map(|()| endpoint);
        };
        let (list, options) = match list.strip_prefix('(') {
            Some(inside) => {
                inside.split_once(")?").or(inside.rsplit_once(')')).ok_or(InvalidUrl("its ( has no )"))?
            }
            None => (list, ""),
        };
        list.split(',').try_for_each(|node| endpoint.add_node(node))?;
        endpoint.set_options(options).map(|()| endpoint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_urls_that_applications_use() {
        let cases = [
            ("tcp://al:p@ss@mq/", "mq:61616"),
            (
                "failover:(ssl://a:1,ssl://b?verifyHostName=true)?randomize=false&jms.userName=al&jms.password=p@ss",
                "a:1,b:61617",
            ),
            ("ssl://al:p@ss@mq?cacertfile=/home/al@corp/ca.pem", "mq:61617"),
            ("failover:tcp://al:p%40ss@a,tcp://b", "a:61616,b:61616"),
            ("nio://a:1?jms.userName=al&jms.password=p@ss", "a:1"),
        ];
        for (url, address) in cases {
            let endpoint: Endpoint = url.parse().unwrap();
            assert_eq!(
                [&endpoint.address(), &endpoint.user, &endpoint.password.0],
                [address, "al", "p@ss"],
                "{url}"
            );
        }
        assert!("failover:(tcp://a,ssl://b)".parse::<Endpoint>().is_err());
    }
}
