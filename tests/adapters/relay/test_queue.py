"""The relay's queue on disk. Opening it again stands for a start after a crash."""

from contextlib import closing

from stream_kde.adapters.readings import Delivery
from stream_kde.adapters.storage.relay_queue import RelayQueue

MOST = 1 << 16


def opened(folder, replay_end=0):
    return closing(RelayQueue(folder, MOST, replay_end))


def add(queue, causes):
    for cause in causes:
        queue.add(cause, [Delivery(str(cause), bytes(100))])
        queue.flush()


def deliver(queue, most=10_000):
    rows = queue.unsent(most)
    for number, *_ in rows:
        queue.acknowledge(number)
    queue.flush()
    return [int(topic) for _, topic, *_ in rows]


def size(queue, folder):
    queue.sync()
    return (folder / "relay.sqlite").stat().st_size


def test_a_replayed_journal_queues_only_what_is_new(tmp_path):
    with opened(tmp_path) as queue:
        add(queue, range(300))
        assert deliver(queue, 200) == list(range(200))
    with opened(tmp_path, replay_end=310) as queue:
        add(queue, range(320))
        assert queue.waiting == 120
        assert deliver(queue) == list(range(200, 320))
        assert size(queue, tmp_path) < MOST / 4
    with opened(tmp_path, replay_end=320) as queue:
        add(queue, range(321))
        assert deliver(queue) == [320]


def test_positions_that_a_power_cut_took_from_the_journal_are_queued_again(tmp_path):
    with opened(tmp_path) as queue:
        add(queue, range(10))
    with opened(tmp_path, replay_end=8) as queue:
        add(queue, range(10))
        assert deliver(queue) == [*range(10), 8, 9]


def test_what_came_before_the_relay_was_turned_on_is_not_sent(tmp_path):
    for _ in range(2):
        with opened(tmp_path, replay_end=5) as queue:
            add(queue, range(5))
            assert deliver(queue) == []


def test_a_full_queue_drops_its_oldest_and_counts_them(tmp_path):
    with opened(tmp_path) as queue:
        add(queue, range(2000))
        assert MOST / 2 < size(queue, tmp_path) <= 1.02 * MOST
        assert queue.waiting + queue.dropped == 2000
    with opened(tmp_path, replay_end=2000) as queue:
        assert deliver(queue) == list(range(queue.dropped, 2000))
        assert queue.waiting == 0


def test_a_replay_under_other_settings_is_queued_again(tmp_path):
    for rules, waiting in (1, 1), (1, 1), (2, 2):
        with closing(
            RelayQueue(tmp_path, MOST, 5 * (tmp_path / "relay.sqlite").exists(), rules)
        ) as queue:
            queue.add(3, [Delivery("a", b"1")])
            queue.flush()
            assert queue.waiting == waiting
