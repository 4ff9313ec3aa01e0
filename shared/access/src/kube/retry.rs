//! Which requests are retried.

use std::time::Duration;

use http::{Request, Response, StatusCode};
use kube::client::Body;
use kube::client::retry::RetryPolicy;
use tokio::time::Instant;
use tower::BoxError;
use tower::retry::Policy;

/// Shorter than a call's timeout, so that the server's last answer is what gets reported. It is
/// also short because the facts behind a write age while it waits.
const RETRY_FOR: Duration = Duration::from_secs(4);

/// The groups of the reviews, which are POSTs that only ask a question.
const REVIEWS: [&str; 2] = [
    "/apis/authentication.k8s.io/",
    "/apis/authorization.k8s.io/",
];

/// kube's retries of 429, 503 and 504, except that a write is retried only after a 429.
///
/// A 429 rejects a request unread, but a 503 or 504 may come after the write has succeeded. A retry
/// would then get 409 or 404, and our own write would be mistaken for someone else's.
#[derive(Clone)]
pub struct SafeRetry(RetryPolicy);

/// Stored in the request, since all first attempts share one policy.
#[derive(Clone)]
struct FirstSent(Instant);

impl Default for SafeRetry {
    fn default() -> Self {
        Self(RetryPolicy::server_retry())
    }
}

impl<B> Policy<Request<Body>, Response<B>, BoxError> for SafeRetry {
    type Future = tokio::time::Sleep;

    fn retry(
        &mut self,
        request: &mut Request<Body>,
        result: &mut Result<Response<B>, BoxError>,
    ) -> Option<Self::Future> {
        let status = result.as_ref().ok()?.status();
        if is_write(request) && status != StatusCode::TOO_MANY_REQUESTS {
            return None;
        }
        let last_attempt = request.extensions().get::<FirstSent>()?.0 + RETRY_FOR;
        let delay = self.0.retry(request, result)?;
        (delay.deadline() <= last_attempt).then_some(delay)
    }

    fn clone_request(&mut self, request: &Request<Body>) -> Option<Request<Body>> {
        let mut copy = Policy::<_, Response<B>, _>::clone_request(&mut self.0, request)?;
        copy.extensions_mut()
            .get_or_insert(FirstSent(Instant::now()));
        Some(copy)
    }
}

fn is_write(request: &Request<Body>) -> bool {
    let path = request.uri().path();
    let is_review = REVIEWS.iter().any(|group| path.starts_with(group));
    !request.method().is_safe() && !is_review
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tower::retry::Retry;
    use tower::{ServiceExt, service_fn};

    use super::*;

    const NODE: &str = "/api/v1/nodes/a";

    /// How often a request is sent to a server that answers `first`, and then 200.
    async fn attempts(method: &str, path: &str, first: u16) -> u32 {
        let count = Cell::new(0);
        let server = service_fn(|_: Request<Body>| {
            count.update(|count| count + 1);
            let status = if count.get() == 1 { first } else { 200 };
            let response = Response::builder().status(status).body(());
            std::future::ready(response.map_err(BoxError::from))
        });
        let request = Request::builder().method(method).uri(path);
        let request = request.body(Body::from(b"{}".to_vec())).unwrap();
        let client = Retry::new(SafeRetry::default(), server);
        client.oneshot(request).await.unwrap();
        count.get()
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_is_sent_again_only_after_a_429() {
        for method in ["POST", "PUT", "PATCH", "DELETE"] {
            for (status, expected) in [(429, 2), (500, 1), (503, 1), (504, 1)] {
                assert_eq!(
                    attempts(method, NODE, status).await,
                    expected,
                    "{method} {status}"
                );
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_or_a_review_is_also_sent_again_after_a_503_or_504() {
        let review = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        for (method, path) in [("GET", NODE), ("POST", review)] {
            for (status, expected) in [(429, 2), (500, 1), (503, 2), (504, 2)] {
                assert_eq!(
                    attempts(method, path, status).await,
                    expected,
                    "{method} {status}"
                );
            }
        }
    }
}
