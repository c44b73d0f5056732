"""All that depends on vLLM's version. Each ability is tried at the start, and is off if that fails."""

import asyncio
import copy
import json
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any

import vllm
from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core import EngineCore

from .drafts import Drafts

VERSION: str = vllm.__version__
MOST_TAGS = 4096

_TAG = "hotpool_tag"  # in a request's `extra_args`, which reach the scheduler
_LONGEST_CALL = 512
_GENERATE = ("prompt", "sampling_params", "request_id")
# A sequence keeps its first turn's logprobs, grammar, seed and budget, and cannot take the others at all.
_UNFIT = ("logprobs", "prompt_logprobs", "structured_outputs", "seed", "thinking_token_budget")
_ALSO_UNFIT = ("stop", "logprob_token_ids", "min_tokens")
_PLAIN_PROMPT = {"type", "prompt_token_ids", "prompt", "cache_salt", "arrival_time"}
_ONLY_FOR_GRAMMARS = ("reasoning_ended", "reasoning_parser_kwargs")


class Off(Exception):
    """Why an ability cannot be used."""


class DraftingScheduler(Scheduler):  # type: ignore[misc]
    """Drafts are chosen here, not in a proposer, because only the scheduler knows whose request is whose."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._drafts: dict[str, Drafts] = {}
        # The API server can call any method of the engine's core, and nothing of its scheduler.
        EngineCore.hotpool_offer = lambda core, tag, calls: core.scheduler.offer(tag, calls)

    def offer(self, tag: str, calls: list[list[int]]) -> None:
        if getattr(self, "use_v2_model_runner", False):
            raise Off("the V2 model runner takes no drafts from the scheduler")
        drafts = self._drafts.pop(tag, None) or Drafts()
        if calls:
            drafts.calls, self._drafts[tag] = list(map(tuple, calls)), drafts
        if len(self._drafts) > MOST_TAGS:
            del self._drafts[next(iter(self._drafts))]

    def update_draft_token_ids(self, proposed: Any) -> None:
        proposed.draft_token_ids = [self._draft(self.requests.get(name)) for name in proposed.req_ids]
        super().update_draft_token_ids(proposed)

    def _draft(self, request: Any) -> list[int]:
        params = request.sampling_params if request and self._drafts else None
        if not params or not (drafts := self._drafts.get(str((params.extra_args or {}).get(_TAG)))):
            return []
        most = min(self.num_spec_tokens, self.max_model_len - request.num_tokens - 1)
        return drafts.propose(request.output_token_ids, params.all_stop_token_ids, max(0, most))


@dataclass
class Turn:
    """The arguments of one call to `generate`."""

    given: Any
    params: Any
    request_id: str
    options: dict[str, Any]

    @property
    def prompt(self) -> list[int]:
        return list(self.given["prompt_token_ids"])

    @property
    def setup(self) -> object:
        decoding = self.params.skip_special_tokens, self.params.spaces_between_special_tokens
        return self.given.get("cache_salt"), decoding, self.options.get("lora_request"), self.options.get("priority")

    def mark(self, tag: str | None) -> None:
        """A client can set `extra_args` too, so a request without a tag loses any that it claims."""
        if isinstance(self.params, SamplingParams) and (tag or self.params.extra_args):
            self.params.extra_args = {**(self.params.extra_args or {}), _TAG: tag}

    def fits_a_sequence(self, longest: int) -> bool:
        if not isinstance(self.params, SamplingParams) or not isinstance(self.given, dict):
            return False
        return (
            self.given.get("type") == "token"
            and {name for name, value in self.given.items() if value is not None} <= _PLAIN_PROMPT
            and len(self.prompt) + (self.params.max_tokens or longest) <= longest  # past it, the engine dies
            and self.params.n == 1
            and self.params.output_kind != RequestOutputKind.CUMULATIVE
            and all(getattr(self.params, name, None) is None for name in _UNFIT)
            and not any(getattr(self.params, name, None) for name in _ALSO_UNFIT)
        )


class Engine:
    def __init__(self, state: Any) -> None:
        self._state = state
        self._client = state.engine_client
        self._generate = self._client.generate
        self._config = self._client.vllm_config
        self._tokens_of = lru_cache(maxsize=256)(self._render_call)  # each message repeats the calls of the last
        self.slots: int = self._config.scheduler_config.max_num_seqs
        self.longest: int = self._config.model_config.max_model_len

    def intercept(self, handle: Callable[[Turn], AsyncIterator[Any]]) -> None:
        def generate(*given: Any, **options: Any) -> Any:
            named = dict(zip(_GENERATE, given, strict=False)) | options
            if len(given) > len(_GENERATE) or not named.keys() >= set(_GENERATE):  # another version's convention
                return self._generate(*given, **options)
            prompt, params, request_id = map(named.pop, _GENERATE)
            return handle(Turn(prompt, params, request_id, named))

        self._client.generate = generate

    def run_as_usual(self, turn: Turn) -> AsyncIterator[Any]:
        outputs: AsyncIterator[Any] = self._generate(turn.given, turn.params, turn.request_id, **turn.options)
        return outputs

    def begin(self, turn: Turn) -> "LiveSequence":
        return LiveSequence(self._client, self._generate, turn)

    def requests(self) -> int:
        return int(self._client.output_processor.get_num_unfinished_requests())

    async def try_residency(self) -> None:
        parallel, speculation = self._config.parallel_config, self._config.speculative_config
        if parallel.data_parallel_size > 1 or parallel.pipeline_parallel_size > 1:
            raise Off("the model runs with data or pipeline parallelism")
        if speculation and not self._drafts_are_ours:
            raise Off("another method of speculative decoding may stop inside a draft")
        # Two turns of one token each: the second only works if appending does.
        prompt, sequence = [0, 0], None
        try:
            for _ in range(2):
                params = SamplingParams(max_tokens=1, temperature=0, output_kind=RequestOutputKind.DELTA)
                turn = Turn({"type": "token", "prompt_token_ids": prompt}, params, "hotpool-trial", {})
                sequence = sequence or self.begin(turn)
                async for output in sequence.run(turn):
                    self.requests()
                    sequence.computed, prompt = prompt, [*prompt, *output.outputs[0].token_ids, 0]
        finally:
            if sequence:
                await sequence.end()

    async def try_early_exit(self) -> None:
        if not self._drafts_are_ours:
            raise Off("`draft_tokens` is 0, or `args` choose a scheduler or a method of speculative decoding")
        self._tokenizer = copy.deepcopy(self._client.renderer.tokenizer)  # vLLM's own is in use by its threads
        if "hotpool_trial" not in self._tokenizer.decode(self._tokens_of('{"name": "hotpool_trial", "arguments": {}}')):
            raise Off("the model's chat template does not write tool calls")
        await self.offer("", [])

    async def offer(self, tag: str, calls: list[Mapping[str, Any]]) -> None:
        drafts = [tokens for call in calls if (tokens := self._tokens_of(json.dumps(call)))]
        await self._client.engine_core.call_utility_async("hotpool_offer", tag, drafts)

    @property
    def _drafts_are_ours(self) -> bool:
        chosen = str(self._config.scheduler_config.scheduler_cls)
        return bool(self._config.speculative_config) and DraftingScheduler.__name__ in chosen

    def _render_call(self, call: str) -> list[int]:
        """As the model's own template writes the call, from where that departs from an answer in words."""

        def render(**said: Any) -> list[int]:
            messages = [{"role": "user", "content": "?"}, {"role": "assistant", **said}]
            template = self._state.openai_serving_chat.chat_template
            text = self._tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False)
            return list(self._tokenizer.encode(text, add_special_tokens=False))

        calling = render(content="", tool_calls=[{"id": "000000000", "type": "function", "function": json.loads(call)}])
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(calling, render(content="Yes"), strict=False))
        return calling[len(list(shared)) :][:_LONGEST_CALL]


class LiveSequence:
    """One request to vLLM with streaming input, which parks with its KV at each stop."""

    def __init__(self, client: Any, generate: Callable[..., Any], first: Turn) -> None:
        self.setup = first.setup
        self.computed: list[int] = []
        self._client = client
        self._request_id = first.request_id
        self._inputs: asyncio.Queue[Any] = asyncio.Queue()
        self._ended_by: str | None = None
        options = {name: value for name, value in first.options.items() if name not in _ONLY_FOR_GRAMMARS}
        self._outputs = generate(self._each_input(), _in_deltas(first.params), first.request_id, **options)

    async def run(self, turn: Turn) -> AsyncIterator[Any]:
        from vllm.engine.protocol import StreamingInput

        prompt, known, whole, said = turn.prompt, len(self.computed), None, []
        rest = turn.given | {"prompt_token_ids": prompt[known:]}
        self._inputs.put_nowait(StreamingInput(rest, _in_deltas(turn.params)))
        self.computed, self._ended_by = [], None
        async for output in self._outputs:
            [choice] = output.outputs
            said += choice.token_ids
            output.prompt_token_ids, output.finished = prompt, choice.finish_reason is not None
            if known:
                output.num_cached_tokens = known
            if output.finished:  # the last token was sampled, and never computed
                self._ended_by = choice.finish_reason
                self.computed = [*prompt, *said[:-1]] if choice.finish_reason == "stop" else []
            if turn.params.output_kind == RequestOutputKind.DELTA:
                yield output
            elif (whole := _joined(whole, output)).finished:
                yield whole
            if output.finished:
                return

    async def end(self) -> None:
        try:
            if self._ended_by:
                self._count_as_finished(self._ended_by)
        finally:
            await self._outputs.aclose()

    async def _each_input(self) -> AsyncIterator[Any]:
        while True:
            yield await self._inputs.get()

    def _count_as_finished(self, reason: str) -> None:
        """vLLM leaves a request that ends while parked out of its counters and histograms."""
        from vllm.v1.engine import FinishReason
        from vllm.v1.metrics.stats import IterationStats

        processor, stats = self._client.output_processor, IterationStats()
        for name in processor.external_req_ids.get(self._request_id, ()) if self._client.logger_manager else ():
            processor._update_stats_from_finished(processor.request_states[name], FinishReason[reason.upper()], stats)
            self._client.logger_manager.record(scheduler_stats=None, iteration_stats=stats)


def _in_deltas(params: Any) -> Any:
    params = copy.copy(params)
    params.output_kind = RequestOutputKind.DELTA
    return params


def _joined(whole: Any, more: Any) -> Any:
    if whole is None:
        return more
    whole.add(more, aggregate=True)
    return whole
