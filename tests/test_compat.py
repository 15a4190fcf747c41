"""Each private name exists and has its expected meaning, and its absence only costs speed."""

import re
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_gesture as kg
from keras_gesture import compat
from tests.helpers import ROOT, TINY, assert_close

pytestmark = pytest.mark.filterwarnings("error::keras_gesture.compat.CompatibilityWarning")
CLIPS = np.random.default_rng(0).integers(0, 256, (2, 4, 8, 8, 3), "uint8")


def test_model_graphs():
    first, second = keras.layers.Dense(2), keras.layers.ReLU()
    model = keras.Sequential([keras.Input((2,)), first, second])
    graph = compat.get_functional(model)
    assert {node.operation for node in compat.list_nodes(graph)} >= {first, second}
    assert (compat.get_functional(first), compat.count_calls(second)) == (None, 1)
    compat.set_graph_runner(graph, lambda x: compat.run_graph(graph, x, lambda _: abs))
    assert model(np.float32([[-1, 2]])).numpy().tolist() == [[1, 2]]


def test_keras_calls_the_overridden_build_hook():
    calls = []

    class Model(keras.Sequential):
        def _maybe_symbolic_build(self, iterator=None, data_batch=None):
            calls.append((self._compile_metrics.built, callable(self._symbolic_build)))

    model = Model([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", metrics=["mae"])
    model.fit(np.ones((1, 1)), np.ones((1, 1)), verbose=0)
    assert calls[0] == (False, True)


@pytest.mark.parametrize(("name", "slot_count"), [("Adam", 2), ("SGD", 1)])
def test_optimizers(name, slot_count):
    base, variable, recorded = getattr(keras.optimizers, name), keras.Variable([1.0]), []

    class Recording(compat.UpdateAllMixin, base):
        def try_update_all(self, gradients, variables, learning_rate):
            recorded.append(compat.get_slots(self, variables, name == "Adam"))
            return compat.get_keras_variable(self, variables[0]) is variable

    optimizer = Recording(**{"momentum": 0.9} if name == "SGD" else {})
    optimizer.apply([tf.ones(1)], [variable])
    assert (len(recorded[0]), variable.numpy().tolist()) == (slot_count, [1])
    assert compat.has_update_rule(optimizer, base)
    assert compat.has_update_rule(base(), base)
    assert not compat.has_update_rule(keras.optimizers.Lion(), base)


def test_tensorflow_contexts(tmp_path):
    checks = compat.is_tracing_for_xla, compat.is_saving, compat.is_tracing_dataset_function
    recorded = []

    def record(x):
        recorded.append([check() for check in checks])
        return x

    module = tf.Module()
    module.function = tf.function(record, [tf.TensorSpec(())], autograph=False)
    tf.function(record, autograph=False)(0)
    tf.function(record, autograph=False, jit_compile=True)(tf.ones(()))
    tf.saved_model.save(module, tmp_path)
    tf.data.Dataset.range(1).map(record)
    assert recorded == [[False] * 3, *np.eye(3, dtype=bool).tolist()]
    assert not compat.is_determinism_enabled()
    assert not compat.is_recording_gradients()
    with tf.GradientTape():
        assert compat.is_recording_gradients()


def test_unsaveable_functions(tmp_path):
    function = tf.function(lambda: compat.mark_unsaveable("the reason") or tf.ones(()))
    with pytest.raises(ValueError, match="the reason"):
        tf.saved_model.save(tf.Module(), tmp_path, function.get_concrete_function())


def test_skipped_inputs():
    recorded = []

    @tf.RegisterGradient("CompatTestMultiply")
    def record(op, dy):
        recorded.append(compat.get_skipped_inputs(op))
        return dy, dy

    from tensorflow.python.eager import backprop

    x = tf.ones(())
    backprop._gradient_function("CompatTestMultiply", (), 2, [x, x], [x], [x], (0,), None)
    assert recorded == [(0,)]


def test_datasets(strokes):
    dataset = kg.data.from_directory(strokes, frames=2, size=8)
    assert compat.list_input_datasets(dataset.take(1)) == [dataset]
    assert tf.data.Dataset.__abstractmethods__ == {"_inputs", "element_spec"}


def test_tf2onnx_steps():
    from tf2onnx import convert, optimizer

    function, original = tf.function(lambda x: x + 1), optimizer.optimize_graph
    with compat.avoid_quadratic_tf2onnx_steps(0):
        assert optimizer.optimize_graph is not original
        proto, _ = convert.from_function(function, [tf.TensorSpec((2,))])
    assert "Add" in {node.op_type for node in proto.graph.node}


def test_missing_names_give_a_warning_and_the_same_results(native, monkeypatch):
    def train():
        keras.utils.set_random_seed(0)
        model = TINY(input_shape=CLIPS.shape[1:], classes=2)
        model.compile(keras.optimizers.SGD(0.1, 0.9), "sparse_categorical_crossentropy")
        model.train_on_batch(CLIPS, np.arange(2))
        return model.predict_on_batch(CLIPS)

    expected, get = train(), compat._get
    monkeypatch.setattr(compat, "_get", lambda _, name, *rest: get(object(), name, *rest))
    with warnings.catch_warnings(action="always"), pytest.warns(compat.CompatibilityWarning):
        assert_close(train(), expected)


def test_a_users_optimizer_is_not_modified(native):
    model, optimizer = TINY(input_shape=CLIPS.shape[1:], classes=2), keras.optimizers.Adam()
    model.compile(optimizer, "sparse_categorical_crossentropy")
    model.train_on_batch(CLIPS, np.arange(2))
    assert model.optimizer is optimizer
    assert (type(optimizer), int(optimizer.iterations)) == (keras.optimizers.Adam, 1)
    assert not [name for name in vars(optimizer) if callable(getattr(type(optimizer), name, None))]


def test_no_other_module_uses_a_private_attribute_or_the_call_stack():
    attribute = r'(?<!self)(?<!super\(\))(?<!"torch)\._(?!replace)[a-z]\w+'
    pattern = rf"{attribute}|tensorflow\.python|keras\.src|currentframe"
    paths = set((ROOT / "keras_gesture").rglob("*.py")) - {ROOT / "keras_gesture/compat.py"}
    assert not {path: found for path in paths if (found := re.findall(pattern, path.read_text()))}
