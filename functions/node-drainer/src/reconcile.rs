//! One pass over some of a cluster's Nodes: cordon them all, and only then evict.

use std::time::Duration;

use futures::future::join_all;
use steward_access::deadline::Deadline;
use steward_access::{Context, requeue};
use steward_core::instance::InstanceId;
use steward_core::{Cause, Failure, Outcome, Requeue, Result};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::ec2;
use steward_nodes::node::NodeFacts;

use crate::execute::{NodeExecutor, execute};
use crate::facts::{Headcount, holds_a_place};
use crate::observe;
use crate::plan::{self, Ahead, Drain, NodeStep, Notice, Plan, Signal, Situation, Survey};
use crate::survey::{Candidate, Surveyor};

/// Keeps a pass short, so that other batches get their cordons and hooks their heartbeats.
const EVICT_FOR: Duration = Duration::from_secs(8);
/// A Node's status changes often, and each change fails a conditional write. This allows two more.
const CORDON_PATIENCE: Duration = Duration::from_millis(50);

/// A signal, and one Node of its instance.
pub struct Target {
    pub signal: Signal,
    pub instance: InstanceId,
    pub node: NodeFacts,
    /// Nothing recent shows that its hook is waiting.
    pub is_unproven: bool,
    /// A write may have been made since the Node was read.
    is_stale: bool,
    /// An earlier pass of this sweep had pods to evict.
    has_evicted: bool,
    /// No further pass follows in this sweep.
    ends_sweep: bool,
    /// What lifts the standby cordon that this sweep has given it.
    after_the_sweep: Option<Signal>,
}

impl Target {
    pub fn new(signal: Signal, instance: InstanceId, node: NodeFacts) -> Self {
        Self {
            signal,
            instance,
            node,
            is_unproven: false,
            is_stale: false,
            has_evicted: false,
            ends_sweep: false,
            after_the_sweep: None,
        }
    }

    /// The target for a sweep's last pass, if it is on standby or its drain has not finished.
    pub fn for_last_pass((mut target, result): (Self, Result<Requeue>)) -> Option<Self> {
        let is_unfinished = target.is_stale && result != Ok(Requeue::Done);
        target.ends_sweep = true;
        match target.after_the_sweep.take() {
            Some(signal) => Some(Self { signal, ..target }),
            None => is_unfinished.then_some(target),
        }
    }
}

/// A target, on its way through a pass.
struct Progress<'a> {
    position: usize,
    target: &'a mut Target,
    /// Its pods, if its notice is advisory.
    survey: Option<Result<Survey>>,
    /// What the cap says, if it has been asked.
    room: Option<Result<(), String>>,
    /// What the first stage has found of its drain.
    drain: Option<Drain>,
}

struct Pass<'a> {
    context: &'a Context<'a>,
    cluster: &'a IndexedCluster,
    instances: ec2::Described,
    /// No eviction starts after this.
    last_eviction: Deadline,
    /// A sweep moves pods in this pass.
    moves_pods: bool,
}

/// Returns when to come back to each target, in their order, which is also their order for the cap.
/// A failure has been reported.
pub async fn reconcile(
    context: &Context<'_>,
    cluster: &IndexedCluster,
    surveyor: &Surveyor,
    targets: &mut [Target],
) -> Vec<Result<Requeue>> {
    let wanted = targets
        .iter()
        .map(|target| (target.instance.clone(), target.node.zone.clone()));
    let instances = steward_nodes::instances::describe(&cluster.ec2, &wanted.collect()).await;
    let mut pass = Pass {
        context,
        cluster,
        instances,
        last_eviction: context.deadline,
        moves_pods: false,
    };

    let begin = |(position, target)| Progress {
        position,
        target,
        survey: None,
        room: None,
        drain: None,
    };
    let mut all: Vec<_> = targets.iter_mut().enumerate().map(begin).collect();
    pass.survey(surveyor, &mut all).await;
    pass.ask_the_cap(&mut all).await;
    let moves_pods = |it: Situation<'_>| it.moves_pods(context.now());
    pass.moves_pods = all
        .iter()
        .any(|it| pass.situation(it).is_ok_and(moves_pods));
    let mut marked = requeue::repeat(all, CORDON_PATIENCE, context.deadline, async |all| {
        let results = join_all(all.iter_mut().map(|progress| pass.mark(progress))).await;
        results.into_iter().map(Requeue::unless_outdated).collect()
    })
    .await;
    marked.sort_by_key(|(progress, _)| progress.position);
    pass.ask_the_cap_again(&mut marked).await;
    let all_cordoned = marked
        .iter()
        .all(|(_, result)| *result == Ok(Requeue::Done));

    pass.last_eviction = context.deadline.for_starting().capped(EVICT_FOR);
    let drains = marked.into_iter().map(async |(mut progress, marked)| {
        let result = match marked {
            Ok(Requeue::Done) => {
                Requeue::unless_outdated(pass.drain(&mut progress, all_cordoned).await)
            }
            Ok(Requeue::After(_)) => Err(Failure::new(Cause::Conflict, "the Node keeps changing")),
            Err(failure) => Err(failure),
        };
        if let Err(failure) = &result {
            let Target { node, instance, .. } = &*progress.target;
            context.report.fail(
                cluster.subject().node(&node.name).instance(instance),
                failure,
            );
        }
        result
    });
    join_all(drains).await
}

impl Pass<'_> {
    fn situation<'a>(&self, progress: &'a Progress<'_>) -> Result<Situation<'a>> {
        let Target {
            signal,
            instance,
            node,
            is_unproven,
            ends_sweep,
            ..
        } = &*progress.target;
        let survey = progress.survey.as_ref().map(Result::as_ref).transpose();
        Ok(Situation {
            signal,
            node,
            instance: self.instances[instance].clone()?,
            is_unproven: *is_unproven,
            ends_sweep: *ends_sweep,
            survey: survey.map_err(Clone::clone)?,
            room: progress.room.clone(),
            others_move: self.moves_pods && !ends_sweep,
        })
    }

    async fn survey(&self, surveyor: &Surveyor, all: &mut [Progress<'_>]) {
        let (settings, now) = (&self.cluster.settings.drain, self.context.now());
        let (mut due, mut positions, mut candidates) = (Vec::new(), Vec::new(), Vec::new());
        for progress in &*all {
            let Target { signal, node, .. } = &*progress.target;
            due.extend(signal.notice().map(|_| node.name.as_str()));
            let situation = self.situation(progress).ok();
            if let Some(notice) = situation.and_then(|it| it.advisory(settings, now)) {
                positions.push(progress.position);
                candidates.push(Candidate {
                    notice,
                    node,
                    is_cordoned: progress.target.is_stale || holds_a_place(node),
                });
            }
        }
        let surveys = surveyor.survey(self.context, self.cluster, &candidates, &due);
        for (position, survey) in positions.into_iter().zip(surveys.await) {
            all[position].survey = Some(survey);
        }
    }

    /// Counting takes a list of every Node, so it is done only for a drain that is to begin.
    async fn ask_the_cap(&self, all: &mut [Progress<'_>]) {
        let needs_room = |progress: &&mut Progress<'_>| {
            !progress.target.is_stale
                && self
                    .situation(progress)
                    .is_ok_and(|it| it.needs_room(self.context.now()))
        };
        let mut newcomers: Vec<_> = all.iter_mut().filter(needs_room).collect();
        if newcomers.is_empty() {
            return;
        }
        // Those that only ask ahead of their last call get what is left.
        newcomers.sort_by_key(|it| !matches!(&it.survey, Some(Ok(it)) if it.has_pods_to_evict()));
        let mut count = self.headcount().await;
        for progress in newcomers {
            let count = count.as_mut().map_err(|why| why.clone());
            progress.room = Some(count.and_then(plan::admit));
        }
    }

    /// Two processes can both see the last place free. Each counts again after its write, so at
    /// least one of them sees both, and backs off.
    async fn ask_the_cap_again(&self, marked: &mut [(Progress<'_>, Result<Requeue>)]) {
        let is_admitted = |(progress, _): &&mut (Progress<'_>, _)| {
            progress.room == Some(Ok(())) && progress.drain == Some(Drain::Running)
        };
        let admitted: Vec<_> = marked.iter_mut().filter(is_admitted).collect();
        if admitted.is_empty() {
            return;
        }
        let count = self.headcount().await;
        for (progress, result) in admitted {
            let count = count.as_ref().map_err(Clone::clone);
            let Err(why) = count.and_then(plan::within_cap) else {
                continue;
            };
            progress.drain = Some(Drain::NoRoom(why.clone()));
            *result = match observe::node_again(self.cluster.kube(), &progress.target.node).await {
                Ok(Some(node)) => {
                    self.execute(progress.target, plan::back_off(&node, &why))
                        .await
                }
                Ok(None) => Ok(Requeue::Done),
                Err(failure) => Err(failure),
            };
        }
    }

    async fn headcount(&self) -> Result<Headcount, String> {
        let count = observe::headcount(self.cluster).await;
        count.map_err(|failure| format!("the Nodes could not be counted: {failure}"))
    }

    async fn mark(&self, progress: &mut Progress<'_>) -> Result<Requeue> {
        // A target that could not be surveyed has failed before any write.
        self.situation(progress)?;
        let target = &mut *progress.target;
        if std::mem::replace(&mut target.is_stale, true) {
            let Some(node) = observe::node_again(self.cluster.kube(), &target.node).await? else {
                progress.drain = None;
                let subject = self
                    .cluster
                    .subject()
                    .node(&target.node.name)
                    .instance(&target.instance);
                self.context
                    .report
                    .add(subject, Outcome::Gone, "the Node has been deleted");
                return Ok(Requeue::Done);
            };
            target.node = node;
        }
        let (settings, now) = (&self.cluster.settings.drain, self.context.now());
        let (plan, drain) = plan::node(&self.situation(progress)?, settings, now);
        progress.drain = drain;
        progress.target.after_the_sweep = plan::after_the_sweep(&plan);
        self.execute(progress.target, plan).await
    }

    async fn drain(&self, progress: &mut Progress<'_>, all_cordoned: bool) -> Result<Requeue> {
        let (target, now) = (&mut *progress.target, self.context.now());
        let (Some(drain), Some(notice)) = (&progress.drain, target.signal.notice()) else {
            return Ok(Requeue::Done);
        };
        if let Some(plan) = plan::hold_back(notice, drain, all_cordoned || target.ends_sweep, now) {
            return self.execute(target, plan).await;
        }
        let plan = match (&progress.survey, drain) {
            (Some(Ok(survey)), Drain::Running | Drain::NoRoom(_) | Drain::Uncordoned) => {
                let ahead = Ahead {
                    notice,
                    survey,
                    drain,
                    ends_sweep: target.ends_sweep,
                    has_evicted: target.has_evicted,
                    now,
                };
                target.has_evicted |= survey.has_pods_to_evict();
                self.plan_ahead(&ahead, &target.node).await?
            }
            // The Node has changed since the others were surveyed.
            (_, Drain::NoRoom(_)) => return Ok(Requeue::AT_ONCE),
            _ => self.plan_all_pods(notice, drain, &target.node).await?,
        };
        self.execute(target, plan).await
    }

    async fn plan_ahead(&self, ahead: &Ahead<'_>, node: &NodeFacts) -> Result<Plan<NodeStep>> {
        if !ahead.awaits_volumes() {
            return Ok(ahead.plan(&[]));
        }
        let remaining = ahead.survey.remaining();
        let attached = observe::volumes_to_detach(self.cluster, node, &remaining, ahead.now);
        Ok(ahead.plan(&attached.await?))
    }

    async fn plan_all_pods(
        &self,
        notice: &Notice,
        drain: &Drain,
        node: &NodeFacts,
    ) -> Result<Plan<NodeStep>> {
        let now = self.context.now();
        let pods = observe::pods(self.cluster.kube(), node).await?;
        let (leaving, staying): (Vec<_>, Vec<_>) = pods
            .into_iter()
            .partition(|pod| plan::must_go(pod, notice.at));
        let is_overdue = notice.has_run_out(now);
        Ok(match drain {
            Drain::Overtaken(reason) => plan::overtaken(reason, &leaving),
            Drain::Running if !leaving.is_empty() => {
                plan::evictions(notice, leaving, is_overdue, now)
            }
            Drain::Running => {
                let volumes = observe::volumes_to_detach(self.cluster, node, &staying, now).await?;
                plan::volumes(notice, &volumes, is_overdue, now)
            }
            _ => plan::unproven(notice, &leaving, now),
        })
    }

    async fn execute(&self, target: &Target, plan: Plan<NodeStep>) -> Result<Requeue> {
        let Self {
            context,
            cluster,
            last_eviction,
            ..
        } = *self;
        let executor = NodeExecutor::new(
            context,
            cluster,
            &target.node,
            &target.instance,
            last_eviction,
        );
        execute(&executor, plan).await
    }
}
