"""What the server says of itself, read by the standard tools and held against what it does."""

import random
from urllib.request import ProxyHandler, build_opener

import jsonschema
import openapi_spec_validator
from generated import MISTAKES, mistaken, request
from harness import call
from prometheus_client.openmetrics.parser import text_string_to_metric_families


def closed(components):
    """`components`, refusing fields that they do not describe. `Decision` is only a part of `Answer`."""
    closing = {"unevaluatedProperties": False}
    schemas = components["schemas"].items()
    return {"schemas": {name: schema if name == "Decision" else schema | closing for name, schema in schemas}}


def test_openapi_is_valid_and_describes_every_field_of_real_replies(url):
    document = call(url, "/openapi.json")[1]
    openapi_spec_validator.validate(document)

    def check(value, part, components):
        schema = part["content"]["application/json"]["schema"] | {"components": components}
        jsonschema.Draft202012Validator(schema).validate(value)

    def exchange(path, body=None):
        status, reply = call(url, path, body)
        operation = document["paths"][path]["get" if body is None else "post"]
        check(reply, operation["responses"][str(status)], closed(document["components"]))
        if status == 200 and body is not None:
            check(body, operation["requestBody"], document["components"])
        return status

    rng = random.Random(3)
    bodies = [request(rng) | {"x_overflow": rng.choice(["error", "truncate", "scan"])} for _ in range(80)]
    bodies += map(mistaken, MISTAKES)
    statuses = {
        exchange("/v1/systemone/batch" if "states" in body else "/v1/systemone", body) for body in bodies
    }
    assert statuses == {200, 400, 422}
    assert exchange("/health") == exchange("/v1/models") == 200


def test_prometheus_reads_the_metrics(url):
    with build_opener(ProxyHandler({})).open(f"{url}/metrics") as reply:
        types = {family.name: family.type for family in text_string_to_metric_families(reply.read().decode())}
    assert types["layad_requests"] == "counter"
    assert types["layad_request_seconds"] == "histogram"
