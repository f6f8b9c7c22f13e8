"""Samplers that reply as they are told, and a short way to play an episode."""

from envhub.agents import EnvPool, ModelPlayer, MultiTurn, PromptTooLong, Reply, RolloutEngine


class Script:
    """A sampler that gives set replies, and then finds every prompt too long.

    `requests` has each turn's first request, and not the shorter ones that follow a refusal.
    """

    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    async def sample(self, request):
        if self.replies or not self.requests or self.requests[-1].seed != request.seed:
            self.requests.append(request)
        if not self.replies:
            raise PromptTooLong
        reply = self.replies.pop(0)
        return Reply(reply) if isinstance(reply, str) else reply


class Rule:
    """A sampler whose reply is a function of the request."""

    def __init__(self, rule):
        self.rule, self.requests = rule, []

    async def sample(self, request):
        self.requests.append(request)
        return Reply(self.rule(request))


def play(env, sampler, agent, workflow=MultiTurn, task=0, **pool):
    with EnvPool(env, **{"isolation": "inline"} | pool) as envs:
        made = workflow(envs, ModelPlayer(sampler, agent))
        [group] = RolloutEngine(retries=0).run(made, [envs.task(task)])
    return group.episodes[0]
