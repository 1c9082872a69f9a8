"""TransformerEngine's checkpoints. `Inputs/te_peer.py write` made those in Inputs/te."""

import contextlib
import io
import pickle
import subprocess
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import lowp
from harness import checkpoints
from lowp import CheckpointError, CheckpointWarning, ScalingState
from lowp._pickles import Call, dump

INPUTS = Path(__file__).parent / "Inputs"
GENERATIONS = ["0.1", "0.3", "0.3-unzipped", "0.6", "0.12", "1.6", "1.14", "2.0", "2.21"]
TRAINED_WITH = {"margin": 1, "algorithm": "max", "format": "hybrid"}

pytestmark = pytest.mark.filterwarnings("error::lowp.CheckpointWarning")


def run_peer(*arguments):
    python = Path(__file__).resolve().parents[2] / ".venv-peers/bin/python"
    assert python.exists(), "scripts/test --all installs the peers"
    subprocess.run([python, INPUTS / "te_peer.py", *arguments], check=True)


@pytest.fixture(
    scope="module",
    params=[
        "frozen",
        pytest.param("fresh", marks=[pytest.mark.slow, pytest.mark.xdist_group("te")]),
    ],
)
def folder(request, tmp_path_factory):
    if request.param == "frozen":
        return INPUTS / "te"
    run_peer("write", fresh := tmp_path_factory.mktemp("te"))
    return fresh


def stored(way, width, *, pending=False, **settings):
    history = np.arange(4 * width, dtype=np.float32).reshape(width, 4).T
    history += 100 if way == "backward" else 1
    history[0] *= 16 * pending
    return ScalingState(history, np.arange(2, 2 + width, dtype=np.float32), **settings)


def export(states, path=None):
    with pytest.warns(CheckpointWarning, match="NVTE_ALLOW_UNSAFE_PICKLE_EXTRA_STATE=1"):
        return lowp.export_te_scaling(states, path)


def generation_states(generation):
    states = {}
    for way, format, width in [("forward", "fp8_e4m3", 6), ("backward", "fp8_e5m2", 4)]:
        state = stored(way, width, format=format, margin=1)
        if generation.startswith("0."):
            # Row 0 is still to be taken in, and at first a GEMM's result had no column.
            is_narrow = generation not in ("0.6", "0.12")
            used = np.arange(width) % (width // 2) < width // 2 - is_narrow
            old = stored(way, int(used.sum()), pending=True).history
            history, multiplier = np.zeros((4, width), np.float32), np.ones(width, np.float32)
            history[1:, used] = old[[2, 3, 0]]
            multiplier[used] = np.float32(state.largest_code / 2) / old[0]
            state = ScalingState(history, multiplier, format=format, margin=1)
        states[f"mlp.{way}"] = state
    return states


def kinds_states():
    widths = {"op": (2, 1), "old.core_attention": (9, 6), "new.core_attention": (3, 2)}
    return {
        f"model.{module}.{way}": stored(way, width, algorithm="most_recent")
        for module, own in widths.items()
        for way, width in zip(["forward", "backward"], own, strict=True)
    }


@pytest.mark.parametrize("generation", GENERATIONS)
def test_each_generation_loads(folder, generation):
    states = lowp.import_te_scaling(folder / f"{generation}.pt", **TRAINED_WITH)
    assert states == generation_states(generation)


def test_operations_and_both_attention_keys_load(folder):
    assert lowp.import_te_scaling(folder / "kinds.pt", **TRAINED_WITH) == kinds_states()


@pytest.mark.parametrize(
    "generation, needed",
    [("0.1", "format= and margin= and algorithm="), ("1.6", "margin= and algorithm=")],
)
def test_a_recipe_is_never_guessed(generation, needed):
    with pytest.raises(CheckpointError, match=f"'mlp._extra_state': .*; pass {needed} as in"):
        lowp.import_te_scaling(INPUTS / f"te/{generation}.pt")


def test_an_export_imports_from_every_container(tmp_path):
    states = kinds_states() | generation_states("2.21") | {"forward": stored("forward", 1)}
    entries = export(states, tmp_path / "state.pt")
    assert "model.old.core_attention._extra_state" in entries
    safetensors.numpy.save_file(entries | {"weight": np.ones(3)}, tmp_path / "model.safetensors")
    for source in [entries, tmp_path / "state.pt", tmp_path / "model.safetensors"]:
        assert lowp.import_te_scaling(source, states) == states


def test_a_state_dict_in_memory_loads():
    content = (INPUTS / "te/kinds.pt").read_bytes()
    fields = {"scale_fwd": np.float32([4]), "amax_history_fwd": np.float32([[0], [2]])}
    entries = {"a._extra_state": fields, "b._extra_state": io.BytesIO(content)}
    with pytest.warns(CheckpointWarning, match="'b._extra_state' is not TransformerEngine's"):
        states = lowp.import_te_scaling(entries, **TRAINED_WITH)
    assert states == {"a.forward": ScalingState([[0], [2]], [4], margin=1)}


def test_what_is_left_out_is_named():
    new, old = (stored("forward", 3, margin=margin) for margin in (0, 1))
    both = export({"core_attention.fused_attention.forward": old, "core_attention.forward": new})
    with pytest.warns(CheckpointWarning, match="fused_attention._extra_state' has another state"):
        assert lowp.import_te_scaling(both) == {"core_attention.forward": new}
    both["core_attention._extra_state"] = np.zeros(0, np.uint8)
    assert lowp.import_te_scaling(both) == {"core_attention.forward": old}
    with pytest.raises(CheckpointError, match="'core_attention.forward' has a history length of 4"):
        lowp.import_te_scaling(both, {"core_attention.forward": ScalingState.initial(3)})
    with pytest.warns(CheckpointWarning, match="it has no state of delayed scaling"):
        assert lowp.import_te_scaling({"weight": np.ones(2), "a._extra_state": None}) == {}


@pytest.mark.parametrize(
    "states, message",
    [
        ({"a": stored("forward", 3)}, "no place for 'a'"),
        ({"a.forward": ScalingState.initial()}, "no place for 'a.forward'"),
        ({"a.forward": stored("forward", 3, format="fp8_e4m3fnuz")}, "fits module 'a'"),
        (
            {"a.forward": stored("forward", 3), "a.backward": ScalingState.initial(2)},
            "fits module 'a'",
        ),
    ],
)
def test_what_it_cannot_hold_is_not_exported(tmp_path, states, message):
    with pytest.raises(CheckpointError, match=message):
        lowp.export_te_scaling(states, tmp_path / "state.pt")
    assert not any(tmp_path.iterdir())


def records(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(entries):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return content.getvalue()


def as_entry(payload):
    return {"a._extra_state": np.frombuffer(payload, np.uint8)}


@pytest.mark.parametrize("protocol", [0, 2, 4])
@pytest.mark.parametrize("place", ["file", "unzipped", "tensor", "buffer", "storage"])
def test_another_callable_is_refused_and_not_called(tmp_path, place, protocol):
    class Marker:
        def __reduce__(self):
            return io.FileIO, (str(tmp_path / "marker"), "w")

    payload, source = pickle.dumps(Marker(), protocol), tmp_path / "state.pt"
    if place in ("file", "unzipped"):
        source.write_bytes(
            zipped({"a/data.pkl": payload}) if place == "file" else b"\x80\x02" + payload
        )
    elif place == "tensor":
        source = as_entry(payload)
    elif place == "buffer":
        source = {"a._extra_state": io.BytesIO(zipped({"a/data.pkl": payload}))}
    else:
        good = export({"a.forward": stored("forward", 400)})["a._extra_state"].tobytes()
        at = good.rindex(b"\x80\x02\x8a\x0a")
        source = as_entry(good[:at] + payload + good[at + len(payload) :])
    with pytest.raises(CheckpointError, match="its pickle names '_io.FileIO'"):
        lowp.import_te_scaling(source)
    assert not (tmp_path / "marker").exists()
    pickle.loads(payload).close()
    assert (tmp_path / "marker").exists()


@pytest.mark.parametrize("generation", ["0.3-unzipped", "2.21"])
def test_a_truncated_file_is_refused(tmp_path, generation):
    content = (INPUTS / f"te/{generation}.pt").read_bytes()
    for size in [*range(2, len(content), 13), len(content) - 1]:
        (tmp_path / "cut").write_bytes(content[:size])
        with pytest.raises(CheckpointError, match="cut: .*cut short or damaged"):
            lowp.import_te_scaling(tmp_path / "cut", **TRAINED_WITH)


@pytest.mark.parametrize(
    "old, new, message",
    [
        (b"K\x04K\x03t", b"K\x05K\x03t", "does not fit in its storage"),
        (b"K\x03K\x01t", b"K\x03K\x02t", "does not fit in its storage"),
        (b"K\x04K\x03t", b"K\x06K\x02t", "does not fit in its storage"),
        (b"K\x04K\x03t", b"K\x04K\x02t", r"multiplier has the shape \(3,\), but must have \(2,\)"),
        (b"K\x03K\x01t", b"K\x03J\xff\xff\xff\xfft", "impossible sizes or strides"),
    ],
)
def test_a_tensor_stays_in_its_storage(old, new, message):
    good = export({"a.forward": stored("forward", 3)})["a._extra_state"].tobytes()
    with pytest.raises(CheckpointError, match=message):
        lowp.import_te_scaling(as_entry(good.replace(old, new)))


def test_nesting_and_sharing_are_bounded(tmp_path):
    shared, deep = [], b"\x80\x02}" + b")" + b"\x85" * 200000 + b"Ns."
    for _ in range(30):
        shared = [shared] * 50
    shared.append(shared)
    for payload in [pickle.dumps(shared, 2), deep]:
        (tmp_path / "state").write_bytes(zipped({"a/data.pkl": payload}))
        with pytest.warns(CheckpointWarning, match="no state"):
            lowp.import_te_scaling(tmp_path / "state")
    (tmp_path / "state").write_bytes(zipped({"a/data.pkl": b"]" * 5000 + b"a" * 4999 + b"."}))
    with pytest.raises(CheckpointError, match="nests more than 32 deep"):
        lowp.import_te_scaling(tmp_path / "state")


@pytest.mark.parametrize("size", [0, 127, 128, 300, 1 << 20])
@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_instructions_are_counted_past_any_argument(monkeypatch, protocol, size):
    """A scan that lost its place would stop at one of the dots, or count the others."""
    monkeypatch.setattr("lowp._budget._MOST_IN_PICKLE", 1000)
    start = pickle.dumps("." * size, protocol)[:-1] + pickle.dumps("N" * size, protocol)[:-1]
    with pytest.warns(CheckpointWarning, match="no state"):
        lowp.import_te_scaling(as_entry(start + checkpoints.idle_pickle(500)))
    with pytest.raises(CheckpointError, match="instructions in one pickle"):
        lowp.import_te_scaling(as_entry(start + checkpoints.idle_pickle(1100)))


def test_a_tensors_own_pickles_are_short():
    blob = checkpoints.idle_pickle(1 << 23)
    storage = Call("torch.storage._load_from_bytes", (blob,))
    tensor = Call("torch._utils._rebuild_tensor_v2", (storage, 0, (1,), (1,)))
    with pytest.raises(CheckpointError, match="cut short or damaged"):
        lowp.import_te_scaling(as_entry(dump({"scale_fwd": tensor}, 3)))


def test_only_pytorchs_compressions_are_read(tmp_path):
    (tmp_path / "state").write_bytes(checkpoints.zipped({"data.pkl": b"N."}, zipfile.ZIP_BZIP2))
    with pytest.raises(CheckpointError, match="data.pkl has an unknown compression"):
        lowp.import_te_scaling(tmp_path / "state")


@pytest.mark.slow
def test_a_module_for_each_expert_of_a_large_model_is_within_the_limits(tmp_path):
    count = 48 * 128 * 3
    payload = records(INPUTS / "te/2.21.pt")["2.21/data/2"]
    (tmp_path / "state").write_bytes(checkpoints.in_tensors(count, payload))
    assert len(lowp.import_te_scaling(tmp_path / "state")) == 2 * count


@pytest.mark.parametrize("generation", GENERATIONS)
def test_damage_gives_a_checkpoint_error_or_states(tmp_path, generation):
    """Inside a zip too, where its checksums would otherwise catch nearly all of it."""
    rng, path = np.random.default_rng(GENERATIONS.index(generation)), INPUTS / f"te/{generation}.pt"

    def damage(data):
        data = np.frombuffer(data, np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.choice(data), rng.integers(256)
        return data.tobytes()

    refused = 0
    for trial in range(200):
        if trial % 4 and zipfile.is_zipfile(path):
            entries = records(path)
            name = rng.choice([name for name in entries if len(entries[name]) > 200])
            content = zipped(entries | {name: damage(entries[name])})
        else:
            content = damage(path.read_bytes())
        (tmp_path / "state").write_bytes(content)
        refused += 1
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(CheckpointError):
            lowp.import_te_scaling(tmp_path / "state", **TRAINED_WITH)
            refused -= 1
    assert refused > 50


@pytest.mark.slow
def test_the_installed_loaders_read_an_export(tmp_path):
    states = {name.removeprefix("model."): state for name, state in kinds_states().items()}
    states |= generation_states("2.21")
    export(states, tmp_path / "state.pt")
    run_peer("load", tmp_path / "state.pt", tmp_path / "out.npz")
    found = np.load(tmp_path / "out.npz")
    assert len(found) == 5 * (2 * len(states) - 2)
    for key, value in found.items():
        _, name, part = key.split("/")
        np.testing.assert_array_equal(value, getattr(states[name], part))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["max", "most_recent"])
def test_the_installed_update_agrees(tmp_path, algorithm):
    amaxes = np.exp2(np.random.default_rng(0).uniform(-30, 30, (12, 500))).astype(np.float32)
    amaxes[9, :50] = np.inf
    np.savez(tmp_path / "in.npz", amaxes=amaxes)
    run_peer("update", tmp_path / "in.npz", tmp_path / "out.npz")
    state = ScalingState.initial(500, length=5, margin=1, algorithm=algorithm)
    for row in amaxes:
        state = state.update(row, target="sm_89", device="sim")
    found = np.load(tmp_path / "out.npz")
    np.testing.assert_array_equal(state.history, found[f"{algorithm}_history"])
    # On a CPU, PyTorch divides a number by a tensor through the reciprocal, which rounds twice.
    np.testing.assert_array_max_ulp(state.multiplier, found[f"{algorithm}_multiplier"], 1)
