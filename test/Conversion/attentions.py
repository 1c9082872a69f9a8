"""Programs of one `lowp.attention`, their inputs, and what NumPy makes of them in f64."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from programs import tensor

E4M3, E5M2 = "f8E4M3FN", "f8E5M2"
DTYPES = {
    E4M3: ml_dtypes.float8_e4m3fn,
    E5M2: ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
}
LARGEST = {E4M3: 448, E5M2: 57344, "i8": 127}
LAYOUTS = {"bhsd": ("bhs", "bgn"), "bshd": ("bsh", "bng"), "thd": ("sh", "ng")}


def sqnr(actual, expected):
    return 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(actual - expected))


def rounded(x, element):
    if element == "i8":
        return np.clip(np.rint(x), -128, 127)
    return np.asarray(x).astype(DTYPES[element]).astype(np.float64)


@dataclass(frozen=True)
class Format:
    """`blocks` has the block along some labels, and the rest are `*`. None is a plain tensor."""

    code: str
    blocks: dict | None = None
    scale: str = "f32"

    def type(self, labels, shape):
        plain = tensor(shape, self.code)
        if self.blocks is None:
            return plain
        block = ", ".join(str(self.blocks.get(label, "*")) for label in labels)
        return f"!lowp.q{plain[:-1]}, block = [{block}], scale = {self.scale}>"

    def store(self, labels, x):
        """The parts that hold about `x`, and their values."""
        if self.blocks is None:
            return [codes := rounded(x, self.code)], codes
        places = [
            np.arange(size) // self.blocks.get(label, 2**40)
            for label, size in zip(labels, x.shape, strict=True)
        ]
        counts = [
            -(-size // self.blocks[label]) if label in self.blocks else 1
            for label, size in zip(labels, x.shape, strict=True)
        ]
        amax = np.zeros(counts)
        np.maximum.at(amax, np.ix_(*places), np.abs(x))
        scales = rounded(np.maximum(amax / LARGEST[self.code], 2.0**-22), self.scale)
        spread, largest = scales[np.ix_(*places)], LARGEST[self.code]
        codes = rounded(np.clip(x / spread, -largest, largest), self.code)
        return [codes, scales], codes * spread


F16, BF16 = Format("f16"), Format("bf16")
PER_TENSOR = Format(E4M3, {})
HEADS = dict.fromkeys("bhg", 1)
TOKENS = HEADS | dict.fromkeys("snpr", 1)
PER_HEAD, INT8_PER_TOKEN = Format(E4M3, HEADS), Format("i8", TOKENS)


@dataclass
class Attention:
    """`tensors` has the operands by their clauses' names, and `dynamic` some labels."""

    tensors: dict
    formats: tuple = (F16, F16, F16)
    layout: str = "bhsd"
    options: dict = field(default_factory=dict)
    result: str = "f32"
    lse: bool = False
    dynamic: str = ""

    def __post_init__(self):
        self.queries, keys = LAYOUTS[self.layout]
        self.keys = "prg" if "pages" in self.tensors else keys
        self.labels = {"q": self.queries + "d", "k": self.keys + "d", "v": self.keys + "e"}
        self.labels |= {"pages": "bc", "bias": "bhsn", "sinks": "h"}
        self.labels |= dict.fromkeys(["query_lengths", "key_lengths"], "b")
        self.labels |= dict.fromkeys(["query_starts", "key_starts"], "+")
        self.values = {name: np.asarray(x) for name, x in self.tensors.items()}
        self.inputs, self.types = [], {}
        for name, x in self.values.items():
            shape = self.declared(self.labels[name], x.shape, broadcasts=name == "bias")
            if name in ("q", "k", "v"):
                form = self.formats["qkv".index(name)]
                parts, self.values[name] = form.store(self.labels[name], x.astype(np.float64))
                self.inputs += [part.astype(np.float32) for part in parts]
                self.types[name] = form.type(self.labels[name], shape)
                continue
            element = {"b": "i1", "i": "i32", "f": "f32"}[x.dtype.kind]
            self.inputs.append(x.astype({"i1": np.uint8, "i32": np.int32}.get(element, np.float32)))
            self.types[name] = tensor(shape, element)

    def declared(self, labels, shape, broadcasts=False):
        return [
            "?" if label in self.dynamic and not (broadcasts and size == 1) else size
            for label, size in zip(labels, shape, strict=True)
        ]

    def size(self, label):
        name = next(name for name in "qkv" if label in self.labels[name])
        return self.values[name].shape[self.labels[name].index(label)]

    @property
    def source(self):
        terms = [(self.queries + "e", self.result)]
        terms += [("hs" if self.layout == "thd" else "bhs", "f32")] * self.lse
        results = ", ".join(
            tensor(self.declared(labels, [self.size(c) for c in labels]), element)
            for labels, element in terms
        )
        names = ", ".join(["%o", "%lse"][: len(terms)])
        clauses = {"layout": self.layout} | self.options
        clauses |= {n: f"%{n} : {t}" for n, t in self.types.items() if n not in ("q", "k", "v")}
        listed = " ".join(f"{name}({str(text).strip('()')})" for name, text in clauses.items())
        arguments = ", ".join(f"%{name}: {type_}" for name, type_ in self.types.items())
        return f"""func.func @main({arguments}) -> ({results}) {{
          {names} = lowp.attention %q, %k, %v {listed}
              : ({", ".join(self.types[name] for name in "qkv")}) -> {results}
          return {names} : {results}
        }}"""

    def in_order(self, name, labels):
        own = self.labels[name]
        return np.einsum(f"{own}->{labels}{own[-1]}", self.values[name])

    def tokens(self, name, sequence):
        """[heads, tokens, channels] of one sequence, and the index of the first."""
        kind, head, token = ("query", "h", "s") if name == "q" else ("key", "g", "n")
        if name != "q" and "pages" in self.values:
            pool = self.in_order(name, "gpr")
            table = self.values["pages"][sequence].clip(0, pool.shape[1] - 1)
            x = pool[:, table if pool.shape[1] else []]
            x = x.reshape(len(pool), x.shape[1] * x.shape[2], pool.shape[-1])
        elif self.layout != "thd":
            x = self.in_order(name, "b" + head + token)[sequence]
        else:
            x = self.in_order(name, head + token)
            starts = np.maximum.accumulate(self.values[f"{kind}_starts"]).clip(0, x.shape[1])
            return x[:, starts[sequence] : starts[sequence + 1]], starts[sequence]
        if f"{kind}_lengths" in self.values:
            x = x[:, : max(self.values[f"{kind}_lengths"][sequence], 0)]
        return x, 0

    def logits(self, sequence, q, k):
        options = self.options
        logits = q @ k.swapaxes(1, 2) * options.get("scale", q.shape[-1] ** -0.5)
        if cap := options.get("softcap"):
            logits = cap * np.tanh(logits / cap)
        _, s, n = logits.shape
        after = np.arange(n) - np.arange(s)[:, None]
        after -= 0 if options.get("mask") == "causal_top_left" else n - s
        left, right = options.get("window", (-1, -1))
        right = right if options.get("mask", "none") == "none" else 0
        hidden = ((after < -left) & (left >= 0)) | ((after > right) & (right >= 0))
        if (bias := self.values.get("bias")) is not None:
            bias = np.broadcast_to(bias, [self.size(c) for c in "bhsn"])[sequence, :, :s, :n]
            logits = np.where(bias, logits, -np.inf) if bias.dtype == bool else logits + bias
        return np.where(hidden, -np.inf, logits)

    def expected(self):
        packed, heads = self.layout == "thd", self.size("h")
        count = len(self.values["query_starts"]) - 1 if packed else self.size("b")
        lse = np.full((1 if packed else count, heads, self.size("s")), -np.inf)
        output = np.zeros((*lse.shape, self.size("e")))
        sinks = self.values.get("sinks", np.full(heads, -np.inf))[:, None]
        for sequence in range(count):
            q, first = self.tokens("q", sequence)
            k, v = (self.tokens(x, sequence)[0].repeat(heads // self.size("g"), 0) for x in "kv")
            logits = self.logits(sequence, q, k)
            logs = np.logaddexp(np.logaddexp.reduce(logits, axis=2, initial=-np.inf), sinks)
            rows = np.s_[0 if packed else sequence, :, first : first + q.shape[1]]
            lse[rows] = logs
            output[rows] = np.exp(logits - np.where(logs == -np.inf, 0, logs)[..., None]) @ v
        output = np.einsum(f"bhse->{self.queries}e", output)
        return [output, lse[0] if packed else lse][: 1 + self.lse]


def normal(rng, layout="bhsd", paged=False, **sizes):
    """q, k and v of N(0, 1)."""
    sizes = {"b": 1, "h": 1, "g": 1, "e": sizes["d"]} | sizes
    queries, keys = LAYOUTS[layout]
    keys = "prg" if paged else keys
    terms = {"q": queries + "d", "k": keys + "d", "v": keys + "e"}
    return {name: rng.standard_normal([sizes[c] for c in term]) for name, term in terms.items()}


def random_formats(rng):
    def one(blocks):
        code = rng.choice([E4M3, E4M3, E4M3, "i8", "i8", "f16", "bf16", E5M2])
        if code in ("f16", "bf16") or (code != "i8" and rng.random() < 0.1):
            return Format(code)
        return Format(code, blocks[rng.integers(len(blocks))], rng.choice(["f32", "f32", "bf16"]))

    blocks = [{}, HEADS, TOKENS, HEADS | {"s": 48, "n": 48, "p": 1}]
    q, k, v = one(blocks), one(blocks), one([*blocks, HEADS | {"e": 1}, {"e": 24}])
    return (k if rng.random() < 0.6 else q), k, v


def random_case(
    seed, depths=(32, 64, 64, 72, 80, 96, 128, 128, 256, 5), longest=300, queries=(), keys=()
):
    """Any layout, formats and clauses, with lengths and pages that are sometimes out of range."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    layout, paged = pick("bhsd", "bhsd", "bshd", "thd"), rng.random() < 0.25
    b, g, d = pick(1, 2, 3), pick(1, 2), pick(*depths)
    sizes = {"b": b, "g": g, "h": g * pick(1, 1, 2, 3, 4), "d": d, "e": pick(d, d, *depths[:4])}
    sizes["s"] = min(pick(1, 1, 3, 17, 64, 70, 131, 0), longest)
    sizes["n"] = min(pick(1, 7, 64, 70, 131, 300, 600 if sizes["s"] < 4 else 129, 0), 2 * longest)
    if queries:
        sizes |= {"s": pick(*queries), "n": pick(*keys)}
    sizes["r"] = pick(16, 16, 48, 5)
    columns = -(-sizes["n"] // sizes["r"])
    sizes["p"] = b * columns + pick(0, 1)
    tensors = normal(rng, layout, paged, **sizes)
    for name in "qkv":  # So that scales differ from token to token.
        tensors[name] *= np.exp2(rng.uniform(-1, 1, tensors[name].shape[:-1]))[..., None]

    def lengths(room):
        return rng.integers(-1, room + 3, b) if rng.random() < 0.5 else np.full(b, room)

    def starts(room):
        if rng.random() < 0.3:
            return rng.integers(-2, room + 3, b + 1)
        return np.sort([0, room, *rng.integers(0, room + 1, b - 1)])

    if layout == "thd":
        tensors["query_starts"] = starts(sizes["s"])
    elif rng.random() < 0.3:
        tensors["query_lengths"] = lengths(sizes["s"])
    if layout == "thd" and not paged:
        tensors["key_starts"] = starts(sizes["n"])
    elif paged or rng.random() < 0.3:
        tensors["key_lengths"] = lengths(sizes["n"])
    if paged:
        tensors["pages"] = rng.permutation(b * columns).reshape(b, columns) + pick(0, 0, -1, 3)
    elif layout != "thd" and rng.random() < 0.3:
        shape = [pick(1, sizes[c], sizes[c]) for c in "bhsn"]
        bias, shown = rng.standard_normal(shape, np.float32), rng.random(shape) < 0.8
        tensors["bias"] = pick(shown, np.where(shown, bias, -np.inf))
    if rng.random() < 0.25:
        tensors["sinks"] = 2 * rng.standard_normal(sizes["h"], np.float32)

    options = {"mask": pick("none", "causal", "causal", "causal_top_left")}
    choices = {
        "window": (pick(-1, 0, 5, 100, 2**40), pick(-1, 0, 9, 70)),
        "scale": pick(0.25, -0.125, 0.0),
        "softcap": pick(2.0, 30.0),
        "accumulate": "exact",
    }
    options |= {name: value for name, value in choices.items() if rng.random() < 0.2}
    return Attention(
        tensors,
        random_formats(rng),
        layout,
        options,
        result=pick("f32", "f16", "bf16"),
        lse=rng.random() < 0.5,
        dynamic=pick("", "", "n", "bsnpc+", "bhgsnprc+"),
    )


def exact_case(formats, queries, keys, depth):
    """A query matches four keys, and all others are so far off that its result is exact."""
    rng = np.random.default_rng(0)
    patterns = rng.choice([-1.0, 1.0], (2, keys // 4, depth))
    k = np.stack([rng.permutation(head.repeat(4, 0)) for head in patterns])
    q = patterns.repeat(2, 0)[:, rng.integers(keys // 4, size=queries)]
    # With a 7 in every block, E4M3's scales are powers of two.
    v = rng.integers(1, 8, (2, keys, depth)).astype(float)
    v[:, 0], v[:, :, 0] = 7, 7
    tensors = {"q": q[None], "k": k[None], "v": v[None]}
    return Attention(tensors, formats, options={"scale": 16.0}, result="f16")


def exact_cases():
    """Each kind of product, in a tall tile and in a short one whose keys are split."""
    by_channel = Format(E4M3, HEADS | {"e": 1})
    recipes = {
        "fp8": (PER_HEAD,) * 3,
        "fp8-tokens": (Format(E4M3, TOKENS),) * 3,
        "int8": (INT8_PER_TOKEN, INT8_PER_TOKEN, by_channel),
        "f16": (F16,) * 3,
        "bf16-fp8": (BF16, PER_TENSOR, PER_TENSOR),
    }
    for index, (name, formats) in enumerate(recipes.items()):
        yield f"{name}-prefill", exact_case(formats, 70, 200, (128, 64)[index % 2])
        yield f"{name}-decode", exact_case(formats, 3, 1000, (64, 128)[index % 2])


def run_on(target):
    """The options of a Python call that keep it off any real GPU."""
    return {"target": target, "device": "auto" if target == "ref" else "sim"}
