"""The `lowp` command."""

from __future__ import annotations

import argparse
import importlib
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from lowp import FORMATS, CompileError, __version__, tune


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _sizes(text: str) -> list[int]:
    return [_positive(size) for size in text.split(",")]


def _add_tune(command: argparse.ArgumentParser) -> None:
    command.add_argument("sources", type=Path, nargs="+", metavar="FILE", help="MLIR to tune for")
    command.add_argument(
        "-o", "--output", type=Path, default="lowp-tuning.json", help="(default: %(default)s)"
    )
    command.add_argument("--target", help="(default: the first GPU's, or else cpu)")
    command.add_argument("--entry", help="the function (default: the only one, or else main)")
    command.add_argument(
        "--size",
        type=_sizes,
        nargs="+",
        action="extend",
        default=[],
        metavar="N[,N...]",
        help="the dynamic sizes of each call to time (default: typical numbers of rows)",
    )
    command.add_argument(
        "--candidates", type=_positive, default=8, help="for each default schedule (default: 8)"
    )


def _tune(options: argparse.Namespace) -> None:
    def show(done: int, total: int, text: str) -> None:
        print(f"[{done}/{total}] {text}", flush=True)

    for path, source in [(path, path.read_bytes()) for path in options.sources]:
        try:
            tune(
                source,
                options.output,
                options.target,
                entry=options.entry,
                sizes=options.size,
                candidates=options.candidates,
                progress=show,
            )
        except CompileError as error:
            raise ValueError(f"{path}: {error}") from None
        print(f"{options.output} has the schedules of {path}")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lowp", description="Quantizes and examines language models, and tunes kernels."
    )
    parser.add_argument("--version", action="version", version=f"lowp {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    quantize = commands.add_parser("quantize", help="write a model as compressed-tensors")
    inspect = commands.add_parser("inspect", help="list a checkpoint's layers and their formats")
    report = commands.add_parser("report", help="compare formats by layer error and perplexity")
    _add_tune(commands.add_parser("tune", help="time schedules here, and save the fastest"))
    for command in quantize, inspect, report:
        command.add_argument(
            "model", help="a folder, a GGUF file, or a name on the Hugging Face Hub"
        )

    def add_format(
        command: argparse.ArgumentParser, flag: str, help: str, default: object, many: bool = False
    ) -> None:
        command.add_argument(
            flag,
            type=str.lower,
            choices=FORMATS,
            metavar="FORMAT",
            nargs="+" if many else None,
            default=default,
            help=help,
        )

    quantize.add_argument("-o", "--output", type=Path, required=True, help="a new folder")
    add_format(quantize, "--format", "of the weights (default: int4)", "int4")
    add_format(
        report,
        "--formats",
        "of the weights (default: %(default)s)",
        ["int4", "fp8_row", "mxfp8", "mxfp4", "nvfp4"],
        many=True,
    )
    for command in quantize, report:
        add_format(command, "--activations", "of the layers' inputs (default: they are left)", None)
        command.add_argument("--block", type=_positive, help="how many weights share a scale")
        command.add_argument(
            "--skip", nargs="+", default=[], metavar="PATTERN", help="layers to leave"
        )
        command.add_argument("--output-layer", action="store_true", help="quantize that too")
        command.add_argument("--device", default="cpu")
    report.add_argument("--text", type=Path, help="in UTF-8 (default: Python's reference manual)")
    report.add_argument(
        "--tokens", type=_positive, default=4096, help="the most to read (default: 4096)"
    )
    report.add_argument(
        "--plot", type=Path, default="lowp-report.png", help="(default: %(default)s)"
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _build_parser().parse_args(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(
            f"warning: {message}", file=sys.stderr
        )
        try:
            if options.command == "tune":
                _tune(options)
            else:
                getattr(importlib.import_module("lowp.torch._commands"), options.command)(options)
        except ModuleNotFoundError as error:
            print(f"error: this needs {error.name}; run pip install 'lowp[torch]'", file=sys.stderr)
        except BrokenPipeError:
            sys.stdout = None
        except (ValueError, TypeError, OSError, RuntimeError, MemoryError) as error:
            print(f"error: {error}", file=sys.stderr)
        except KeyboardInterrupt:
            return 130
        else:
            return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
