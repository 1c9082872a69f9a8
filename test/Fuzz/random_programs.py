"""Seeded, valid programs that chain lowp's ops and upstream's in any order."""

import itertools
import math
import random
from dataclasses import dataclass, replace

FLOATS = ("f16", "bf16", "f32")
NARROW = ("f8E4M3FN", "f8E5M2", "f8E4M3FNUZ", "f8E5M2FNUZ", "f6E2M3FN", "f6E3M2FN", "f4E2M1FN")
INTEGERS = ("i4", "ui4", "i8", "ui8")
SIZES = (1, 2, 3, 7, 16, 24, 32, 33, 48, 64, 64, 96, 100, 128, 128, 160, 256)
MOST_ELEMENTS = 1 << 15
ANY = "?"  # Every dynamic size of a program is the same number, `rows`.


def listed(items):
    return f"[{', '.join(map(str, items))}]"


@dataclass(frozen=True)
class Type:
    shape: tuple
    element: str
    block: tuple | None = None  # Of a qtensor, which also has `fields`.
    fields: str = ""

    def __str__(self):
        head = "".join(f"{size}x" for size in self.shape) + self.element
        if self.block is None:
            return f"tensor<{head}>"
        return f"!lowp.qtensor<{head}, block = {listed(self.block)}, {self.fields}>"

    def pick(self, axes):
        block = self.block and tuple(self.block[axis] for axis in axes)
        return replace(self, shape=tuple(self.shape[axis] for axis in axes), block=block)

    def resize(self, axis, *sizes):
        return replace(self, shape=self.shape[:axis] + sizes + self.shape[axis + 1 :])


@dataclass(frozen=True)
class Value:
    name: str
    type: Type

    def __str__(self):
        return self.name

    @property
    def shape(self):
        return self.type.shape

    @property
    def is_quantized(self):
        return self.type.block is not None


class Program:
    """Each step extends a recent value, or returns None if it does not apply to it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows = self.pick(1, 1, 2, 5, 8, 16, 17, 40, 70, 130)
        self.arguments, self.lines, self.names = [], [], itertools.count()
        shape = [self.pick(ANY, ANY, self.rows), self.pick(*SIZES)]
        if self.chance(0.25):
            shape.insert(self.pick(0, 1), self.pick(1, 2, 3))
        values = [self.argument(self.any_type(tuple(shape), quantized=self.chance(0.3)))]
        unused = list(values)
        wanted = self.random.randint(2, 7)
        while len(values) <= wanted:
            value = values[-1] if self.chance(0.8) else self.pick(*values)
            steps = self.OF_QTENSORS if value.is_quantized else self.OF_TENSORS
            self.earlier = values
            if made := self.pick(*steps)(self, value):
                unused = [*(each for each in unused if each != value), made]
                values.append(made)
        self.results = unused + [self.pick(*values)] * self.chance(0.2)

    def __str__(self):
        types = ", ".join(str(value.type) for value in self.results)
        body = [*self.lines, f"return {', '.join(map(str, self.results))} : {types}"]
        head = f"func.func @main({', '.join(self.arguments)})\n    -> ({types}) {{"
        return "\n  ".join([head, *body]) + "\n}\n"

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def fits(self, shape):
        return math.prod(self.rows if size == ANY else size for size in shape) <= MOST_ELEMENTS

    def argument(self, type, weight=False):
        value = Value(f"%{'w' if weight else 'a'}{next(self.names)}", type)
        self.arguments.append(f"{value}: {type}" + " {lowp.weight}" * weight)
        return value

    def emit(self, text, type):
        value = Value(f"%v{next(self.names)}", type)
        self.lines.append(f"{value} = {text}")
        return value

    def any_block(self, rank, along):
        block = [self.pick(1, 1, 1, 1, 1, "*", 32, 128, 3) for _ in range(rank)]
        block[along] = self.pick(16, 32, 32, 64, 128, 128, "*", "*", 1, 8, 20)
        return tuple(block)

    def any_format(self, shape, along=-1):
        """A qtensor type, and a rule that makes it."""
        rule = self.pick("absmax", "absmax", "minmax", "aqt", "nvfp4", "mx")
        code = self.pick("i4", "i8", "i8", "f8E4M3FN", "f8E4M3FN", *NARROW)
        fields = f"scale = {self.pick('f32', *FLOATS)}"
        if rule == "minmax":
            code = self.pick(*INTEGERS)
            fields += self.pick(f", zero = {code}", f", zero = {code}", ", offset = bf16")
        elif rule == "nvfp4":
            code, fields = "f4E2M1FN", "scale = f8E4M3FN" + ", global = f32" * self.chance(0.7)
        elif rule == "mx":
            rule, fields = self.pick("floor", "ceil", "even", "rceil"), "scale = f8E8M0FNU"
        block = self.any_block(len(shape), along)
        if rule == "nvfp4" and self.chance(0.7):
            block = tuple(16 if axis == along % len(shape) else 1 for axis in range(len(shape)))
        return Type(shape, code, block, fields), rule

    def any_type(self, shape, quantized, along=-1):
        return self.any_format(shape, along)[0] if quantized else Type(shape, self.pick(*FLOATS))

    def empty(self, type, like):
        """Its dynamic sizes are those of one of `like`'s."""
        sizes = ""
        if ANY in type.shape:
            axis = self.emit(f"arith.constant {like.shape.index(ANY)} : index", None)
            size = self.emit(f"tensor.dim {like}, {axis} : {like.type}", None)
            sizes = ", ".join([size.name] * type.shape.count(ANY))
        return self.emit(f"tensor.empty({sizes}) : {type}", type)

    def spread(self, value, like, axes):
        """Adds the `axes` of `like`."""
        into = self.empty(like.type, like)
        ends = f"ins({value} : {value.type}) outs({into} : {into.type})"
        return self.emit(f"linalg.broadcast {ends} dimensions = {listed(axes)}", like.type)

    def fold(self, x, axes, combiner, start):
        type = x.type.pick([axis for axis in range(len(x.shape)) if axis not in axes])
        first = self.emit(f"arith.constant {start} : {type.element}", None)
        into = self.empty(type, x)
        into = self.emit(
            f"linalg.fill ins({first} : {type.element}) outs({into} : {type}) -> {type}", type
        )
        ends = f"ins({x} : {x.type}) outs({into} : {type})"
        return self.emit(f"linalg.reduce {{{combiner}}} {ends} dimensions = {listed(axes)}", type)

    def apply(self, op, *operands):
        return self.emit(
            f"{op} {', '.join(map(str, operands))} : {operands[0].type}", operands[0].type
        )

    def convert(self, x, element):
        if x.type.element == element:
            return x
        if "f32" not in (x.type.element, element):
            x = self.convert(x, "f32")
        type, op = replace(x.type, element=element), "extf" if element == "f32" else "truncf"
        return self.emit(f"arith.{op} {x} : {x.type} to {type}", type)

    def static_axis(self, x):
        axes = [axis for axis, size in enumerate(x.shape) if size != ANY]
        return self.pick(*axes, axes[-1], axes[-1]) if axes else None

    def quantize(self, x):
        if not x.shape:
            return None
        type, rule = self.any_format(x.shape, self.pick(-1, -1, -1, 0))
        how = f"rule({rule})"
        if self.chance(0.1):
            how += f" stochastic({self.argument(Type((), 'i64'))} : tensor<i64>)"
        return self.emit(f"lowp.quantize {x} {how} : {x.type} -> {type}", type)

    def dequantize(self, q):
        type = Type(q.shape, self.pick(*FLOATS))
        return self.emit(f"lowp.dequantize {q} : {q.type} -> {type}", type)

    def weights_for(self, x, shape, along):
        type = self.any_type(shape, self.chance(0.8), along)
        if type.block is None and not x.is_quantized and self.chance(0.8):
            type = replace(type, element=x.type.element)
        elif x.is_quantized and self.chance(0.4):  # As the tensor cores like it.
            block = [1] * len(shape)
            block[along] = x.type.block[-1]
            type = replace(x.type, shape=shape, block=tuple(block))
        return self.argument(type, weight=self.chance(0.7))

    def einsum(self, x):
        if (summed := self.static_axis(x)) is None:
            return None
        labels = "abcdefgh"[: len(x.shape)]
        sizes = dict(zip(labels, x.shape, strict=True)) | {"n": self.pick(*SIZES)}
        k, others = labels[summed], labels.replace(labels[summed], "")
        shared = [label for label in others if sizes[label] != ANY and self.chance(0.15)]
        own = [*shared, *self.pick(("n", k), ("n", k), ("n", k), (k, "n"))]
        output = [*(label for label in others if label not in shared or self.chance(0.7)), "n"]
        if self.chance(0.1):
            self.random.shuffle(output)
        shape = tuple(sizes[label] for label in own)
        type = Type(tuple(sizes[label] for label in output), self.pick(*FLOATS))
        if not self.fits(type.shape) or math.prod(shape) > 2 * MOST_ELEMENTS:
            return None
        option = self.pick(*[""] * 6, "accumulate(fast)", "accumulate(exact)", "batch_invariant")
        w = self.weights_for(x, shape, own.index(k))

        def multiply(w):
            head = f'lowp.einsum "{labels},{"".join(own)}->{"".join(output)}" {x}, {w} {option}'
            return self.emit(f"{head} : ({x.type}, {w.type}) -> {type}", type)

        product = multiply(w)
        if self.chance(0.15):
            gate = multiply(self.argument(w.type, weight=w.name.startswith("%w")))
            return self.apply("arith.mulf", self.apply("math.tanh", gate), product)
        return product

    def grouped(self, x):
        if len(x.shape) != 2 or x.shape[1] == ANY:
            return None
        groups, n = self.pick(1, 3, 5), self.pick(*SIZES[:-3])
        by_id = self.chance(0.5)
        index = Type((x.shape[0], 2) if by_id else (groups,), self.pick("i32", "i64"))
        type = Type((*index.shape, n) if by_id else (x.shape[0], n), self.pick(*FLOATS))
        if not self.fits(type.shape) or x.shape[1] > max(SIZES):
            return None
        w = self.weights_for(x, (groups, n, x.shape[1]), 2)
        equation, clause = ("tk,gnk->tjn", "ids") if by_id else ("mk,gnk->mn", "sizes")
        head = (
            f'lowp.grouped_einsum "{equation}" {x}, {w} {clause}({self.argument(index)} : {index})'
        )
        return self.emit(f"{head} : ({x.type}, {w.type}) -> {type}", type)

    def attention(self, x):
        if len(x.shape) != 2 or x.shape[1] == ANY or x.shape[1] > max(SIZES):
            return None
        (tokens, depth), heads = x.shape, self.pick(1, 2, 4)
        if not self.fits((heads, *x.shape)):
            return None
        q = self.convert(self.apply("math.tanh", x), self.pick("f16", "bf16"))
        into = self.empty(replace(q.type, shape=(1, heads, tokens, depth)), q)
        q = self.spread(q, into, [0, 1])
        shape = (1, self.pick(1, heads), self.pick(ANY, 5, 64, 150), depth)

        def narrow(shape):
            block = self.pick((1, 1, 1, "*"), (1, 1, "*", "*"), ("*",) * 4)
            return Type(
                shape, self.pick("f8E4M3FN", "f8E4M3FN", "f8E5M2", "i8"), block, "scale = f32"
            )

        k, v = (
            self.argument(narrow(shape) if self.chance(0.6) else replace(q.type, shape=shape))
            for _ in "kv"
        )
        if self.chance(0.5):
            type = narrow(q.shape)
            q = self.emit(f"lowp.quantize {q} rule(absmax) : {q.type} -> {type}", type)
        type = Type(q.shape, self.pick(*FLOATS))
        mask = self.pick("", "", "mask(causal)", "mask(causal_top_left)", "softcap(4.0)")
        types = f"({q.type}, {k.type}, {v.type}) -> {type}"
        return self.emit(f"lowp.attention {q}, {k}, {v} {mask} : {types}", type)

    def unary(self, x):
        op = self.pick("arith.negf", "math.absf", "math.tanh", "math.erf", "math.sqrt", "math.exp")
        if op in ("math.sqrt", "math.exp"):
            x = self.apply("math.absf" if op == "math.sqrt" else "math.tanh", x)
        return self.apply(op, x)

    def binary(self, x):
        axes = [axis for axis in range(len(x.shape)) if self.chance(0.4)]
        if axes:
            kept = [axis for axis in range(len(x.shape)) if axis not in axes]
            other = self.spread(self.argument(x.type.pick(kept)), x, axes)
        else:
            other = self.pick(*(each for each in self.earlier if each.type == x.type), None)
        op = self.pick("addf", "subf", "mulf", "maximumf", "minimumf")
        return self.apply(
            f"arith.{op}", *self.random.sample([x, other or self.argument(x.type)], 2)
        )

    def cast(self, x):
        return self.convert(x, self.pick(*(each for each in FLOATS if each != x.type.element)))

    def reduce(self, x):
        if not (axes := [axis for axis in range(len(x.shape)) if self.chance(0.5)]):
            return None
        x = self.convert(x, "f32")
        if self.chance(0.5):
            return self.fold(self.apply("math.absf", x), axes, "arith.maximumf", "0.0")
        return self.fold(
            x, axes, *self.pick(("arith.addf", "0.0"), ("arith.minimumf", "0x7F800000"))
        )

    def normalize(self, x):
        if not x.shape:
            return None
        x, last = self.convert(x, "f32"), [len(x.shape) - 1]
        squares = self.fold(self.apply("arith.mulf", x, x), last, "arith.addf", "1.0e-3")
        return self.apply("arith.mulf", x, self.spread(self.apply("math.rsqrt", squares), x, last))

    def transpose(self, x):
        if len(x.shape) < 2:
            return None
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        type = x.type.pick(order)
        if x.is_quantized:
            return self.emit(f"lowp.transpose {x} {listed(order)} : {x.type} -> {type}", type)
        ends = f"ins({x} : {x.type}) outs({self.empty(type, x)} : {type})"
        return self.emit(f"linalg.transpose {ends} permutation = {listed(order)}", type)

    def sizes_of(self, x):
        def size(axis):
            number = self.emit(f"arith.constant {axis} : index", None)
            op = "lowp.dim" if x.is_quantized else "tensor.dim"
            return self.emit(f"{op} {x}, {axis if x.is_quantized else number} : {x.type}", None)

        return [size(axis) if each == ANY else each for axis, each in enumerate(x.shape)]

    def slice(self, x):
        if (axis := self.static_axis(x)) is None:
            return None
        step = x.type.block[axis] if x.is_quantized and x.type.block[axis] != "*" else 1
        offsets, sizes = [0] * len(x.shape), self.sizes_of(x)
        offsets[axis] = self.random.randrange(0, x.shape[axis], step)
        sizes[axis] = self.random.randint(1, x.shape[axis] - offsets[axis])
        type, box = x.type.resize(axis, sizes[axis]), f"{x}{listed(offsets)} {listed(sizes)}"
        if x.is_quantized:
            return self.emit(f"lowp.slice {box} : {x.type} -> {type}", type)
        strides = listed([1] * len(sizes))
        return self.emit(f"tensor.extract_slice {box} {strides} : {x.type} to {type}", type)

    def split(self, x):
        axis, count = self.static_axis(x), self.pick(2, 3, 4)
        if axis is None or x.shape[axis] % count or len(x.shape) > 3:
            return None
        inner = x.shape[axis] // count
        type = x.type.resize(axis, count, inner)
        if not x.is_quantized:
            groups = [[at + (at > axis)] + [at + 1] * (at == axis) for at in range(len(x.shape))]
            sizes = self.sizes_of(x)
            sizes[axis : axis + 1] = count, inner
            head = f"tensor.expand_shape {x} {groups} output_shape {listed(sizes)}"
            return self.emit(f"{head} : {x.type} into {type}", type)
        own, block = x.type.block[axis], x.type.block
        if own != "*" and inner % own:
            return None
        type = replace(type, block=(*block[:axis], "*" if own == "*" else 1, *block[axis:]))
        return self.emit(f"lowp.reshape {x} : {x.type} -> {type}", type)

    def merge(self, x):
        if len(x.shape) < 2 or ANY in x.shape[-2:]:
            return None
        last = len(x.shape) - 1
        type = Type((*x.shape[:-2], x.shape[-2] * x.shape[-1]), x.type.element)
        groups = [[axis] for axis in range(last - 1)] + [[last - 1, last]]
        return self.emit(f"tensor.collapse_shape {x} {groups} : {x.type} into {type}", type)

    def concat(self, x):
        if (axis := self.static_axis(x)) is None:
            return None
        own = x.type.block[axis] if x.is_quantized else 1
        other = x.type.resize(axis, self.pick(*SIZES[:8]))
        type = x.type.resize(axis, x.shape[axis] + other.shape[axis])
        if (
            own == "*"
            or x.shape[axis] % own
            or "global" in x.type.fields
            or not self.fits(type.shape)
        ):
            return None
        inputs, types = f"{x}, {self.argument(other)}", f"({x.type}, {other}) -> {type}"
        if x.is_quantized:
            return self.emit(f"lowp.concat {inputs} axis({axis}) : {types}", type)
        return self.emit(f"tensor.concat dim({axis}) {inputs} : {types}", type)

    def gather(self, q):
        axis, index = self.random.randrange(len(q.shape)), Type((self.pick(1, 3, 16),), "i32")
        type = q.type.resize(axis, *index.shape)
        if q.type.block[axis] not in (1, "*") or not self.fits(type.shape):
            return None
        head = f"lowp.gather {q}[{self.argument(index)}] axis({axis})"
        return self.emit(f"{head} : ({q.type}, {index}) -> {type}", type)

    OF_BOTH = (einsum, einsum, einsum, grouped, transpose, slice, split, concat)
    OF_QTENSORS = (*OF_BOTH, einsum, einsum, dequantize, dequantize, gather)
    OF_TENSORS = (
        *OF_BOTH,
        *[quantize] * 4,
        attention,
        unary,
        binary,
        binary,
        cast,
        reduce,
        normalize,
        merge,
    )
