//! Runs the plans through random histories of a small, unreliable world, and takes their steps
//! there. `PROPTEST_RNG_SEED` repeats a run.
//!
//! What happens between a round's reads and its writes is tested in the lab.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use steward_core::config::NodeSettings;
use steward_core::instance::State::{self, *};
use steward_core::marks::{OwnTaint, PodScope};
use steward_nodes::pods::{Deletion, PodFacts};

use super::scene::WHEN_STOPPED;
use super::world::{NAMES, World, will_be_replaced};
use super::{
    Clearance, NameUse, Outlook, Step, fenced, node, orphaned, proof_lasts, removal, stranded,
};
use crate::facts::{Facts, Hint, Namesakes, Registration, Volumes};

#[derive(Clone, Debug)]
enum Happening {
    Launch {
        name: usize,
    },
    /// The machine takes its next step towards stopped, running or terminated.
    Step {
        machine: Index,
        towards: State,
    },
    /// Its kubelet stops while EC2 goes on saying `running`.
    Hang {
        machine: Index,
    },
    Wait {
        seconds: i64,
    },
    /// EKS deletes the Nodes of terminated machines, unless a kubelet keeps them Ready.
    CloudController,
    /// Any event sent so far. Some are thus never delivered, and others twice, late or out of
    /// order.
    Deliver {
        from_latest: usize,
        run: Conditions,
    },
    Sweep {
        run: Conditions,
    },
}

#[derive(Clone, Copy, Debug)]
struct Conditions {
    ec2_lag: i64,
    /// The process is killed after this many steps.
    steps: usize,
    is_busy: bool,
    /// The search for namesakes fails, or finds one in another VPC.
    doubts_names: bool,
}

const FAIR: Conditions = Conditions {
    ec2_lag: 0,
    steps: usize::MAX,
    is_busy: false,
    doubts_names: false,
};
/// Enough for the longest way: the fence, two more taints, and the eviction.
const ROUNDS: usize = 5;

impl Conditions {
    fn facts(self, world: &World, machine: usize, hint: Option<Hint>) -> Facts {
        let mut facts = world.facts(machine, hint, self.ec2_lag);
        if self.doubts_names {
            facts.namesakes = Namesakes::Possible;
        }
        facts
    }
}

/// One round for one target.
struct Round<'a> {
    world: &'a mut World,
    machine: usize,
    facts: Facts,
    run: Conditions,
    has_looked_again: bool,
    /// A plan has asked for another round.
    awaits: bool,
}

fn happen(world: &mut World, happening: Happening) {
    match happening {
        Happening::Launch { name } => world.launch(name),
        Happening::Step { machine, towards } => world.step(machine, towards),
        Happening::Hang { machine } => world.hang(machine),
        Happening::Wait { seconds } => world.wait(seconds),
        Happening::CloudController => world.delete_terminated_nodes(),
        Happening::Deliver { from_latest, run } if !world.events.is_empty() => {
            let count = world.events.len();
            let (machine, hint) = world.events[count - 1 - from_latest % count];
            reconcile(
                world,
                machine,
                Some(Hint {
                    first_seen: world.now,
                    ..hint
                }),
                run,
            );
        }
        Happening::Deliver { .. } => {}
        Happening::Sweep { run } => {
            (0..world.machines.len()).for_each(|machine| reconcile(world, machine, None, run))
        }
    }
}

/// Goes through the stages as `Reconciler` does, and again for as long as a plan asks to.
fn reconcile(world: &mut World, machine: usize, hint: Option<Hint>, mut run: Conditions) {
    for _ in 0..ROUNDS {
        let facts = run.facts(world, machine, hint);
        let has_node = matches!(
            facts.sighting.registration,
            Registration::Own(_) | Registration::Empty { .. }
        );
        if !has_node && facts.leftovers.is_empty() {
            return;
        }
        let mut round = Round {
            world,
            machine,
            facts,
            run,
            has_looked_again: false,
            awaits: false,
        };
        if round.stages().is_none() || !round.awaits {
            return;
        }
        run = round.run;
    }
}

impl Round<'_> {
    /// `None` is a round that ended early.
    fn stages(&mut self) -> Option<()> {
        let (settings, now, machine) = (self.world.settings.clone(), self.world.now, self.machine);
        let (plan, clearance) = node(&self.facts, &settings, now);
        self.execute(plan.steps, false)?;
        let Some(clearance) = clearance else {
            return Some(());
        };

        let workloads = self.world.workloads(machine, clearance.is_terminated());
        let fence = match clearance {
            Clearance::Fenced(fence) => fence,
            Clearance::Orphaned(orphans) => {
                let vacancy = self.world.vacancy(machine, self.run.ec2_lag);
                let vacancy = Some(&vacancy).filter(|_| orphans.name == NameUse::Vacant);
                let waves = orphaned(&orphans, &workloads, vacancy, &settings);
                return self.execute([waves.first, waves.second].concat(), false);
            }
        };
        let node_stays = fence.outlook == Outlook::Stays;
        let waves = fenced(&fence, &workloads, self.run.is_busy, &settings, now);
        self.execute([waves.first, waves.second].concat(), node_stays)?;
        if node_stays || waves.leaves_pods_to_delete {
            return Some(());
        }
        let volumes = Volumes {
            attached: self.world.attached_to(machine),
            held: Ok(Vec::new()),
            just_freed: false,
        };
        let staying = self.world.pods_of(machine);
        let mut steps = removal(&fence, &staying, &volumes, &settings, now).steps;
        if fence.outlook != Outlook::Removed {
            // As if the pods that have just gone were now waiting for a Node.
            steps.splice(..0, stranded(&workloads, &settings));
        }
        self.execute(steps, false)
    }

    fn execute(&mut self, steps: Vec<Step>, node_stays: bool) -> Option<()> {
        self.has_looked_again = false;
        for step in steps {
            self.run.steps = self.run.steps.checked_sub(1)?;
            self.check(&step, node_stays);
            let (world, machine) = (&mut *self.world, self.machine);
            match step {
                Step::Report(_)
                | Step::AlreadyMarked { .. }
                | Step::Postpone { .. }
                | Step::ReleaseClaim(_) => {}
                Step::Await { .. } => self.awaits = true,
                Step::LookAgain => {
                    let fresh = self.run.facts(world, machine, self.facts.hint);
                    proof_lasts(&self.facts, &fresh, &world.settings, world.now)?;
                    self.has_looked_again = true;
                }
                Step::Mark { marks, .. } => {
                    let is_fence = marks.taints.contains(&OwnTaint::OutOfService);
                    let is_alone = self.run.ec2_lag == 0 && !world.has_live_peer(machine, 0);
                    world.machines[machine].was_alone |= is_fence && is_alone;
                    world.mark(machine, *marks)
                }
                Step::DeletePods { pods, .. } => world.delete_pods(&pods),
                Step::CreateEmptyNode => {
                    world.create_empty_node(machine);
                    // The process may be killed between its two writes.
                    self.run.steps = self.run.steps.checked_sub(1)?;
                    world.delete_node(machine);
                }
                Step::DeleteAttachment { attachment, .. } => world.detach(&attachment),
                Step::DeleteNode { .. } | Step::DeleteEmptyNode { .. } => {
                    world.delete_node(machine)
                }
            }
        }
        Some(())
    }

    /// What must never happen, judged by what is true and not by what the plans were told.
    fn check(&self, step: &Step, node_stays: bool) {
        let (world, facts) = (&*self.world, &self.facts);
        let machine = &world.machines[self.machine];
        let harms_its_user = match step {
            Step::Report(_)
            | Step::AlreadyMarked { .. }
            | Step::Await { .. }
            | Step::Postpone { .. }
            | Step::LookAgain => false,
            Step::Mark { marks, .. } => {
                let loses_a_pod = world
                    .pods_of(self.machine)
                    .iter()
                    .any(|pod| pod.name == "lost");
                let evicts = marks.taints.contains(&OwnTaint::Evicting);
                assert!(
                    !(node_stays && evicts && loses_a_pod),
                    "{step:?} loses a pod"
                );
                evicts || marks.taints.contains(&OwnTaint::OutOfService)
            }
            Step::DeleteNode { .. } | Step::CreateEmptyNode | Step::DeleteEmptyNode { .. } => true,
            Step::DeletePods { pods, releases, .. } => {
                assert!(self.has_looked_again, "{step:?} with no second look");
                assert!(
                    !node_stays || pods.iter().all(will_be_replaced),
                    "{step:?} loses a pod"
                );
                if node_stays && machine.latest().state == Stopped {
                    self.check_stop(pods);
                }
                assert!(
                    releases.is_empty() || machine.latest().state == Terminated,
                    "{step:?} loses data"
                );
                assert!(
                    !pods
                        .iter()
                        .any(|pod| world.would_land_on(machine.name, pod)),
                    "{step:?} comes back"
                );
                true
            }
            Step::ReleaseClaim(_) => {
                assert_eq!(machine.latest().state, Terminated);
                true
            }
            Step::DeleteAttachment { attachment, .. } => {
                assert_eq!(
                    world.state_of(attachment.instance.as_ref().unwrap()),
                    Terminated
                );
                false
            }
        };
        let harms = harms_its_user && world.is_in_use(machine.name);
        assert!(!harms, "{step:?} for a running machine, from {facts:?}");
    }

    /// For the pods that are about to leave a stopped machine.
    fn check_stop(&self, pods: &[PodFacts]) {
        let machine = &self.world.machines[self.machine];
        let is_alone = !self.world.has_live_peer(self.machine, self.run.ec2_lag);
        for pod in pods.iter().filter(|pod| pod.deletion == Deletion::NotAsked) {
            assert!(!is_alone && !machine.was_alone, "{pod:?} has nowhere to go");
            assert!(
                machine.was_silent_at_a_stop || !pod.claims.is_empty(),
                "{pod:?} gains nothing"
            );
        }
    }
}

fn any_conditions() -> impl Strategy<Value = Conditions> {
    let ec2_lag = select(&[0, 0, 1, 10, 60, 300][..]);
    let steps = prop_oneof![Just(usize::MAX), 1..24usize];
    let conditions = (ec2_lag, steps, any::<bool>(), prop::bool::weighted(0.2));
    conditions.prop_map(|(ec2_lag, steps, is_busy, doubts_names)| Conditions {
        ec2_lag,
        steps,
        is_busy,
        doubts_names,
    })
}

fn any_happening() -> impl Strategy<Value = Happening> {
    let step = (any::<Index>(), select(&[Running, Stopped, Terminated][..]));
    let wait = select(&[1, 10, 30, 60, 700, 4000][..]);
    let delivery = (prop_oneof![0..2usize, 0..100usize], any_conditions());
    prop_oneof![
        2 => (0..NAMES.len()).prop_map(|name| Happening::Launch { name }),
        9 => step.prop_map(|(machine, towards)| Happening::Step { machine, towards }),
        1 => any::<Index>().prop_map(|machine| Happening::Hang { machine }),
        4 => wait.prop_map(|seconds| Happening::Wait { seconds }),
        1 => Just(Happening::CloudController),
        7 => delivery.prop_map(|(from_latest, run)| Happening::Deliver { from_latest, run }),
        1 => any_conditions().prop_map(|run| Happening::Sweep { run }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(10_000))]

    #[test]
    fn no_history_harms_a_running_machine_and_sweeps_clear_the_dead(
        stopped in select(&WHEN_STOPPED[..]),
        history in prop::collection::vec(any_happening(), 0..120),
    ) {
        let release_local_volumes = vec![String::new()];
        let settings = NodeSettings { stopped, release_local_volumes, ..Default::default() };
        let mut world = World::new(settings);
        history.into_iter().for_each(|happening| happen(&mut world, happening));
        // Long enough for a Lease to lapse, and for a forgotten instance's Node to count as old and
        // silent. The second sweep comes after the wait for volumes.
        for seconds in [1, 16 * 60] {
            world.wait(seconds);
        }
        for _ in 0..2 {
            happen(&mut world, Happening::Sweep { run: FAIR });
            world.wait(5 * 60);
        }

        for (name, node) in &world.nodes {
            let state = world.machines[node.machine].latest().state;
            prop_assert!(state != Terminated || node.adopted, "{:?} is left", node.facts);
            if state == Running && world.is_in_use(*name) {
                prop_assert!(node.facts.marks.taints.is_empty());
            }
            if node.facts.marks.taints.contains(&OwnTaint::OutOfService) && !node.adopted {
                // A pod that tolerates the fence may have to stay on a stopped machine.
                let scope = node.facts.marks.remover.as_ref().and_then(|mark| mark.deletes);
                let is_due = |pod: &&PodFacts| {
                    let is_in_scope = match scope.filter(|_| state != Terminated) {
                        // A run that is cut off leaves a healthy machine's pods to Kubernetes.
                        Some(PodScope::Nothing | PodScope::Stateful) => false,
                        Some(PodScope::Replaceable) | None => true,
                    };
                    is_in_scope && will_be_replaced(pod) && pod.tolerations.is_empty()
                };
                let pods = world.pods_of(node.machine);
                prop_assert_eq!(pods.iter().find(is_due), None);
            }
        }
    }
}
