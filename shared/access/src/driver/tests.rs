use std::cell::RefCell;
use std::future::pending;
use std::time::Duration;

use futures::future::join_all;
use steward_core::{Cause, Failure, Requeue, Result};
use tokio::time::{Instant, sleep, timeout};

use super::{Driver, Retry, Task, YIELD, when_slow};
use crate::time::Deadline;

const SECOND: Duration = Duration::from_secs(1);
const DONE: Result<Requeue> = Ok(Requeue::Done);

fn after(seconds: u32) -> Result<Requeue> {
    Ok(Requeue::After(seconds * SECOND))
}

fn failed(cause: Cause) -> Result<Requeue> {
    Err(Failure::new(cause, "no"))
}

fn queued(max_wait: u32) -> Retry {
    Retry::queued(Deadline::after(60 * SECOND), max_wait * SECOND)
}

fn scheduled() -> Retry {
    Retry::scheduled(Deadline::after(60 * SECOND), Duration::MAX)
}

/// The object gives these results in order, and then repeats the last. Returns the millisecond of
/// each attempt, and the driver's result.
async fn attempts(retry: Retry, results: &[Result<Requeue>]) -> (Vec<u128>, Result<Requeue>) {
    let (started, mut times) = (Instant::now(), Vec::new());
    let reconcile = async |_: &Task| {
        times.push(started.elapsed().as_millis());
        results[times.len().min(results.len()) - 1].clone()
    };
    let result = Driver::new(retry, 1).run(reconcile).await;
    (times, result)
}

/// Each object makes one call in phase 0, which takes so many seconds. Returns the second at which
/// each enters phase 1.
async fn second_phases(driver: Driver, seconds: &[u32]) -> Vec<u64> {
    let started = Instant::now();
    let entered = RefCell::new(vec![0; seconds.len()]);
    let runs = seconds.iter().enumerate().map(|(object, seconds)| {
        let entered = &entered;
        driver.run(async move |task| {
            when_slow(sleep(*seconds * SECOND), async {}).await;
            task.enter(1).await;
            entered.borrow_mut()[object] = started.elapsed().as_secs();
            DONE
        })
    });
    join_all(runs).await;
    entered.into_inner()
}

#[tokio::test(start_paused = true)]
async fn delays_are_spent_in_place_up_to_the_limit_and_the_deadline() {
    let (times, result) = attempts(queued(5), &[after(2)]).await;
    assert_eq!((times, result), (vec![0, 2000, 4000], after(2)));
    let (times, result) = attempts(queued(600), &[after(25)]).await;
    assert_eq!((times, result), (vec![0, 25_000, 50_000], after(25)));
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_retried_with_back_off_and_fails_if_it_never_clears() {
    let (times, result) = attempts(queued(0), &[failed(Cause::Conflict)]).await;
    assert_eq!(times, [0, 25, 75, 175, 375, 775, 1575]);
    assert_eq!(result.unwrap_err().message, "the object keeps changing: no");
    let cleared = attempts(queued(0), &[failed(Cause::NotFound), DONE]).await;
    assert_eq!(cleared, (vec![0, 25], DONE));
}

#[tokio::test(start_paused = true)]
async fn a_throttle_is_left_to_the_queue_but_retried_in_a_scheduled_run() {
    let throttled = Err(Failure::throttle("429"));
    let results = [throttled.clone(), throttled.clone(), DONE];
    assert_eq!(attempts(queued(9), &results).await.1, throttled);
    assert_eq!(attempts(scheduled(), &results).await.1, DONE);
    let (times, result) = attempts(scheduled(), &results[..1]).await;
    assert!(result == throttled && (40_000..48_000).contains(times.last().unwrap()));
}

#[tokio::test(start_paused = true)]
async fn only_a_server_error_gets_the_extra_attempt() {
    let retry = Retry {
        server_error_retries: 1,
        ..scheduled()
    };
    for (cause, count) in [(Cause::Unavailable, 2), (Cause::Rejected, 1)] {
        assert_eq!(attempts(retry, &[failed(cause)]).await.0.len(), count);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_the_deadline_cancels_is_reported_as_its_throttle() {
    let mut first = Some(Failure::throttle("429"));
    let result = queued(0).while_throttled(async || match first.take() {
        Some(throttle) => Err(throttle),
        None => pending::<Result<()>>().await,
    });
    assert_eq!(result.await, Err(Failure::throttle("429")));
}

#[tokio::test(start_paused = true)]
async fn a_phase_opens_when_every_object_has_finished_the_one_before() {
    assert_eq!(
        second_phases(Driver::new(queued(0), 2), &[1, 1, 1, 1, 1]).await,
        [3; 5]
    );
}

#[tokio::test(start_paused = true)]
async fn a_stalled_object_releases_its_permit_and_holds_no_phase_back() {
    assert_eq!(
        second_phases(Driver::new(queued(0), 1), &[30, 1]).await,
        [30, 3]
    );
}

#[tokio::test(start_paused = true)]
async fn a_driver_may_wait_longer_for_a_slow_call() {
    let driver = || Driver::new(queued(0), 2).stalling_after(20 * SECOND);
    assert_eq!(second_phases(driver(), &[10, 1]).await, [10, 10]);
    assert_eq!(second_phases(driver(), &[30, 1]).await, [30, 20]);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_is_dropped_or_requeued_holds_no_phase_back() {
    let driver = Driver::new(queued(50), 1);
    drop(driver.run(async |_| DONE));
    let waiting = driver.run(async |_| after(40));
    let going_on = driver.run(async |task| {
        task.enter(1).await;
        DONE
    });
    let (_, result) = tokio::join!(waiting, timeout(SECOND, going_on));
    assert_eq!(result, Ok(DONE));
}

#[tokio::test(start_paused = true)]
async fn an_object_is_reconciled_again_in_place_only_while_another_is_stalled() {
    for (seconds, expected) in [(1, after(1)), (30, DONE)] {
        let (driver, mut results) = (Driver::new(queued(0), 2), vec![DONE, after(1)]);
        let other = driver.run(async |_| {
            when_slow(sleep(seconds * SECOND), async {}).await;
            DONE
        });
        let requeued = driver.run(async |_| results.pop().unwrap());
        assert_eq!(tokio::join!(other, requeued).1, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_yields_only_in_a_backlog_after_progress_and_before_many_writes() {
    let yields = async |driver: &Driver, has_progressed, writes| {
        let result = driver.run(async |task| {
            if has_progressed {
                task.record_progress();
            }
            task.should_yield(writes);
            if task.should_yield(0) {
                Ok(YIELD)
            } else {
                DONE
            }
        });
        result.await == Ok(YIELD)
    };
    let quiet = Driver::new(queued(0), 1);
    let busy = quiet.clone().with_backlog();
    assert!(yields(&busy, true, 3).await);
    assert!(!yields(&busy, true, 2).await && !yields(&busy, false, 100).await);
    assert!(!yields(&quiet, true, 100).await);
}

#[tokio::test(start_paused = true)]
async fn a_strict_drivers_object_keeps_its_permit_through_short_delays_only() {
    let attempted = async |driver: Driver| {
        let attempted = &RefCell::new(Vec::new());
        let runs = [Err(Failure::throttle("no")), DONE].map(|result| {
            driver.run(async move |_| {
                attempted.borrow_mut().push(result.is_ok());
                result.clone()
            })
        });
        join_all(runs).await;
        attempted.take().iter().position(|is_second| *is_second)
    };
    assert_eq!(attempted(Driver::new(scheduled(), 1)).await, Some(1));
    let strict = Driver::new(scheduled(), 1).strict();
    assert_eq!(attempted(strict).await, Some(4));
}

#[tokio::test(start_paused = true)]
async fn a_strict_drivers_object_keeps_its_permit_while_it_is_stalled() {
    let (driver, started) = (Driver::new(queued(0), 1).strict(), Instant::now());
    let slow = async |_: &Task| {
        when_slow(sleep(5 * SECOND), async {}).await;
        DONE
    };
    join_all([driver.run(slow), driver.run(slow)]).await;
    assert_eq!(started.elapsed(), 10 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_requeue_that_nothing_waits_for_is_put_off_only_in_a_backlog() {
    let poll = async |task: &Task| Ok(task.delay_if_backlog(Requeue::After(SECOND)));
    let quiet = Driver::new(queued(0), 1);
    assert_eq!(quiet.run(poll).await, after(1));
    assert_eq!(quiet.with_backlog().run(poll).await, after(5));
}

#[tokio::test(start_paused = true)]
async fn slow_objects_do_not_keep_each_other_running() {
    let (driver, started) = (Driver::new(queued(0), 2), Instant::now());
    let runs = [3, 7].map(|first: u32| {
        let mut seconds = [first].into_iter().chain(std::iter::repeat(6));
        driver.run(async move |_| {
            when_slow(sleep(seconds.next().unwrap() * SECOND), async {}).await;
            after(1)
        })
    });
    assert_eq!(join_all(runs).await, [after(1), after(1)]);
    assert_eq!(started.elapsed(), 11 * SECOND);
}
