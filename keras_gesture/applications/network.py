"""The declaration of an architecture."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from keras_gesture.applications.builder import Builder
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.modalities import is_hands
from keras_gesture.utils.types import Tensor
from keras_gesture.utils.validation import check_integer

Stages = Mapping[str, Callable[[Builder, Tensor], Tensor]]


def build_linear_head(net: Builder, x: Tensor, class_count: int, dropout: float) -> Tensor:
    """Adds global average pooling, dropout and the dense `logits` layer."""
    return net.dense(net.dropout(net.global_pool(x, "avg", "mean"), dropout), "logits", class_count)


@dataclasses.dataclass(frozen=True)
class Network:
    """An architecture, independent of its input shape, weights and classes.

    Args:
        name: The model name, such as `"ResNet3D18"`.
        stages: A function that returns the backbone's stages by name, in order. Its keyword
            arguments are the architecture options. Its docstring is included in the model's: it
            describes the architecture, and ends with an `Args` section if there are options.
        head: Builds the logits. The layer with one output per class must be named `logits`.
        dropout: The default dropout rate of the head.
        epsilon: See `Builder`.
        same_padding: See `Builder`.
        deformable: For each block that can be deformable, from input to output, wildcard patterns
            for the names of its convolutions.
        deformable_blocks: The number of top blocks that are deformable in the deformable variant.
        places: The default fusion points: stage names mapped to attention head counts.
        mmtm_places: The default fusion points for MMTM, if they differ from `places`.
        clip: The default clip spec.
        endpoints: The names of the layers that other packages read, by role. `"track"` outputs the
            hand position in each frame, `"embedding"` outputs a pooled feature vector, and
            `"gradcam"` is the target layer of Grad-CAM.
        hand_labels: Pretrained labels that are valid only while a hand is clearly visible.
        summary: The first line of the model's docstring, for variants that share `stages`.
    """

    name: str
    stages: Callable[..., Stages]
    head: Callable[[Builder, Tensor, int, float], Tensor] = build_linear_head
    dropout: float = 0.0
    epsilon: float = 1e-5
    same_padding: bool = False
    deformable: Sequence[Sequence[str]] = ()
    deformable_blocks: int = 0
    places: Mapping[str, int] = dataclasses.field(default_factory=dict)
    mmtm_places: Sequence[str] = ()
    clip: ClipSpec = dataclasses.field(default_factory=ClipSpec)
    endpoints: Mapping[str, str] = dataclasses.field(default_factory=dict)
    hand_labels: Sequence[str] = ()
    summary: str = ""

    @property
    def takes_hands(self) -> bool:
        """Whether the input is hand landmarks rather than pixels."""
        return is_hands(self.clip.modalities[0])

    @property
    def options(self) -> Mapping[str, inspect.Parameter]:
        """The architecture options, by name."""
        return inspect.signature(self.stages).parameters

    def create_stages(self, options: Mapping[str, Any]) -> Stages:
        """Returns `stages(**options)`, or raises `TypeError` if an option is unknown."""
        if unknown := sorted(options.keys() - (supported := list(self.options))):
            raise TypeError(f"{self.name} has no argument {unknown[0]!r}. Its options: {supported}")
        return self.stages(**options)

    def get_deformable_patterns(self, deformable: int | Sequence[str]) -> list[str]:
        """Converts a number of top blocks to layer name patterns. Patterns pass through."""
        if isinstance(deformable, Sequence):
            return [deformable] if isinstance(deformable, str) else list(deformable)
        if check_integer("deformable", deformable, minimum=0) > len(self.deformable):
            raise ValueError(
                f"`deformable` must be at most {len(self.deformable)}, the number of blocks of "
                f"{self.name} that can be deformable. Received: {deformable=}"
            )
        blocks = self.deformable[len(self.deformable) - deformable :]
        return [pattern for block in blocks for pattern in block]
