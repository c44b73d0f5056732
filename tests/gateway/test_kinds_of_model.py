"""Adapters, audio, classifiers, a server's own routes, and what a model's card says."""

import hashlib
import json
import os
import signal

import openai
import pytest

from hotpool_core.errors import SettingsError
from hotpool_core.settings import parse
from hotpool_endpoints.engines.engine import Host
from hotpool_endpoints.engines.vllm import Vllm, taking_adapters
from tests.support import batches
from tests.support.lab import ANSWER, QUESTION
from tests.support.waiting import eventually

FACTS = {"revision": "a" * 40, "fingerprint": "f" * 16, "dtype": "bfloat16", "quantization": "fp8"}
ABOUT = {"routes": ["/v1/chat/completions", "/v1/completions"], "can": {"tools": False}, "facts": FACTS}


@pytest.fixture(scope="module")
def gateway(module_lab):
    lab, url = module_lab, module_lab.engine("--audio").url
    adapters = {"org/chem": "/models/chem", "org/secret": {"path": "/models/secret", "allow": ["physics"]}}
    routes = ["POST /own/segment", "get /own/results/{id}", "POST /{any}/{other}"]
    gateway = lab.serve(
        hot=False,
        max_upload="3MB",
        models={
            "org/base": lab.model(
                args=["--enable-lora", "--lora-modules", "tuned=/x"],
                aliases=["base", "tuned"],
                adapters=adapters | {"lost": "/nothing"},
                replicas={"min": 1},
            ),
            "ears": {"urls": [{"url": url, "model": "whisper"}], "aliases": ["whisper-1"]},
            "org/segmenter": lab.model("--no-openai", "--health", "/elsewhere", routes=routes, replicas={"min": 0}),
            "embedder": {"args": ["--runner", "pooling", "--max-model-len", "1K"], "replicas": {"min": 0}},
            "going": {"urls": [url], "retires": "2999-06-01", "successor": "base"},
            "gone": lab.model(retires="2020-06-01", successor="org/base", replicas={"min": 1}),
        },
    )
    for model in ("org/base", "ears", "going"):
        gateway.until_replicas("ready", model=model)
    return gateway


def engines_name(gateway, reply):
    return gateway.lab.journal("request", id=reply.headers["x-request-id"])[-1]["body"]["model"]


def test_an_adapter_is_a_model_with_its_own_rule_and_usage_on_its_bases_replicas(gateway):
    key = gateway.create_key("chemist")
    listed = {card["id"]: card for card in gateway.ask(key, "GET", "/v1/models").json()["data"]}
    assert (listed["org/chem"]["parent"], listed["org/chem"]["status"], "org/secret" in listed) == (
        "org/base",
        "hot",
        False,
    )
    replies = [gateway.chat("org/chem", key=key, stream=stream) for stream in (False, True)]
    [loaded] = gateway.lab.journal("adapter", lora_path="/models/chem")
    assert [engines_name(gateway, reply) for reply in replies] == [loaded["lora_name"]] * 2
    assert (replies[0].json()["model"], loaded["lora_name"] in replies[1].text) == ("org/chem", False)
    assert gateway.chat("org/secret", key=key).status_code == 403
    assert [(row["model"], row["requests"]) for row in gateway.ask(key, "GET", "/v1/usage").json()["models"]][-1] == (
        "org/chem",
        2,
    )


def test_an_alias_of_an_adapter_that_vllm_loads_itself_is_that_adapter(gateway):
    assert [engines_name(gateway, gateway.chat(name)) for name in ("tuned", "base")] == ["tuned", "org/base"]


def test_an_adapter_that_does_not_load_is_never_answered_by_its_base(gateway):
    refusal = gateway.chat("lost")
    assert (refusal.json()["error"]["code"], "/nothing" in refusal.text) == ("adapter_unavailable", False)
    assert not gateway.lab.journal("request", id=refusal.headers["x-request-id"])


def test_a_new_or_changed_adapter_restarts_nothing(gateway):
    before, models, names = (
        [each["id"] for each in gateway.replicas(model="org/base")],
        gateway.settings["models"],
        set(),
    )
    for path in ("/models/v1", "/models/v2"):
        models["org/base"]["adapters"]["new"] = path
        assert gateway.reload() is None
        names.add(engines_name(gateway, gateway.chat("new")))
    assert (len(names), [each["id"] for each in gateway.replicas(model="org/base")]) == (2, before)


def test_a_batch_for_an_adapter_says_what_gave_each_result(gateway):
    client = gateway.openai
    batch = batches.ended(client, batches.submit(client, [batches.request("a", "org/chem")]))
    [line] = batches.lines_of(client, batch.output_file_id)
    provenance = gateway.get(f"/v1/provenance/{line['response']['provenance']}")
    assert (provenance, provenance["adapter"]) == (gateway.get("/v1/models/org/chem")["provenance"], "chem")


@pytest.mark.parametrize("size", [100, 2 << 20], ids=["in memory", "on disk"])
def test_a_recording_reaches_the_engine_whole_with_its_fields(gateway, size):
    sound, key = os.urandom(size), gateway.create_key(f"listener{size}")
    with gateway.openai_as(key) as client:
        reply = client.audio.transcriptions.create(
            model="whisper-1",
            file=("my talk.mp3", sound),
            timestamp_granularities=["word", "segment"],
            extra_body={"priority": -9},
        )
    [seen] = gateway.lab.journal("audio", digest=hashlib.sha256(sound).hexdigest())
    fields = [["model", "whisper"], *(["timestamp_granularities[]", each] for each in ("segment", "word"))]
    assert (bool(reply.text), seen["filename"], sorted(seen["fields"])) == (True, "my_talk.mp3", fields)
    assert gateway.ask(key, "GET", "/v1/usage").json()["seconds"] > 0


@pytest.mark.parametrize(
    ("form", "status", "words"),
    [
        ({"files": {"file": bytes(4 << 20)}, "data": {"model": "ears"}}, 413, "3,145,728"),
        ({"files": {"file": b"x"}}, 400, "`model` is required"),
        ({"files": {"other": b"x"}, "data": {"model": "ears"}}, 400, "`file` is missing"),
        ({"json": {"model": "ears"}}, 400, "multipart form"),
    ],
)
def test_a_bad_upload_is_refused_with_its_cause(gateway, form, status, words):
    refusal = gateway.http.post("/v1/audio/translations", **form)
    assert (refusal.status_code, words in refusal.text) == (status, True)


def test_vllms_other_routes_are_metered_and_its_tokenizer_can_be_named_in_three_ways(gateway):
    key = gateway.create_key("sorter")
    for path in ("/classify", "/pooling"):
        assert gateway.ask(key, "POST", path, json={"model": "base", "input": "A fine film"}).json()["data"]
    assert gateway.ask(key, "GET", "/v1/usage").json()["input_tokens"] == 2 * 37
    assert gateway.http.post("/models/org/base/detokenize", json={"tokens": [1]}).json() == {"prompt": ANSWER}
    only = gateway.create_key("only", models=["org/base"])
    assert gateway.ask(only, "GET", "/tokenizer_info").json() == gateway.get("/tokenizer_info", model="base")
    assert "/models/NAME/tokenizer_info" in gateway.http.get("/tokenizer_info").json()["error"]["message"]


def test_any_server_answers_its_listed_routes_from_cold_and_no_others(gateway):
    base, image, key = "/models/org/segmenter", os.urandom(2 << 20), gateway.create_key("segments")
    unlisted = [("GET", "/own/segment"), ("POST", "/own/a/b"), ("POST", "/hotpool/log"), ("GET", "/own/results/%2E%2E")]
    assert [gateway.http.request(method, base + path).status_code for method, path in unlisted] == [404] * 4
    assert gateway.chat("org/segmenter").json()["error"]["code"] == "unsupported_route"
    assert not gateway.replicas(model="org/segmenter")
    headers = {"authorization": f"Bearer {key}", "content-type": "image/tiff", "cookie": "a=b"}
    reply = gateway.http.post(f"{base}/own/segment?status=201", content=image, headers=headers)
    assert (reply.status_code, reply.headers["content-type"], reply.content == image) == (201, "image/png", True)
    assert gateway.ask(key, "GET", f"{base}/own/results/a%3Fb?status=404").status_code == 404
    first, second = gateway.lab.journal("own")
    assert (first["type"], second["method"], second["url"]) == ("image/tiff", "GET", "/own/results/a%3Fb?status=404")
    assert not {"authorization", "cookie"} & {name.lower() for name in first["headers"]}
    usage = gateway.ask(key, "GET", "/v1/usage").json()
    assert (usage["requests"], usage["failed"], usage["input_tokens"], usage["seconds"] > 0) == (2, 1, 0, True)


def test_what_its_settings_rule_out_is_refused_before_a_model_has_ever_run(gateway):
    card, client = gateway.get("/v1/models/embedder"), gateway.openai
    assert (card["status"], card["max_model_len"], card["provenance"]["engine"]) == ("cold", 1024, "vllm")
    assert gateway.chat("embedder").json()["error"]["code"] == "unsupported_route"
    batch = batches.ended(client, batches.submit(client, [batches.request("a", "embedder")]))
    assert ([error.code for error in batch.errors.data], gateway.replicas(model="embedder")) == (
        ["unsupported_route"],
        [],
    )


def test_a_model_says_ahead_that_it_retires_and_afterwards_names_its_successor(gateway):
    card, gone = gateway.get("/v1/models/going"), gateway.chat("gone")
    assert (card["retires"], card["successor"]) == ("2999-06-01", "base")
    assert gateway.chat("going").headers["sunset"] == "Sat, 01 Jun 2999 00:00:00 GMT"
    assert (gone.status_code, "Use org/base" in gone.text, gateway.replicas(model="gone")) == (410, True, [])
    assert "gone" not in [model.id for model in gateway.openai.models.list()]


def test_a_card_outlasts_the_replica_and_the_gateway_but_not_a_change_of_settings(lab):
    model = lab.model("--about", json.dumps(ABOUT), "--version", "0.32.0", replicas={"min": 0})
    gateway = lab.serve(hot=False, models={"m": model})
    env = {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key}
    asked = lab.hotpool("chat", "-m", "m", "Hello", env=env)
    assert (asked.stdout.strip(), "m is cold" in asked.stderr) == (ANSWER, True)
    traced, hot = gateway.chat("m").headers["x-hotpool-provenance"], gateway.get("/v1/models/m")
    assert (FACTS | {"id": traced, "engine": "vllm", "engine_version": "0.32.0"}).items() <= hot["provenance"].items()
    assert FACTS["revision"] in lab.hotpool("models", traced, env=env).stdout
    gateway.until_hot()
    gateway.http.patch("/admin/v1/models/m", json={"max": 0}).raise_for_status()
    gateway.until_replicas("stopped")
    gateway.stop(signal.SIGTERM)
    cold = gateway.start().get("/v1/models/m")
    assert [cold[name] for name in ("status", "max_model_len", "capabilities", "provenance")] == [
        "cold",
        4096,
        ["chat", "completions"],
        hot["provenance"],
    ]

    with pytest.raises(openai.BadRequestError, match="It is for: chat, completions"):
        gateway.openai.embeddings.create(model="m", input="Paris")
    hopeless = [{"tools": [{"type": "function"}]}, {"max_tokens": 5000}, {"messages": QUESTION * 2000}]
    codes = [gateway.chat("m", **fields).json()["error"]["code"] for fields in hopeless]
    assert codes == ["unsupported_parameter", *["context_length_exceeded"] * 2]
    gateway.reload(models={"m": model | {"args": ["--enable-auto-tool-choice"]}})
    eventually(lambda: gateway.get("/v1/models/m")["provenance"]["revision"] is None)
    assert gateway.chat("m", **hopeless[0]).status_code == 503
    assert gateway.get(f"/v1/provenance/{traced}") == hot["provenance"]


def test_only_a_models_first_adapter_changes_its_replicas_settings():
    def version(model):
        return parse(json.dumps({"models": {"m": model}})).blueprint("m", "local").version

    assert version({"adapters": {}}) == version({"adapters": {"a": "/a"}}) == version({"args": ["--enable-lora"]})
    assert version({}) == version({"retires": "2999-01-01", "capabilities": ["chat"]}) != version({"adapters": {}})


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"adapters": {"m": "/a"}}, "already names m"),
        ({"engine": "transformers", "adapters": {"a": "/a"}}, "needs vLLM"),
        ({"adapters": {"a": {"paths": {"elsewhere": "/a"}}}}, "only the model's clusters"),
        ({"routes": ["POST /segment"]}, "needs a `command`"),
        ({"command": ["serve", "{port}"], "routes": ["/segment"]}, "a method and a path"),
        ({"retires": "2027-06-01", "successor": "n"}, "no such other model"),
    ],
)
def test_a_mistake_in_these_settings_is_named(model, words):
    with pytest.raises(SettingsError, match=words):
        parse(json.dumps({"models": {"m": model}}))


@pytest.mark.parametrize("adapters", [None, {}])
def test_vllm_is_never_told_to_load_adapters_with_several_api_servers(tmp_path, adapters):
    model = {"args": ["--enable-lora", "-dp", "2"], "adapters": adapters}
    assignment = parse(json.dumps({"models": {"m": model}})).assignment("r", "m", "local")
    launch = taking_adapters(Vllm().launch(assignment, Host(tmp_path)), assignment)
    assert (
        ("VLLM_ALLOW_RUNTIME_LORA_UPDATING" in launch.env)
        == ("--api-server-count" in launch.argv)
        == (adapters is not None)
    )
