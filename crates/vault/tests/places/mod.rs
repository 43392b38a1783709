//! Empty places for a vault, one of each kind.

use std::path::PathBuf;

use lazaret_lab::Postgres;
use lazaret_vault::Vault;

pub(crate) struct Place(pub(crate) PathBuf);

impl Place {
    pub(crate) fn open(&self) -> Vault {
        Vault::open_or_create(&self.0).unwrap()
    }
}

pub(crate) fn on_each(test: impl Fn(&Place)) {
    test(&Place(lazaret_lab::data_folder().unwrap().path().join("vault")));
    test(&Place(Postgres::start("").unwrap().database().into()));
}
