"""Whole models, from the real torch-mlir and JAX to the simulator."""

import json
import re
import subprocess

import exports
import numpy as np
import pytest
from programs import BIN, run_tool
from retarget import CPU, run_flags

# Each model's flags, and its matmuls and attentions: those of a block, and the others.
MODELS = {
    "llama": ([], (7, 1), (1, 0)),
    "jax_block": (["--weights=1-"], (0, 6), (0, 1)),
    "attention": ([], (0, 0), (0, 1)),
    "scaled_mm": (["--weights=1"], (0, 1), (0, 0)),
    "mx_matmul": (["--weights=1,3"], (0, 1), (0, 0)),
}


@pytest.fixture(scope="module", params=["frozen", pytest.param("fresh", marks=pytest.mark.slow)])
def exported(request, tmp_path_factory):
    """The folder of all models, and the Llama's number of blocks."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "frozen":
        exports.unpack_frozen(folder)
        return folder, 1
    exports.export_models(folder, blocks=3)
    return folder, 3


def list_files(call, kind):
    return [call / f"{kind}{number}.npy" for number in range(len([*call.glob(f"{kind}*.npy")]))]


@pytest.mark.xdist_group("models")
@pytest.mark.parametrize("target", ["sm_89", "sm_90a"])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_matches_its_framework_on_fused_kernels(exported, name, target, tmp_path):
    """Each kernel keeps its bound, and the whole errs at most twice as much as the framework.

    Both are measured against the model in f32. They round in the same places, but for the few
    that lowp skips and the one of an attention's weights.
    """
    folder, blocks = exported
    flags, matmuls, attentions = MODELS[name]
    ours, theirs = 0, 0
    for call in sorted(path for path in (folder / name).iterdir() if path.is_dir()):
        results = list_files(call, "result")
        run_tool(
            *("lowp-run", folder / name / "model.mlir", "--raise", *flags, "--check"),
            *run_flags(target),
            *([] if CPU else [f"--stats={tmp_path / 'stats.json'}"]),
            *(f"--input={path}" for path in list_files(call, "input")),
            *(f"--output={tmp_path / path.name}" for path in results),
        )
        wide = [np.load(path).astype(float) for path in list_files(call, "wide")]

        def squared_errors(paths, wide=wide):
            return np.array(
                [((np.load(p) - w) ** 2).sum() for p, w in zip(paths, wide, strict=True)]
            )

        ours += squared_errors(tmp_path / path.name for path in results)
        theirs += squared_errors(results)

        if CPU:
            continue
        launches = json.loads((tmp_path / "stats.json").read_text())["kernels"]
        names = [launch["name"] for launch in launches if not launch["prepare"]]
        for pattern, (each, others) in ("_matmul_", matmuls), (r"_attention_\d", attentions):
            assert sum(bool(re.search(pattern, n)) for n in names) == each * blocks + others
        assert not [n for n in names if re.search("contract|dequantize|align|reduce|derive", n)]
        if name in ("attention", "scaled_mm", "mx_matmul"):
            assert len(names) == 1
    assert np.all(np.sqrt(ours) <= 2 * np.sqrt(theirs)), np.sqrt(ours / theirs)


@pytest.mark.parametrize("name", ["llama", "jax_block"])
def test_no_weight_is_dequantized_and_nothing_is_left_alone(name):
    done = subprocess.run(
        [BIN / "lowp-opt", "--lowp-raise"],
        input=exports.read_frozen(f"{name}/model.mlir"),
        capture_output=True,
        check=True,
    )
    assert done.stderr == b""
    weights = re.findall(r"lowp.einsum .*, (\S+<.*?>)\) ->", done.stdout.decode())
    assert len(weights) == (8 if name == "llama" else 6)
    assert all(re.search(r"x(u?i4|i8|f8E4M3FN)\b", each) for each in weights)


def stack_blocks(count):
    """JAX's block `count` times in a row, each with weights of its own."""
    block = exports.read_frozen("jax_block/model.mlir").decode()
    signature = re.search(r"func.func public @main\((.*)\) ->", block)
    x, *weights = re.findall(r"tensor<.*?>", signature[1])
    names = [[f"%w{i}_{j}" for j in range(len(weights))] for i in range(count)]
    arguments = [f"{name}: {t}" for each in names for name, t in zip(each, weights, strict=True)]
    types = ", ".join([x, *weights])
    calls = [
        f"%x{i + 1} = call @block(%x{i}, {', '.join(each)}) : ({types}) -> {x}"
        for i, each in enumerate(names)
    ]
    main = [f"func.func @main(%x0: {x}, {', '.join(arguments)}) -> {x} {{", *calls]
    main += [f"return %x{count} : {x}", "}", "func.func private @block"]
    return block.replace("func.func public @main", "\n".join(main))


def test_more_blocks_add_no_kernel_and_no_workspace(build):
    def measure(count):
        command = [BIN / "lowp-opt", "--lowp-raise=weights=1-"]
        raised = subprocess.check_output(command, input=stack_blocks(count), text=True)
        program = build(raised, "sm_89")
        function = program.function
        plan = function.plan(function.upload(*(np.ones(part.shape) for part in function.arguments)))
        ptx = subprocess.check_output(
            [BIN / "lowp-compile", program.path, "--target=sm_89"], text=True
        )
        return len(plan.launches), ptx.count(".entry"), plan.workspace_size

    (few, *cost), (many, *same) = measure(4), measure(40)
    assert many == 10 * few
    assert same == cost


def test_a_token_outside_the_vocabulary_is_a_fault(tmp_path):
    exports.unpack_frozen(tmp_path)
    inputs = list_files(tmp_path / "llama/decode", "input")
    np.save(inputs[0], [[96]])
    for target, message in ("ref", "index must be smaller than dim size"), ("sm_89", "trap"):
        command = [BIN / "lowp-run", tmp_path / "llama/model.mlir", "--raise", f"--target={target}"]
        done = subprocess.run(
            [*command, *(f"--input={p}" for p in inputs)], capture_output=True, text=True
        )
        assert done.returncode == 1
        assert re.search(f"error: .*{message}", done.stderr), done.stderr
