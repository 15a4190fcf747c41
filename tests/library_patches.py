"""Removes overhead from Keras and TensorFlow that affects no computed value.

CI applies these patches to its full run. Its other runs and all subprocesses are unpatched.
"""

import functools
import inspect
from types import MethodType, SimpleNamespace

from keras.src.layers import layer
from keras.src.ops import operation
from keras.src.saving import saving_lib
from tensorflow.python import pywrap_tfe

from tests.helpers import skip_random_initializers


@functools.cache
def _get_method_signature(function):
    return inspect.signature(MethodType(function, object()))


def _get_signature(function):
    if inspect.ismethod(function):
        return _get_method_signature(function.__func__)
    return inspect.signature(function)


def apply_patches():
    # TensorFlow builds a graph function for each new eager op signature, at several milliseconds
    # each. Without this option, it calls the same kernels directly.
    set_option = pywrap_tfe.TFE_ContextOptionsSetRunEagerOpAsFunction
    pywrap_tfe.TFE_ContextOptionsSetRunEagerOpAsFunction = lambda x, _: set_option(x, False)

    # Keras samples random kernels for a saved model, and then overwrites them.
    saving_lib._model_from_config = skip_random_initializers()(saving_lib._model_from_config)

    # Keras constructs a reference layer for each object that it saves or loads.
    saving_lib.get_attr_skipset = functools.cache(saving_lib.get_attr_skipset)

    # Keras inspects the same methods again for each layer.
    cached = {
        name: functools.cache(getattr(inspect, name)) for name in ("signature", "getfullargspec")
    }
    operation.inspect = SimpleNamespace(**vars(inspect) | cached)
    layer.inspect = SimpleNamespace(**vars(inspect) | {"signature": _get_signature})
