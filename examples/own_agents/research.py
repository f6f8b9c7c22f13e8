"""Two Strands agents on a hub environment: a lead asks a researcher, who has its tools."""

from strands import Agent
from strands.models import Model

from envhub.integrations.strands import EnvTools


def make_agent(model: Model, env: EnvTools) -> Agent:
    researcher = Agent(
        model,
        name="researcher",
        description="Finds one fact in the documents.",
        system_prompt="Search, read, and report the fact in one sentence.",
        tools=[tool for tool in env.tools if tool.tool_name != "answer"],
    )
    return Agent(model, name="lead", system_prompt=env.guide, tools=[researcher.as_tool()])
