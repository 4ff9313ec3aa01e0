//! Whether a destination that is not in the config raises the alarm, and when to read it again.

use jiff::{SignedDuration, Timestamp};
use steward_core::config::{Config, Store, TokenRule};
use steward_core::{Failure, Result};

use crate::location::Location;
use crate::store::{kubernetes, secrets_manager};

/// A lapse may be meant, so the alarm ends by itself this long afterwards.
const ALARM_AFTER_LAPSE: SignedDuration = SignedDuration::from_hours(1);
/// Between reads of a destination with nothing to report. No run writes there, so it is unlikely to
/// change.
pub const IDLE_INTERVAL: SignedDuration = SignedDuration::from_hours(1);
/// Reads are paused after this many fail in a row, so that an unreachable cluster is not tried every
/// minute.
const MAX_FAILED_READS: u32 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReadHistory {
    expires: Option<Timestamp>,
    pub failed_reads: u32,
    paused_until: Option<Timestamp>,
}

impl ReadHistory {
    /// `read` is the expiry of our token there, or `None` if it holds no token of ours.
    pub fn after(mut self, read: &Result<Option<Timestamp>>, now: Timestamp) -> Self {
        match read {
            Ok(expires) => (self.expires, self.failed_reads) = (*expires, 0),
            // A failed read neither raises the alarm nor ends it.
            Err(_) => self.failed_reads += 1,
        }
        let is_transient = read.as_ref().is_err_and(Failure::is_transient);
        let is_retried = is_transient && self.failed_reads < MAX_FAILED_READS;
        // While it is reported it is read on every run, so that the operator's fix shows at once.
        let is_idle = self.reported_expiry(now).is_none() && !is_retried;
        self.paused_until = is_idle.then(|| now + IDLE_INTERVAL);
        self
    }

    /// The expiry to report, and to count in the metric.
    pub fn reported_expiry(self, now: Timestamp) -> Option<Timestamp> {
        self.expires
            .filter(|expires| now.duration_since(*expires) < ALARM_AFTER_LAPSE)
    }

    pub fn is_paused(self, now: Timestamp) -> bool {
        self.paused_until.is_some_and(|until| now < until)
    }
}

/// Why nothing renews the token at the location, and the fix.
pub fn explain(location: &Location, config: &Config, expires: Timestamp, now: Timestamp) -> String {
    let address = &location.address;
    let lapses = if now < expires { "lapses" } else { "lapsed" };
    if is_withheld(location, config) {
        return format!(
            "this stack wrote {address}, but the config has an unknown top-level key, which may be \
             a mistyped `tokens` or `to`. Until that is fixed, a token without `to` is not \
             published, so this one {lapses} at {expires:.0}. Fix or remove the key"
        );
    }
    let disown = match &location.store {
        Store::SecretsManager(_) => format!("its tag {}", secrets_manager::STACK_TAG),
        Store::Kubernetes(_) => format!("its annotation {}", kubernetes::ANNOTATION),
    };
    format!(
        "this stack wrote {address}, but no entry of `tokens` has it now, so its token {lapses} at \
         {expires:.0}. To keep it, list it there: `tokens` replaces the default token, and the \
         entry `- {{}}` brings that back. If nothing reads it, delete it or remove {disown}"
    )
}

/// An unknown top-level key empties the destinations of the rules without `to`. If one of those
/// may cover the location's cluster, the operator may well want the location still.
fn is_withheld(location: &Location, config: &Config) -> bool {
    let has_unknown_key = config.nodes.restrained.is_some();
    let withholds = |it: &TokenRule| it.destinations.is_empty() && it.may_cover(&location.cluster);
    has_unknown_key && config.tokens.iter().any(withholds)
}

#[cfg(test)]
mod tests {
    use steward_core::Cause;
    use steward_core::config::ClusterRef;

    use super::*;
    use crate::plan::scene::{Scene, cluster, role};

    fn at(minute: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minute)
    }

    fn failed(cause: Cause) -> Result<Option<Timestamp>> {
        Err(Failure::new(cause, ""))
    }

    /// The minutes of 90 runs at which it is read, and those at which it is reported.
    fn history(read: impl Fn(i64) -> Result<Option<Timestamp>>) -> (Vec<i64>, Vec<i64>) {
        let (mut known, mut reads, mut reports) = (ReadHistory::default(), Vec::new(), Vec::new());
        for minute in 0..90 {
            if !known.is_paused(at(minute)) {
                known = known.after(&read(minute), at(minute));
                reads.push(minute);
            }
            reports.extend(known.reported_expiry(at(minute)).map(|_| minute));
        }
        (reads, reports)
    }

    #[test]
    fn a_token_is_reported_at_once_and_until_an_hour_after_it_lapses() {
        assert_eq!(
            history(|_| Ok(Some(at(15)))),
            ((0..=75).collect(), (0..75).collect())
        );
    }

    #[test]
    fn nothing_or_a_token_long_lapsed_is_read_once_an_hour() {
        for found in [None, Some(at(-60)), Some(Timestamp::MIN)] {
            assert_eq!(history(|_| Ok(found)), (vec![0, 60], vec![]));
        }
    }

    #[test]
    fn removing_it_ends_the_report_on_the_next_run() {
        assert_eq!(
            history(|minute| Ok((minute < 2).then_some(Timestamp::MAX))),
            (vec![0, 1, 2, 62], vec![0, 1])
        );
    }

    #[test]
    fn a_failed_read_raises_no_alarm_and_is_repeated_only_while_that_may_help() {
        assert_eq!(
            history(|_| failed(Cause::MissingRbac)),
            (vec![0, 60], vec![])
        );
        assert_eq!(
            history(|_| failed(Cause::NoNetworkPath)),
            (vec![0, 1, 2, 3, 4, 64], vec![])
        );
    }

    #[test]
    fn a_failed_read_does_not_end_the_alarm() {
        let (_, reports) = history(|minute| {
            if minute == 0 {
                Ok(Some(at(15)))
            } else {
                failed(Cause::Unavailable)
            }
        });
        assert_eq!(reports, (0..75).collect::<Vec<_>>());
    }

    #[test]
    fn a_withheld_token_is_blamed_on_the_unknown_key_and_no_other_is() {
        let scene = Scene::new(role(), "elsewhere");
        let [location, _] = Location::defaults(&scene.cluster.region, &scene.cluster);
        let reason = |rule: &TokenRule| {
            let mut config = Config::default();
            config.nodes.restrained = Some("an unknown key");
            config.tokens.push(rule.clone());
            explain(&location, &config, at(15), at(0))
        };
        let mut rule = scene.rule.clone();
        assert!(reason(&rule).contains("no entry of `tokens` has it"));

        rule.destinations.clear();
        let withheld = reason(&rule);
        assert!(withheld.contains("unknown top-level key") && !withheld.contains("delete"));

        rule.sources = Some(vec![ClusterRef::Cluster(
            cluster("dev", "us-east-1").into(),
        )]);
        assert!(reason(&rule).contains("no entry of `tokens` has it"));
    }
}
