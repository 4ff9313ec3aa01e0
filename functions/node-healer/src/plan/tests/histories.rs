//! Runs the plans through random histories of hangs, reboots, partitions, EBS events, lagging
//! checks, and runs that overlap and crash. What may be switched off is judged from the world's own
//! truth.
//!
//! `PROPTEST_RNG_SEED` repeats a run, as it does the remover's, and `HISTORIES` sets their number.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hasher};

use jiff::SignedDuration;
use steward_core::config::{HealSettings, WhenToHeal};
use steward_core::instance::State;
use steward_core::ledger::Ledger;

use super::world::{Host, Kind, Remover, SwitchedOff, World, ZONES, time};
use crate::plan::{self, Method, Remediation, Step, is_still_valid};

const HISTORIES: u64 = 100_000;
const HAPPENINGS: usize = 30;
/// Lambda ends a run after this long.
const TIMEOUT: i64 = 90;
const HOUR: i64 = 3600;
const EBS_WAIT: i64 = 15 * 60;

struct Dice(DefaultHasher);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0.write_u8(0);
        (self.0.finish() % limit as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// One attempt of one invocation, between two of its calls.
struct Attempt {
    started: i64,
    ledger: Ledger,
    version: u64,
    /// `None` until it has read all but the ledger, and planned.
    steps: Option<VecDeque<Step>>,
    /// What its recheck found wrong with its remediation, by the world's truth.
    recheck: Option<Result<(), String>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Ec2Call {
    Works,
    Refused,
    /// It never arrives, and the run can't tell.
    Lost,
}

struct History {
    dice: Dice,
    world: World,
    settings: HealSettings,
    runs: Vec<Attempt>,
    switch_offs: Vec<i64>,
    /// How many of them rested on silence alone, and on the attached-EBS check.
    without_instance_check: [u64; 2],
    /// When a hold on the cluster, on each zone, and for each zone's EBS was last written down as in
    /// force.
    held: [i64; 5],
}

impl History {
    fn new(seed: u64, number: u64) -> Self {
        let mut dice = Dice(DefaultHasher::new());
        dice.0.write_u64(seed);
        dice.0.write_u64(number);
        let settings = HealSettings {
            when: dice.pick(&[WhenToHeal::Impaired, WhenToHeal::Silent]),
            silent_for: SignedDuration::from_secs(dice.pick(&[60, 180])),
            silent_alone_for: dice
                .pick(&[None, None, Some(300), Some(1200)])
                .map(SignedDuration::from_secs),
            max_at_once: dice.pick(&[1, 1, 2]),
            max_per_hour: dice.pick(&[1, 2, 3]),
            max_silent_percent: dice.pick(&[20, 50, 100]),
            restrained: None,
        };
        let world = World {
            grace: dice.pick(&[40, 55]),
            remover: match dice.below(20) {
                0 => Remover::Ignores,
                1 => Remover::IsBroken,
                _ => Remover::Fences,
            },
            ..World::default()
        };
        let mut history = Self {
            dice,
            world,
            settings,
            runs: Vec::new(),
            switch_offs: Vec::new(),
            without_instance_check: [0; 2],
            held: [-HOUR; 5],
        };
        for _ in 0..=history.dice.below(7) {
            history.launch(-HOUR);
        }
        history
    }

    fn launch(&mut self, at: i64) {
        use Kind::*;
        let odd = [
            Spot,
            BareMetal,
            Ignored,
            ControlPlane,
            AutoMode,
            Untagged,
            Protected,
            WithLocalVolume,
            Vetoed,
            Hibernating,
            UnreadableMark,
        ];
        let odd = self.dice.pick(&odd);
        let mut host = Host::new(
            self.world.hosts.len(),
            self.dice.pick(&[Plain, Plain, Plain, Standalone, odd, odd]),
            self.dice.below(2),
            at,
        );
        host.skew = self.dice.pick(&[0, 0, 0, 0, 600]);
        self.world.hosts.push(host);
    }

    fn happen(&mut self) {
        let Self { dice, world, .. } = self;
        let (now, until) = (world.now, world.now + dice.pick(&[20, 45, 70, 150, 400]));
        let chosen = dice.below(world.hosts.len());
        let host = &mut world.hosts[chosen];
        match dice.below(36) {
            // Nothing else happens to a machine while EC2 is restarting it.
            0..=5 | 24..=27 if now < host.restarting_until => {}
            0..=3 if !host.is_hung => {
                host.is_hung = true;
                host.impaired = (
                    now + dice.pick(&[30, 255]),
                    i64::MAX,
                    dice.pick(&[false, true]),
                );
            }
            // A reboot fails the instance check, which is slow to pass again.
            4 if !host.is_hung => {
                (host.quiet_until, host.impaired) = (until, (now, until + 60, false))
            }
            // EC2 reboots it as announced, or recovers it from a dead host.
            24 if !host.is_hung && host.unknown_since.is_none() => {
                let end = now + dice.pick(&[150, 400, 1100]);
                let is_recovery = host.kind == Kind::Standalone && dice.pick(&[false, true]);
                (host.quiet_until, host.impaired) = (end, (now, end, is_recovery));
                host.restarting_until = end;
                if !is_recovery {
                    let (opened, completed) = (dice.pick(&[0, 3000]), dice.pick(&[60, 1200]));
                    host.announced = Some((now - opened, now + completed));
                }
            }
            // Its kubelet dies, and every check passes.
            25 => host.is_hung = true,
            // Its root volume fails for good.
            26 if !host.is_hung => {
                (host.is_hung, host.ebs_impaired) = (true, (now + dice.pick(&[30, 255]), i64::MAX))
            }
            // Volumes stall across its zone, and silence it. The checks may pass before it is back.
            27 => {
                let (zone, end) = (host.zone, now + dice.pick(&[400, 1000, 2500]));
                host.quiet_until = host.quiet_until.max(end + dice.pick(&[0, 60]));
                for host in world.hosts.iter_mut().filter(|it| it.zone == zone) {
                    host.ebs_impaired = (now, end.max(host.ebs_impaired.1));
                }
            }
            // Its kubelet restarts, or it is cut off.
            5 => host.quiet_until = until,
            6 => world.zone_cut_until[host.zone] = until,
            7 => world.all_cut_until = until,
            8 => world.ec2_down_until = until,
            9 if host.switched_off.is_some() => host.has_node = false,
            10 if host.state(now) == State::Stopped => {
                *host = Host::new(chosen, host.kind, host.zone, now)
            }
            11 if world.hosts.len() < 8 => self.launch(now),
            12 => _ = self.runs.pop(),
            13..=14 => (0..2).for_each(|_| self.begin_run()),
            15..=20 => (0..4).for_each(|_| self.interleave()),
            21..=23 => self.whole_run(),
            _ => {
                let seconds = dice.pick(&[5, 20, 60, 130, 300, 900]);
                self.wait(seconds);
            }
        }
    }

    fn wait(&mut self, seconds: i64) {
        self.world.wait(seconds);
        self.runs
            .retain(|run| self.world.now - run.started <= TIMEOUT);
    }

    fn begin_run(&mut self) {
        let World {
            now,
            ledger,
            version,
            ..
        } = &self.world;
        self.runs.push(Attempt {
            started: *now,
            ledger: ledger.clone(),
            version: *version,
            steps: None,
            recheck: None,
        });
    }

    fn interleave(&mut self) {
        if !self.runs.is_empty() {
            let mut run = self.runs.remove(self.dice.below(self.runs.len()));
            let call = self.dice.pick(&[
                Ec2Call::Works,
                Ec2Call::Works,
                Ec2Call::Refused,
                Ec2Call::Lost,
            ]);
            if self.advance(&mut run, call) {
                self.runs.push(run);
            }
        }
    }

    fn whole_run(&mut self) {
        self.begin_run();
        let mut run = self.runs.pop().unwrap();
        while self.advance(&mut run, Ec2Call::Works) {}
    }

    /// Does what the executor does for one step. Returns whether the run goes on.
    fn advance(&mut self, run: &mut Attempt, call: Ec2Call) -> bool {
        let now = time(self.world.now);
        let facts = |world: &World| world.facts(run.ledger.clone());
        let Some(steps) = &mut run.steps else {
            let steps = plan::cluster(&facts(&self.world), &self.settings, now)
                .0
                .steps
                .into_iter();
            run.steps = Some(
                steps
                    .filter(|step| !matches!(step, Step::Report(..)))
                    .collect(),
            );
            return true;
        };
        match steps.pop_front() {
            Some(Step::WriteLedger(ledger)) => return self.write_ledger(run, ledger),
            Some(Step::Recheck(remediation))
                if is_still_valid(&remediation, &facts(&self.world), &self.settings, now) =>
            {
                run.recheck = Some(self.may_be_switched_off(self.host(&remediation), run.started));
                return true;
            }
            Some(Step::Recheck(remediation)) => _ = self.write_ledger(run, remediation.released),
            Some(Step::SwitchOff(remediation)) => {
                assert_eq!(run.recheck, Some(Ok(())), "{remediation:?}");
                match call {
                    Ec2Call::Works => self.switch_off(&remediation),
                    Ec2Call::Refused => _ = self.write_ledger(run, remediation.released),
                    Ec2Call::Lost => {}
                }
            }
            Some(Step::Report(..)) | None => {}
        }
        false
    }

    fn write_ledger(&mut self, run: &mut Attempt, ledger: Ledger) -> bool {
        if run.version != self.world.version {
            return false;
        }
        let zones = ZONES.map(|zone| ledger.zone_holds.get(zone).copied());
        let ebs = ZONES.map(|zone| ledger.zone_holds.get(&format!("{zone}/ebs")).copied());
        let holds = [ledger.cluster_hold, zones[0], zones[1], ebs[0], ebs[1]];
        for (held, hold) in self.held.iter_mut().zip(holds) {
            if hold.is_some_and(|hold| hold.ended.is_none()) {
                *held = run.started;
            }
        }
        self.world.ledger = ledger;
        self.world.version += 1;
        run.version += 1;
        true
    }

    fn host(&self, remediation: &Remediation) -> &Host {
        self.world.host(&remediation.node.instance)
    }

    fn switch_off(&mut self, remediation: &Remediation) {
        assert_eq!(
            remediation.method == Method::Terminate,
            self.host(remediation).kind == Kind::Spot
        );
        let now = self.world.now;
        let off = SwitchedOff {
            shown_from: now + self.dice.pick(&[0, 0, 150]),
            off_from: now + self.dice.pick(&[11, 250, 1200]),
        };
        let hosts = &mut self.world.hosts;
        let host = hosts
            .iter_mut()
            .find(|host| host.id == remediation.node.instance)
            .unwrap();
        if host.switched_off.is_none() {
            host.switched_off = Some(off);
            self.switch_offs.push(now);
            let causes = ["silentAloneFor", "attached-EBS"];
            for (count, cause) in self.without_instance_check.iter_mut().zip(causes) {
                *count += u64::from(remediation.reason.contains(cause));
            }
        }
        let going_down = hosts
            .iter()
            .filter_map(|host| host.switched_off)
            .filter(|off| now < off.off_from);
        assert!(going_down.count() <= self.settings.max_at_once, "maxAtOnce");
        let this_hour = self.switch_offs.iter().filter(|at| now - **at < HOUR);
        assert!(
            this_hour.count() <= self.settings.max_per_hour,
            "maxPerHour"
        );
    }

    /// The setting's conditions and the holds but for the budget, as the manual has them. A hold
    /// counts if it was written down before the run that `started`.
    fn may_be_switched_off(&self, host: &Host, started: i64) -> Result<(), String> {
        let now = self.world.now;
        let checks = host.checks(now);
        let needs_more = self.settings.when == WhenToHeal::Impaired && !checks.instance;
        let alone = self.settings.silent_alone_for.map(|it| it.as_secs());
        let longer = alone
            .into_iter()
            .chain(checks.attached_ebs.then_some(EBS_WAIT));
        let wait = match longer.min() {
            _ if !needs_more => self.settings.silent_for.as_secs(),
            Some(wait) => wait,
            None => return Err(format!("{}: no check has failed", host.id)),
        };
        let is_stalled = |it: &&Host| it.zone == host.zone && it.fails_ebs_check(now);
        let stalled: Vec<_> = self.world.with_nodes().filter(is_stalled).collect();
        let is_down = now < self.world.ec2_down_until;
        let count = |zone: Option<usize>| {
            let runs = |it: &&Host| {
                is_down || it.state(now) == State::Running || it.unknown_since.is_none()
            };
            let in_zone = |it: &&Host| zone.is_none_or(|zone| it.zone == zone);
            let all: Vec<_> = self
                .world
                .with_nodes()
                .filter(runs)
                .filter(in_zone)
                .collect();
            // Those that are recently back count, whether or not any run saw them silent.
            let was_silent = |it: &Host| {
                it.is_silent(now) || it.back_since.is_some_and(|back| now - back < wait)
            };
            (all.iter().filter(|it| was_silent(it)).count(), all.len())
        };
        let ((silent, running), (silent_here, running_here)) =
            (count(None), count(Some(host.zone)));
        let is_metal = host.kind == Kind::BareMetal;
        let was_held = |held: i64| held < started && now - held < wait;
        let objections = [
            (
                now - host.renewed < wait,
                "it has not been silent for long enough",
            ),
            (
                needs_more && stalled.len() > 1 && stalled.iter().any(|it| it.is_silent(now)),
                "its zone has an EBS event",
            ),
            (
                needs_more && was_held(self.held[3 + host.zone]),
                "an EBS event has just ended",
            ),
            (
                !matches!(
                    host.kind,
                    Kind::Plain | Kind::Spot | Kind::BareMetal | Kind::Standalone
                ),
                "it is exempt",
            ),
            (now < host.restarting_until, "EC2 is restarting it"),
            (
                self.world.remover == Remover::IsBroken
                    || (host.kind != Kind::Spot
                        && (self.world.remover == Remover::Ignores
                            || !self.world.has_healthy_node())),
                "the remover would leave its pods",
            ),
            (
                is_metal
                    && ((checks.instance && !checks.system)
                        || now - host.unknown_since.unwrap_or(now) < 30 * 60),
                "it may be rebooting",
            ),
            (now - host.launched < 15 * 60, "it is new"),
            (is_down, "EC2 can't be read"),
            (
                100 * silent > self.settings.max_silent_percent * running
                    && (silent > 1 || running == 1),
                "too many are silent",
            ),
            (
                silent_here >= 2 && 2 * silent_here > running_here,
                "its zone is dark",
            ),
            (
                was_held(self.held[0]) || was_held(self.held[1 + host.zone]),
                "a hold has just ended",
            ),
        ];
        match objections.into_iter().find(|(applies, _)| *applies) {
            Some((_, why)) => Err(format!("{}: {why}", host.id)),
            None => Ok(()),
        }
    }

    /// Given time for every budget and every wait, only a hold may keep a hung machine running.
    fn finish_in_peace(&mut self) {
        let is_healable = |history: &Self| {
            let hung = history
                .world
                .hosts
                .iter()
                .filter(|host| host.is_hung && host.switched_off.is_none());
            hung.into_iter()
                .any(|host| history.may_be_switched_off(host, i64::MIN).is_ok())
        };
        for _ in 0..=2 * self.world.hosts.len() {
            self.wait(2 * HOUR);
            if !is_healable(self) {
                return;
            }
            self.whole_run();
        }
        panic!("a hung machine was never healed");
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn only_what_may_be_is_switched_off_and_every_hung_machine_that_may_be_is() {
    let (seed, histories) = (
        setting("PROPTEST_RNG_SEED", 0),
        setting("HISTORIES", HISTORIES),
    );
    let (mut in_turmoil, mut by_silence, mut by_ebs) = (0, 0, 0);
    for number in 0..histories {
        let mut history = History::new(seed, number);
        let run = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            (0..HAPPENINGS).for_each(|_| history.happen());
            in_turmoil += history.switch_offs.len() as u64;
            by_silence += history.without_instance_check[0];
            by_ebs += history.without_instance_check[1];
            history.finish_in_peace();
        }));
        assert!(
            run.is_ok(),
            "history {number} of seed {seed}: {:?} in {:?}",
            history.settings,
            history.world
        );
    }
    println!("{histories} histories, with {in_turmoil} switch-offs before the peace");
    println!("{by_silence} rested on silence alone, and {by_ebs} on the attached-EBS check");
    assert!(
        in_turmoil > histories / 10 && by_silence.min(by_ebs) > histories / 1000,
        "the histories hardly test a switch-off"
    );
}
