"""Programs of one `lowp.prepare_attention` or `lowp.append`, and what NumPy makes of them."""

from dataclasses import dataclass, field

import numpy as np
from attentions import BF16, E4M3, E5M2, F16, HEADS, LAYOUTS, TOKENS, Format, normal, rounded
from programs import tensor


def turn_pairs(x, cos, sin, interleaved):
    """RoPE. The tables broadcast to the pairs of `x`."""
    pairs = cos.shape[-1]
    first, second = (
        (np.s_[..., 0 : 2 * pairs : 2], np.s_[..., 1 : 2 * pairs : 2])
        if interleaved
        else (np.s_[..., :pairs], np.s_[..., pairs : 2 * pairs])
    )
    y = x.copy()
    y[first], y[second] = x[first] * cos - x[second] * sin, x[second] * cos + x[first] * sin
    return y


def hadamard_matrix(depth):
    matrix = np.ones((1, 1))
    while depth % (2 * len(matrix)) == 0:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]]) / np.sqrt(2)
    return np.kron(np.eye(depth // len(matrix)), matrix)


def function(types, results, body, attributes=None):
    arguments = ", ".join(f"%{n}: {t} {(attributes or {}).get(n, '')}" for n, t in types.items())
    names, listed = ", ".join(f"%r{i}" for i in range(len(results))), ", ".join(results)
    return f"""func.func @main({arguments}) -> ({listed}) {{
      {names} = {body} -> {listed}
      return {names} : {listed}
    }}"""


@dataclass
class Preparation:
    """`tensors` has q, k and v, and any positions and tables. A v of no format keeps its type."""

    tensors: dict
    formats: tuple
    layout: str = "bhsd"
    element: str = "bf16"
    flags: tuple = ()
    smooth: bool = False
    dynamic: str = ""
    labels: dict = field(init=False)

    def __post_init__(self):
        queries, keys = LAYOUTS[self.layout]
        self.sequences = "b" * (self.layout != "thd")
        self.labels = {"q": queries + "d", "k": keys + "d", "v": keys + "e", "cos": "tf"}
        self.labels |= {"sin": "tf", "query_positions": self.sequences + "s"}
        self.labels |= {"key_positions": self.sequences + "n"}
        self.values = {
            name: np.int32(x) if "positions" in name else np.float32(rounded(x, self.element))
            for name, x in self.tensors.items()
        }
        self.inputs = list(self.values.values())

    def shape(self, labels):
        sizes = {}
        for name, x in self.values.items():
            sizes.update(zip(self.labels[name], x.shape, strict=True))
        return ["?" if label in self.dynamic else sizes[label] for label in labels]

    @property
    def source(self):
        types = {
            name: tensor(self.shape(self.labels[name]), "i32" if "pos" in name else self.element)
            for name in self.values
        }
        results = [
            form.type(self.labels[name], self.shape(self.labels[name])) if form else types[name]
            for name, form in zip("qkv", self.formats, strict=True)
        ]
        results += [tensor(self.shape(self.sequences + "gd"), "f32")] * self.smooth
        clauses = [f"{name}(%{name} : {types[name]})" for name in types if "positions" in name]
        if "cos" in types:
            clauses.append(f"rope(%cos, %sin : {types['cos']}, {types['sin']})")
        body = f"lowp.prepare_attention %q, %k, %v layout({self.layout}) "
        body += f"{' '.join([*clauses, *self.flags])} : ({types['q']}, {types['k']}, {types['v']})"
        return function(types, results, body)

    def expected(self, name):
        """In f64, before it is quantized."""
        labels = self.labels[name]
        token = "s" if name == "q" else "n"
        order = ("h" if name == "q" else "g") + self.sequences + token + labels[-1]
        x = np.einsum(f"{labels}->{order}", self.values[name]).astype(np.float64)
        positions = self.values.get("query_positions" if name == "q" else "key_positions")
        positions = np.zeros(x.shape[1:-1], int) if positions is None else positions
        present = positions[..., None] >= 0
        x = np.where(present, x, 0)
        if name != "v" and "cos" in self.values:
            rows = positions.clip(0, len(self.values["cos"]) - 1)
            tables = self.values["cos"][rows], self.values["sin"][rows]
            x = turn_pairs(x, *tables, "interleaved" in self.flags)
        if name != "v" and "hadamard" in self.flags:
            x = x @ hadamard_matrix(x.shape[-1])
        if name == "k" and self.smooth:
            count = np.maximum(present.sum(-2, keepdims=True), 1)
            x = np.where(present, x - x.sum(-2, keepdims=True) / count, 0)
        return np.einsum(f"{order}->{labels}", x)


def random_preparation(seed, depths=(32, 64, 72, 80, 96, 128, 128, 256, 6), longest=600):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    layout, g, d = pick("bhsd", "bshd", "thd"), pick(1, 2), pick(*depths)
    sizes = {"b": pick(1, 2, 2, 3, 0), "g": g, "h": g * pick(1, 3), "d": d}
    sizes |= {"e": pick(d, d, depths[0]), "s": min(pick(1, 33, 70, 0), longest)}
    sizes["n"] = min(pick(1, 31, 256, 257, 600, 0), longest)
    tensors = normal(rng, layout, **sizes)
    tensors["k"] += rng.standard_normal(d)
    flags = ["hadamard"] * pick(0, 1, 1)
    if turns := rng.random() < 0.6:
        angles = rng.uniform(0, 7, (40, pick(d // 2, d // 2, max(d // 4, 1), 3)))
        tensors |= {"cos": np.cos(angles), "sin": np.sin(angles)}
        flags += ["interleaved"] * pick(0, 1)
    for name, label in ("query_positions", "s"), ("key_positions", "n"):
        if turns or rng.random() < 0.4:
            shape = [sizes["b"]] * (layout != "thd") + [sizes[label]]
            tensors[name] = rng.integers(pick(0, -20), 44, shape)

    def form():
        blocks = pick(TOKENS, TOKENS, {}, HEADS, {"b": 1, "h": 3, "g": 1}, HEADS | {"d": 1, "e": 1})
        return Format(pick("i8", E4M3, E4M3, E5M2), blocks)

    formats = form(), form(), pick(form(), form(), None)
    element, dynamic = pick("bf16", "f16", "f32"), pick("", "bsnt", "bhgsnt")
    return Preparation(tensors, formats, layout, element, tuple(flags), pick(False, True), dynamic)


@dataclass
class Append:
    cache: np.ndarray
    tokens: np.ndarray
    slots: np.ndarray
    form: Format
    element: str = "bf16"
    in_place: bool = True
    dynamic: str = ""

    def __post_init__(self):
        self.parts = self.form.store("prgd", self.cache)[0]
        self.tokens = rounded(self.tokens, self.element)
        self.inputs = [*map(np.float32, [*self.parts, self.tokens]), np.int32(self.slots)]
        self.has_rule = self.form.blocks == TOKENS

    @property
    def source(self):
        def shape(labels, x):
            return ["?" if c in self.dynamic else n for c, n in zip(labels, x.shape, strict=True)]

        types = {
            "cache": self.form.type("prgd", shape("prgd", self.cache)),
            "tokens": tensor(shape("tgd", self.tokens), self.element),
            "slots": tensor(shape("t", self.slots), "i32"),
        }
        body = f"lowp.append %tokens to %cache slots(%slots : {types['slots']}) "
        body += f"{'rule(absmax)' * self.has_rule} : {types['tokens']}"
        return function(
            types, [types["cache"]], body, {"cache": "{lowp.inplace = 0}" * self.in_place}
        )

    def expected(self):
        """The cache's parts."""
        codes, *scales = (np.float32(part) for part in self.parts)
        pages, rows = codes.shape[:2]
        largest = {E4M3: 448, E5M2: 57344, "i8": 127.5}.get(self.form.code)
        for token, slot in zip(np.float32(self.tokens), self.slots, strict=True):
            if not 0 <= slot < pages * rows:
                continue
            at = divmod(slot, rows)
            if self.has_rule:
                scale = np.abs(token).max(-1, keepdims=True) / np.float32(largest)
                scales[0][at] = rounded(scale, self.form.scale)
            if scales:
                places = [
                    np.atleast_1d(index) // self.form.blocks.get(label, 2**40)
                    for label, index in zip(
                        "prgd", [*at, *map(np.arange, token.shape)], strict=True
                    )
                ]
                token = (token / scales[0][np.ix_(*places)][0, 0]).clip(-largest - 0.5, largest)
            codes[at] = rounded(token, self.form.code)
        return [codes, *scales]


def random_append(seed, depths=(64, 72, 128, 128, 256, 5)):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    p, r, g, d, t = pick(1, 5, 40), pick(16, 16, 3), pick(1, 2, 9), pick(*depths), pick(0, 1, 7, 30)
    blocks = pick({}, {"g": 1}, {"g": 1, "d": 24}, {"p": 1}, TOKENS, TOKENS)
    form = Format(pick(E4M3, E4M3, E5M2, "i8"), blocks, pick("f32", "f32", "bf16"))
    return Append(
        rng.standard_normal((p, r, g, d)),
        2 * rng.standard_normal((t, g, d)),
        rng.integers(-2, p * r + 2, t),
        pick(form, form, form, F16, BF16),
        pick("bf16", "f16", "f32"),
        in_place=rng.random() < 0.8,
        dynamic=pick("", "pt", "prgt"),
    )
