//! How a function reaches the world: AWS, Kubernetes, and Lambda itself.
//!
//! [`lambda`] takes each invocation, loads the config, and hands the function a [`Context`]. That
//! holds the [`fleet`], which connects to clusters with [`aws`] credentials and an [`eks_token`];
//! the [`deadline`]; the [`clock`]; and the [`reporter`], which collects what the function did.
//! A function goes over the clusters with [`visit`], has the [`driver`] run a reconciler for each
//! object, and applies each plan with [`execute`].
//!
//! Everything runs on one thread. The work is all waiting, so it is concurrent, with bounds.

pub mod aws;
pub mod aws_error;
pub mod check;
mod client_certificate;
pub mod clock;
pub mod config_source;
mod connection;
pub mod context;
pub mod deadline;
mod discovery;
pub mod driver;
mod eks;
pub mod eks_token;
pub mod endpoint;
pub mod execute;
pub mod fleet;
pub mod health;
pub mod iam_advice;
pub mod kube;
pub mod kubeconfig;
pub mod lambda;
mod notifier;
pub mod public_url;
pub mod reporter;
pub mod requeue;
mod self_managed;
mod session;
pub mod shared_read;
mod telemetry;
pub mod throttle;
pub mod visit;

pub use context::Context;
