//! Several replicas on one state.

use std::sync::Barrier;
use std::thread;

use super::*;

fn count(state: &mut State, key: &[u8]) -> anyhow::Result<u64> {
    let count = state.get(key)?.map_or(0, |value| layout::split_number(&value).0) + 1;
    state.put(key, &count.to_be_bytes(), Millis::MAX)?;
    Ok(count)
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let has_held = (0..1200).any(|_| {
        thread::sleep(SECOND / 20);
        holds()
    });
    assert!(has_held, "never saw: {what}");
}

fn set_timer(state: &mut State, key: &[u8], from: Millis, length: Duration) {
    state.set_timer(key, from, length);
    assert_eq!(state.commit().unwrap(), Commit::Done);
}

#[test]
#[ignore = "needs redis-server"]
fn only_transactions_that_read_what_another_changed_conflict() {
    let redis = Redis::start();
    let sites = [Site::on(&redis), Site::on(&redis)];
    let [mut a, mut b] = sites.each_ref().map(Site::open);
    for (keys, second) in [([b"a", b"b"], Commit::Done), ([b"c", b"c"], Commit::Conflict)] {
        for (state, key) in [&mut a, &mut b].into_iter().zip(keys) {
            count(state, key).unwrap();
            state.hold(&findings("held")).unwrap();
            state.set_timer(key, 0, SECOND);
        }
        assert_eq!([a.commit().unwrap(), b.commit().unwrap()], [Commit::Done, second]);
    }
    assert_eq!(transact(&mut b, |state| count(state, b"c")), 2);
    assert_eq!((to_deliver(&mut a).len(), to_deliver(&mut b).len()), (2, 1));
    assert_eq!([a.bytes(), b.bytes()], [3 * (1 + 1 + 8 + 8); 2]);
}

#[test]
#[ignore = "needs redis-server"]
fn no_update_is_lost_and_a_slow_replica_does_not_starve() {
    let (redis, start) = (Redis::start(), Barrier::new(3));
    let sites = [(); 3].map(|()| Site::on(&redis).with("cache_size", 4096));
    let work = |(site, rounds, pause): (&Site, u64, u32)| {
        let (mut state, mut counts, mut most_attempts) = (site.open(), Vec::new(), 0);
        start.wait();
        for _ in 0..rounds {
            let mut attempts = 0;
            counts.push(transact(&mut state, |state| {
                attempts += 1;
                let total = count(state, b"total")?;
                // Which key comes next is known only from the one before.
                (0..5).try_fold(total % 50, |key, _| {
                    Ok::<_, anyhow::Error>(count(state, &[key as u8])? % 50)
                })?;
                thread::sleep(SECOND / 1000 * pause);
                Ok(total)
            }));
            most_attempts = most_attempts.max(attempts);
        }
        (counts, most_attempts)
    };
    let plans = [(&sites[0], 150, 0), (&sites[1], 150, 0), (&sites[2], 15, 20)];
    let done = thread::scope(|scope| {
        plans.map(|plan| scope.spawn(move || work(plan))).map(|thread| thread.join().unwrap())
    });
    // A fourth attempt follows only a lease that a busy machine let run out.
    assert!(done.iter().all(|(_, most_attempts)| *most_attempts <= 4), "{done:?}");
    let mut counts: Vec<_> = done.into_iter().flat_map(|(counts, _)| counts).collect();
    counts.sort();
    assert_eq!(counts, Vec::from_iter(1..=315));
}

#[test]
#[ignore = "needs redis-server"]
fn a_replica_that_hangs_with_the_turn_loses_it_and_its_commit_is_still_compared() {
    let redis = Redis::start();
    let sites = [Site::on(&redis), Site::on(&redis)];
    let [mut hung, mut other] = sites.each_ref().map(Site::open);
    hung.stop_guessing().unwrap();
    assert_eq!(count(&mut hung, b"key").unwrap(), 1);
    assert_eq!(transact(&mut other, |state| count(state, b"key")), 1);
    assert_eq!(hung.commit().unwrap(), Commit::Conflict);
}

#[test]
#[ignore = "needs redis-server"]
fn a_timer_waits_for_the_slowest_replica_and_fires_in_one() {
    let redis = Redis::start();
    let sites = [Site::on(&redis), Site::on(&redis)];
    let [mut a, mut b] = sites.each_ref().map(Site::open);
    let now = now_millis();
    set_timer(&mut a, b"timer", now, SECOND);
    assert!(fired(&mut a, Some(now + HOUR)).is_empty(), "the other has not caught up once");
    assert!(fired(&mut b, Some(now + 999)).is_empty());
    assert!(fired(&mut a, Some(now + HOUR)).is_empty(), "the other has a backlog");
    for state in [&mut b, &mut a] {
        let progress = state.slowest(now + HOUR).unwrap();
        assert_eq!(state.take_due_timers(Some(progress)).unwrap().unwrap(), [b"timer"]);
    }
    assert_eq!([a.commit().unwrap(), b.commit().unwrap()], [Commit::Done, Commit::Conflict]);
    assert!(fired(&mut b, Some(now + HOUR)).is_empty());
}

#[test]
#[ignore = "needs redis-server"]
fn a_stopped_replica_holds_the_timers_until_its_input_can_have_moved() {
    let redis = Redis::start();
    let sites = [(); 2].map(|()| Site::on(&redis).with("replica_timeout_secs", 2));
    let [mut stays, mut stops] = sites.each_ref().map(Site::open);
    let now = now_millis();
    set_timer(&mut stops, b"short", now, SECOND);
    set_timer(&mut stops, b"long", now, SECOND * 3600);
    transact(&mut stops, |state| state.hold(&findings("held")));
    stops.slowest(now).unwrap();
    assert!(to_deliver(&mut stays).is_empty());
    drop(stops);

    assert_eq!(stays.slowest(now + 1500).unwrap(), now);
    assert_eq!(to_deliver(&mut stays), ["held"]);
    eventually("it was given up", || stays.slowest(now + 1500).unwrap() != now);
    assert_eq!(stays.slowest(now + 1500).unwrap(), 0, "progress from before that does not count");
    let lost_at = stays.peers.lost_at;
    assert!(fired(&mut stays, Some(lost_at + 1000)).is_empty());
    assert_eq!(fired(&mut stays, Some(lost_at + 1001)), [b"short"]);
    assert_eq!(fired(&mut stays, Some(now + HOUR + 1)), [b"long"]);
}

#[test]
#[ignore = "needs redis-server"]
fn neither_a_busy_replica_nor_one_cut_off_by_an_outage_is_given_up() {
    let mut redis = Redis::start();
    let sites = [(); 2].map(|()| Site::on(&redis).with("replica_timeout_secs", 3));
    let [mut idle, mut busy] = sites.each_ref().map(Site::open);
    busy.slowest(1).unwrap();
    thread::sleep(SECOND * 4);
    assert_eq!(idle.slowest(now_millis()).unwrap(), 1);
    redis.kill();
    thread::sleep(SECOND * 6);
    let back_at = now_millis();
    redis.restart();
    assert_eq!(idle.slowest(now_millis()).unwrap(), 1);
    assert!(idle.peers.restarted_at >= back_at, "the outage counts towards no timer");
}

#[test]
#[ignore = "needs redis-server"]
fn the_last_replica_whose_input_ends_closes_the_open_work() {
    let redis = Redis::start();
    let sites = [Site::on(&redis), Site::on(&redis)];
    let [mut first, mut last] = sites.each_ref().map(Site::open);
    set_timer(&mut first, b"open", now_millis(), SECOND * 3600);
    eventually("the other runs", || first.end_input().unwrap() == Others::Running);
    assert_eq!(transact(&mut first, |state| state.take_due_timers(None)), Some(Vec::new()));
    drop(first);
    assert_eq!(last.end_input().unwrap(), Others::Finished);
    assert_eq!(fired(&mut last, None), [b"open"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_commit_from_before_the_state_was_opened_again_is_refused() {
    let redis = Redis::start();
    let site = Site::on(&redis);
    let mut late = site.open();
    late.hold(&findings("never sent")).unwrap();
    let mut again = site.open();
    assert!(late.commit().is_err());
    assert!(to_deliver(&mut again).is_empty());
}
