"""The time models of Nichols et al., "Optimizing Agentic Language Model Inference via Speculative Tool Calls".

Times are in seconds. See arXiv 2512.15834.
"""

from collections.abc import Sequence
from dataclasses import dataclass


def client_speed_up(generation: float, draft: float, tool: float, hit_rate: float) -> float:
    """Of one turn, when only the next call is guessed. It is always below 2."""
    plain = generation + tool
    return plain / (hit_rate * max(generation, draft + tool) + (1 - hit_rate) * plain)


@dataclass(frozen=True)
class ToolTurn:
    reasoning_tokens: int
    call_tokens: int
    output_tokens: int
    tool_time: float


@dataclass(frozen=True)
class EngineSpeed:
    hop: float  # between the client and the engine, one way
    prefill: float  # for each token
    decode: float


def engine_time(speed: EngineSpeed, prompt_tokens: int, turns: Sequence[ToolTurn], hit_rate: float = 0) -> float:
    """Of a whole conversation with a tool cache in the engine. With no hits, it is that with a prefix cache alone."""
    missed, calls = 1 - hit_rate, sum(turn.call_tokens for turn in turns)
    prefilled = prompt_tokens + calls + sum(turn.output_tokens for turn in turns)
    decoded = hit_rate * len(turns) + sum(turn.reasoning_tokens for turn in turns) + missed * calls
    waited = 2 * len(turns) * speed.hop + sum(turn.tool_time for turn in turns)
    return missed * waited + speed.prefill * prefilled + speed.decode * decoded
