//! Runs reconcilers. A reconciler is one function about one object; the driver owns the rest.
//!
//! - **Retries.** Each object has a loop of its own, by one [`Retry`] policy. Every attempt starts
//!   from its first read, so no write rests on facts from before a delay.
//! - **Limits.** A reconciler runs only while it holds a permit, and holds none while it waits,
//!   unless the driver is [strict](Driver::strict).
//! - **Order.** A reconciler may [enter](Task::enter) a later phase only when the others have
//!   finished the earlier ones.
//! - **Fairness.** A reconciler whose call [stalls](when_slow) stops holding up the others. In a
//!   backlog, one that has made progress [yields](Task::should_yield) to those still in the queue.

mod retry;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join;
use futures::{StreamExt, stream};
use steward_core::{Failure, Requeue, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::sleep;

use self::retry::Attempts;
pub use self::retry::Retry;

/// A healthy server answers in far less, and a webhook that is down takes 10 seconds by default.
pub const SLOW_AFTER: Duration = Duration::from_secs(2);
/// The shortest delay that SQS offers.
pub const YIELD: Requeue = Requeue::After(Duration::from_secs(1));
/// This many writes cost less than the redelivery that would postpone them.
const FEW_WRITES: usize = 2;
/// About the least that an EBS volume takes to detach.
const POLL_IN_BACKLOG: Duration = Duration::from_secs(5);
const MAX_PHASES: usize = 4;

tokio::task_local! {
    /// The task whose reconciler is being polled.
    static CURRENT: Rc<Task>;
}

/// Drives one set of objects, such as a cluster's dead Nodes.
#[derive(Clone)]
pub struct Driver {
    retry: Retry,
    has_backlog: bool,
    is_strict: bool,
    stall_after: Duration,
    /// A task takes a permit from each, in this order.
    limits: Vec<Arc<Semaphore>>,
    at_once: usize,
    /// For the parts of [`Task::for_each`].
    parts: Arc<Semaphore>,
    activity: watch::Sender<Activity>,
}

#[derive(Clone, Copy, Default)]
struct Activity {
    /// Tasks by phase. Each blocks the phases after its own.
    in_phase: [usize; MAX_PHASES],
    /// Tasks that are in an attempt, or waiting for a permit to start one.
    running: usize,
    stalled: usize,
}

impl Activity {
    /// Waiters only ask whether a count is zero, so no other change needs to wake them.
    fn zeros(&self) -> ([bool; MAX_PHASES], bool, bool) {
        let phases = self.in_phase.map(|count| count == 0);
        (phases, self.running == 0, self.stalled == 0)
    }
}

impl Driver {
    pub fn new(retry: Retry, at_once: usize) -> Self {
        Self {
            retry,
            has_backlog: false,
            is_strict: false,
            stall_after: SLOW_AFTER,
            limits: vec![Semaphore::new(at_once).into()],
            at_once,
            parts: Semaphore::new(at_once).into(),
            activity: watch::Sender::default(),
        }
    }

    /// Adds a limit that other drivers share.
    pub fn within(mut self, limit: &Arc<Semaphore>) -> Self {
        self.limits.push(limit.clone());
        self
    }

    /// Says that more objects are waiting in a queue for this process.
    pub fn with_backlog(mut self) -> Self {
        self.has_backlog = true;
        self
    }

    /// Makes an object keep its permits while it is stalled, and through a retry that comes within
    /// [`SLOW_AFTER`] of a failure. The limit then holds even if every call hangs, and one throttle
    /// doesn't send an urgent object to the back of the queue.
    pub fn strict(mut self) -> Self {
        self.is_strict = true;
        self
    }

    /// Sets how long a call may take before its task counts as stalled, for work whose order
    /// matters more than its speed. The default is [`SLOW_AFTER`].
    pub fn stalling_after(mut self, limit: Duration) -> Self {
        self.stall_after = limit;
        self
    }

    /// Reconciles one object until it is done, has failed for good, or asks for a longer delay than
    /// the policy allows. The object counts for the order of phases from this call on, even before
    /// the future is polled.
    pub fn run(
        &self,
        mut reconcile: impl AsyncFnMut(&Task) -> Result<Requeue>,
    ) -> impl Future<Output = Result<Requeue>> {
        let task = Task::new(self);
        async move {
            let (mut attempts, mut is_extra_attempt) = (Attempts::new(self.retry), false);
            loop {
                let attempt = async {
                    task.start(is_extra_attempt).await;
                    CURRENT
                        .scope(task.clone(), Box::pin(reconcile(&task)))
                        .await
                };
                let result = attempts.make(attempt).await;
                let delay = attempts.delay_after(result.as_ref());
                let is_conflict = result.as_ref().is_err_and(Failure::is_outdated);
                let is_retried_soon = result.is_err() && delay.is_some_and(|it| it < SLOW_AFTER);
                if !(self.is_strict && is_retried_soon) {
                    task.permits.take();
                }
                // The retry after a conflict comes so soon that the object keeps its phase.
                task.finish(is_conflict && delay.is_some());
                match (delay, result) {
                    (Some(delay), _) => sleep(delay).await,
                    (_, Ok(Requeue::After(delay))) if self.wait_if_another_stalls(delay).await => {
                        is_extra_attempt = true
                    }
                    (_, Err(failure)) if is_conflict => {
                        return Err(failure.prefixed("the object keeps changing"));
                    }
                    (_, result) => return result,
                }
            }
        }
    }

    /// Returns when every object is finished, or is waiting for a retry.
    pub async fn idle(&self) {
        self.until(|tasks| tasks.running == 0).await;
    }

    /// A long delay is normally left to the queue. But nothing returns to the queue until the
    /// invocation ends, so while a stalled task prevents that, the delay is spent here.
    async fn wait_if_another_stalls(&self, delay: Duration) -> bool {
        let stall = self.until(|tasks| tasks.stalled > 0);
        tokio::select! {
            biased;
            () = self.idle() => false,
            _ = join(sleep(delay.max(SLOW_AFTER)), stall) => !self.retry.last_attempt.time_left().is_zero(),
        }
    }

    async fn until(&self, condition: impl FnMut(&Activity) -> bool) {
        _ = self.activity.subscribe().wait_for(condition).await;
    }
}

/// One object's state in its driver.
pub struct Task {
    driver: Driver,
    status: Cell<Status>,
    permits: RefCell<Vec<OwnedSemaphorePermit>>,
    has_progressed: Cell<bool>,
    has_yielded: Cell<bool>,
}

/// What a task adds to the [`Activity`].
#[derive(Clone, Copy, Default)]
struct Status {
    /// `None` once it has stalled or been requeued. It still waits for others, but none waits for
    /// it.
    phase: Option<usize>,
    is_running: bool,
    is_stalled: bool,
}

impl Task {
    /// Waits until the other tasks have finished the phases before this one. The first phase is 0.
    pub async fn enter(&self, phase: usize) {
        self.permits.take();
        self.update(|status| status.phase = status.phase.map(|reached| reached.max(phase)));
        let is_open = |tasks: &Activity| tasks.in_phase[..phase].iter().all(|count| *count == 0);
        self.driver.until(is_open).await;
        self.acquire_permits().await;
    }

    /// Runs `work` for each part of the object, such as a Node's pods, within a limit that all
    /// tasks share. The results come in any order.
    pub async fn for_each<P, T>(&self, parts: &[P], work: impl AsyncFn(&P) -> T) -> Vec<T> {
        let results = stream::iter(parts).map(async |part| {
            let permit = self.driver.parts.acquire().await;
            when_slow(work(part), async { drop(permit) }).await
        });
        let at_once = self.driver.at_once;
        results.buffer_unordered(at_once).collect().await
    }

    /// Notes a write that the next attempt won't have to repeat.
    pub fn record_progress(&self) {
        self.has_progressed.set(true);
    }

    /// Whether to skip these writes, and all later ones of this attempt, and return [`YIELD`]. The
    /// first phases of the objects in a backlog matter more than the later phases of this one. Only
    /// an attempt that has made progress yields, so every object is finished in the end.
    pub fn should_yield(&self, writes: usize) -> bool {
        if self.driver.has_backlog && self.has_progressed.get() && writes > FEW_WRITES {
            self.has_yielded.set(true);
        }
        self.has_yielded.get()
    }

    /// For a requeue that nothing waits for. In a backlog it is put off, so that its polling doesn't
    /// delay the objects in the queue.
    pub fn delay_if_backlog(&self, requeue: Requeue) -> Requeue {
        match requeue {
            Requeue::After(delay) if self.driver.has_backlog => {
                Requeue::After(delay.max(POLL_IN_BACKLOG))
            }
            _ => requeue,
        }
    }

    fn new(driver: &Driver) -> Rc<Self> {
        let task = Self {
            driver: driver.clone(),
            status: Cell::default(),
            permits: RefCell::default(),
            has_progressed: Cell::new(false),
            has_yielded: Cell::new(false),
        };
        task.update(|status| (status.phase, status.is_running) = (Some(0), true));
        task.into()
    }

    /// An attempt that only another task's stall allows doesn't count as running. Otherwise slow tasks
    /// would keep each other going until the deadline.
    async fn start(&self, is_extra_attempt: bool) {
        self.has_progressed.set(false);
        self.has_yielded.set(false);
        self.update(|status| status.is_running = !is_extra_attempt);
        self.acquire_permits().await;
    }

    fn finish(&self, keeps_phase: bool) {
        self.update(|status| {
            *status = Status {
                phase: status.phase.filter(|_| keeps_phase),
                ..Status::default()
            }
        });
    }

    fn stall(&self) {
        if !self.driver.is_strict {
            self.permits.take();
        }
        self.update(|status| (status.phase, status.is_stalled) = (None, status.is_running));
    }

    async fn acquire_permits(&self) {
        let acquired = self.permits.borrow().len();
        for limit in &self.driver.limits[acquired..] {
            let permit = limit.clone().acquire_owned().await;
            self.permits.borrow_mut().extend(permit.ok());
        }
    }

    fn update(&self, change: impl FnOnce(&mut Status)) {
        let (old, mut new) = (self.status.get(), self.status.get());
        change(&mut new);
        self.status.set(new);
        self.driver.activity.send_if_modified(|tasks| {
            let before = tasks.zeros();
            let recount = |count: &mut usize, was: bool, is: bool| {
                *count = *count + usize::from(is) - usize::from(was);
            };
            for (phase, count) in tasks.in_phase.iter_mut().enumerate() {
                recount(count, old.phase == Some(phase), new.phase == Some(phase));
            }
            recount(&mut tasks.running, old.is_running, new.is_running);
            recount(&mut tasks.stalled, old.is_stalled, new.is_stalled);
            tasks.zeros() != before
        });
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.finish(false);
    }
}

/// Runs `call` to its end. If that takes over [`SLOW_AFTER`], `then` runs beside it, typically to
/// release a permit. The output of `then` is kept until the call ends. At its driver's
/// [limit](Driver::stalling_after), the task that made the call counts as stalled.
pub async fn when_slow<T>(call: impl Future<Output = T>, then: impl Future) -> T {
    let stall = async {
        if let Ok(task) = CURRENT.try_with(Rc::clone) {
            sleep(task.driver.stall_after).await;
            task.stall();
        }
    };
    let slow = async {
        sleep(SLOW_AFTER).await;
        let _kept = then.await;
        pending().await
    };
    tokio::select! {
        biased;
        output = call => output,
        ((), never) = join(stall, slow) => never,
    }
}
