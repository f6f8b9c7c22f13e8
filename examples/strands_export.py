"""Record a stock Strands agent on a small local model, and write its episodes as JSONL."""

import argparse

from strands import Agent, tool
from strands.types.exceptions import MaxTokensReachedException

from envhub.integrations.strands import Recorder, SamplerModel
from envhub.tools import calculator

QUESTIONS = {"What is 417 * 38?": "15846", "What is 96 * 75?": "7200", "What is 58 * 61?": "3538"}

# A model this small needs to see a call before it makes one.
CALL = {"toolUseId": "example", "name": "calculate", "input": {"expression": "12 * 34"}}
RESULT = {"toolUseId": "example", "status": "success", "content": [{"text": "408"}]}
EXAMPLE = [
    {"role": "user", "content": [{"text": "What is 12 * 34?"}]},
    {"role": "assistant", "content": [{"toolUse": CALL}]},
    {"role": "user", "content": [{"toolResult": RESULT}]},
    {"role": "assistant", "content": [{"text": "It is 408."}]},
]


@tool
def calculate(expression: str) -> str:
    """Work out an arithmetic expression."""
    return calculator(expression)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", required=True, metavar="FILE")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()

    model = SamplerModel(options.model, temperature=0.5, max_tokens=48, constrain=True, seed=0)
    recorder = Recorder()
    for question, answer in QUESTIONS.items():
        agent = Agent(model, [*EXAMPLE], tools=[calculate], callback_handler=None)
        recorder.attach(agent)
        try:
            reply = str(agent(question, limits={"turns": 4})).strip()
        except MaxTokensReachedException:
            reply = ""
        recorder.reward(float(answer in reply))
        print(question, reply)
    recorder.export(options.out, "jsonl")
    print(f"Wrote {len(QUESTIONS)} episodes to {options.out}")


if __name__ == "__main__":
    main()
