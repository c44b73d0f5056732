"""Answers in vLLM's own shapes: its recorded replies, with other text and counts put in."""

import base64
import json
import re
import struct
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "data" / "vllm-0.32"
DONE = b"data: [DONE]\n\n"
EMBEDDING = [0.5, -0.25, 0.125]


@cache
def recorded(name):
    return next(FOLDER.glob(f"{name}.response.*")).read_bytes()


def reply(name):
    return json.loads(recorded(name))


def events(name):
    lines = recorded(name).splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


def encode(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def sse(event):
    name = b"event: %b\n" % event["type"].encode() if "type" in event else b""
    return name + b"data: " + encode(event) + b"\n\n"


class Answer:
    """`plain()` is a whole reply; `stream()` gives the events before, of and after the text."""

    def __init__(self, path, request, tokens, prompt_tokens):
        self.kind = path.removeprefix("/v1").removeprefix("beta/openai").strip("/").replace("/", "_")
        self.request, self.tokens, self.prompt_tokens = request, tokens, prompt_tokens
        self.text, self.model = "".join(tokens), request["model"]

    def plain(self):
        return encode(getattr(self, self.kind)())

    def stream(self):
        return getattr(self, f"{self.kind}_stream")()

    def chat_completions(self):
        body = self._counted(reply("chat"))
        body["choices"][0]["message"]["content"] = self.text
        return body

    def completions(self):
        body = self._counted(reply("completions"))
        body["choices"][0]["text"] = self.text
        return body

    def responses(self):
        body = self._counted(reply("responses"))
        body["output"][0]["content"][0]["text"] = self.text
        return body | {"status": "completed", "incomplete_details": None}

    def messages(self):
        body = self._counted(reply("messages"))
        body["content"][0]["text"] = self.text
        return body | {"stop_reason": "end_turn"}

    def messages_count_tokens(self):
        return reply("messages_count_tokens")

    def tokenize(self):
        return reply("tokenize_chat")

    def embeddings(self):
        packed = base64.b64encode(struct.pack("<3f", *EMBEDDING)).decode()
        vector = packed if self.request.get("encoding_format") == "base64" else EMBEDDING
        return self._pooled(object="list", data=[{"index": 0, "object": "embedding", "embedding": vector}])

    def classify(self):
        return self._counted(reply("classify"))

    def pooling(self):
        return self._pooled(object="list", data=[{"index": 0, "object": "pooling", "data": EMBEDDING}])

    def detokenize(self):
        return {"prompt": self.text}

    def rerank(self):
        return self._pooled(results=[{"index": 0, "relevance_score": 0.9}])

    def score(self):
        return self._pooled(object="list", data=[{"index": 0, "object": "score", "score": 0.9}])

    def chat_completions_stream(self):
        role, token, *_, finish, usage = self._named(events("chat_stream_include_usage"))
        return [sse(role)], self._each_token(token, token["choices"][0]["delta"], "content"), self._end(finish, usage)

    def completions_stream(self):
        token, *_, finish, usage = self._named(events("completions_stream"))
        finish["choices"][0]["text"] = ""
        return [], self._each_token(token, token["choices"][0], "text"), self._end(finish, usage)

    def responses_stream(self):
        recording = events("responses_stream")
        recording[-1]["response"] = self.responses()
        token = recording[4]
        return map(sse, recording[:4]), self._each_token(token, token, "delta"), [sse(e) for e in recording[-4:]]

    def messages_stream(self):
        start, block, token, *_, block_stop, delta, stop = events("messages_stream")
        start["message"]["model"], start["message"]["usage"]["input_tokens"] = self.model, self.prompt_tokens
        delta["usage"], delta["delta"]["stop_reason"] = self.messages()["usage"], "end_turn"
        after = [sse(block_stop), sse(delta), sse(stop)]
        return [sse(start), sse(block)], self._each_token(token, token["delta"], "text"), after

    def _named(self, chunks):
        return [chunk | {"model": self.model} for chunk in chunks]

    def _each_token(self, event, holder, key):
        holder[key] = "\0"
        before, after = sse(event).split(encode("\0"))
        return [before + encode(token) + after for token in self.tokens]

    def _end(self, finish, usage):
        wants_usage = (self.request.get("stream_options") or {}).get("include_usage")
        return [sse(finish), *([sse(self._counted(usage))] if wants_usage else []), DONE]

    def _counted(self, body):
        given, made = self.prompt_tokens, len(self.tokens)
        counts = {"prompt_tokens": given, "input_tokens": given, "completion_tokens": made, "output_tokens": made}
        counts["total_tokens"] = given + made
        body["usage"] |= {name: count for name, count in counts.items() if name in body["usage"]}
        return body | {"model": self.model}

    def _pooled(self, **fields):
        usage = {"prompt_tokens": self.prompt_tokens, "total_tokens": self.prompt_tokens}
        return {"model": self.model, "usage": usage, **fields}


class Aborted:
    """An answer, ended as vLLM ends one at its shutdown or sleep. Only gpt-oss's responses show it."""

    def __init__(self, answer):
        self.answer, self.tokens = answer, answer.tokens

    def plain(self):
        return self._marked(self.answer.plain())

    def stream(self):
        before, tokens, after = self.answer.stream()
        return before, tokens, list(map(self._marked, after))

    def _marked(self, text):
        text = re.sub(rb'"finish_reason":"\w+"', b'"finish_reason":"abort"', text)
        text = text.replace(b'"stop_reason":"end_turn"', b'"stop_reason":null')
        return text.replace(b'"status":"completed","text"', b'"status":"cancelled","text"')


class Echo(Answer):
    def __init__(self, path, request, prompt_tokens):
        asked = request["messages"][-1]["content"]
        self._whole = list(asked if isinstance(asked, str) else json.dumps(asked))
        super().__init__(path, request, self._whole[: request.get("max_tokens")], prompt_tokens)

    def chat_completions(self):
        body = super().chat_completions()
        body["choices"][0]["finish_reason"] = "stop" if self.tokens == self._whole else "length"
        return body
