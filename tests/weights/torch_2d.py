"""Independent reference implementations of timm's 2D networks, run from a state dict."""

import itertools

import torch
from torch.nn import functional as F


class StateDictRunner:
    """Applies the modules of a state dict. Padding is `size // 2`, and groups are inferred."""

    def __init__(self, state, eps=1e-5):
        self.state, self.eps = state, eps

    def has_module(self, module):
        return f"{module}.weight" in self.state

    def conv(self, x, module, stride=1):
        kernel, bias = self.state[f"{module}.weight"], self.state.get(f"{module}.bias")
        padding = [size // 2 for size in kernel.shape[2:]]
        return F.conv2d(x, kernel, bias, stride, padding, groups=x.shape[1] // kernel.shape[1])

    def norm(self, x, module):
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(self.state[f"{module}.{part}"] for part in parts), eps=self.eps)

    def head(self, x, module):
        return F.linear(
            x.flatten(2).mean(2), *(self.state[f"{module}.{p}"] for p in ("weight", "bias"))
        )

    def list_children(self, parent, suffix):
        names = (f"{parent}.{n}" for n in itertools.count())
        return itertools.takewhile(lambda name: self.has_module(f"{name}.{suffix}"), names)


def run_resnet(state, x):
    """Returns the last feature map and the logits."""
    net = StateDictRunner(state)
    x = F.relu(net.norm(net.conv(x, "conv1", 2), "bn1"))
    x = F.max_pool2d(x, 3, 2, 1)
    for stage in range(1, 5):
        for block in net.list_children(f"layer{stage}", "conv1"):
            stride = 2 if stage > 1 and block.endswith(".0") else 1
            y, depth = x, 3 if net.has_module(f"{block}.conv3") else 2
            for n in range(1, depth + 1):
                y = net.conv(y, f"{block}.conv{n}", stride if n == depth - 1 else 1)
                y = net.norm(y, f"{block}.bn{n}")
                y = F.relu(y) if n < depth else y
            if net.has_module(f"{block}.downsample.0"):
                x = net.norm(net.conv(x, f"{block}.downsample.0", stride), f"{block}.downsample.1")
            x = F.relu(x + y)
    return x, net.head(x, "fc")


def run_mobilenet(state, x):
    net = StateDictRunner(state)
    x = F.relu6(net.norm(net.conv(x, "conv_stem", 2), "bn1"))
    x = F.relu6(net.norm(net.conv(x, "blocks.0.0.conv_dw"), "blocks.0.0.bn1"))
    x = net.norm(net.conv(x, "blocks.0.0.conv_pw"), "blocks.0.0.bn2")
    for stage, stride in enumerate((2, 2, 2, 1, 2, 1), 1):
        for n, block in enumerate(net.list_children(f"blocks.{stage}", "conv_dw")):
            y = F.relu6(net.norm(net.conv(x, f"{block}.conv_pw"), f"{block}.bn1"))
            y = F.relu6(
                net.norm(net.conv(y, f"{block}.conv_dw", 1 if n else stride), f"{block}.bn2")
            )
            y = net.norm(net.conv(y, f"{block}.conv_pwl"), f"{block}.bn3")
            x = x + y if n else y
    x = F.relu6(net.norm(net.conv(x, "conv_head"), "bn2"))
    return x, net.head(x, "classifier")


def run_inception_resnet(state, x):
    """Every layer is padded, as in the 3D network."""
    net = StateDictRunner(state, eps=1e-3)

    def conv_bn_relu(x, module, stride=1):
        return F.relu(net.norm(net.conv(x, f"{module}.conv", stride), f"{module}.bn"))

    def run_branches(x, block, count, stride=1):
        for branch in (f"{block}.branch{n}" for n in range(count)):
            y, modules = x, list(net.list_children(branch, "conv")) or [branch]
            for module in modules:
                y = conv_bn_relu(y, module, stride if module == modules[-1] else 1)
            yield y

    def run_residual(x, block, count):
        return net.conv(torch.cat(list(run_branches(x, block, count)), 1), f"{block}.conv2d")

    x = F.max_pool2d(
        conv_bn_relu(conv_bn_relu(conv_bn_relu(x, "conv2d_1a", 2), "conv2d_2a"), "conv2d_2b"),
        3,
        2,
        1,
    )
    x = F.max_pool2d(conv_bn_relu(conv_bn_relu(x, "conv2d_3b"), "conv2d_4a"), 3, 2, 1)
    pooled = conv_bn_relu(F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), "mixed_5b.branch3.1")
    x = torch.cat([*run_branches(x, "mixed_5b", 3), pooled], 1)
    stages = (
        ("repeat", 3, 0.17, "mixed_6a", 2),
        ("repeat_1", 2, 0.1, "mixed_7a", 3),
        ("repeat_2", 2, 0.2, None, 0),
    )
    for repeat, count, scale, reduction, branch_count in stages:
        for block in net.list_children(repeat, "conv2d"):
            x = F.relu(x + scale * run_residual(x, block, count))
        if reduction:
            x = torch.cat(
                [*run_branches(x, reduction, branch_count, 2), F.max_pool2d(x, 3, 2, 1)], 1
            )
    x = conv_bn_relu(x + run_residual(x, "block8", 2), "conv2d_7b")
    return x, net.head(x, "classif")
