//! Reads what an advisory drain needs: each Node's pods, and where they could run instead. Hooks and
//! Spot warnings don't use it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use futures::TryFutureExt;
use futures::future::{join_all, try_join, try_join_all};
use jiff::{SignedDuration, Timestamp};
use steward_access::Context;
use steward_access::kube::Kube;
use steward_access::shared_read::SharedRead;
use steward_core::{Cause, Outcome, Result};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::pods::{Controller, PodFacts};
use steward_nodes::{snapshot, stateful_sets, webhooks};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::observe;
use crate::plan::fit::{self, Dependencies, Fits, Planner};
use crate::plan::{Facts, Notice, Survey, counts_against_cap, is_movable, waiting_for};

/// How long the deliveries of one message reuse placement's answers.
const REUSE_FOR: SignedDuration = SignedDuration::from_mins(1);
/// A large cluster's snapshot takes most of the function's memory, so only one is held at a time.
static SNAPSHOTS: Semaphore = Semaphore::const_new(1);

/// Placement's answers and their time, by the Node's UID and when its notice was first seen. Losing
/// them only costs a snapshot.
pub type FitCache = RefCell<HashMap<(String, Timestamp), (Timestamp, Fits)>>;

pub struct Surveyor<'a> {
    context: &'a Context<'a>,
    cluster: &'a IndexedCluster,
    cache: &'a FitCache,
    /// The names of the Nodes that no pod should be moved to.
    due: Vec<String>,
    unscheduled: SharedRead<Result<Rc<[PodFacts]>>>,
}

/// A Node that may be drained for an advisory notice.
struct Candidate<'a> {
    facts: &'a mut Facts,
    notice: Notice,
    is_cordoned: bool,
    pods: Vec<PodFacts>,
}

impl<'a> Surveyor<'a> {
    pub fn new(
        context: &'a Context<'a>,
        cluster: &'a IndexedCluster,
        cache: &'a FitCache,
        batch: &[Facts],
    ) -> Self {
        let due = batch.iter().filter(|it| it.signal.notice().is_some());
        let is_fresh = |read: Timestamp| context.now().duration_since(read) < REUSE_FOR;
        cache.borrow_mut().retain(|_, (read, _)| is_fresh(*read));
        Self {
            context,
            cluster,
            cache,
            due: due.map(|it| it.node.name.clone()).collect(),
            unscheduled: SharedRead::default(),
        }
    }

    /// Gives each candidate among these Nodes its survey or its failure, from one snapshot at most.
    /// A list of unscheduled pods is reused if it began at `since` or later.
    pub async fn survey(&self, all: &mut [Facts], since: Instant) {
        let candidates = join_all(all.iter_mut().map(|facts| self.candidate(facts))).await;
        let mut candidates: Vec<_> = candidates.into_iter().flatten().collect();
        // The drains that have begun get the free capacity first.
        candidates.sort_by_key(|it| !it.is_cordoned);
        let now = self.context.now();
        let lacks_answer = |it: &&mut Candidate<'_>| {
            let is_new = |pod: &&PodFacts| !it.facts.fits.contains_key(&pod.uid);
            let needs_fit = |pod| fit::needs_fit(pod, it.is_cordoned, &it.notice, now);
            it.pods.iter().filter(is_new).any(needs_fit)
        };
        let unanswered: Vec<_> = candidates.iter_mut().filter(lacks_answer).collect();
        if !unanswered.is_empty() {
            Box::pin(self.place(unanswered)).await;
        }

        candidates.retain(|it| it.facts.failure.is_none());
        for it in candidates {
            let list = async { Ok(observe::unscheduled_pods(self.cluster.kube()).await?.into()) };
            let unscheduled = match it.is_cordoned {
                true => self.unscheduled.get(since, list).await,
                false => Ok(Rc::default()),
            };
            let survey = unscheduled.map(|unscheduled| {
                let waiting = waiting_for(&it.facts.node, &unscheduled, it.notice.at);
                let now = self.context.now();
                Survey::new(it.pods, &it.facts.fits, waiting, &it.notice, now)
            });
            it.facts.survey = it.facts.unless_failed(survey);
        }
    }

    async fn candidate<'f>(&self, facts: &'f mut Facts) -> Option<Candidate<'f>> {
        facts.survey = None;
        let notice = facts.advisory(&self.cluster.settings.drain, self.context.now())?;
        let (key, notice) = ((facts.node.uid.clone(), notice.first_seen), notice.clone());
        if let Some((_, fits)) = self.cache.borrow().get(&key) {
            facts.fits.extend(fits.clone());
        }
        let pods = observe::pods(self.cluster.kube(), &facts.node).await;
        Some(Candidate {
            notice,
            is_cordoned: counts_against_cap(&facts.node),
            pods: facts.unless_failed(pods)?,
            facts,
        })
    }

    async fn place(&self, candidates: Vec<&mut Candidate<'_>>) {
        let (context, kube) = (self.context, self.cluster.kube());
        let read = async {
            let dependencies = dependencies(kube, &candidates, context.now()).await?;
            let permit = SNAPSHOTS.acquire().await;
            let snapshot = snapshot::read(kube).await?;
            Ok((Planner::new(snapshot, dependencies, &self.due), permit))
        };
        let mut planner = context.deadline.for_starting().bound(read).await;
        let (report, now) = (context.report, context.now());
        for it in candidates {
            let subject = self.cluster.subject().node(&it.facts.node.name);
            let mut fits = match &mut planner {
                Ok((planner, _)) => planner.fits(&it.facts.node.name, &it.pods, &it.notice, now),
                Err(failure) if failure.cause == Cause::MissingRbac => {
                    report.add_failure(subject, Outcome::RightMissing, failure);
                    fit::unread(&it.pods)
                }
                // The final minutes can't wait for a retry, and most pods then go wherever they fit.
                // Nor can a pod that a cordon keeps from its only Node.
                Err(failure) if it.notice.final_minutes_since(now).is_some() || it.is_cordoned => {
                    report.fail(subject, failure);
                    fit::unread(&it.pods)
                }
                Err(failure) => {
                    it.facts.failure = Some(failure.clone());
                    continue;
                }
            };
            // Earlier answers stand, since they took the other Nodes' moves into account.
            fits.extend(it.facts.fits.drain());
            it.facts.fits = fits.clone();
            let key = (it.facts.node.uid.clone(), it.notice.first_seen);
            let mut cache = self.cache.borrow_mut();
            cache.entry(key).or_insert((now, Fits::new())).1 = fits;
        }
    }
}

async fn dependencies(
    kube: &Kube,
    candidates: &[&mut Candidate<'_>],
    now: Timestamp,
) -> Result<Dependencies> {
    let mut reads = Vec::new();
    for Candidate { notice, pods, .. } in candidates {
        for pod in pods.iter().filter(|pod| is_movable(pod, notice, now)) {
            if let Controller::StatefulSet(set) = &pod.controller {
                let siblings = stateful_sets::siblings(kube, pod, set);
                reads.push(siblings.map_ok(|siblings| (pod.uid.clone(), siblings)));
            }
        }
    }
    let (webhooks, siblings) = try_join(webhooks::for_new_pods(kube), try_join_all(reads)).await?;
    Ok(Dependencies {
        webhooks,
        siblings: siblings.into_iter().collect(),
    })
}
