//! Destinations that end with their connection.

use crate::schema::{DESTINATION_INFO, TEMPORARY_TOPIC};
use crate::{Connection, Error, Object};

const ADD: i64 = 0;

impl Connection {
    /// Makes a topic whose name starts with `prefix`.
    pub async fn temporary_topic(&mut self, prefix: &str) -> Result<Object, Error> {
        let owner = self.connection_id();
        let topic =
            Object::destination(TEMPORARY_TOPIC, &format!("{prefix}{}:{}", owner.label(), self.number()));
        let info = Object::new(DESTINATION_INFO).with("connection_id", owner).with("operation", ADD);
        self.call(info.with("destination", topic.clone())).await.map(|()| topic)
    }
}
