"""From a Hugging Face model to a file."""

import dataclasses
import operator
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from tqdm.auto import tqdm

from pumice._core import InputError, UnsupportedError
from pumice._export import export_program, guards_of, missing_operators, set_guards
from pumice._files import draft_of
from pumice._guards import Guard, Size
from pumice.llm import _archive, _checks, _long_rope, _tokenizer
from pumice.llm._calibration import Calibration
from pumice.llm._convert import convert, copy_sharing_tensors
from pumice.llm._decoder import Decoder, find_cache_shapes
from pumice.llm._description import Description

_KINDS = ("fp32", "fp16", "int8", "int4")
_DEFAULT_TOKENS = 2048


def _check_model(model: Any) -> None:
    head = getattr(model, "get_output_embeddings", lambda: None)()
    if not isinstance(model, torch.nn.Module) or head is None:
        raise InputError(
            f"a {type(model).__name__} predicts no tokens; load the model with"
            " transformers.AutoModelForCausalLM"
        )
    if getattr(model.config, "is_encoder_decoder", False):
        raise UnsupportedError(f"a {type(model).__name__} has an encoder; only decoders are taken")


def _capacity(model: Any, max_tokens: int | None) -> int:
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if max_tokens is None:
        return min(_DEFAULT_TOKENS, limit or _DEFAULT_TOKENS)
    max_tokens = _checks.integer("max_tokens", max_tokens, 2)
    if limit and max_tokens > limit:
        raise InputError(f"max_tokens is {max_tokens}, but the model has {limit} positions")
    return max_tokens


@contextmanager
def _explained(model: Any) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    # The model's own code runs here, and may raise anything.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UnsupportedError(f"{type(model).__name__} does not export: {reason}") from error


@contextmanager
def _tracing_progress(decoder: Decoder) -> Iterator[None]:
    layers = [module for module in decoder.modules() if isinstance(module, torch.nn.Linear)]
    with ExitStack() as stack:
        bar = stack.enter_context(
            tqdm(desc="Tracing", total=len(layers), unit=" layers", disable=None)
        )

        def count(*_: object) -> None:
            bar.update()

        for layer in layers:
            stack.enter_context(layer.register_forward_hook(count))
        yield


def _allow_last_position(program: ExportedProgram, max_tokens: int) -> None:
    """Tracing takes the count of tokens to be 2 or more, so it bounds the position too tightly."""
    graph = program.graph
    position = next(node for node in graph.nodes if node.target is torch.ops.aten.item.default)
    for bound in list(position.users):
        if bound.target is operator.le and bound.args == (position, max_tokens - 2):
            bound.args = position, max_tokens - 1
            for assertion in list(bound.users):
                assertion.update_arg(1, f"the position must be below {max_tokens}")
    program.graph_module.recompile()


def _allow_one_token(program: ExportedProgram, max_tokens: int) -> None:
    """Drops the guards that only tell one token from several.

    Such a branch is a shortcut for decoding, which must give what the whole sequence would.
    """

    def can_fail(guard: Guard) -> bool:
        return not all(guard.holds({Size(0, 1): count}) for count in range(2, max_tokens + 1))

    if guards := guards_of(program):
        branches = tuple(filter(can_fail, guards.branches))
        set_guards(program, dataclasses.replace(guards, branches=branches))


def _trace(decoder: Decoder) -> ExportedProgram:
    example = torch.zeros(1, 2, dtype=torch.int64), torch.tensor(0), torch.tensor(0)
    shapes = {1: Dim("count", min=1, max=decoder.max_tokens)}, None, None
    with _tracing_progress(decoder):
        program = export_program(decoder, example, None, shapes)
    if missing := missing_operators(program):
        raise UnsupportedError(f"unsupported operators: {', '.join(sorted(map(str, missing)))}")
    _allow_last_position(program, decoder.max_tokens)
    _allow_one_token(program, decoder.max_tokens)
    # Traces name the folders of the machine that made the file.
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)
    return program


def export_model(
    original: Any,
    path: str | os.PathLike[str],
    max_tokens: int | None,
    kind: str,
    tokenizer: Any = None,
    texts: Any = None,
) -> None:
    if kind not in _KINDS:
        raise InputError(f"weights must be one of {', '.join(_KINDS)}, not {kind!r}")
    _check_model(original)
    max_tokens = _capacity(original, max_tokens)
    vocab_size = original.get_input_embeddings().num_embeddings
    description = Description(max_tokens, vocab_size, kind, _long_rope.of_model(original))
    calibration = None if texts is None else Calibration(texts, tokenizer, kind)
    extra_files = {} if tokenizer is None else _tokenizer.extra_files(tokenizer)
    # First, so that a path that cannot be written is found before the long steps.
    with draft_of(path) as draft:
        with torch.no_grad(), _explained(original):
            model = copy_sharing_tensors(original)
            # Flash and flex attention are kernels of their own, and not for every device.
            if model.config._attn_implementation not in ("sdpa", "eager"):
                model.set_attn_implementation("eager")
            shapes = find_cache_shapes(model)
            convert(model, kind, calibration)
            program = _trace(Decoder(model, shapes, max_tokens, kind != "fp32"))
        _archive.write(program, description, draft, extra_files)
