//! Clients that run through the guard.

pub(crate) fn prepare() -> anyhow::Result<()> {
    Ok(())
}
