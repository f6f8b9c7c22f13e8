"""The generated tasks of a domain, with their policy."""

from collections.abc import Sequence
from operator import itemgetter
from random import Random

from envhub.contract import Split
from envhub.envs.generated_tasks import draw_in_split
from envhub.envs.task_types import TaskTypes, choose_types, narrowed_source
from envhub.envs.tau.customer import Script
from envhub.envs.tau.domains import TOOLS, Domain
from envhub.envs.tau.domains.common import transfer_to_human_agents
from envhub.envs.tau.domains.toolset import Toolset
from envhub.envs.tau.generated import airline_records, airline_tasks, retail_records, retail_tasks
from envhub.envs.tau.generated.drafts import draw_profile
from envhub.envs.tau.task import TauTask
from envhub.registry.task_ids import NumberedTasks
from envhub.tools.conversations.users import STOP

_TASKS_PER_TYPE = {"train": 1_000_000, "val": 200, "test": 200}
_TASK_TYPES = {"retail": retail_tasks.TASK_TYPES, "airline": airline_tasks.TASK_TYPES}
_DRAW_TABLES = {"retail": retail_records.draw_tables, "airline": airline_records.draw_tables}
_ROLES = {
    "retail": "You are a shop's agent. Find the customer by email address before you act.",
    "airline": "You are an airline's agent.",
}
_ROUTINE = "Ask for what you need, make the change with a tool, and then tell the customer."


class GeneratedSource:
    """Tasks that each have a small database of their own. No customer is in two splits.

    Args:
        all_tools: If false, offer only the tools that the task types need, and one that none does.
    """

    guidelines = (
        "You are a customer who is writing to a support agent. Write one short message at a time. "
        "Tell a fact of the scenario only when the agent asks for it, and invent none. Once the "
        f"agent says that the work is done, or can't help, write {STOP}."
    )

    def __init__(self, domain: Domain, task_types: TaskTypes, all_tools: bool) -> None:
        self._domain = domain
        self._names = choose_types(task_types, _TASK_TYPES[domain])
        chosen = [_TASK_TYPES[domain][name] for name in self._names]
        rules = dict.fromkeys(task_type.rule for task_type in chosen)
        self.policy = " ".join([_ROLES[domain], _ROUTINE, *rules])
        needed = {tool for task_type in chosen for tool in task_type.tools}
        offered = TOOLS[domain] if all_tools else {*needed, transfer_to_human_agents}
        self.toolset = Toolset(tool for tool in TOOLS[domain] if tool in offered)
        self.source = narrowed_source(f"generated {domain}", task_types)
        self.source += "" if all_tools else ", fewer tools"

    def ids(self, split: Split) -> Sequence[str]:
        return NumberedTasks(_TASKS_PER_TYPE, split, self._names)

    def task(self, task_id: str) -> TauTask:
        name = task_id.split("/")[1]
        customer = draw_in_split(task_id, draw_profile, key=itemgetter("user_id"))
        rng = Random(f"{task_id} of {customer['user_id']}")
        draft = None
        while draft is None:
            tables = _DRAW_TABLES[self._domain](rng, customer)
            draft = _TASK_TYPES[self._domain][name].draw(rng, tables)
        instructions = {
            "domain": self._domain,
            "reason_for_call": draft.opening,
            "known_info": "\n".join(detail.answer for detail in draft.details),
        }
        return TauTask(
            tables,
            scenario={"persona": None, "instructions": instructions},
            solution=(*draft.lookups, *draft.writes),
            must_say=draft.must_say,
            script=Script(draft.opening, tuple(draft.details), changes=len(draft.writes)),
            task_type=name,
        )
