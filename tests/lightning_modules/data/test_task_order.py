import torch

from envhub.agents import Group
from envhub.lightning_modules import TaskDataModule

LAKE = "envhub/FrozenLake-v0"


def test_a_pass_takes_each_task_once_across_a_resume_with_another_seed():
    played, position = [], {}
    for seed in (1, 2):
        torch.manual_seed(seed)
        feed = TaskDataModule(LAKE, groups=10, train_tasks=20).train_dataloader()
        feed.go_to(position)
        played += (tasks := feed.draw(LAKE, 0))
        feed.commit([Group(task, ()) for task in tasks])
        position = feed.position()
    assert len({task.id for task in played}) == 20
