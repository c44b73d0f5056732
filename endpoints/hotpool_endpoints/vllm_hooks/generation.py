"""Records a generation's tokens, and replays them. It sits below vLLM's APIs, so it serves them all alike.

To the API above, a continued generation is an unbroken one: its parsers see every token, and its usage counts the
prompt and the output once. The engine below gets the prompt with the earlier output appended.
"""

import asyncio
import copy
import zlib
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from types import SimpleNamespace
from typing import Any

from vllm.outputs import CompletionOutput, RequestOutput
from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.v1.engine.detokenizer import IncrementalDetokenizer

from .answer import Answer
from .journal import Diverged, Journal

Outputs = AsyncGenerator[Any, None]

# These mean the same whether a token was generated or is part of the prompt, or are seen to below. With any other
# parameter set, such as a grammar, a presence penalty or one of a later version, an answer is not continued.
_SURVIVE_A_CUT = frozenset(
    (
        *("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "logit_bias", "allowed_token_ids", "seed"),
        *("max_tokens", "min_tokens", "stop", "stop_token_ids", "ignore_eos", "include_stop_str_in_output"),
        *("skip_special_tokens", "spaces_between_special_tokens", "output_text_buffer_length"),
        *("output_kind", "stream_interval", "skip_clone", "skip_reading_prefix_cache", "flat_logprobs"),
    )
)
_DEFAULTS = SamplingParams()
_OTHERS = [name for name in SamplingParams.__struct_fields__ if name not in _SURVIVE_A_CUT and name[0] != "_"]
_CACHE_COUNTS = ("num_cached_tokens", "num_cache_creation_tokens")
_PLAIN_STEP = 32  # tokens
_TRIAL_TOKENS = 3


class Generations:
    """Takes the place of the engine client's `generate`. `current` gives the request's answer, if it has a journal."""

    def __init__(self, client: Any, current: Callable[[], Answer | None]) -> None:
        self._tokenizer = client.output_processor.tokenizer
        self._current = current
        self._generate, client.generate = client.generate, self._intercept

    async def trial(self) -> None:
        """Cuts and continues a generation, which raises if this version of vLLM does something differently."""
        prompt = {"type": "token", "prompt_token_ids": [0, 0]}
        params = SamplingParams(max_tokens=_TRIAL_TOKENS, ignore_eos=True, output_kind=RequestOutputKind.DELTA)
        async with aclosing(self._steps(cut := Journal(), prompt, params, "hotpool-trial", {})) as outputs:
            [first] = (await anext(outputs)).outputs
        again = [
            each.outputs[0] async for each in self._steps(Journal(cut.mark()), prompt, params, "hotpool-trial", {})
        ]
        if again[0].text != first.text or sum(len(each.token_ids) for each in again) != _TRIAL_TOKENS:
            raise Diverged("a trial came out differently")

    def _intercept(self, prompt: Any, sampling_params: Any, request_id: str, *more: Any, **options: Any) -> Any:
        if answer := self._current():
            answer.generations += 1
            # An adapter is not in the fingerprint of the weights.
            if (
                answer.generations == 1
                and not (more or options.get("lora_request"))
                and _can_continue(prompt, sampling_params)
            ):
                return self._answer(answer, prompt, sampling_params, request_id, options)
            answer.journal.give_up()
            if answer.generations == 1 and answer.journal.earlier_steps:
                answer.refusal = "it runs the request with other parameters"
                raise Diverged(answer.refusal)
        return self._generate(prompt, sampling_params, request_id, *more, **options)

    async def _answer(self, answer: Answer, prompt: Any, params: Any, request_id: str, options: Any) -> Outputs:
        streams, texts, tokens = params.output_kind == RequestOutputKind.DELTA, [], []
        if not streams:
            params = copy.copy(params)
            params.output_kind = RequestOutputKind.DELTA
            if hasattr(params, "stream_interval"):
                params.stream_interval = _PLAIN_STEP
        try:
            async with aclosing(self._steps(answer.journal, prompt, params, request_id, options)) as outputs:
                async for output in outputs:
                    if streams:
                        yield output
                        continue
                    [choice] = output.outputs
                    texts.append(choice.text)
                    tokens += choice.token_ids
                    if output.finished:
                        choice.text, choice.token_ids = "".join(texts), tokens
                        yield output
                    elif answer.generations == 1:
                        await answer.report()
        except Diverged as error:
            answer.refusal = str(error)
            raise

    async def _steps(self, journal: Journal, prompt: Any, params: Any, request_id: str, options: Any) -> Outputs:
        # A template may hold today's date, or differ between two sites.
        checksum = zlib.crc32(repr(list(prompt["prompt_token_ids"])).encode())
        if journal.settle("prompt", checksum) != checksum:
            raise Diverged("it makes another prompt of the request")
        replay = None
        if journal.earlier_steps:
            replay = _Replay(self._tokenizer, prompt, params, request_id, journal.facts["cache"])
            *steps, last = journal.earlier_steps
            for tokens in steps:
                yield replay.output(tokens)
                await asyncio.sleep(0)  # other requests go on meanwhile
            yield (output := replay.output(last, *journal.facts.get("end", ())))
            if output.finished:
                return
            prompt, params = replay.rest()
        async with aclosing(self._generate(prompt, params, request_id, **options)) as outputs:
            async for made in outputs:
                [choice] = made.outputs
                output = replay.output(choice.token_ids, choice.finish_reason, choice.stop_reason) if replay else made
                _record(journal, output)
                yield output
                if output.finished and not made.finished:  # at a stop string, of which the engine was not told
                    return


class _Replay:
    """Makes outputs as vLLM does. One detokenizer sees all tokens, so a character or a stop string may span the cut."""

    def __init__(self, tokenizer: Any, prompt: Any, params: Any, request_id: str, cache: dict[str, Any]) -> None:
        self._prompt, self._params, self._request_id, self._cache = prompt, params, request_id, cache
        request = SimpleNamespace(
            request_id=request_id,
            sampling_params=params,
            prompt_token_ids=list(prompt["prompt_token_ids"]),
            prompt_embeds=None,
        )
        self._text = IncrementalDetokenizer.from_new_request(tokenizer, request)

    def output(self, tokens: list[int], finish_reason: str | None = None, stop_reason: int | str | None = None) -> Any:
        before, at_stop_token = (
            self._text.num_output_tokens(),
            finish_reason == "stop" and not isinstance(stop_reason, str),
        )
        if stop_string := self._text.update(list(tokens), at_stop_token):
            finish_reason, stop_reason = "stop", stop_string
        finished = finish_reason is not None
        choice = CompletionOutput(
            index=0,
            text=self._text.get_next_output_text(finished, True),
            token_ids=list(tokens[: self._text.num_output_tokens() - before]),
            cumulative_logprob=None,
            logprobs=None,
            finish_reason=finish_reason,
            stop_reason=stop_reason,
        )
        text, given = self._prompt.get("prompt"), self._prompt["prompt_token_ids"]
        return RequestOutput(self._request_id, text, given, None, [choice], finished, **self._cache)

    def rest(self) -> tuple[Any, Any]:
        """The prompt and the parameters with which the engine generates what is missing."""
        made, params = list(self._text.output_token_ids), copy.copy(self._params)
        params.stop, params.output_text_buffer_length = [], 0
        params.max_tokens, params.min_tokens = params.max_tokens - len(made), max(0, params.min_tokens - len(made))
        if params.max_tokens < 1:
            raise Diverged("its context is too short")
        prompt = {name: value for name, value in self._prompt.items() if name != "prompt"}
        return prompt | {"prompt_token_ids": [*prompt["prompt_token_ids"], *made]}, params


def _record(journal: Journal, output: Any) -> None:
    [choice] = output.outputs
    if choice.finish_reason in ("abort", "error"):
        return
    if "cache" not in journal.facts:
        journal.settle("cache", {name: getattr(output, name) for name in _CACHE_COUNTS if hasattr(output, name)})
    journal.add_step(choice.token_ids)
    if output.finished:
        journal.settle("end", [choice.finish_reason, choice.stop_reason])


def _can_continue(prompt: Any, params: Any) -> bool:
    return (
        isinstance(prompt, dict)
        and prompt.get("type") == "token"
        and isinstance(params, SamplingParams)
        and params.output_kind != RequestOutputKind.CUMULATIVE
        and params.max_tokens is not None
        and (params.seed is None or params.temperature == 0)  # its random numbers would begin again
        and all(_is_unset(getattr(params, name), getattr(_DEFAULTS, name)) for name in _OTHERS)
    )


def _is_unset(value: Any, default: Any) -> bool:
    """`logprobs: 0` asks for something, and an empty list of bad words does not."""
    return value is default or (isinstance(value, float | int | list | dict) and value in (default, [], {}))
