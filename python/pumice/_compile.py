"""A model that keeps the nesting of the module it came from."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeGuard

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree
from typing_extensions import Self

from pumice._core import Call, InputError, Model
from pumice._save import saved


def _positional_names(module: torch.nn.Module) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def is_fixed(argument: Any) -> TypeGuard[ConstantArgument]:
    """The export fixes floats, strings and None, which are then no inputs of the loaded model."""
    return isinstance(argument, ConstantArgument) and not isinstance(argument.value, int)


class CompiledModel(Model):
    def __init__(
        self,
        program: ExportedProgram,
        module: torch.nn.Module,
        options: Mapping[str, Any],
        shared_state: Iterable[str] | None = None,
    ) -> None:
        with saved(program, shared_state) as path:
            super().__init__(path, **options)
        signature = program.graph_signature
        self._input_leaves = [
            spec.arg for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT
        ]
        self._is_none = [
            isinstance(spec.arg, ConstantArgument) and spec.arg.value is None
            for spec in signature.output_specs
            if spec.kind == OutputKind.USER_OUTPUT
        ]
        self._output_nesting = program.call_spec.out_spec
        self._positional_names = _positional_names(module)

        in_spec = program.call_spec.in_spec
        args, kwargs = in_spec.unflatten(range(in_spec.num_leaves))
        self._input_nesting = {
            name: pytree.tree_structure(value) for name, value in self._bind(args, kwargs).items()
        }
        # A call with plain tensors by position, or with one tensor as its result, skips the trees.
        plain = not kwargs and all(isinstance(leaf, int) for leaf in args)
        self._plain_count = len(args) if plain and len(args) == len(self.inputs) else None
        self._bare_output = self._output_nesting.is_leaf() and len(self.outputs) == 1
        self._returns_tuple = len(self.outputs) != 1

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != self._plain_count:
            args = self._flatten(self._bind(args, kwargs))
        return self._run(args)

    def submit(self, /, *args: Any, **kwargs: Any) -> Call:
        try:
            call: Call = self._run(self._flatten(self._bind(args, kwargs)), waits=False)
        except InputError as error:
            return Call._refused(str(error))
        return call

    def clone(self) -> Self:
        twin = type(self).__new__(type(self))
        Model.__init__(twin, _same_as=Model.clone(self))
        vars(twin).update(vars(self))
        return twin

    def _run(self, inputs: Sequence[Any], waits: bool = True) -> Any:
        if waits:
            return self._nest(Model.__call__(self, *inputs))
        call = Model.submit(self, *inputs)
        call._nest_with(self._nest)
        return call

    def _nest(self, result: Any) -> Any:
        if self._bare_output:
            return result
        outputs = iter(result if self._returns_tuple else (result,))
        return self._output_nesting.unflatten([None if x else next(outputs) for x in self._is_none])

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = self._positional_names
        bound = {names[i] if i < len(names) else f"#{i}": value for i, value in enumerate(args)}
        if twice := bound.keys() & kwargs.keys():
            raise InputError(f"input '{min(twice)}' is given twice")
        return {**bound, **kwargs}

    def _flatten(self, given: Mapping[str, Any]) -> tuple[Any, ...]:
        if given.keys() != self._input_nesting.keys():
            raise InputError(
                f"got the inputs ({', '.join(given)}), "
                f"but the model takes ({', '.join(self._input_nesting)})"
            )
        leaves = []
        for name, nesting in self._input_nesting.items():
            try:
                leaves += nesting.flatten_up_to(given[name])
            except ValueError as error:
                raise InputError(f"input '{name}' is not nested as the example: {error}") from None
        inputs = []
        for leaf, argument in zip(leaves, self._input_leaves, strict=True):
            if not is_fixed(argument):
                inputs.append(leaf)
            elif not isinstance(leaf, type(argument.value)) or leaf != argument.value:
                raise InputError(
                    f"input '{argument.name}': the export fixed it at {argument.value!r}"
                )
        return tuple(inputs)
