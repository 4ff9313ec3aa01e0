//! One role's session: when it is renewed, and when the old credentials are used instead.

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use aws_credential_types::Credentials;
use steward_core::{Failure, Result};
use tokio::sync::Mutex;

/// A session must outlive a 15-minute token that is signed at the end of an invocation.
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_mins(20);
/// How long STS is not called after a failure, if the old session is still usable. Otherwise each
/// cluster would wait for a timeout of its own.
const COOL_DOWN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Session {
    is_invalidated: Cell<bool>,
    /// The lock makes concurrent callers share one call to STS.
    cached: Mutex<Cached>,
}

#[derive(Default)]
struct Cached {
    credentials: Option<Credentials>,
    last_failure: Option<(Instant, Failure)>,
}

impl Cached {
    fn valid_for(&self, margin: Duration) -> Option<Credentials> {
        let is_valid = |it: &Credentials| it.expiry() > Some(SystemTime::now() + margin);
        self.credentials.clone().filter(is_valid)
    }
}

impl Session {
    /// Renews the session on its next use. The old credentials may be fine, so they are kept until
    /// that succeeds.
    pub fn invalidate(&self) {
        self.is_invalidated.set(true);
    }

    /// Calls `assume` if the session is near its expiry, or invalidated. While STS is down or
    /// throttled, the old credentials are returned if they have `min_validity` left.
    pub async fn credentials(
        &self,
        min_validity: Duration,
        assume: impl AsyncFnOnce() -> Result<Credentials>,
    ) -> Result<Credentials> {
        let requested_at = Instant::now();
        let mut cached = self.cached.lock().await;
        if !self.is_invalidated.get()
            && let Some(credentials) = cached.valid_for(RENEW_BEFORE_EXPIRY)
        {
            return Ok(credentials);
        }
        let old = cached.valid_for(min_validity);
        let fall_back = |failure: Failure| {
            old.clone()
                .filter(|_| failure.is_transient())
                .ok_or(failure)
        };
        if let Some((at, failure)) = cached.last_failure.clone() {
            let answer = fall_back(failure);
            // Callers that queued behind a failed attempt share its failure.
            if at > requested_at || (answer.is_ok() && at.elapsed() < COOL_DOWN) {
                return answer;
            }
        }
        match assume().await {
            Ok(credentials) => {
                self.is_invalidated.set(false);
                cached.last_failure = None;
                Ok(cached.credentials.insert(credentials).clone())
            }
            Err(failure) => {
                cached.last_failure = Some((Instant::now(), failure.clone()));
                fall_back(failure)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use steward_core::Cause;

    use super::*;

    fn valid_for(key: &str, minutes: u64) -> Result<Credentials> {
        let expiry = SystemTime::now() + Duration::from_mins(minutes);
        Ok(Credentials::new(key, "", None, Some(expiry), "test"))
    }

    /// The key that a caller who needs 15 minutes gets, if STS would give this `answer`.
    async fn key(session: &Session, answer: Result<Credentials>) -> Result<String, Cause> {
        let min_validity = Duration::from_mins(15);
        match session.credentials(min_validity, async || answer).await {
            Ok(credentials) => Ok(credentials.access_key_id().into()),
            Err(failure) => Err(failure.cause),
        }
    }

    async fn invalidated(minutes: u64) -> Session {
        let session = Session::default();
        key(&session, valid_for("old", minutes)).await.unwrap();
        session.invalidate();
        session
    }

    #[tokio::test]
    async fn an_invalidated_session_is_renewed_once() {
        let session = invalidated(60).await;
        assert_eq!(key(&session, valid_for("new", 60)).await.unwrap(), "new");
        assert_eq!(key(&session, valid_for("newer", 60)).await.unwrap(), "new");
    }

    #[tokio::test]
    async fn the_old_session_is_used_while_sts_is_throttled_and_sts_is_not_called_again() {
        let (session, throttled) = (invalidated(60).await, Err(Failure::throttle("slow down")));
        assert_eq!(key(&session, throttled).await.unwrap(), "old");
        assert_eq!(key(&session, valid_for("new", 60)).await.unwrap(), "old");
    }

    #[tokio::test]
    async fn the_old_session_is_not_used_if_it_expires_too_soon_or_the_role_is_denied() {
        let throttled = Err(Failure::throttle("slow down"));
        let denied = Err(Failure::new(Cause::MissingIamRight, "no"));
        let (short, long) = (invalidated(14).await, invalidated(60).await);
        assert_eq!(key(&short, throttled).await, Err(Cause::Unavailable));
        assert_eq!(key(&long, denied).await, Err(Cause::MissingIamRight));
        for session in [short, long] {
            assert_eq!(key(&session, valid_for("new", 60)).await.unwrap(), "new");
        }
    }
}
