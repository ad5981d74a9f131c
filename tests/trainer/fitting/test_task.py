"""A task's shards."""

from support import plan


def test_a_shard_holds_only_its_own_events(dataset):
    task = plan(dataset, "pnw").task
    for audience in ("sessions", "users"):
        owners = [set(getattr(task.shard(audience, rank, 2).log, audience)) for rank in range(2)]
        assert owners[0].isdisjoint(owners[1])
        assert owners[0] | owners[1] == set(getattr(task.log, audience))
