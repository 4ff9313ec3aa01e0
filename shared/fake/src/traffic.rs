//! Records every call, and lets a test make one fail.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How long each call to Kubernetes takes. AWS answers at once, so elapsed time counts round trips
/// to Kubernetes.
pub const KUBERNETES_LATENCY: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Call {
    /// Like `get nodes`, `patch pods/status` or `ec2:DescribeInstances`.
    pub name: String,
    /// Empty for a call to AWS.
    pub cluster: String,
    /// The object's name, a list's selector, or the request to AWS.
    pub target: String,
    pub is_dry_run: bool,
    pub sent: Instant,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answer with this HTTP status, and change nothing.
    Status(u16),
    Hang,
    Delay(Duration),
    /// Make the change, and then close the connection.
    LoseReply,
}

/// What the function receives.
pub(crate) enum Reply<T> {
    Served(T),
    Status(u16),
    ConnectionClosed,
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

#[derive(Clone, Default)]
pub(crate) struct Traffic {
    pub calls: Arc<Mutex<Vec<Call>>>,
    pub rules: Arc<Mutex<Vec<(&'static str, Rule)>>>,
}

impl Traffic {
    pub async fn carry<T>(
        &self,
        call: Call,
        latency: Duration,
        serve: impl FnOnce() -> T,
    ) -> Reply<T> {
        let fault = self.fault_for(&call);
        self.calls.lock().unwrap().push(call);
        if !latency.is_zero() {
            sleep(latency).await;
        }
        match fault {
            None => Reply::Served(serve()),
            Some(Fault::Status(status)) => Reply::Status(status),
            Some(Fault::Hang) => pending().await,
            Some(Fault::Delay(delay)) => {
                sleep(delay).await;
                Reply::Served(serve())
            }
            Some(Fault::LoseReply) => {
                serve();
                Reply::ConnectionClosed
            }
        }
    }

    fn fault_for(&self, call: &Call) -> Option<Fault> {
        let mut rules = self.rules.lock().unwrap();
        let mut matching = rules.iter_mut().filter(|(name, _)| *name == call.name);
        matching.find_map(|(_, rule)| rule(call))
    }
}
