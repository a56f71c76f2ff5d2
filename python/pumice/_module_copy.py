"""A copy of a module that later changes to the original do not reach."""

import copy
import dataclasses
import functools
from collections import OrderedDict
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import torch

from pumice._function import closure_values, global_names


class _Copier:
    """Copies tensors, modules, and the containers and functions that lead to them.

    `copy.deepcopy` would leave closures with the original modules, and fail on a module that holds
    a lock, an open file or a tensor with a gradient function.
    """

    def __init__(self) -> None:
        # By identity. The originals are kept so that no other object takes their identity.
        self._done: dict[int, tuple[Any, Any]] = {}
        self._storages: dict[int, torch.UntypedStorage] = {}

    def __call__(self, value: Any) -> Any:
        if id(value) in self._done:
            return self._done[id(value)][1]
        if isinstance(value, torch.Tensor):
            return self._note(value, self._tensor(value))
        if isinstance(value, torch.nn.Module):
            twin = self._note(value, object.__new__(type(value)))
            vars(twin).update({name: self(item) for name, item in vars(value).items()})
            return twin
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return MethodType(value.__func__, self(value.__self__))
        if isinstance(value, functools.partial):
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        return self._container(value)

    def _note(self, original: Any, twin: Any) -> Any:
        self._done[id(original)] = original, twin
        return twin

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        twin = tensor.detach()
        if type(twin) is torch.Tensor and twin.layout == torch.strided and not twin.is_quantized:
            # Views of one storage stay views of one.
            storage = twin.untyped_storage()
            if storage._cdata not in self._storages:
                self._storages[storage._cdata] = storage.clone()
            geometry = twin.storage_offset(), twin.shape, twin.stride()
            twin = twin.new_empty(0).set_(self._storages[storage._cdata], *geometry)
        else:
            twin = twin.clone()
        if isinstance(tensor, torch.nn.Parameter):
            twin = torch.nn.Parameter(twin, tensor.requires_grad)
        vars(twin).update(vars(tensor))
        return twin

    def _container(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self, value))
        if type(value) in (list, set):
            twin = self._note(value, type(value)())
            (twin.extend if isinstance(twin, list) else twin.update)(map(self, value))
            return twin
        if type(value) in (dict, OrderedDict):
            twin = self._note(value, type(value)())
            twin.update({key: self(item) for key, item in value.items()})
            return twin
        # Settings, such as a configuration of transformers.
        if dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace):
            if isinstance(value, type) or not hasattr(value, "__dict__"):
                return value
            twin = self._note(value, copy.copy(value))
            vars(twin).update({name: self(item) for name, item in vars(value).items()})
            return twin
        return value

    def _function(self, function: FunctionType) -> FunctionType:
        code, scope = function.__code__, dict(function.__globals__)
        cells = {name: CellType() for name in code.co_freevars}
        twin = FunctionType(code, scope, function.__name__, None, tuple(cells.values()))
        self._note(function, twin)
        twin.__defaults__ = self(function.__defaults__)
        twin.__kwdefaults__ = self(function.__kwdefaults__)
        vars(twin).update(vars(function))
        for name, value in closure_values(function).items():
            cells[name].cell_contents = self(value)
        for name in scope.keys() & global_names(code):
            # Following the functions of other files would copy whole libraries.
            home = getattr(scope[name], "__globals__", function.__globals__)
            if home is function.__globals__:
                scope[name] = self(scope[name])
        return twin


def copy_module(module: torch.nn.Module) -> torch.nn.Module:
    with torch.inference_mode(False), torch.no_grad():
        twin: torch.nn.Module = _Copier()(module)
    return twin
