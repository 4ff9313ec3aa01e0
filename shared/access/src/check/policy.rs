//! Tests an admission policy with the server's dry run of a write that it should deny.
//!
//! The functions may not read policies. Nor would reading a policy show that it is bound, and
//! that it matches the function's login.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use serde_json::Value;
use steward_core::rights::{Right, apply, group_of};
use steward_core::{Cause, Failure, Result};

use super::need::{Need, StepResult};
use crate::kube::Kube;

/// A webhook that hangs could otherwise use up the invocation.
const TIMEOUT: Duration = Duration::from_secs(4);

/// One of the ValidatingAdmissionPolicies of `infra/`.
pub struct AdmissionPolicy {
    pub name: &'static str,
    pub file: &'static str,
    /// What the function could do without the policy.
    pub prevents: &'static str,
}

/// A write that is only ever sent as a server-side dry run.
pub struct DryRunWrite {
    /// Also gives the request's method.
    pub right: Right,
    /// Like `/api/v1/nodes`.
    pub path: String,
    /// The object to create, or a merge patch. A deletion has none.
    pub body: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Allowed,
    Denied,
}

impl DryRunWrite {
    fn request(&self) -> http::Result<Request<Vec<u8>>> {
        let (method, kind) = match self.right.verb {
            "delete" => (Method::DELETE, "application/json"),
            "patch" => (Method::PATCH, "application/merge-patch+json"),
            _ => (Method::POST, "application/json"),
        };
        // In the URL, since a proxy may drop the body of a DELETE, and that would make it real.
        let request = Request::builder().uri(format!("{}?dryRun=All", self.path));
        let body = self.body.as_ref().map(Value::to_string).unwrap_or_default();
        let request = request.method(method).header(CONTENT_TYPE, kind);
        request.body(body.into_bytes())
    }
}

impl AdmissionPolicy {
    pub fn step(&self) -> String {
        format!("policy {}", self.name)
    }

    /// The need for this policy to deny `forbidden_write`.
    pub fn must_deny<'a>(
        &'a self,
        kube: &'a Kube,
        forbidden_write: impl Future<Output = Result<Admission>> + 'a,
    ) -> Need<'a> {
        Need::new(self.step(), async move {
            self.expect_denial(kube, forbidden_write.await).await
        })
    }

    /// A refusal by anything but this policy is an error, since it says nothing of the policy.
    pub async fn try_write(&self, kube: &Kube, write: &DryRunWrite) -> Result<Admission> {
        let denial = format!("ValidatingAdmissionPolicy '{}'", self.name);
        let send = async {
            let request = write.request().map_err(kube::Error::HttpError)?;
            match kube.client.request_text(request).await {
                Ok(_) => Ok(Admission::Allowed),
                Err(kube::Error::Api(it)) if it.message.contains(&denial) => Ok(Admission::Denied),
                Err(error) => Err(error),
            }
        };
        kube.call_within(TIMEOUT, write.right, send).await
    }

    pub async fn expect_denial(&self, kube: &Kube, admission: Result<Admission>) -> StepResult {
        match admission {
            Ok(Admission::Denied) => StepResult::passed("the policy denies a forbidden write"),
            Ok(Admission::Allowed) => StepResult::Failed(self.not_enforced(kube).await),
            Err(why) => StepResult::NotVerified(why.prefixed("the policy could not be tested")),
        }
    }

    async fn not_enforced(&self, kube: &Kube) -> Failure {
        let (function, group) = (kube.function, group_of(kube.function));
        let why = format!(
            "the admission policy {} does not restrict {function}, which may {}",
            self.name, self.prevents
        );
        let Some(user) = kube.whoami().await.ok().filter(|it| !it.is_in(&group)) else {
            return Failure::new(Cause::BadConfig, why).with_fix(apply(self.file));
        };
        let why = format!(
            "{why}. The cluster sees {}, but not in {group}",
            user.describe()
        );
        Failure::new(Cause::BadConfig, why).with_fix(
            "The admission policies of infra/ match a function by its group. Put it in that group, \
             or add its user to their `matchConditions`",
        )
    }
}

#[cfg(test)]
mod tests {
    use steward_core::rights::{CREATE_NODE, DELETE_CLAIM, DISRUPT_POD};

    use super::*;

    #[test]
    fn every_write_asks_for_a_dry_run_in_its_url() {
        for (right, method) in [
            (CREATE_NODE, "POST"),
            (DISRUPT_POD, "PATCH"),
            (DELETE_CLAIM, "DELETE"),
        ] {
            let (path, body) = ("/it".into(), None);
            let request = DryRunWrite { right, path, body }.request().unwrap();
            assert_eq!(request.method(), method);
            assert_eq!(request.uri(), "/it?dryRun=All");
            // The server reads a deletion's options from the URL only if it has no body.
            assert!(request.body().is_empty());
        }
    }
}
