"""Replies from real vLLM through the gateway, and the gateway's own, against OpenAI's schema and Open Responses'.

The argument is a folder that holds those two documents, as openai.json and open-responses.json.
"""

import json
import sys
import tempfile
from collections import Counter
from copy import deepcopy
from functools import cache
from pathlib import Path

import jsonschema_rs

from tests.support.batches import CHAT, jsonl, request
from tests.support.granite import granite, tool
from tests.support.lab import Lab, data_of
from tests.support.waiting import eventually

OPENAI, OPEN = "openai", "open-responses"
MODEL, QUESTION = "granite", "What is the capital of France? Answer in one word."
WEATHER = {"type": "function", **tool("weather", "The weather in a city.", "city")["function"]}
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
CALLS = {"input": "What is the weather in Paris?", "tools": [WEATHER], "max_output_tokens": 32}
LONG = {"input": "Count from 1 to 500."}
CASES = {
    "plain": {},
    "tool call": CALLS,
    "json_schema": {"text": {"format": {"type": "json_schema", "name": "city", "schema": CITY}}},
    "cut short": LONG,
    "logprobs": {"include": ["message.output_text.logprobs"], "top_logprobs": 2},
}


class Checks:
    def __init__(self, folder, http):
        self.http = http
        self.documents = {name: json.loads((folder / f"{name}.json").read_text()) for name in (OPENAI, OPEN)}
        self.checked, self.valid, self.faults, self.by_the_sdk = Counter(), Counter(), Counter(), Counter()
        self.validator = cache(self._validator)

    def _validator(self, document, name):
        components = self.documents[document]["components"]
        return jsonschema_rs.Draft202012Validator({"$ref": f"#/components/schemas/{name}", "components": components})

    def check(self, case, document, name, value):
        agreed = without_disagreements(document, value)
        self.by_the_sdk[document] += agreed != value
        faults = set(map(described, self.validator(document, name).iter_errors(agreed)))
        self.checked[case, document] += 1
        self.valid[case, document] += not faults
        self.faults.update(f"{document}, {name}: {fault}" for fault in faults)

    def own(self, case, name, method, path, status=200, **options):
        reply = self.http.request(method, f"/v1{path}", **options)
        assert reply.status_code == status, (path, reply.status_code, reply.text)
        self.check(case, OPENAI, name, reply.json())
        return reply.json()

    def response(self, case, method="POST", path="", **options):
        response = self.own(case, "Response", method, f"/responses{path}", **options)
        self.check(case, OPEN, "ResponseResource", response)
        return response

    def events(self, case, method="POST", path="", **options):
        text = self.http.request(method, f"/v1/responses{path}", **options).raise_for_status().text
        events = [event for event in data_of(text) if event != "[DONE]"]
        for event in events:
            for document in self.documents:
                self.check(case, document, self._schema_of(document, event["type"]), event)
        first = events[0]["sequence_number"]
        assert [event["sequence_number"] for event in events] == list(range(first, first + len(events))), case
        return events

    def _schema_of(self, document, kind):
        """The one member of the union of events that has this type, whose errors are easier to read."""
        paths, schemas = self.documents[document]["paths"], self.documents[document]["components"]["schemas"]
        union = paths["/responses"]["post"]["responses"]["200"]["content"]["text/event-stream"]["schema"]
        names = [each["$ref"].split("/")[-1] for each in union.get("oneOf") or schemas["ResponseStreamEvent"]["anyOf"]]
        return next(name for name in names if kind in schemas[name]["properties"]["type"]["enum"])

    def report(self):
        print(f"{'Valid':<32}{OPENAI:>16}{OPEN:>16}")
        for case in dict.fromkeys(case for case, _ in self.checked):
            counts = [(self.valid[case, name], self.checked[case, name]) for name in self.documents]
            print(f"{case:<32}" + "".join(f"{f'{good} of {count}' if count else '':>16}" for good, count in counts))
        for name in self.documents:
            good, count = (sum(n for key, n in each.items() if key[1] == name) for each in (self.valid, self.checked))
            print(f"{name}: {good} of {count} are valid, {self.by_the_sdk[name]} of them where the SDK overrules it.")
        for fault, count in self.faults.items():
            print(f"{count} times: {fault}")


def without_disagreements(document, value):
    """No reply can suit both documents in two places, and there it follows OpenAI's SDK.

    OpenAI's forbids the null `usage` of an unfinished response, which Open Responses requires.
    Open Responses allows only null for a format's `schema`, where OpenAI's requires the schema.
    """
    value = deepcopy(value)
    response = value.get("response", value)
    if response.get("object") != "response":
        return value
    if document == OPENAI and response["status"] != "completed" and response["usage"] is None:
        del response["usage"]
    if document == OPEN and "schema" in response["text"]["format"]:
        response["text"]["format"]["schema"] = None
    return value


def described(error):
    return f"/{'/'.join(map(str, error.instance_path))}: {error.message[:300]}"


def ask(**fields):
    return {"model": MODEL, "input": QUESTION, "max_output_tokens": 16, "temperature": 0} | fields


def responses(checks):
    made = {}
    for case, fields in CASES.items():
        made[case] = checks.response(case, json=ask(**fields))
        checks.response(case, "GET", f"/{made[case]['id']}")
        last = checks.events(f"{case}, streamed", json=ask(**fields, stream=True))[-1]
        assert last["response"]["status"] == made[case]["status"], last
    assert made["cut short"]["status"] == "incomplete"
    [call] = [item for item in made["tool call"]["output"] if item["type"] == "function_call"]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Sunny"}
    reference = {"type": "item_reference", "id": made["plain"]["output"][0]["id"]}
    said = [{"role": "user", "content": QUESTION}, reference, {"role": "user", "content": "And of Italy?"}]
    conversation = checks.own("conversations", "ConversationResource", "POST", "/conversations", json={})["id"]
    for case, fields in {
        "previous_response_id": CALLS | {"input": [result], "previous_response_id": made["tool call"]["id"]},
        "item reference": {"input": said},
        "conversation": {"conversation": conversation},
    }.items():
        response = checks.response(case, json=ask(**fields | {"max_output_tokens": 16}))
        checks.events(f"{case}, streamed", json=ask(**fields | {"max_output_tokens": 16}, stream=True))
        checks.own("input_items", "ResponseItemList", "GET", f"/responses/{response['id']}/input_items")
    checks.own("conversations", "ConversationItemList", "GET", f"/conversations/{conversation}/items")
    deleted = checks.http.delete(f"/v1/responses/{response['id']}").json()  # neither document has a schema for it
    assert deleted == {"id": response["id"], "object": "response", "deleted": True}


def background(checks):
    path = "/" + checks.response("background", json=ask(background=True))["id"]
    checks.response("background", "GET", path)
    eventually(lambda: checks.http.get(f"/v1/responses{path}").json()["status"] == "completed", 120)
    checks.response("background", "GET", path)
    events = checks.events("background, streamed", json=ask(background=True, stream=True))
    path = "/" + events[0]["response"]["id"]
    assert checks.events("background, resumed", "GET", path, params={"stream": True, "starting_after": 2}) == events[3:]
    endless = ask(**LONG, background=True, max_output_tokens=500)
    path = "/" + checks.response("cancelled", json=endless)["id"]
    assert checks.response("cancelled", "POST", f"{path}/cancel")["status"] == "cancelled"
    with checks.http.stream("POST", "/v1/responses", json=endless | {"stream": True}) as stream:
        lines = stream.iter_lines()
        path = "/" + data_of(next(line for line in lines if line.startswith("data: ")))[0]["response"]["id"]
        next(line for line in lines if "output_text.delta" in line)
    assert checks.response("cancelled", "POST", f"{path}/cancel")["status"] == "cancelled"
    checks.events("cancelled, resumed", "GET", path, params={"stream": True})


def input_tokens(checks):
    call = {"type": "function_call", "call_id": "call_1", "name": "weather", "arguments": '{"city": "Paris"}'}
    parts = [{"type": "input_text", "text": text} for text in ("Hello", "Is Paris warm?")]
    turns = [
        {"role": "user", "content": parts},
        call,
        {"type": "function_call_output", "call_id": "call_1", "output": parts},
    ]
    for case, fields in {
        "alone": {},
        "instructions": {"instructions": "Be brief."},
        "tools": {"tools": [WEATHER]},
        "instructions and tools": {"instructions": "Be brief.", "tools": [WEATHER]},
        "a strict tool": {"tools": [WEATHER | {"strict": True}]},
        "a bare tool": {"tools": [{"type": "function", "name": "now"}]},
        "tools that may not be called": {"tools": [WEATHER], "tool_choice": "none"},
        "a call and its result": {"tools": [WEATHER], "input": turns},
        "a developer's message": {"input": [{"role": "developer", "content": "Be brief."}, turns[0]]},
    }.items():
        body = {"model": MODEL, "input": QUESTION} | fields
        counted = checks.own("input_tokens", "TokenCountsResource", "POST", "/responses/input_tokens", json=body)
        used = checks.response("counted", json=body | {"max_output_tokens": 1})["usage"]["input_tokens"]
        print(f"Input tokens, {case}: {counted['input_tokens']} counted, {used} used.")
        if counted["input_tokens"] != used:
            checks.faults[f"the count of input tokens differs: {case}"] += 1


def batches(checks):
    def start(*lines):
        upload = {"files": {"file": ("in.jsonl", jsonl(*lines))}, "data": {"purpose": "batch"}}
        file = checks.own("files", "OpenAIFile", "POST", "/files", **upload)
        wanted = {"input_file_id": file["id"], "endpoint": CHAT, "completion_window": "24h"}
        return "/batches/" + checks.own("batches", "Batch", "POST", "/batches", json=wanted)["id"]

    def until(path, status):
        eventually(lambda: checks.http.get(f"/v1{path}").json()["status"] == status, 120)
        return checks.own("batches", "Batch", "GET", path)

    checks.own("empty lists", "ListFilesResponse", "GET", "/files")
    checks.own("empty lists", "ListBatchesResponse", "GET", "/batches")
    done = until(start(request("good", MODEL, max_tokens=2), request("bad", MODEL, max_tokens=10**6)), "completed")
    until(start(request("twice", MODEL), request("twice", MODEL)), "failed")
    until(path := start(request("long", MODEL, max_tokens=500, ignore_eos=True)), "in_progress")
    checks.own("batches", "Batch", "POST", f"{path}/cancel")
    until(path, "cancelled")
    checks.own("batches", "ListBatchesResponse", "GET", "/batches")
    checks.own("files", "ListFilesResponse", "GET", "/files")
    for name in ("input_file_id", "output_file_id", "error_file_id"):
        checks.own("files", "OpenAIFile", "GET", f"/files/{done[name]}")
        checks.own("deletions", "DeleteFileResponse", "DELETE", f"/files/{done[name]}")


def conversations(checks):
    items = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "input_text", "text": "Hello"}]},
        {"role": "assistant", "content": "Hello"},
        {"type": "function_call", "call_id": "call_1", "name": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "call_1", "output": "Sunny"},
    ]
    path = "/conversations/" + checks.own("conversations", "ConversationResource", "POST", "/conversations")["id"]
    checks.own("empty lists", "ConversationItemList", "GET", f"{path}/items")
    checks.own("conversations", "ConversationResource", "POST", path, json={"metadata": {"topic": "weather"}})
    checks.own("conversations", "ConversationResource", "GET", path)
    added = checks.own("conversations", "ConversationItemList", "POST", f"{path}/items", json={"items": items})
    for item in added["data"]:
        checks.own("conversations", "ConversationItem", "GET", f"{path}/items/{item['id']}")
    checks.own("deletions", "ConversationResource", "DELETE", f"{path}/items/{item['id']}")
    checks.own("deletions", "DeletedConversationResource", "DELETE", path)


def models_and_errors(checks):
    checks.own("models", "ListModelsResponse", "GET", "/models")
    checks.own("models", "Model", "GET", f"/models/{MODEL}")
    for kind in ("models", "files", "batches", "responses", "conversations", "nothing"):
        checks.own("errors", "ErrorResponse", "GET", f"/{kind}/missing", 404)
    checks.own("errors", "ErrorResponse", "GET", "/models", 401, headers={"authorization": "Bearer wrong"})
    checks.own("errors", "ErrorResponse", "POST", "/batches", 400, json={})
    checks.own("errors", "ErrorResponse", "POST", "/responses", 400, content=b"{")
    checks.own("errors", "ErrorResponse", "POST", "/responses", 400, json=ask(input="word " * 5000))
    checks.own("errors", "ErrorResponse", "POST", "/responses", 400, json=ask(temperature="warm"))


PARTS = (models_and_errors, conversations, batches, responses, background, input_tokens)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        gateway = lab.serve(hot=False, models={MODEL: granite()})
        gateway.until_hot(600)
        checks = Checks(Path(sys.argv[1]), gateway.http)
        for part in PARTS:
            part(checks)
    checks.report()
    sys.exit(bool(checks.faults))
