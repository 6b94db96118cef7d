"""OpenAI's and Anthropic's own SDKs, through the proxy, against mock providers."""

import json
import socket
from types import SimpleNamespace

import anthropic
import openai
import pytest
from harness import call, layad
from provider import ANSWER, ARGUMENTS, TOOL, provider

ASK = {"role": "user", "content": "What does the file say?"}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
RESULT = "It says hello."


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """`auto` always gives `small`, and `gone` refuses connections. Both fall back to `large`."""
    with provider() as small, provider() as large, socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        apis = 'api = ["chat", "responses", "messages"]'
        config = tmp_path_factory.mktemp("proxy") / "layad.toml"
        config.write_text(f"""
            [models]
            small = {{ url = "{small.url}", id = "s-1", {apis}, api_key_env = "SMALL", fallback = ["large"] }}
            large = {{ url = "{large.url}", id = "l-1", {apis}, api_key_env = "LARGE" }}
            hasty = {{ url = "{small.url}", id = "h-1", {apis}, timeouts.gap = "500ms" }}
            [models.gone]
            url = "http://127.0.0.1:{unheard.getsockname()[1]}/v1"
            id = "g-1"
            {apis}
            fallback = ["large"]
            [routers.auto]
            default = "large"
            timeout = "2m"
            questions.easy = {{ type = "noul", instructions = "Is it easy?" }}
            rules = [{{ when.easy.at_least = 0, model = "small" }}]
        """)
        with layad("--config", str(config), SMALL="KEY-small", LARGE="KEY-large") as url:
            options = {"api_key": "KEY-client", "max_retries": 0}
            with (
                openai.OpenAI(base_url=f"{url}/v1", **options) as gpt,
                anthropic.Anthropic(base_url=url, **options) as claude,
            ):
                yield SimpleNamespace(url=url, small=small, large=large, gpt=gpt, claude=claude)


@pytest.fixture
def world(servers):
    for mock in (servers.small, servers.large):
        mock.fault = ""
        mock.exchanges.clear()
    call(servers.url, "/v1/route/reset", {})
    return servers


def chat_turn(world, model, streaming):
    """One human turn with a tool call in it. Gives the call's name and arguments, and the final text."""

    def send(*history):
        tools = [{"type": "function", "function": {"name": TOOL, "parameters": SCHEMA}}]
        request = {"model": model, "messages": [ASK, *history], "tools": tools}
        if not streaming:
            return world.gpt.chat.completions.create(**request).choices[0].message
        with world.gpt.chat.completions.stream(**request) as stream:
            return stream.get_final_completion().choices[0].message

    first = send()
    [use] = first.tool_calls
    last = send(first.to_dict(), {"role": "tool", "tool_call_id": use.id, "content": RESULT})
    return use.function.name, json.loads(use.function.arguments), last.content


def responses_turn(world, model, streaming):
    def send(**request):
        request |= {"model": model, "tools": [{"type": "function", "name": TOOL, "parameters": SCHEMA}]}
        if not streaming:
            return world.gpt.responses.create(**request)
        with world.gpt.responses.stream(**request) as stream:
            return stream.get_final_response()

    first = send(input=[ASK])
    [use] = first.output
    result = {"type": "function_call_output", "call_id": use.call_id, "output": RESULT}
    last = send(input=[result], previous_response_id=first.id)
    return use.name, json.loads(use.arguments), last.output_text


def messages_turn(world, model, streaming):
    def send(*history):
        tools = [{"name": TOOL, "input_schema": SCHEMA}]
        request = {"model": model, "max_tokens": 99, "messages": [ASK, *history], "tools": tools}
        if not streaming:
            return world.claude.messages.create(**request).content
        with world.claude.messages.stream(**request) as stream:
            return stream.get_final_message().content

    [use] = send()
    result = {"type": "tool_result", "tool_use_id": use.id, "content": RESULT}
    [last] = send({"role": "assistant", "content": [use]}, {"role": "user", "content": [result]})
    return use.name, use.input, last.text


TURNS = [(chat_turn, openai), (responses_turn, openai), (messages_turn, anthropic)]
each_api = pytest.mark.parametrize(("turn", "sdk"), TURNS)


def keys(mock):
    values = (value for exchange in mock.exchanges for value in exchange.headers.values())
    return {value.removeprefix("Bearer ") for value in values if "KEY" in value}


def status(world):
    return call(world.url, "/v1/route/status")[1]


@each_api
@pytest.mark.parametrize("streaming", [True, False])
def test_a_turn_with_a_tool_call_takes_one_decision(world, turn, sdk, streaming):
    before = status(world)["routers"]["auto"]["decisions"]
    assert turn(world, "auto", streaming) == (TOOL, ARGUMENTS, ANSWER)
    assert status(world)["routers"]["auto"]["decisions"] == before + 1
    assert (len(world.small.exchanges), keys(world.small), world.large.exchanges) == (2, {"KEY-small"}, [])
    assert sdk.__version__ in world.small.exchanges[0].headers["user-agent"]


@pytest.mark.parametrize("streaming", [True, False])
def test_both_directions_are_byte_for_byte(world, streaming):
    for resource, request in [
        (world.gpt.chat.completions, {"messages": [ASK]}),
        (world.gpt.responses, {"input": [ASK]}),
        (world.claude.messages, {"messages": [ASK], "max_tokens": 99}),
        (world.claude.beta.messages, {"messages": [ASK], "max_tokens": 99, "betas": ["long-context"]}),
    ]:
        request |= {"model": "auto", "stream": streaming, "extra_body": {"unknown": [1.5, "é"]}}
        with resource.with_streaming_response.create(**request) as reply:
            received, sent = reply.read(), reply.http_request
            assert reply.headers["x-layad-model"] == "small"
        exchange = world.small.exchanges.pop()
        assert received == exchange.reply
        assert exchange.body == sent.content.replace(b'"auto"', b'"s-1"')
        assert exchange.target == sent.url.raw_path.decode()
        for name in ("anthropic-version", "anthropic-beta"):
            assert exchange.headers.get(name) == sent.headers.get(name)


@each_api
@pytest.mark.parametrize("model", ["auto", "gone"])
def test_a_429_or_a_refused_connection_costs_no_turn(world, turn, sdk, model):
    world.small.fault = "429"
    assert turn(world, model, True) == (TOOL, ARGUMENTS, ANSWER)
    assert (len(world.large.exchanges), keys(world.large)) == (2, {"KEY-large"})


@each_api
@pytest.mark.parametrize(
    ("model", "fault", "words"), [("auto", "cut", "broke off"), ("hasty", "stall", "went quiet")]
)
def test_a_stream_that_breaks_raises(world, turn, sdk, model, fault, words):
    world.small.fault = fault
    with pytest.raises(sdk.APIError, match=words):
        turn(world, model, True)
    assert sum(circuit["failures"] for circuit in status(world)["circuits"].values()) == 1
    assert world.large.exchanges == []


@each_api
def test_errors_become_the_sdks_own_exceptions(world, turn, sdk):
    with pytest.raises(sdk.NotFoundError, match="auto, small, large"):
        turn(world, "unheard-of", True)
    world.large.fault = "429"
    for _ in range(3):
        with pytest.raises(sdk.RateLimitError, match="slow down") as limited:
            turn(world, "large", True)
        assert limited.value.response.headers["retry-after"] == "7"
    with pytest.raises(sdk.APIStatusError, match="is failing") as rested:
        turn(world, "large", True)
    assert rested.value.status_code == 503
    assert int(rested.value.response.headers["retry-after"]) >= 1


def test_models_are_listed_and_tokens_counted(world):
    names = ["auto", "small", "large", "hasty", "gone"]
    assert [model.id for model in world.gpt.models.list()] == names
    assert [model.id for model in world.claude.models.list()] == names
    assert world.claude.messages.count_tokens(model="auto", messages=[ASK]).input_tokens == 20
