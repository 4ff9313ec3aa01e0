//! One role's session: when it is renewed, and when the old one will do.

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use aws_credential_types::Credentials;
use steward_core::{Failure, Result};
use tokio::sync::Mutex;

/// A session must outlast a 15-minute token that is signed at the end of an invocation.
const RENEW_BEFORE_END: Duration = Duration::from_mins(20);
/// How long STS is left alone after it has failed, while the old session will do. Otherwise each
/// cluster in turn would wait out a call of its own.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Session {
    is_doubted: Cell<bool>,
    /// The lock makes concurrent callers share one call to STS.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    credentials: Option<Credentials>,
    last_failure: Option<(Instant, Failure)>,
}

impl State {
    fn lasting(&self, margin: Duration) -> Option<Credentials> {
        let lasts = |it: &Credentials| it.expiry() > Some(SystemTime::now() + margin);
        self.credentials.clone().filter(lasts)
    }
}

impl Session {
    /// Has it renewed on its next use. Until that succeeds it is kept, since it may be sound.
    pub fn doubt(&self) {
        self.is_doubted.set(true);
    }

    /// Renews it with `assume` if it is near its end, or doubted. While STS is down or throttled,
    /// the old one will do if it has `least` left.
    pub async fn credentials(
        &self,
        least: Duration,
        assume: impl AsyncFnOnce() -> Result<Credentials>,
    ) -> Result<Credentials> {
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        if !self.is_doubted.get()
            && let Some(credentials) = state.lasting(RENEW_BEFORE_END)
        {
            return Ok(credentials);
        }
        let old = state.lasting(least);
        let instead = |failure: Failure| {
            old.clone()
                .filter(|_| failure.is_transient())
                .ok_or(failure)
        };
        if let Some((at, failure)) = state.last_failure.clone() {
            let answer = instead(failure);
            // Callers that queued behind a failed attempt share it.
            if at > asked || (answer.is_ok() && at.elapsed() < REST_AFTER_FAILURE) {
                return answer;
            }
        }
        match assume().await {
            Ok(credentials) => {
                self.is_doubted.set(false);
                state.last_failure = None;
                Ok(state.credentials.insert(credentials).clone())
            }
            Err(failure) => {
                state.last_failure = Some((Instant::now(), failure.clone()));
                instead(failure)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use steward_core::Cause;

    use super::*;

    fn lasting(key: &str, minutes: u64) -> Result<Credentials> {
        let expiry = SystemTime::now() + Duration::from_mins(minutes);
        Ok(Credentials::new(key, "", None, Some(expiry), "test"))
    }

    /// The key that a caller who needs 15 minutes gets, if STS would give this `answer`.
    async fn key(session: &Session, answer: Result<Credentials>) -> Result<String, Cause> {
        let least = Duration::from_mins(15);
        match session.credentials(least, async || answer).await {
            Ok(credentials) => Ok(credentials.access_key_id().into()),
            Err(failure) => Err(failure.cause),
        }
    }

    async fn doubted(minutes: u64) -> Session {
        let session = Session::default();
        key(&session, lasting("old", minutes)).await.unwrap();
        session.doubt();
        session
    }

    #[tokio::test]
    async fn a_doubted_session_is_renewed_once() {
        let session = doubted(60).await;
        assert_eq!(key(&session, lasting("new", 60)).await.unwrap(), "new");
        assert_eq!(key(&session, lasting("newer", 60)).await.unwrap(), "new");
    }

    #[tokio::test]
    async fn it_serves_while_sts_is_throttled_and_sts_gets_a_rest() {
        let (session, throttled) = (doubted(60).await, Err(Failure::throttle("slow down")));
        assert_eq!(key(&session, throttled).await.unwrap(), "old");
        assert_eq!(key(&session, lasting("new", 60)).await.unwrap(), "old");
    }

    #[tokio::test]
    async fn it_does_not_serve_if_it_is_too_short_or_the_role_is_denied() {
        let throttled = Err(Failure::throttle("slow down"));
        let denied = Err(Failure::new(Cause::MissingIamRight, "no"));
        let (short, long) = (doubted(14).await, doubted(60).await);
        assert_eq!(key(&short, throttled).await, Err(Cause::Unavailable));
        assert_eq!(key(&long, denied).await, Err(Cause::MissingIamRight));
        for session in [short, long] {
            assert_eq!(key(&session, lasting("new", 60)).await.unwrap(), "new");
        }
    }
}
