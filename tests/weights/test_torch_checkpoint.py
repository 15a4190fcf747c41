import argparse
import pickle
import zipfile

import numpy as np
import pytest

from keras_gesture.weights.converters.torch_checkpoint import read_state_dict


@pytest.mark.parametrize("is_zip", [False, True])
@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_match_pytorch(is_zip, protocol, torch, tmp_path):
    base = torch.randn(4, 5, 6)
    state = torch.nn.BatchNorm1d(3).state_dict()
    state.update(
        view=base[1:, ::2].permute(2, 0, 1),
        shared=base,
        parameter=torch.nn.Parameter(base[0].clone()),
        empty=torch.zeros(0, 3),
        **{name: base.to(getattr(torch, name)) for name in ("half", "bfloat16", "double")},
    )
    extras = {
        "lr": np.float64(0.1),
        "history": np.arange(3),
        "dtype": torch.float32,
        "version": torch.__version__,
        "args": argparse.Namespace(a={1}),
    }
    options = {"_use_new_zipfile_serialization": is_zip, "pickle_protocol": protocol}
    torch.save({"state_dict": state, **extras}, tmp_path / "a.pth", **options)
    actual = read_state_dict(tmp_path / "a.pth")
    assert actual.keys() == state.keys()
    for name, tensor in state.items():
        np.testing.assert_array_equal(actual[name], tensor.detach().float().numpy())


@pytest.mark.parametrize("is_zip", [False, True])
def test_every_truncation_raises(is_zip, torch, tmp_path):
    torch.save({"a": torch.ones(50)}, tmp_path / "a.pth", _use_new_zipfile_serialization=is_zip)
    content = (tmp_path / "a.pth").read_bytes()
    for size in range(0, len(content), 23):
        (tmp_path / "b.pth").write_bytes(content[:size])
        with pytest.raises((ValueError, zipfile.BadZipFile)):
            read_state_dict(tmp_path / "b.pth")


def test_excessive_sizes_are_rejected(torch, tmp_path):
    torch.save({"a": torch.ones(1).expand(10**6, 10**6)}, tmp_path / "expanded.pth")
    with pytest.raises(ValueError, match="tensors exceed 8 times"):
        read_state_dict(tmp_path / "expanded.pth")
    with zipfile.ZipFile(tmp_path / "deflated.pth", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", bytes(10**7))
    with pytest.raises(ValueError, match="decompresses"):
        read_state_dict(tmp_path / "deflated.pth")
    (tmp_path / "memo.pth").write_bytes(pickle.NONE + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f.")
    with pytest.raises(ValueError, match="memo index"):
        read_state_dict(tmp_path / "memo.pth")
