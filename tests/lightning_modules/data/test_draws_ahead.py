from envhub.agents import Group
from envhub.lightning_modules import TaskDataModule


def test_draws_that_run_ahead_are_not_in_a_checkpoint():
    feed, resumed = (
        TaskDataModule("envhub/FrozenLake-v0", groups=3).train_dataloader() for _ in "ab"
    )
    first, second, _ = (feed.draw("envhub/FrozenLake-v0", 0) for _ in range(3))
    feed.commit([Group(task, ()) for task in first])
    resumed.go_to(feed.position())
    assert resumed.draw("envhub/FrozenLake-v0", 0) == second != first
