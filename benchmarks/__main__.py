"""Runs the named benchmarks, or all of them, and prints Markdown tables."""

import argparse
from collections.abc import Callable, Sequence

from benchmarks import convolutions, exports, hands, latency, loading, speed, zoo

SUITES: dict[str, Callable[[argparse.Namespace], None]] = {
    "deformable": lambda _: convolutions.benchmark_deformable(),
    "grouped": lambda _: convolutions.benchmark_grouped(),
    "memory": lambda _: convolutions.benchmark_memory(),
    "models": lambda _: zoo.benchmark_models(),
    "fusion": lambda _: zoo.benchmark_fusion(),
    "speed": lambda args: speed.benchmark_models(args.models, args.sizes, args.tasks, args.compile),
    "waits": lambda args: latency.benchmark_models(args.models),
    "commands": lambda _: latency.benchmark_commands(),
    "loaders": lambda _: loading.benchmark_loaders(),
    "exports": lambda _: exports.benchmark_runtimes(),
    "exportable": lambda _: exports.export_all_families(),
    "hands": lambda _: hands.benchmark_networks(),
    "jester": lambda _: loading.benchmark_jester(),
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    add = parser.add_argument_group("filters for `speed` and `waits` (default: all)").add_argument
    add("--models", nargs="+", default=["*"], metavar="PATTERN", help=", ".join(speed.MODELS))
    add("--sizes", nargs="+", default=list(speed.SIZES), choices=speed.SIZES)
    add("--tasks", nargs="+", default=list(speed.TASKS), choices=speed.TASKS)
    compile_help = "the models to also time with torch.compile, which takes minutes per model"
    add("--compile", nargs="*", default=["*"], metavar="PATTERN", help=compile_help)
    args = parser.parse_args(argv)
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    if unmatched := [p for p in (*args.models, *args.compile) if not speed.match_models([p])]:
        parser.error(f"no model matches {', '.join(unmatched)}")
    for name in args.suites or SUITES:
        SUITES[name](args)


if __name__ == "__main__":
    main()
