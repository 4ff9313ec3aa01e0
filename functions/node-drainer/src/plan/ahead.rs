//! The second stage of a pass for an advisory notice: what is evicted, and what is reported.

use jiff::Timestamp;
use steward_core::Outcome;
use steward_nodes::journal::Entry;
use steward_nodes::pods::{Deletion, PodFacts};

use super::drain::{Drain, evictions, in_brief, report, unfinished, volumes};
use super::kinds::Notice;
use super::pods::Stay;
use super::step::{NodeStep, Plan};
use super::survey::Survey;

/// One pass over a Node that has been surveyed.
pub struct Ahead<'a> {
    pub notice: &'a Notice,
    pub survey: &'a Survey,
    pub drain: &'a Drain,
    /// No further pass follows in this sweep.
    pub ends_sweep: bool,
    /// An earlier pass of this sweep had pods to evict.
    pub has_evicted: bool,
    pub now: Timestamp,
}

impl Ahead<'_> {
    /// Whether [`Self::plan`] needs the volumes that have yet to detach.
    pub fn awaits_volumes(&self) -> bool {
        *self.drain == Drain::Running && self.survey.leaving.is_empty()
    }

    pub fn plan(&self, attached: &[String]) -> Plan<NodeStep> {
        let Self {
            notice,
            survey,
            now,
            ..
        } = *self;
        let mut plan = match self.drain {
            Drain::NoRoom(why) => self.waiting_for_room(why),
            Drain::Running if !survey.leaving.is_empty() => {
                evictions(notice, survey.leaving.clone(), self.is_overdue(), now)
            }
            Drain::Running if !attached.is_empty() => {
                volumes(notice, attached, self.is_overdue(), now)
            }
            _ if survey.has_pods_to_evict() => self.put_off(),
            _ => self.finished(),
        };
        let stays = survey.staying.iter().map(|(pod, why)| self.stay(pod, why));
        plan.steps.splice(..0, stays.map(NodeStep::Report));
        plan
    }

    fn is_stop_near(&self) -> bool {
        self.notice.is_stop_near(self.now)
    }

    fn is_late(&self) -> bool {
        self.now >= self.notice.deadline || self.is_stop_near()
    }

    /// A sweep can evict pods long after the drain began, and they get until the next to stop.
    fn is_overdue(&self) -> bool {
        let is_blocked =
            self.survey.has_blocked_eviction(self.notice, self.now) || !self.has_evicted;
        self.notice.has_run_out(self.now) || (self.ends_sweep && self.is_late() && is_blocked)
    }

    fn stay(&self, pod: &PodFacts, why: &Stay) -> Entry {
        let is_last_call = self.notice.last_call_since(self.now).is_some();
        let meets_the_stop = match why {
            _ if self.notice.stop().is_none() => false,
            Stay::RunsOnce => self.is_stop_near(),
            _ => is_last_call || !why.ends_at_last_call(),
        };
        if meets_the_stop {
            let reason = format!("it will meet {} undrained: {why}", self.notice.reason);
            return Entry::of_pod(Outcome::PodMeetsStop, pod, reason);
        }
        let later = match self.notice.stop().is_some() && why.ends_at_last_call() {
            true => "; it is evicted in the last ten minutes",
            false => "",
        };
        Entry::of_pod(Outcome::PodLeft, pod, format!("{why}{later}"))
    }

    fn waiting_for_room(&self, why: &str) -> Plan<NodeStep> {
        let reason = format!(
            "it is not drained yet for {}, since {why}",
            self.notice.reason
        );
        if self.is_stop_near() {
            let pods: Vec<_> = self
                .survey
                .to_evict_by_the_last_call()
                .map(ToString::to_string)
                .collect();
            let reason = format!(
                "{reason}. Drain it yourself; its pods are {}",
                in_brief(&pods)
            );
            return report(Outcome::NodeMeetsStop, &reason);
        }
        let waiting = Entry::new(Outcome::Waiting, reason);
        let mut steps = vec![
            NodeStep::Preview(waiting.clone()),
            NodeStep::Report(waiting),
        ];
        let wait = NodeStep::Await(self.notice.pause(self.now));
        steps.extend((!self.notice.is_found_by_sweeps()).then_some(wait));
        steps.into()
    }

    /// For a Node whose cordon was lifted before all of its evictions were allowed.
    fn put_off(&self) -> Plan<NodeStep> {
        let state = |pod: &PodFacts| match pod.deletion {
            Deletion::NotAsked => format!("pod {pod} is not evicted yet"),
            _ => format!("pod {pod} is stopping"),
        };
        let states: Vec<_> = self.survey.leaving.iter().map(state).collect();
        let (mut summary, _) = unfinished(self.notice, self.is_late(), self.now);
        summary.reason += &in_brief(&states);
        vec![NodeStep::Report(summary)].into()
    }

    fn finished(&self) -> Plan<NodeStep> {
        let (event, staying) = (&self.notice.reason, self.survey.staying.len());
        // Each sweep looks at a drained Node again, and must not count it again.
        let is_news = self.has_evicted || !self.notice.is_found_by_sweeps();
        let reason = match self.drain {
            _ if staying > 0 => {
                format!("it has no pod to move ahead of {event}; pods that stay: {staying}")
            }
            Drain::Running if is_news => return volumes(self.notice, &[], false, self.now),
            Drain::Running => format!("it is drained, and waits for {event}"),
            _ => format!("it has no pod to move ahead of {event}"),
        };
        report(Outcome::Kept, &reason)
    }
}

#[cfg(test)]
mod tests {
    use steward_nodes::pods::Controller;

    use super::*;
    use crate::plan::pods::Destination;
    use crate::plan::testing::{pod, reboot, stop};

    /// What the last pass of a sweep reports of a Node with one pod, but for `kept`.
    fn outcomes(pod: &PodFacts, drain: Drain, notice: Notice, has_evicted: bool) -> Vec<Outcome> {
        let zonal = [("db".into(), Destination::Nowhere("zone".into()))].into();
        let now = notice.first_seen;
        let ahead = Ahead {
            notice: &notice,
            survey: &Survey::new(vec![pod.clone()], &zonal, None, &notice, now),
            drain: &drain,
            ends_sweep: true,
            has_evicted,
            now,
        };
        let outcomes = ahead
            .plan(&[])
            .steps
            .into_iter()
            .filter_map(|step| match step {
                NodeStep::Report(entry) | NodeStep::Evict { summary: entry, .. } => {
                    Some(entry.outcome)
                }
                _ => None,
            });
        outcomes.filter(|it| *it != Outcome::Kept).collect()
    }

    #[test]
    fn a_pod_that_will_meet_a_stop_needs_attention_but_a_job_gets_until_the_last_hour() {
        let of = |name, controller, notice| {
            outcomes(&pod(name, controller), Drain::Uncordoned, notice, false)
        };
        assert_eq!(
            of("bare", Controller::None, reboot(119)),
            [Outcome::PodLeft]
        );
        assert_eq!(
            of("bare", Controller::None, stop(10)),
            [Outcome::PodMeetsStop]
        );
        assert_eq!(of("job", Controller::Job, stop(59)), [Outcome::PodLeft]);
        assert_eq!(
            of("job", Controller::Job, stop(60)),
            [Outcome::PodMeetsStop]
        );
        assert_eq!(of("db", Controller::Other, stop(109)), [Outcome::PodLeft]);
    }

    #[test]
    fn a_node_over_the_cap_needs_attention_in_the_last_hour_before_a_stop() {
        let web = pod("web", Controller::ReplicaSet);
        let of = |notice| outcomes(&web, Drain::NoRoom("cap".into()), notice, false);
        assert_eq!([of(reboot(119)), of(stop(59))], [[Outcome::Waiting]; 2]);
        assert_eq!(of(stop(60)), [Outcome::NodeMeetsStop]);
    }

    #[test]
    fn a_pod_that_the_last_call_has_just_evicted_is_not_overdue_until_the_next_sweep() {
        let mut db = pod("db", Controller::Other);
        let of = |db: &_, has_evicted| outcomes(db, Drain::Running, stop(110), has_evicted);
        assert_eq!(of(&db, true), [Outcome::DrainTimedOut], "it is blocked");
        db.deletion = Deletion::Begun;
        assert_eq!(of(&db, true), [Outcome::Waiting]);
        assert_eq!(of(&db, false), [Outcome::DrainTimedOut]);
    }
}
