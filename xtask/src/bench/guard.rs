//! The proxy beside a direct connection and HAProxy.

impl super::Bench {
    pub(super) fn guard(&self, _messages: u64) -> anyhow::Result<()> {
        anyhow::bail!("not built")
    }
}
