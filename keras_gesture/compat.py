"""Every use of a private name of Keras, TensorFlow or tf2onnx.

Where a name is missing, the function here warns and returns a default, with which its callers fall
back to plain Keras. `tests/test_compat.py` fails in that case.
"""

import importlib
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock


class CompatibilityWarning(UserWarning):
    """A library lacks a private name that an optimization or a check depends on."""


def _get(owner: Any, name: str, default: Any = None) -> Any:
    """Returns an attribute of an object or a named module, or warns and returns `default`."""
    try:
        module = importlib.import_module(owner) if isinstance(owner, str) else owner
        return operator.attrgetter(name)(module)
    except (ImportError, AttributeError):
        message = f"`{name}` is missing from this Keras, TensorFlow or tf2onnx; continuing without."
        warnings.warn(message, CompatibilityWarning, stacklevel=2)
        return default


# Keras models


def get_functional(model: Any) -> Any:
    """Returns the Functional model that holds the graph of `model`, or None if it has none."""
    import keras

    graph = _get(model, "_functional") if isinstance(model, keras.Sequential) else model
    is_functional = isinstance(graph, keras.Function) and _get(graph, "_run_through_graph")
    return graph if is_functional else None


def run_graph(graph: Any, inputs: Any, get_operation: Callable[[Any], Any]) -> Any:
    """Runs a Functional model, calling `get_operation(layer)` in place of each layer."""
    return type(graph)._run_through_graph(graph, inputs, get_operation)


def set_graph_runner(graph: Any, run: Callable[[Any], Any]) -> None:
    """Makes calls of one Functional model go through `run(inputs)`."""

    def dispatch(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:  # Keras is inferring shapes or cloning.
            return type(graph)._run_through_graph(graph, inputs, *args, **kwargs)
        return run(inputs)

    graph._run_through_graph = dispatch


def list_nodes(graph: Any) -> list[Any]:
    """Returns the nodes of a Functional model, one per call of a layer or operation."""
    return [node for level in _get(graph, "_nodes_by_depth", {}).values() for node in level]


def count_calls(layer: Any) -> int:
    """Returns the number of symbolic calls of `layer`, in any model."""
    return len(_get(layer, "_inbound_nodes", ()))


def alias_operation(operation: Any, name: str) -> Any:
    """Returns a shallow copy of a layer or operation with shared state and no nodes."""
    alias: Any = object.__new__(type(operation))
    vars(alias).update(vars(operation), name=name, _inbound_nodes=[], _outbound_nodes=[])
    return alias


class PerReplicaBuildMixin:
    """Builds a model's metrics on one replica's batch, which Keras would average across workers."""

    def _maybe_symbolic_build(self: Any, iterator: Any = None, data_batch: Any = None) -> None:
        if not _get(self, "_compile_metrics.built", True):
            _, _, batches = next(iter(iterator))
            batch, *_ = self.distribute_strategy.experimental_local_results(next(batches))
            with self.distribute_strategy.scope():
                _get(self, "_symbolic_build", dict)(data_batch=batch)


# Keras optimizers


class UpdateAllMixin:
    """Calls `try_update_all` on each step, and falls back to Keras's per-variable update."""

    def _backend_update_step(self: Any, *arguments: Any) -> None:
        if not self.try_update_all(*arguments):
            super()._backend_update_step(*arguments)  # type: ignore[misc]


def has_update_rule(optimizer: Any, reference: type) -> bool:
    """Whether `optimizer` overrides no method that a step of `reference` goes through."""
    names = ["update_step", "assign", "assign_add", "assign_sub"]
    names += [] if isinstance(optimizer, UpdateAllMixin) else ["_backend_update_step"]
    methods = [getattr(_get(optimizer, name), "__func__", False) for name in names]
    return methods == [getattr(reference, name, None) for name in names]


def get_slots(optimizer: Any, variables: Sequence[Any], is_adam: bool) -> list[Any] | None:
    """Returns the momentum slots of `variables`, followed for Adam by their velocity slots."""
    names = ("_momentums", "_velocities") if is_adam else ("momentums",)
    get_index, *slots = (_get(optimizer, name) for name in ("_get_variable_index", *names))
    if get_index is None or any(slot is None for slot in slots):
        return None
    return [slot[get_index(variable)] for slot in slots for variable in variables]


def get_keras_variable(optimizer: Any, variable: Any) -> Any:
    """Returns the Keras variable for the backend variable that an update step receives."""
    get_index, known = (_get(optimizer, x) for x in ("_get_variable_index", "_trainable_variables"))
    return known[get_index(variable)] if get_index and known else variable


# TensorFlow. Each default is the value that selects the portable or the slower form.


def is_tracing_for_xla() -> bool:
    return _get("tensorflow", "__internal__.get_enclosing_xla_context", object)() is not None


def is_saving() -> bool:
    """Whether `tf.saved_model.save` is running."""
    return _get("tensorflow.python.saved_model.save_context", "in_save_context", bool)()


def is_recording_gradients() -> bool:
    return _get("tensorflow.python.eager.record", "could_possibly_record", lambda: True)()


def is_determinism_enabled() -> bool:
    return _get("tensorflow.python.framework.config", "is_op_determinism_enabled", lambda: True)()


def is_tracing_dataset_function() -> bool:
    """Whether the current graph is, or is inside, a function of a `tf.data` pipeline."""
    import tensorflow as tf

    graph = tf.compat.v1.get_default_graph()
    while graph and not getattr(graph, "name", "").startswith("Dataset_"):
        graph = getattr(graph, "outer_graph", None)
    return graph is not None


def mark_unsaveable(reason: str) -> None:
    """Makes `tf.saved_model.save` refuse the function that is being traced."""
    import tensorflow as tf

    _get(tf.compat.v1.get_default_graph(), "mark_as_unsaveable", str)(reason)


def get_skipped_inputs(op: Any) -> Sequence[int] | None:
    """Returns the indices of inputs that need no gradient, or None in a graph, which is pruned."""
    return (op.skip_input_indices or ()) if hasattr(op, "skip_input_indices") else None


def list_input_datasets(dataset: Any) -> list[Any]:
    return _get(dataset, "_inputs", list)()


class DatasetWrapperMixin:
    """Implements the abstract method of `tf.data.Dataset` for one that wraps `self.wrapped`."""

    def _inputs(self: Any) -> list[Any]:
        return [self.wrapped]


# tf2onnx


def _inline_detached(inline: Callable[..., Any], parent: Any, condition: Any, *args: Any) -> Any:
    """Inlines a loop condition without its parent graph, which tf2onnx would deep-copy."""
    with mock.patch.object(condition, "parent_graph", None):
        return inline(parent, condition, *args)


def _optimize_selectively(
    max_node_count: int, optimize: Callable[..., Any], graph: Any, *args: Any, **kwargs: Any
) -> Any:
    """Runs all passes to a fixed point, or four passes once above `max_node_count` nodes.

    The transpose pass scans the whole graph for each transpose that it moves. Each other pass
    leaves a copy of the weights behind, and would run dozens of times.
    """
    names = "ConstFold", "MergeDuplicatedNodes", "Identity", "Einsum"
    passes = [_get("tf2onnx.optimizer", f"{name}Optimizer") for name in names]
    if len(graph.get_nodes()) <= max_node_count or None in passes:
        return optimize(graph, *args, **kwargs)
    for optimizer_class in passes:
        graph = optimizer_class().optimize(graph, 0)
    graph.topological_sort(graph.get_nodes())
    return graph


@contextmanager
def avoid_quadratic_tf2onnx_steps(max_node_count: int) -> Iterator[None]:
    """Wraps two steps of tf2onnx, which has no option for either."""
    wrappers: dict[tuple[str, str], Callable[..., Any]] = {
        ("tf2onnx.optimizer", "optimize_graph"): partial(_optimize_selectively, max_node_count),
        ("tf2onnx.onnx_opset.controlflow", "inline_subgraph"): _inline_detached,
    }
    with ExitStack() as stack:
        for (module, name), wrapper in wrappers.items():
            if original := _get(module, name):
                stack.enter_context(mock.patch(f"{module}.{name}", partial(wrapper, original)))
        yield
