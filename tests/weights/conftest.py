import importlib.util

import pytest


@pytest.fixture
def torch(require_dependency):
    require_dependency(importlib.util.find_spec("torch"), "needs torch")
    torch = importlib.import_module("torch")
    torch.manual_seed(0)
    return torch
