"""Reads the kind and the size of a batch from the name of a server's mark."""

import re
from typing import NamedTuple

from tracegen.system.wording import counted

_N = r"(\d{1,18})"
_VLLM_PART = rf"_{_N}\((?:sq)?{_N}(?:sk{_N})?[^()]*\)"
_SGLANG_KINDS = {"mixed": "mixed"} | {
    **dict.fromkeys(("extend", "prefill", "split_prefill"), "prefill"),
    **dict.fromkeys(("decode", "verify", "target_verify"), "decode"),
}


class Batch(NamedTuple):
    """What a step works on. Steps with equal batches can be compared. None is what the mark does not say."""

    kind: str | None = None
    """`prefill`, `decode` or `mixed`."""
    requests: int | None = None
    tokens: int | None = None
    """The tokens that go through the model in this step."""
    prefills: int | None = None
    """How many of a mixed step's requests are prefilled."""
    context_under: int | None = None
    """The power of two above the number of tokens attended to, which grows with every step."""

    def __str__(self) -> str:
        """Such as `decode step of 8 requests`."""
        sizes = [counted(self.requests, "request")] if self.requests is not None else []
        sizes += [f"{self.prefills:,} in prefill"] if self.prefills else []
        sizes += [counted(self.tokens, "token")] if self.tokens not in (None, self.requests) else []
        sizes += [f"context under {self.context_under:,}"] if self.context_under else []
        return (
            step_of(self.kind) + (f" of {sizes[0]}" if sizes else "") + f" ({', '.join(sizes[1:])})" * (len(sizes) > 1)
        )


def step_of(kind: str | None) -> str:
    """`decode step` and the like, or `step`."""
    return f"{kind} step" if kind else "step"


def batch_of(mark: str) -> Batch:
    """Read a mark of vLLM, SGLang, TensorRT-LLM or ATOM."""
    mark = mark[:500]
    if found := re.match(rf"execute_(?:\d+_)?context{_VLLM_PART}_generation{_VLLM_PART}", mark):
        prefills, tokens, attended, decodes, more_tokens, more_attended = (int(n or 0) for n in found.groups())
        return _batch(
            _kind(prefills, decodes), prefills + decodes, tokens + more_tokens, prefills, attended + more_attended
        )
    if found := re.match(rf"execute_new_{_N}_cached_{_N}", mark):
        # A cached request decodes, except that one of them may go on with a prefill in chunks.
        new, cached = map(int, found.groups())
        return _batch(_kind(new, cached) if new and cached != 1 else None, new + cached, None, new)
    if found := re.match(
        rf"\[Executor\] _forward_step[ \d]*: {_N} ctx reqs, (?:{_N} ctx tokens, )?{_N} gen reqs", mark
    ):
        prefills, tokens, decodes = (int(n or 0) for n in found.groups())
        # With speculation, a decoding request has several tokens, and the mark does not count them.
        return _batch(_kind(prefills, decodes), prefills + decodes, None if decodes else tokens or None, prefills)
    fields = {key: int(n) for key, n in re.findall(rf"[\[ ](\w+)={_N}\b", mark)}
    if found := re.match(r"step\[(\w+)", mark):
        mode, requests = found[1].lower(), fields.get("bs")
        kind = _kind(fields["c"], fields["g"]) if {"c", "g"} <= fields.keys() else _SGLANG_KINDS.get(mode)
        new, attended = (fields.get(f"c_{key}", 0) + fields.get(f"g_{key}", 0) for key in ("sq", "sk"))
        known = fields.get("toks") or new or (requests if mode == "decode" else None)
        return _batch(kind, requests, known, fields.get("c"), attended)
    if found := re.match(r"(?:eager_)?(prefill|decode)\[", mark):
        kind = _kind(fields["p"], fields.get("d", 0)) if "p" in fields else found[1]
        return _batch(kind, fields.get("bs"), fields.get("tok"), fields.get("p"), fields.get("sk", 0))
    return Batch()


def _kind(prefills: int, decodes: int) -> str | None:
    return "mixed" if prefills and decodes else "prefill" if prefills else "decode" if decodes else None


def _batch(
    kind: str | None, requests: int | None, tokens: int | None, prefills: int | None, attended: int = 0
) -> Batch:
    context = 1 << attended.bit_length() if attended else None
    return Batch(kind, requests, tokens, prefills or None if kind in ("mixed", None) else None, context)
