//! A Kubernetes client in which every call has a timeout, and every error names its fix.

pub(crate) mod certificate;
mod client;
#[cfg(test)]
mod client_tests;
pub mod config;
mod error;
mod health;
mod login;
mod retry;
mod sockets;
mod transport;

pub use client::{Kube, unless_it_took_effect};
pub use health::Health;
pub use login::{Caller, User};
pub use retry::SafeRetry;
pub use transport::{Clients, Transport, https};
