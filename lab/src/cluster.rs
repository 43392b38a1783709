//! Three RabbitMQ nodes on loopback, as one cluster.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::Result;
use serde_json::Value;

use crate::{Node, Series, wait_until};

pub struct Cluster {
    pub nodes: [Node; 3],
}

impl Cluster {
    /// `settings` are added to each node's `rabbitmq.conf`.
    pub fn start(series: Series, settings: &str) -> Result<Self> {
        let prepare = || Node::prepare(series, settings);
        let mut nodes = [prepare()?, prepare()?, prepare()?];
        let peers: String = (1..)
            .zip(&nodes)
            .map(|(number, node)| {
                format!("cluster_formation.classic_config.nodes.{number} = {}\n", node.name())
            })
            .collect();
        let (mapper, cookie) =
            (nodes[0].variable("ERL_EPMD_PORT").to_owned(), format!("{:x}", fastrand::u128(..)));
        for node in &mut nodes {
            // Nodes find each other through one port mapper, which outlives the node that it came with.
            node.environment.push(("ERL_EPMD_PORT", mapper.clone()));
            let mut secret = fs::File::options();
            write!(
                secret.write(true).create(true).mode(0o400).open(node.folder().join(".erlang.cookie"))?,
                "{cookie}"
            )?;
            // Left unnamed, as clusters are by default. Each node then gives its own name as the cluster's.
            let path = node.folder().join("rabbitmq.conf");
            let config = fs::read_to_string(&path)?.replace("\ncluster_name", "\n# cluster_name");
            fs::write(
                path,
                format!("{config}cluster_formation.peer_discovery_backend = classic_config\n{peers}"),
            )?;
        }
        std::thread::scope(|scope| {
            let boots = nodes.each_mut().map(|node| scope.spawn(|| node.boot()));
            boots.into_iter().try_for_each(|boot| boot.join().unwrap())
        })?;
        let cluster = Self { nodes };
        cluster.await_whole();
        Ok(cluster)
    }

    /// Returns once each node sees all three running.
    pub fn await_whole(&self) {
        let sees_all = |node: &Node| {
            let listed = node.broker.api("GET", &["nodes"], Value::Null);
            listed.as_array().unwrap().iter().filter(|peer| peer["running"] == true).count()
                == self.nodes.len()
        };
        wait_until("the cluster is whole", || self.nodes.iter().all(sees_all));
    }
}
