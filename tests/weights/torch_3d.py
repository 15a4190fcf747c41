"""Independent PyTorch reference models with the layouts of the published checkpoints."""

import torch
from torch import nn
from torch.nn import functional as F


class NamedSequential(nn.Sequential):
    """A Sequential with named children."""

    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            self.add_module(name, child)


def conv(inputs, outputs, size=1, stride=1, groups=1, bias=False):
    padding = [length // 2 for length in size] if isinstance(size, tuple) else size // 2
    return nn.Conv3d(inputs, outputs, size, stride, padding, groups=groups, bias=bias)


def conv_bn(inputs, outputs, *args, activation=None, **kwargs):
    return [
        conv(inputs, outputs, *args, **kwargs),
        nn.BatchNorm3d(outputs),
        *([activation()] if activation else []),
    ]


class GlobalAveragePool(nn.Module):
    def forward(self, x):
        return x.mean((2, 3, 4))


class ResidualBlock(nn.Module):
    """`conv_specs` lists each convolution's (outputs, size, stride, groups)."""

    def __init__(self, inputs, conv_specs, shortcut, nested):
        super().__init__()
        self.steps, self.stride, channels = [], max(step[2] for step in conv_specs), inputs
        for n, (outputs, *rest) in enumerate(conv_specs, 1):
            pair, channels = conv_bn(channels, outputs, *rest), outputs
            self.steps.append(pair)
            names = (
                {f"conv{n}": nn.Sequential(*pair)}
                if nested
                else {f"conv{n}": pair[0], f"bn{n}": pair[1]}
            )
            for name, module in names.items():
                self.add_module(name, module)
        needs_projection = shortcut == "B" and (self.stride > 1 or inputs != channels)
        self.downsample = (
            nn.Sequential(*conv_bn(inputs, channels, 1, self.stride)) if needs_projection else None
        )

    def forward(self, x):
        y = x
        for n, (convolve, norm) in enumerate(self.steps):
            y = norm(convolve(F.relu(y) if n else y))
        x = self.downsample(x) if self.downsample else F.avg_pool3d(x, 1, self.stride)
        return F.relu(y + F.pad(x, (0,) * 7 + (y.shape[1] - x.shape[1],)))


def build_resnet(classes, depths=(2, 2, 2, 2), groups=None, shortcut="B", stem=7, nested=False):
    """Uses bottleneck blocks if `groups` is set. `nested` is torchvision's layout, with no pool."""
    first = conv_bn(3, 64, stem, (1, 2, 2), activation=nn.ReLU)
    children = dict(
        zip(("conv1", "bn1", "relu"), first, strict=True), maxpool=nn.MaxPool3d(3, 2, 1)
    )
    children, channels = {"stem": nn.Sequential(*first)} if nested else children, 64
    for stage, depth in enumerate(depths):
        blocks, width = [], 64 * 2**stage
        for n in range(depth):
            stride, middle = 2 if stage and not n else 1, width * (2 if groups == 32 else 1)
            conv_specs = [(width, 3, stride, 1), (width, 3, 1, 1)]
            if groups:
                conv_specs = [(middle, 1, 1, 1), (middle, 3, stride, groups), (4 * width, 1, 1, 1)]
            blocks.append(ResidualBlock(channels, conv_specs, shortcut, nested))
            channels = conv_specs[-1][0]
        children[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    return NamedSequential(**children, mean=GlobalAveragePool(), fc=nn.Linear(channels, classes))


class InvertedResidual(nn.Module):
    def __init__(self, inputs, outputs, factor, stride):
        super().__init__()
        hidden = inputs * factor
        steps = conv_bn(inputs, hidden, activation=nn.ReLU6) if factor > 1 else []
        steps += conv_bn(hidden, hidden, 3, stride, hidden, activation=nn.ReLU6) + conv_bn(
            hidden, outputs
        )
        self.conv, self.has_residual = nn.Sequential(*steps), inputs == outputs and stride == 1

    def forward(self, x):
        return x + self.conv(x) if self.has_residual else self.conv(x)


def build_mobilenet(classes, filters=(32, 16, 24, 32, 64, 96, 160, 320, 1280)):
    """`filters` lists the outputs of the stem, the seven stages and the top convolution."""
    repeats = 1, 1, 2, 3, 4, 3, 3, 1, 1
    *widths, top = (n for n, count in zip(filters, repeats, strict=True) for _ in range(count))
    units = [
        InvertedResidual(
            widths[n - 1], widths[n], 6 if n > 1 else 1, 2 if n in (2, 4, 7, 14) else 1
        )
        for n in range(1, 18)
    ]
    ends = (
        conv_bn(3, widths[0], 3, (1, 2, 2), activation=nn.ReLU6),
        conv_bn(widths[-1], top, activation=nn.ReLU6),
    )
    features = nn.Sequential(nn.Sequential(*ends[0]), *units, nn.Sequential(*ends[1]))
    return NamedSequential(
        features=features,
        mean=GlobalAveragePool(),
        classifier=nn.Sequential(nn.Dropout(), nn.Linear(top, classes)),
    )


class Fire(nn.Module):
    def __init__(self, inputs, squeezed):
        super().__init__()
        self.squeeze, self.squeeze_bn = conv_bn(inputs, squeezed, bias=True)
        self.expand1x1, self.expand1x1_bn = conv_bn(squeezed, 4 * squeezed, bias=True)
        self.expand3x3, self.expand3x3_bn = conv_bn(squeezed, 4 * squeezed, 3, bias=True)

    def forward(self, x):
        y = F.relu(self.squeeze_bn(self.squeeze(x)))
        y = torch.cat(
            [self.expand1x1_bn(self.expand1x1(y)), self.expand3x3_bn(self.expand3x3(y))], 1
        )
        return F.relu(x + y if x.shape == y.shape else y)


def build_squeezenet(classes):
    features = conv_bn(3, 64, 3, (1, 2, 2), bias=True, activation=nn.ReLU)
    for inputs, squeezed in [(64, 16), (128, 32), (256, 48), (384, 64)]:
        features += [nn.MaxPool3d(3, 2, 1), Fire(inputs, squeezed), Fire(8 * squeezed, squeezed)]
    classifier = nn.Sequential(
        nn.Dropout(), conv(512, classes, bias=True), nn.ReLU(), GlobalAveragePool()
    )
    return NamedSequential(features=nn.Sequential(*features), classifier=classifier)


class ShuffleBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        half, self.downsamples = outputs // 2, inputs != outputs
        if self.downsamples:
            self.banch1 = nn.Sequential(
                *conv_bn(inputs, inputs, 3, 2, inputs), *conv_bn(inputs, half, activation=nn.ReLU)
            )
        self.banch2 = nn.Sequential(
            *conv_bn(inputs if self.downsamples else half, half, activation=nn.ReLU),
            *conv_bn(half, half, 3, 1 + self.downsamples, half),
            *conv_bn(half, half, activation=nn.ReLU),
        )

    def forward(self, x):
        a, b = (self.banch1(x), x) if self.downsamples else x.chunk(2, 1)
        return F.channel_shuffle(torch.cat([a, self.banch2(b)], 1), 2)


def build_shufflenet(classes, filters=(116, 232, 464, 1024)):
    """`filters` lists the outputs of the three stages and the top convolution."""
    widths, top = [24, *[filters[0]] * 4, *[filters[1]] * 8, *[filters[2]] * 4], filters[3]
    return NamedSequential(
        conv1=nn.Sequential(*conv_bn(3, 24, 3, (1, 2, 2), activation=nn.ReLU)),
        maxpool=nn.MaxPool3d(3, 2, 1),
        features=nn.Sequential(*map(ShuffleBlock, widths, widths[1:])),
        conv_last=nn.Sequential(*conv_bn(widths[-1], top, activation=nn.ReLU)),
        mean=GlobalAveragePool(),
        classifier=nn.Sequential(nn.Dropout(), nn.Linear(top, classes)),
    )


class SamePadding(nn.Module):
    """TensorFlow's SAME padding."""

    def __init__(self, size, stride):
        super().__init__()
        self.size, self.stride = ((n,) * 3 if isinstance(n, int) else n for n in (size, stride))

    def forward(self, x):
        for axis in range(3):
            extra = max(
                self.size[axis] - (x.shape[2 + axis] % self.stride[axis] or self.stride[axis]), 0
            )
            x = F.pad(x, (0, 0) * (2 - axis) + (extra // 2, extra - extra // 2))
        return x


def conv_bn_relu(inputs, outputs, size=1, stride=1):
    convolution = nn.Conv3d(inputs, outputs, size, stride, bias=False)
    return NamedSequential(
        pad=SamePadding(size, stride),
        conv3d=convolution,
        bn=nn.BatchNorm3d(outputs, 1e-3),
        relu=nn.ReLU(),
    )


def max_pool(size, stride):
    return nn.Sequential(SamePadding(size, stride), nn.MaxPool3d(size, stride))


class InceptionBlock(nn.Module):
    def __init__(self, inputs, a, b, c, d, e, f):
        super().__init__()
        self.b0, self.b1a, self.b2a, self.b3b = (conv_bn_relu(inputs, n) for n in (a, b, d, f))
        self.b1b, self.b2b, self.b3a = conv_bn_relu(b, c, 3), conv_bn_relu(d, e, 3), max_pool(3, 1)

    def forward(self, x):
        branches = self.b0(x), self.b1b(self.b1a(x)), self.b2b(self.b2a(x)), self.b3b(self.b3a(x))
        return torch.cat(branches, 1)


def build_i3d(classes, channels=3, map_size=2):
    """`map_size` is the height of the last feature map, which is 7 for 224x224 input."""
    return NamedSequential(
        Conv3d_1a_7x7=conv_bn_relu(channels, 64, 7, 2),
        pool2=max_pool((1, 3, 3), (1, 2, 2)),
        Conv3d_2b_1x1=conv_bn_relu(64, 64),
        Conv3d_2c_3x3=conv_bn_relu(64, 192, 3),
        pool3=max_pool((1, 3, 3), (1, 2, 2)),
        Mixed_3b=InceptionBlock(192, 64, 96, 128, 16, 32, 32),
        Mixed_3c=InceptionBlock(256, 128, 128, 192, 32, 96, 64),
        pool4=max_pool(3, 2),
        Mixed_4b=InceptionBlock(480, 192, 96, 208, 16, 48, 64),
        Mixed_4c=InceptionBlock(512, 160, 112, 224, 24, 64, 64),
        Mixed_4d=InceptionBlock(512, 128, 128, 256, 24, 64, 64),
        Mixed_4e=InceptionBlock(512, 112, 144, 288, 32, 64, 64),
        Mixed_4f=InceptionBlock(528, 256, 160, 320, 32, 128, 128),
        pool5=max_pool(2, 2),
        Mixed_5b=InceptionBlock(832, 256, 160, 320, 32, 128, 128),
        Mixed_5c=InceptionBlock(832, 384, 192, 384, 48, 128, 128),
        average=nn.AvgPool3d((2, map_size, map_size), 1),
        logits=NamedSequential(conv3d=nn.Conv3d(1024, classes, 1)),
        mean=GlobalAveragePool(),
    )
