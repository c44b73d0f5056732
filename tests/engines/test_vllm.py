"""Real vLLM behind the link, as `hotpool up --engine vllm` starts it, with the SDKs validating strictly."""

import json

import openai
import pandas as pd
import pytest

from hotpool.cli.operator.presets import GRANITE, MINILM
from hotpool_endpoints.engines.install import VLLM_CPU
from tests.support.batches import answers, ended, errors, request, submit
from tests.support.documents import parquet, pdf, put_files
from tests.support.lab import QUESTION
from tests.support.programs import require_engine
from tests.support.up import Up

pytestmark = [pytest.mark.engine, pytest.mark.timeout(900)]

GREEDY = {"model": GRANITE, "temperature": 0}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the current weather in a city", "parameters": CITY}


@pytest.fixture(scope="module")
def up(module_lab):
    require_engine(VLLM_CPU)
    return Up(module_lab, "--engine", "vllm", timeout=600)


def test_the_output_says_whose_build_it_is_and_its_snippet_works(up):
    assert "third party" in up.output
    assert up.paste_python().strip()


def test_chat(up):
    reply = up.openai.chat.completions.create(messages=QUESTION, max_tokens=12, **GREEDY)
    assert "Paris" in reply.choices[0].message.content


def test_a_stream(up):
    usage = {"include_usage": True}
    *chunks, last = up.openai.chat.completions.create(
        messages=QUESTION, max_tokens=12, stream=True, stream_options=usage, **GREEDY
    )
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert last.usage.completion_tokens > 0


def test_completions(up):
    assert (
        "Paris"
        in up.openai.completions.create(prompt="The capital of France is", max_tokens=5, **GREEDY).choices[0].text
    )


def test_a_tool_call(up):
    question = [{"role": "user", "content": "What is the weather in Paris?"}]
    tools = [{"type": "function", "function": WEATHER}]
    reply = up.openai.chat.completions.create(messages=question, tools=tools, max_tokens=60, **GREEDY)
    [call] = reply.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Paris"})


def test_responses(up):
    request = {"input": QUESTION[0]["content"], "max_output_tokens": 16, **GREEDY}
    assert "Paris" in up.openai.responses.create(**request).output_text
    *_, last = up.openai.responses.create(**request, stream=True)
    assert "Paris" in last.response.output_text


def test_embeddings(up):
    reply = up.openai.embeddings.create(model=MINILM, input=["cat", "kitten", "tax law"], encoding_format="float")
    cat, kitten, law = (item.embedding for item in reply.data)
    assert sum(a * b for a, b in zip(cat, kitten, strict=True)) > sum(a * b for a, b in zip(cat, law, strict=True))


def test_anthropics_sdk_gets_a_message(up):
    import anthropic  # here, or every worker would spend seconds on it

    client = anthropic.Anthropic(base_url=up.url.removesuffix("/v1"), api_key=up.key, max_retries=0)
    request = {"model": GRANITE, "messages": QUESTION, "max_tokens": 12, "extra_body": {"temperature": 0}}
    assert "Paris" in client.messages.create(**request).content[0].text
    with client.messages.stream(**request) as stream:
        assert "Paris" in stream.get_final_text()


def test_rerank_score_and_tokenize(up):
    def post(path, **body):
        return up.openai.post(up.url.removesuffix("/v1") + path, body=body, cast_to=object)

    documents = ["tax law", "a kitten"]
    assert post("/v1/rerank", model=MINILM, query="cat", documents=documents)["results"][0]["index"] == 1
    assert len(post("/v1/score", model=MINILM, queries="cat", documents=documents)["data"]) == 2
    assert post("/tokenize", model=GRANITE, prompt="Paris is")["count"] == 2


def test_an_overlong_prompt_gets_vllms_400(up):
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        up.openai.completions.create(prompt="word " * 5000, **GREEDY)


def test_recorded_usage_equals_vllms_and_prefix_caches_are_private(up):
    def ask(client):
        messages = [{"role": "user", "content": "Count the words. " + "one two three four " * 40}]
        return client.chat.completions.create(messages=messages, max_tokens=3, **GREEDY).usage

    key = up.openai.post(up.url.removesuffix("/v1") + "/admin/v1/keys", body={"name": "other"}, cast_to=object)["key"]
    other = up.openai.with_options(api_key=key)
    ask(up.openai)
    first, second = ask(other), ask(other)
    assert first.prompt_tokens_details.cached_tokens == 0 < second.prompt_tokens_details.cached_tokens
    recorded = other.get("/usage", cast_to=object)
    assert recorded["input_tokens"] == first.prompt_tokens + second.prompt_tokens
    assert recorded["output_tokens"] == first.completion_tokens + second.completion_tokens


def test_a_batch_in_which_one_line_is_too_long(up):
    too_long = [{"role": "user", "content": "word " * 5000}]
    lines = [request(name, max_tokens=12, **GREEDY) for name in "ac"]
    lines.insert(1, request("b", messages=too_long, **GREEDY))
    batch = ended(up.openai, submit(up.openai, lines), 300)
    assert [(name, "Paris" in text) for name, text in answers(up.openai, batch)] == [("a", True), ("c", True)]
    assert (batch.status, errors(up.openai, batch)) == ("completed", [("b", "context_length_exceeded")])
    assert batch.usage.output_tokens > 0


@pytest.mark.parametrize("source", ["papers", "papers.parquet"])
def test_pdfs_or_a_parquet_file_become_a_table_that_pandas_reads_with_the_schemas_types(up, source):
    pages = [["We counted 12 owls near Oslo."], ["We counted 7 foxes near Lima."], [("owl " * 15 + "\n") * 50] * 8]
    texts = ["".join(each) for each in pages]
    fields = {"city": {"type": "string", "maxLength": 20}, "count": {"type": "integer"}, "birds": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    files = {f"papers/{number}.pdf": pdf(*each) for number, each in enumerate(pages)}
    put_files(up.lab.folder, files | {"papers.parquet": parquet(text=texts), "schema.json": json.dumps(schema)})
    words = source, "-m", GRANITE, "--schema", "schema.json", "--field", "temperature=0", "--max-tokens", 60
    env = {"HOTPOOL_URL": up.url, "HOTPOOL_API_KEY": up.key}
    done = up.lab.hotpool("batch", "run", *words, "-o", "out.parquet", env=env, timeout=300)
    assert ("About 1 may not fit" in done.stderr, "2 answered, 1 failed" in done.stderr) == (True, True), done.stderr
    table = pd.read_parquet(up.lab.folder / "out.parquet")
    assert [str(table[name].dtype) for name in fields] == ["str", "Int64", "boolean"]
    assert (table.city[:2].tolist(), table["count"].tolist()) == (["Oslo", "Lima"], [12, 7, pd.NA])
    assert "maximum context length" in table.error[2]


@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("/v1/embeddings", {"model": MINILM, "input": "Paris"}),
        ("/v1/completions", {"model": GRANITE, "prompt": "Paris is", "max_tokens": 2}),
        ("/v1/responses", {"model": GRANITE, "input": "Hello", "max_output_tokens": 2}),
    ],
)
def test_a_batch_for_each_other_endpoint(up, url, body):
    batch = ended(up.openai, submit(up.openai, [request("a", url=url, **body)], url), 300)
    assert (batch.request_counts.completed, batch.usage.input_tokens > 0) == (1, True)


def test_ctrl_c_leaves_no_process(up):
    assert up.interrupt() == 0
    assert not up.lab.processes()
