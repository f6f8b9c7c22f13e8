"""An agent with no framework, on the `openai` package. Training changes only its base URL."""

import json

from openai import OpenAI

from envhub.tools import calculator

EXPRESSION = {"properties": {"expression": {"type": "string"}}, "required": ["expression"]}
CALCULATE = {"name": "calculate", "parameters": {"type": "object", **EXPRESSION}}


def solve(base_url: str, question: str) -> str:
    messages = [{"role": "user", "content": question}]
    with OpenAI(base_url=base_url, api_key="unused") as client:
        while True:
            tools = [{"type": "function", "function": CALCULATE}]
            answer = client.chat.completions.create(model="policy", messages=messages, tools=tools)
            messages.append(reply := answer.choices[0].message)
            if not reply.tool_calls:
                return reply.content
            for call in reply.tool_calls:
                result = calculate(call.function.arguments)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def calculate(arguments: str) -> str:
    try:
        return calculator(json.loads(arguments)["expression"])
    except Exception as error:  # the model's mistake, which it is told of
        return f"Error: {error}"
