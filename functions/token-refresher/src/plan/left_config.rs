//! Whether a destination that is not in the config raises the alarm, and when to look at it again.

use jiff::{SignedDuration, Timestamp};
use steward_core::Result;
use steward_core::config::{Config, Store, TokenRule};

use crate::place::Place;
use crate::store::{kubernetes, secrets_manager};

/// A lapse may be meant, so the alarm ends by itself this long afterwards.
const ALARM_AFTER_LAPSE: SignedDuration = SignedDuration::from_hours(1);
/// Between looks at a destination with nothing to report. No run writes there, so it is unlikely to
/// change.
pub const REST: SignedDuration = SignedDuration::from_hours(1);
/// Runs in a row on which a look may fail before it rests, so that a cluster out of reach is not
/// tried every minute.
const TRIES: u32 = 5;

/// What the looks at one destination have shown. The default is one that has had none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Knowledge {
    expires: Option<Timestamp>,
    pub failed_looks: u32,
    rests_until: Option<Timestamp>,
}

impl Knowledge {
    /// `look` is the expiry of our token there, or `None` if it holds no token of ours.
    pub fn after(self, look: &Result<Option<Timestamp>>, now: Timestamp) -> Self {
        let (expires, failed_looks, is_worth_retrying) = match look {
            Ok(expires) => (*expires, 0, false),
            // A failed look neither raises the alarm nor ends it.
            Err(failure) => {
                let failed_looks = self.failed_looks + 1;
                (
                    self.expires,
                    failed_looks,
                    failure.is_transient() && failed_looks < TRIES,
                )
            }
        };
        let known = Self {
            expires,
            failed_looks,
            rests_until: None,
        };
        // While it is reported it is read on every run, so that the operator's fix shows at once.
        let rests = known.reported_expiry(now).is_none() && !is_worth_retrying;
        Self {
            rests_until: rests.then(|| now + REST),
            ..known
        }
    }

    /// The expiry to report, and to count in the metric.
    pub fn reported_expiry(self, now: Timestamp) -> Option<Timestamp> {
        self.expires
            .filter(|expires| now.duration_since(*expires) < ALARM_AFTER_LAPSE)
    }

    pub fn is_resting(self, now: Timestamp) -> bool {
        self.rests_until.is_some_and(|until| now < until)
    }
}

/// Why nothing renews the token at the place, and how to settle that.
pub fn explain(place: &Place, config: &Config, expires: Timestamp, now: Timestamp) -> String {
    let address = &place.address;
    let lapses = if now < expires { "lapses" } else { "lapsed" };
    if is_withheld(place, config) {
        return format!(
            "this stack wrote {address}, but the config has an unknown top-level key, which may be \
             a mistyped `tokens` or `to`. Until that is fixed, a token without `to` is not \
             published, so this one {lapses} at {expires:.0}. Mend or remove the key"
        );
    }
    let disown = match &place.store {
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
/// may cover the place's cluster, the operator may well want the place still.
fn is_withheld(place: &Place, config: &Config) -> bool {
    let has_unknown_key = config.nodes.restrained.is_some();
    let withholds = |it: &TokenRule| it.destinations.is_empty() && it.may_cover(&place.cluster);
    has_unknown_key && config.tokens.iter().any(withholds)
}

#[cfg(test)]
mod tests {
    use steward_core::config::ClusterRef;
    use steward_core::{Cause, Failure};

    use super::*;
    use crate::plan::scene::{Scene, cluster, role};

    fn at(minute: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minute)
    }

    fn failed(cause: Cause) -> Result<Option<Timestamp>> {
        Err(Failure::new(cause, ""))
    }

    /// The minutes of 90 runs at which it is looked at, and those at which it is reported.
    fn history(look: impl Fn(i64) -> Result<Option<Timestamp>>) -> (Vec<i64>, Vec<i64>) {
        let (mut known, mut looks, mut reports) = (Knowledge::default(), Vec::new(), Vec::new());
        for minute in 0..90 {
            if !known.is_resting(at(minute)) {
                known = known.after(&look(minute), at(minute));
                looks.push(minute);
            }
            reports.extend(known.reported_expiry(at(minute)).map(|_| minute));
        }
        (looks, reports)
    }

    #[test]
    fn a_token_is_reported_at_once_and_until_an_hour_after_it_lapses() {
        assert_eq!(
            history(|_| Ok(Some(at(15)))),
            ((0..=75).collect(), (0..75).collect())
        );
    }

    #[test]
    fn nothing_or_a_token_long_lapsed_is_looked_at_once_an_hour() {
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
    fn a_failed_look_raises_no_alarm_and_is_repeated_only_while_that_may_help() {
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
    fn a_failed_look_does_not_end_the_alarm() {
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
        let [place, _] = Place::defaults(&scene.cluster.region, &scene.cluster);
        let reason = |rule: &TokenRule| {
            let mut config = Config::default();
            config.nodes.restrained = Some("an unknown key");
            config.tokens.push(rule.clone());
            explain(&place, &config, at(15), at(0))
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
