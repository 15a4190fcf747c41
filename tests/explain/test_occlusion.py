import keras
import numpy as np

import keras_gesture as kg


def test_attribution_finds_the_only_finger_and_frames_that_the_model_reads(tmp_path):
    """The model's logit is the greatest height of the ring finger's tip, in any frame."""
    spec = kg.ClipSpec(16, modalities="hands")
    inputs = keras.Input(spec.shape("hands"))
    height = keras.ops.max(-kg.layers.Preprocessing(spec)(inputs)[:, :, 0, 16, 1:2], axis=1)
    logits = keras.ops.concatenate([10 * height, 0 * height], axis=1)
    model = keras.Model(inputs, kg.layers.Labels(["raised", "other"])(logits))
    hands = np.zeros((16, 21, 4), "float32")
    hands[..., 0], hands[..., 3] = np.linspace(-0.2, 0.2, 21), 1
    hands[:, 0, 1] = 0.2  # The wrist is below the fingers.
    hands[10:12, 16, 1] = -0.3

    result = kg.explain.gradcam(model, hands)
    assert result.fingers == {"thumb": 0, "index": 0, "middle": 0, "ring": 1, "little": 0}
    assert str(result).endswith("Most influential fingers: ring")
    expected = [[frame, 0, joint] for frame in (10, 11) for joint in range(13, 17)]
    assert np.argwhere(result.heat["hands"] > 0.5).tolist() == expected
    result.save(tmp_path / "why.mkv")
    red, _, blue = kg.data.read_video(tmp_path / "why.mkv").astype(int).transpose(3, 0, 1, 2)
    assert np.flatnonzero((red > blue + 60).any(axis=(1, 2))).tolist() == [10, 11]
