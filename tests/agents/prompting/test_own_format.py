from envhub.agents import Agent, Message, ReplyFormat
from tests.support.scripts import Script, play

LAKE = "envhub/FrozenLake-v0"


class Shouted(ReplyFormat):
    def instructions(self, menu):
        return "Shout."

    def parse(self, reply, menu):
        return [reply.lower()], reply.isupper()

    def write(self, actions, menu):
        return actions[0].upper()


class OneMessage(Shouted):
    default_system_prompt = "{format}"

    def lay_out(self, history, menu):
        return [Message("user", ",".join(turn.action for turn in history.turns))]

    def states_task(self, history):
        return True


def test_a_format_needs_only_three_methods():
    episode = play(LAKE, script := Script("LEFT"), Agent(reply_format=Shouted(), constrain=True))
    assert (episode.turns[0].action, episode.turns[0].well_formed) == ("left", True)
    request = script.requests[-1]
    assert [m.role for m in request.messages] == ["system", "user", "assistant", "user"]
    assert "Shout." in request.messages[0].content
    assert "LEFT" in request.constraint.choices


def test_a_format_can_lay_the_prompt_out():
    play(LAKE, script := Script("WAIT", "REST"), Agent(reply_format=OneMessage()))
    assert [m.content for m in script.requests[-1].messages] == ["Shout.", "wait,rest"]
