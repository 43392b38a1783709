//! What the guard needs to know of a vhost.
