//! Takes one cluster's targets through observe, plan and execute.
//!
//! A round has three stages: the Node's marks, its pods in two waves, and its deletion. Every
//! target is marked before any pod goes, and has its first wave before any has its second. A target
//! that must wait, as for a volume, says for how long, and gets another round.
//!
//! One whose pods are slow to delete steps aside, and the others go on without it.

use std::time::Duration;

use futures::future::{join, join_all};
use steward_access::{Context, requeue, turn};
use steward_core::{Failure, Requeue, Result};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::pods::PodFacts;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::allowance::Allowance;
use crate::execute::{Executor, Shared};
use crate::facts::{Facts, Sighting, Target, Visibility};
use crate::instances::Instances;
use crate::observe::AddressSearch;
use crate::pacing::{Barrier, WIDTH, side_by_side};
use crate::plan::{self, Clearance, Outlook, Plan, Waves};
use crate::{observe, stages};

/// Targets that are read before any of them is marked. It keeps a write close to its read.
const CHUNK: usize = 100;

/// How long a sweep waits for volumes. What takes longer is finished by the next.
const SWEEP_PATIENCE: Duration = Duration::from_secs(20);

/// Why targets are being reconciled.
pub enum Occasion<'a> {
    Events {
        /// The queue seems to have a backlog.
        is_busy: bool,
    },
    Sweep(Sweep<'a>),
}

/// What only a sweep has.
pub struct Sweep<'a> {
    pub visibility: Visibility,
    /// What is left of `nodes.maxUnknownDeletions`.
    pub deletions: Allowance<'a>,
    /// For the stages after the first, among the targets of all its clusters.
    pub turns: &'a Semaphore,
    /// Whether a failure is one that the sweep will try again, and so is not to be reported yet.
    pub will_retry: &'a dyn Fn(&Failure) -> bool,
}

pub struct Reconciler<'a> {
    shared: Shared<'a>,
    occasion: Occasion<'a>,
    /// For the stages after the first.
    turns: Semaphore,
}

/// How a target's round has ended.
struct End {
    result: Result<Requeue>,
    has_deleted_node: bool,
}

/// One target, on its way through a round.
struct Round<'a> {
    executor: Executor<'a>,
    began: Instant,
    /// Set if its machine is off, and its pods may go.
    clearance: Option<Clearance>,
    /// As the second stage listed them.
    pods: Vec<PodFacts>,
    /// What is left of the second stage's plan.
    waves: Waves,
    /// A failure ends its round.
    result: Result<Requeue>,
}

impl<'a> Reconciler<'a> {
    pub fn new(
        context: &'a Context<'a>,
        cluster: &'a IndexedCluster,
        instances: &'a Instances,
        occasion: Occasion<'a>,
    ) -> Self {
        Self {
            shared: Shared::new(context, cluster, instances),
            occasion,
            turns: Semaphore::new(WIDTH),
        }
    }

    /// Returns when to come back to each target. A failure has been reported, unless a
    /// sweep [will try again](Sweep::will_retry).
    pub async fn reconcile(&self, targets: Vec<Target>) -> Vec<(Target, Result<Requeue>)> {
        self.repeat(targets, Vec::new()).await
    }

    /// The same for targets that have just been read.
    pub async fn reconcile_sighted(
        &self,
        sighted: Vec<(Target, Sighting)>,
    ) -> Vec<(Target, Result<Requeue>)> {
        let (targets, sightings) = sighted.into_iter().unzip();
        self.repeat(targets, sightings).await
    }

    async fn repeat(
        &self,
        targets: Vec<Target>,
        mut sightings: Vec<Sighting>,
    ) -> Vec<(Target, Result<Requeue>)> {
        let deadline = self.shared.context.deadline;
        let patience = match self.occasion {
            Occasion::Events { is_busy } => plan::message::patience(is_busy),
            Occasion::Sweep(_) => SWEEP_PATIENCE,
        };
        requeue::repeat(targets, patience, deadline, async |targets| {
            let ends = self.round(targets, std::mem::take(&mut sightings)).await;
            let note = |(target, end): (&mut Target, End)| {
                target.was_removed |= end.has_deleted_node;
                end.result
            };
            targets.iter_mut().zip(ends).map(note).collect()
        })
        .await
    }

    /// `sightings` are those of the first targets, if they need not be read.
    async fn round(&self, targets: &[Target], sightings: Vec<Sighting>) -> Vec<End> {
        let mut sightings = sightings.into_iter();
        let (mut rounds, began) = (Vec::new(), Instant::now());
        for targets in targets.chunks(CHUNK) {
            let facts = self.observe(targets, &mut sightings, began).await;
            let marked = targets
                .iter()
                .zip(facts)
                .map(async |(target, facts)| Ok(self.mark(target, facts?, began).await));
            rounds.extend(side_by_side::<Result<Round<'_>>>(marked).await);
        }

        let (first_waves, ends) = (Barrier::default(), Barrier::default());
        let mut finishing = Vec::new();
        for (target, mut round) in targets.iter().zip(rounds) {
            let (in_first_wave, in_round) = (first_waves.enter(), ends.enter());
            let (first_waves, ends) = (&first_waves, &ends);
            finishing.push(async move {
                if let Ok(round) = &mut round {
                    self.later_stages(round, in_first_wave, first_waves).await;
                } else {
                    drop(in_first_wave);
                }
                drop(in_round);
                self.go_on_alone(target, self.conclude(target, round), ends)
                    .await
            });
        }
        join_all(finishing).await
    }

    /// The stages are boxed, so that a target that waits for its turn takes little memory.
    async fn later_stages(
        &self,
        round: &mut Round<'_>,
        in_first_wave: impl Sized,
        first_waves: &Barrier,
    ) {
        let held_up = round.executor.held_up.clone();
        let turn = (self.turn().await, in_first_wave);
        turn::hold(turn, held_up.wait(), Box::pin(self.first_wave(round))).await;
        first_waves.passed().await;

        let turn = self.turn().await;
        let the_rest = Box::pin(async {
            round.second_wave().await;
            self.remove(round).await;
            round.executor.finish().await;
        });
        turn::hold(turn, held_up.wait(), the_rest).await;
    }

    async fn turn(&self) -> impl Sized {
        let in_cluster = self.turns.acquire().await;
        match &self.occasion {
            Occasion::Sweep(sweep) => (in_cluster, Some(sweep.turns.acquire().await)),
            Occasion::Events { .. } => (in_cluster, None),
        }
    }

    /// The next round begins when this one `ends` for all. While a straggler puts that off, a
    /// target that is due has rounds of its own.
    async fn go_on_alone(&self, target: &Target, mut end: End, ends: &Barrier) -> End {
        while let Ok(Requeue::After(delay)) = end.result {
            let is_due = async {
                self.shared.straggler.wait().await;
                sleep(delay.max(turn::SLOW_AFTER)).await;
            };
            tokio::select! {
                biased;
                () = ends.passed() => break,
                () = is_due => {}
            }
            let alone = [Target {
                was_removed: target.was_removed || end.has_deleted_node,
                ..target.clone()
            }];
            let next = Box::pin(self.round(&alone, Vec::new())).await.remove(0);
            end.result = next.result;
            end.has_deleted_node |= next.has_deleted_node;
        }
        end
    }

    fn conclude(&self, target: &Target, round: Result<Round<'_>>) -> End {
        let has_deleted_node = round
            .as_ref()
            .is_ok_and(|round| round.executor.has_deleted_node());
        let result = Requeue::unless_outdated(round.and_then(|round| round.result));
        if let Err(failure) = &result
            && !matches!(&self.occasion, Occasion::Sweep(sweep) if (sweep.will_retry)(failure))
        {
            let subject = self.shared.cluster.subject().node(&target.node);
            let report = self.shared.context.report;
            report.fail(subject.instance(&target.instance), failure);
        }
        End {
            result,
            has_deleted_node,
        }
    }

    /// Reads every Node first, and then asks EC2 about them all in one call, and about their namesakes
    /// in another beside it.
    async fn observe(
        &self,
        targets: &[Target],
        sightings: &mut impl Iterator<Item = Sighting>,
        round_began: Instant,
    ) -> Vec<Result<Facts>> {
        let Shared {
            context,
            cluster,
            instances,
            ..
        } = &self.shared;
        let read = async |(target, known): (&Target, Option<Sighting>)| {
            let sighting = match known {
                Some(sighting) => sighting,
                None => observe::sighting(cluster.kube(), target, context.now()).await?,
            };
            let leftovers = observe::leftovers(cluster, target, &sighting).await?;
            instances.want(&target.instance, sighting.zone());
            Ok((sighting, leftovers))
        };
        let reads = targets
            .iter()
            .map(|target| read((target, sightings.next())));
        let reads: Vec<Result<_>> = side_by_side(reads).await;

        let since = Instant::now();
        let addresses = targets.iter().zip(&reads).filter_map(|(target, read)| {
            let (sighting, _) = read.as_ref().ok()?;
            plan::address_to_search(target, sighting)
        });
        let describe = targets.iter().zip(&reads).map(async |(target, read)| {
            read.as_ref().map_err(Failure::clone)?;
            instances.get(&target.instance, since).await
        });
        let (described, search) = join(
            side_by_side::<Result<_>>(describe),
            AddressSearch::run(&cluster.ec2, addresses.collect()),
        )
        .await;

        let complete = targets.iter().zip(reads).zip(described);
        side_by_side(complete.map(async |((target, read), instance)| {
            let (sighting, leftovers) = read?;
            let mut facts = Facts {
                sighting,
                instance: instance?,
                namesakes: search.namesakes(target),
                hint: target.hint,
                visibility: None,
                leftovers,
                was_removed: target.was_removed,
                has_live_peer: false,
                stopped_webhook: None,
            };
            Box::pin(stages::read_peers(
                &self.shared,
                target,
                &mut facts,
                round_began,
            ))
            .await?;
            Ok(facts)
        }))
        .await
    }

    async fn mark<'b>(&'b self, target: &'b Target, mut facts: Facts, began: Instant) -> Round<'b> {
        let (context, settings) = (self.shared.context, &self.shared.cluster.settings.nodes);
        let sweep = match &self.occasion {
            Occasion::Sweep(sweep) => Some(sweep),
            Occasion::Events { .. } => None,
        };
        facts.visibility = sweep.map(|sweep| Visibility {
            deletions_left: sweep.deletions.left(),
            ..sweep.visibility.clone()
        });
        let (plan, clearance) = plan::node(&facts, settings, context.now());
        // At this stage a plan deletes only the Node of an instance that EC2 doesn't know.
        if let Some(sweep) = sweep.filter(|_| plan.deletes_node()) {
            sweep.deletions.take_one();
        }
        let executor = Executor::new(&self.shared, target, facts);
        let result = executor.execute(plan).await;
        Round {
            executor,
            began,
            clearance,
            pods: Vec::new(),
            waves: Waves::default(),
            result,
        }
    }

    async fn first_wave(&self, round: &mut Round<'_>) {
        let (Some(clearance), Ok(_)) = (&round.clearance, &round.result) else {
            return;
        };
        let is_busy = matches!(self.occasion, Occasion::Events { is_busy: true });
        let plan = stages::pods(
            &self.shared,
            round.executor.target,
            clearance,
            is_busy,
            round.began,
        )
        .await
        .map(|(pods, waves)| {
            (round.pods, round.waves) = (pods, waves);
            Plan::from(std::mem::take(&mut round.waves.first))
        });
        round.execute(plan).await;
    }

    async fn remove(&self, round: &mut Round<'_>) {
        let (Some(Clearance::Fenced(fence)), Ok(_)) = (&round.clearance, &round.result) else {
            return;
        };
        if fence.outlook == Outlook::Stays || round.waves.leaves_pods_to_delete {
            return;
        }
        let Round { executor, pods, .. } = round;
        let (gone, staying): (Vec<_>, Vec<_>) =
            pods.drain(..).partition(|pod| executor.has_deleted(pod));
        let plan = stages::removal(&self.shared, executor.target, fence, &gone, &staying).await;
        round.execute(plan).await;
    }
}

impl Round<'_> {
    async fn second_wave(&mut self) {
        // One pod's failure must not keep the others from going, but new facts need a new plan.
        if self.result.as_ref().is_err_and(Failure::is_outdated) {
            return;
        }
        let steps = std::mem::take(&mut self.waves.second);
        self.execute(Ok(steps.into())).await;
    }

    async fn execute(&mut self, plan: Result<Plan>) {
        let latest = async { Box::pin(self.executor.execute(plan?)).await }.await;
        self.result = Requeue::of_all([self.result.clone(), latest]);
    }
}
