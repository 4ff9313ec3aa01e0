//! The way of a notice through one pass: its hook's heartbeat, the drain of its Node, and then its
//! hook's completion or its message's next delivery.
//!
//! The heartbeat comes first if the hook is ours whichever cluster it belongs to. Where one that
//! may own it is a dry run, or has other hooks, it waits until the clusters have been asked.

use std::collections::HashSet;

use futures::future::{join, join_all};
use serde_json::{Map, Value};
use steward_access::lambda::Reply;
use steward_access::{Context, requeue};
use steward_core::config::Settings;
use steward_core::report::Subject;
use steward_core::{Outcome, Requeue, Result};
use steward_nodes::cluster::{ClusterCache, IndexedCluster};
use steward_nodes::delivery::Delivery;
use steward_nodes::message::Message;
use steward_nodes::node::NodeFacts;
use steward_nodes::owners::PossibleOwners;
use steward_nodes::route::{ClusterReply, RouteResult, Routed, result_of, route};

use crate::execute::{NoticeExecutor, execute};
use crate::hooks::Hooks;
use crate::observe;
use crate::plan::{self, Signal, Terms, notice::GO_ON};
use crate::reconcile::{Target, reconcile};
use crate::survey::Surveyor;

pub async fn handle(
    context: &Context<'_>,
    clusters: &ClusterCache,
    hooks: &Hooks,
    surveyor: &Surveyor,
    payload: Map<String, Value>,
) -> Result<Reply> {
    let (delivery, messages) = Delivery::read(context, payload, |event| {
        let possible = PossibleOwners::of(context, event).settings(context);
        plan::terms(event, &possible).is_some()
    })?;
    let results = requeue::repeat(
        messages,
        delivery.patience(),
        context.deadline,
        async |messages| {
            // Only later passes need the time-outs, so this one doesn't wait for them to begin.
            let pass = reconcile_messages(context, clusters, hooks, surveyor, messages);
            join(pass, hooks.learn_timeouts(context, messages)).await.0
        },
    )
    .await;
    delivery.reply(context, results).await
}

/// Returns each message's fate.
async fn reconcile_messages(
    context: &Context<'_>,
    clusters: &ClusterCache,
    hooks: &Hooks,
    surveyor: &Surveyor,
    messages: &[Message],
) -> Vec<Result<Requeue>> {
    let mut pass = Pass {
        context,
        hooks,
        surveyor,
        opened: HashSet::new(),
    };
    let openings = join_all(messages.iter().map(|it| pass.open_if_surely_ours(it))).await;
    let mut standing = Vec::new();
    for (message, opening) in messages.iter().zip(&openings) {
        if !matches!(opening, Opening::Ended(_)) {
            standing.push(message.clone());
        }
        if matches!(opening, Opening::GoesOn) {
            pass.opened.insert(message.position);
        }
    }

    let fates = route(
        context,
        clusters,
        &standing,
        async |cluster, messages| observe::nodes(cluster, messages, context.now()).await,
        async |cluster, messages, found| pass.in_cluster(cluster, messages, found).await,
    )
    .await;
    let ends = standing.iter().zip(fates);
    let ends = ends.map(async |(message, fate)| (message.position, pass.end(message, fate).await));
    let ends = join_all(ends).await;
    let fate = |(message, opening)| match opening {
        Opening::Ended(fate) => Some(fate),
        Opening::GoesOn | Opening::Deferred => result_of(message, &ends),
    };
    messages.iter().zip(openings).filter_map(fate).collect()
}

/// How the start of a pass has gone for one message.
enum Opening {
    GoesOn,
    /// It waits until more is known of its cluster.
    Deferred,
    Ended(Result<Requeue>),
}

struct Pass<'a> {
    context: &'a Context<'a>,
    hooks: &'a Hooks,
    surveyor: &'a Surveyor,
    /// The positions of the messages that were opened before any cluster was asked.
    opened: HashSet<usize>,
}

/// A message, on the terms of the clusters that may own it.
struct Case<'a> {
    executor: NoticeExecutor<'a>,
    terms: Terms,
    is_open: bool,
}

impl Pass<'_> {
    /// `None`, and reported, if none of the `possible` settings takes such a message.
    fn case<'a>(
        &'a self,
        message: &'a Message,
        subject: Subject,
        possible: &[Settings],
    ) -> Option<Case<'a>> {
        let Self { context, hooks, .. } = *self;
        let Some(terms) = plan::terms(&message.event, possible) else {
            let reason = "by its cluster's `drain` settings, this notice is not for this function";
            context.report.add(subject, Outcome::NotOurs, reason);
            return None;
        };
        Some(Case {
            executor: NoticeExecutor {
                context,
                hooks,
                message,
                subject,
                dry_run: context.dry_run.in_cluster(terms.is_dry),
            },
            terms,
            is_open: self.opened.contains(&message.position),
        })
    }

    async fn open_if_surely_ours(&self, message: &Message) -> Opening {
        let possible = PossibleOwners::of(self.context, &message.event).settings(self.context);
        match self.case(message, message.subject(), &possible) {
            None => Opening::Ended(Ok(Requeue::Done)),
            Some(case) if !case.terms.is_surely_ours => Opening::Deferred,
            Some(case) => case.open().await.map_or(Opening::GoesOn, Opening::Ended),
        }
    }

    /// A hook is completed as soon as its own cluster is done, whatever the others take.
    async fn in_cluster(
        &self,
        cluster: &IndexedCluster,
        messages: &[&Message],
        mut found: Vec<(&Message, NodeFacts)>,
    ) -> ClusterReply {
        let (mut reconciled, mut cases) = (Vec::new(), Vec::new());
        for message in messages {
            if found.iter().any(|(it, _)| it.position == message.position) {
                let subject = cluster.subject().instance(&message.event.instance);
                match self.case(message, subject, std::slice::from_ref(&cluster.settings)) {
                    Some(case) => cases.push(case),
                    None => reconciled.push((message.position, Ok(Requeue::Done))),
                }
            }
        }
        let open = async |case: &Case<'_>| Some((case.position(), case.open().await?));
        reconciled.extend(join_all(cases.iter().map(open)).await.into_iter().flatten());

        found.retain(|(message, _)| result_of(message, &reconciled).is_none());
        let drains = self.drain(cluster, found).await;
        let close = async |case: &Case<'_>| {
            let drain = result_of(case.executor.message, &drains)?;
            Some((case.position(), case.close(Routed::Reconciled(drain)).await))
        };
        reconciled.extend(
            join_all(cases.iter().map(close))
                .await
                .into_iter()
                .flatten(),
        );
        ClusterReply {
            reconciled,
            failure: None,
        }
    }

    /// Returns each Node's result, with its message's position.
    async fn drain(
        &self,
        cluster: &IndexedCluster,
        mut found: Vec<(&Message, NodeFacts)>,
    ) -> Vec<(usize, Result<Requeue>)> {
        let now = self.context.now();
        found.sort_by_key(|(message, _)| message.event.time);
        let target = |(message, node): (&Message, _)| {
            let signal = Signal::of_message(message, &cluster.settings.drain);
            let mut target = Target::new(signal, message.event.instance.clone(), node);
            target.is_unproven = plan::notice::is_unproven(message, self.hooks.facts(message), now);
            (message.position, target)
        };
        // A machine that is certain to go must not wait for a snapshot of the cluster.
        let is_advisory =
            |(_, it): &(_, Target)| it.signal.notice().is_some_and(|it| it.advisory.is_some());
        let (advisory, certain): (Vec<_>, _) = found.into_iter().map(target).partition(is_advisory);
        let mut results = Vec::new();
        for group in [certain, advisory].into_iter().filter(|it| !it.is_empty()) {
            let (positions, mut targets): (Vec<_>, Vec<_>) = group.into_iter().unzip();
            let each = reconcile(self.context, cluster, self.surveyor, &mut targets).await;
            results.extend(positions.into_iter().zip(each));
        }
        results
    }

    async fn end(
        &self,
        message: &Message,
        RouteResult {
            routed, unasked, ..
        }: RouteResult,
    ) -> Result<Requeue> {
        if let Routed::Reconciled(fate) = routed {
            // Its own cluster has closed it already.
            return fate;
        }
        let owners = PossibleOwners::among(self.context, &message.event, &unasked);
        let subject = owners.subject(self.context, message);
        let Some(case) = self.case(message, subject, &owners.settings(self.context)) else {
            return Ok(Requeue::Done);
        };
        match case.open().await {
            Some(fate) => fate,
            None => case.close(routed).await,
        }
    }
}

impl Case<'_> {
    fn position(&self) -> usize {
        self.executor.message.position
    }

    /// Sends the heartbeat, if one is due. Returns the message's fate if the pass ends here.
    async fn open(&self) -> Option<Result<Requeue>> {
        if self.is_open {
            return None;
        }
        let NoticeExecutor {
            context,
            hooks,
            message,
            ..
        } = self.executor;
        let plan = plan::notice::opening(message, hooks.facts(message), context.now());
        match execute(&self.executor, plan).await {
            Ok(GO_ON) => None,
            Ok(requeue) => Some(Ok(requeue)),
            Err(failure) => Some(self.close(Routed::Reconciled(Err(failure))).await),
        }
    }

    async fn close(&self, drain: Routed) -> Result<Requeue> {
        let NoticeExecutor {
            context,
            hooks,
            message,
            ..
        } = self.executor;
        // An instance that surely has no Node has nothing to drain, in a dry run or out of one.
        let may_be_anothers =
            !(self.terms.is_surely_ours || self.terms.is_dry || drain == Routed::Unowned);
        let (facts, settings) = (hooks.facts(message), &self.terms.drain);
        let mut plan = plan::notice::closing(message, facts, drain, settings, context.now())?;
        if may_be_anothers {
            plan = plan::notice::leaving_the_hook(plan);
        }
        execute(&self.executor, plan).await
    }
}
