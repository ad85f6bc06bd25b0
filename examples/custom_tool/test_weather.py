from weather import forecast

import runtime


def test_the_model_learns_from_the_tools_error():
    outputs = [
        {"calls": [{"name": "forecast", "arguments": {"city": "Paris"}}]},
        {"calls": [{"name": "forecast", "arguments": {"city": "Oslo", "days": 2}}]},
        "Take boots.",
    ]
    agent = runtime.Agent({"model": {"model_class": "deterministic", "outputs": outputs}}, tools=[forecast])
    run = agent.run("What should I pack?")
    results = [message.text for message in run.history.messages if message.kind == "result"]
    assert results == ["[There is no forecast for Paris. There is one for: Oslo, Lima.]", '["snow","snow"]']
    assert run.result == "Take boots."
