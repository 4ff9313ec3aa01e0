//! Reads what a drain ahead of time needs: each Node's pods, and where they could run instead.
//! Hooks and Spot warnings never come here.

use std::cell::RefCell;
use std::collections::HashMap;

use futures::future::{join_all, try_join, try_join_all};
use jiff::{SignedDuration, Timestamp};
use steward_access::Context;
use steward_access::kube::Kube;
use steward_core::{Cause, Outcome, Result};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::{Controller, PodFacts};
use steward_nodes::{snapshot, stateful_sets, webhooks};
use tokio::sync::Semaphore;

use crate::observe;
use crate::plan::destinations::{self, Dependencies, Destinations, Planner, needs_destination};
use crate::plan::{Notice, Survey, is_movable, waiting_for};

/// How long the passes of one drain reuse placement's answers.
const REUSE_FOR: SignedDuration = SignedDuration::from_mins(1);
/// A large cluster's snapshot takes most of the function's memory, so a fleet's are read in turn.
static SNAPSHOTS: Semaphore = Semaphore::const_new(1);

/// A Node that may be drained for an advisory notice.
pub struct Candidate<'a> {
    pub notice: &'a Notice,
    pub node: &'a NodeFacts,
    /// It has our cordon, or may have got it since it was read.
    pub is_cordoned: bool,
}

/// Remembers placement's answers between passes. Forgetting them only costs a snapshot.
#[derive(Default)]
pub struct Surveyor {
    answers: RefCell<HashMap<DrainId, (Timestamp, Destinations)>>,
}

/// The Node's UID, and when the message or the sweep was first seen.
type DrainId = (String, Timestamp);

/// A candidate whose answer is needed, its pods, and where to put the answer.
type Open<'a> = (
    &'a Candidate<'a>,
    &'a [PodFacts],
    &'a mut Result<Destinations>,
);

impl Candidate<'_> {
    fn id(&self) -> DrainId {
        (self.node.uid.clone(), self.notice.first_seen)
    }
}

impl Surveyor {
    /// Returns a survey of each candidate, from one snapshot at most. `due` are the names of the
    /// Nodes that no pod should be moved to.
    pub async fn survey(
        &self,
        context: &Context<'_>,
        cluster: &IndexedCluster,
        candidates: &[Candidate<'_>],
        due: &[&str],
    ) -> Vec<Result<Survey>> {
        let kube = cluster.kube();
        let pods = join_all(candidates.iter().map(|it| observe::pods(kube, it.node))).await;
        let now = context.now();
        let is_fresh = |read: Timestamp| now.duration_since(read) < REUSE_FOR;
        self.answers.borrow_mut().retain(|_, it| is_fresh(it.0));
        let mut answers: Vec<_> = candidates.iter().map(|it| Ok(self.recall(it))).collect();

        let mut open = Vec::new();
        for ((candidate, pods), answer) in candidates.iter().zip(&pods).zip(&mut answers) {
            let is_open = |pod: &PodFacts| {
                needs_destination(pod, candidate.is_cordoned, candidate.notice, now)
                    && answer.as_ref().is_ok_and(|it| !it.contains_key(&pod.uid))
            };
            if let Ok(pods) = pods
                && pods.iter().any(is_open)
            {
                open.push((candidate, &pods[..], answer));
            }
        }
        // The drains that have begun get the room first.
        open.sort_by_key(|(candidate, ..)| !candidate.is_cordoned);
        if !open.is_empty() {
            self.place(context, cluster, open, due).await;
        }

        let unscheduled = match candidates.iter().any(|it| it.is_cordoned) {
            true => observe::unscheduled_pods(kube).await,
            false => Ok(Vec::new()),
        };
        let all = candidates.iter().zip(pods).zip(answers);
        let surveys = all.map(|((candidate, pods), answer)| {
            let unscheduled = unscheduled.as_ref().map_err(Clone::clone)?;
            let (notice, now) = (candidate.notice, context.now());
            let waiting = waiting_for(candidate.node, unscheduled, notice.at);
            Ok(Survey::new(pods?, &answer?, waiting, notice, now))
        });
        surveys.collect()
    }

    fn recall(&self, candidate: &Candidate<'_>) -> Destinations {
        let answers = self.answers.borrow();
        let known = answers.get(&candidate.id());
        known.map(|(_, it)| it.clone()).unwrap_or_default()
    }

    /// Gives each of the `open` candidates its answer.
    async fn place(
        &self,
        context: &Context<'_>,
        cluster: &IndexedCluster,
        open: Vec<Open<'_>>,
        due: &[&str],
    ) {
        let read = async {
            let dependencies = dependencies(cluster.kube(), &open, context.now()).await?;
            let permit = SNAPSHOTS.acquire().await;
            let snapshot = snapshot::read(cluster.kube()).await?;
            Ok((Planner::new(snapshot, dependencies, due), permit))
        };
        let mut planner = context.deadline.for_starting().bound(read).await;
        let (report, now) = (context.report, context.now());
        for (candidate, pods, answer) in open {
            let Candidate { notice, node, .. } = *candidate;
            let subject = cluster.subject().node(&node.name);
            *answer = match &mut planner {
                Ok((it, _)) => Ok(it.destinations(&node.name, pods, notice, now)),
                Err(failure) if failure.cause == Cause::MissingRbac => {
                    report.add_failure(subject, Outcome::RightMissing, failure);
                    Ok(destinations::unread(pods))
                }
                // The last call can't wait for a retry, and most of its pods go wherever they fit.
                // Nor can a pod that a cordon keeps from its only Node.
                Err(failure) if notice.last_call_since(now).is_some() || candidate.is_cordoned => {
                    report.fail(subject, failure);
                    Ok(destinations::unread(pods))
                }
                Err(failure) => Err(failure.clone()),
            };
            if let Ok(found) = answer {
                let mut answers = self.answers.borrow_mut();
                answers.insert(candidate.id(), (now, found.clone()));
            }
        }
    }
}

async fn dependencies(kube: &Kube, open: &[Open<'_>], now: Timestamp) -> Result<Dependencies> {
    let movable = open.iter().flat_map(|(candidate, pods, _)| {
        pods.iter()
            .filter(move |pod| is_movable(pod, candidate.notice, now))
    });
    let reads = movable.filter_map(|pod| {
        let Controller::StatefulSet(set) = &pod.controller else {
            return None;
        };
        Some(async move {
            Ok((
                pod.uid.clone(),
                stateful_sets::siblings(kube, pod, set).await?,
            ))
        })
    });
    let (webhooks, siblings) = try_join(webhooks::for_new_pods(kube), try_join_all(reads)).await?;
    Ok(Dependencies {
        webhooks,
        siblings: siblings.into_iter().collect(),
    })
}
