"""Modality names and their stream types."""

CHANNELS = {"rgb": 3, "depth": 1, "infrared": 1, "mask": 1, "flow": 2, "hands": 4}
# Two hands of 21 landmarks. The channels are x, y, z, and 1 if the hand is present. The origin is
# the center of the frame, and the unit is its longer side. An absent hand is all zeros.
HAND_FRAME_SHAPE = 2, 21, CHANNELS["hands"]
FINGER_LANDMARKS = {  # From base to tip. Landmark 0 is the wrist.
    name: range(4 * index + 1, 4 * index + 5)
    for index, name in enumerate(("thumb", "index", "middle", "ring", "little"))
}


def get_modality_type(modality: str) -> str:
    """Returns `"depth"` for `"depth"` and `"depth_left"`, and `"rgb"` for an unknown prefix."""
    prefix = modality.split("_")[0]
    return prefix if prefix in CHANNELS else "rgb"


def infer_modality(channels: int) -> str:
    """Returns the default modality for a channel count."""
    return {1: "depth", 2: "flow"}.get(channels, "rgb")


def is_hands(modality: str) -> bool:
    return get_modality_type(modality) == "hands"


def is_derived(modality: str) -> bool:
    """Returns whether `modality` is computed from another stream when it has no file."""
    return get_modality_type(modality) in ("flow", "hands")


def get_source_modality(modality: str) -> str:
    """Returns the stream that flow or hands are computed from, or else `modality` itself."""
    return (modality.partition("_")[2] or "rgb") if is_derived(modality) else modality
