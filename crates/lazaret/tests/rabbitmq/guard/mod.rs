//! The guard, through the proxy and through the library.
