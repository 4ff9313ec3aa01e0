//! A Kubernetes client in which every call has a timeout, and every error names its fix.

mod client;
#[cfg(test)]
mod client_tests;
mod login;
mod refusal;
mod retry;
mod sockets;
mod transport;
mod user;

pub use client::{Kube, unless_it_took_effect};
pub use login::Caller;
pub use retry::SafeRetry;
pub use transport::{Clients, Transport, https};
pub use user::User;
