"""Writes linalg as front ends do, one op at a time, and computes the same values in NumPy."""

import re
import subprocess
from dataclasses import dataclass

import numpy as np
from programs import BIN, tensor
from stock_runner import DTYPES

FUNCTIONS = {
    **dict.fromkeys(["addf", "addi"], np.add),
    **dict.fromkeys(["subf", "subi"], np.subtract),
    **dict.fromkeys(["mulf", "muli"], np.multiply),
    **dict.fromkeys(["extf", "truncf", "sitofp", "extsi", "trunci", "index_cast"], lambda x: x),
    **dict.fromkeys(["fptosi", "fptoui"], np.trunc),
    "divf": np.divide,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "shli": lambda x, bits: x * 2**bits,
    "shrsi": lambda x, bits: x // 2**bits,
    "andi": lambda x, y: x.astype(int) & y.astype(int),
    "select": np.where,
    "cmpf oeq,": np.equal,
    "math.absf": np.abs,
    "math.exp": np.exp,
    "math.floor": np.floor,
    "math.roundeven": np.round,
    "math.tanh": np.tanh,
    **{
        f"cmpi {name},": getattr(np, long)
        for name, long in [("sle", "less_equal"), ("slt", "less")]
    },
    **{
        f"cmpi {name},": getattr(np, long)
        for name, long in [("sge", "greater_equal"), ("sgt", "greater")]
    },
}


def round_to(values, element):
    """As f64, after a float's rounding or an integer's wrapping."""
    values = np.asarray(values, float)
    if element == "i1":
        return values
    if element.startswith("i"):
        values, half = np.trunc(values), 2.0 ** (int(element[1:]) - 1)
        return values if element == "i64" else (values + half) % (2 * half) - half
    return values.astype(DTYPES[element]).astype(float)


def literal(number, element):
    if element.startswith("i"):
        return str(int(number))
    bits = np.asarray(number).astype(DTYPES[element])
    return f"0x{bits.view(f'u{bits.itemsize}'):X}"


def affine_map(rank, results):
    return f"affine_map<({', '.join(f'd{i}' for i in range(rank))}) -> ({', '.join(results)})>"


@dataclass
class Value:
    name: str
    element: str
    values: np.ndarray

    @property
    def type(self):
        return tensor(self.values.shape, self.element)


class Graph:
    def __init__(self):
        self.lines, self.arguments = [], []

    def add(self, text, element, values):
        value = Value(f"%v{len(self.lines)}", element, round_to(values, element))
        self.lines.append(f"{value.name} = {text.replace('TYPE', value.type)}")
        return value

    def argument(self, values, element):
        self.arguments.append(Value(f"%a{len(self.arguments)}", element, round_to(values, element)))
        return self.arguments[-1]

    def constant(self, values, element):
        texts = np.vectorize(lambda number: literal(number, element))(round_to(values, element))
        listed = str(texts.tolist()).replace("'", "")
        return self.add(f"arith.constant dense<{listed}> : TYPE", element, values)

    def generic(self, inputs, maps, body, element, values, init=None):
        """The last map is the result's, and the loops that it lacks are reduced."""
        rank = len(set(re.findall(r"d\d+", str(maps))))
        start = self.add("tensor.empty() : TYPE", element, np.zeros(np.shape(values)))
        if init is not None:
            self.lines.append(
                f"%i{start.name[2:]} = arith.constant {literal(init, element)} : {element}"
            )
            fill = (
                f"linalg.fill ins(%i{start.name[2:]} : {element}) outs({start.name} : TYPE) -> TYPE"
            )
            start = self.add(fill, element, start.values)
        kinds = ['"parallel"' if f"d{i}" in maps[-1] else '"reduction"' for i in range(rank)]
        ins = f"ins({', '.join(x.name for x in inputs)} : {', '.join(x.type for x in inputs)})"
        elements = [f"%x{i}: {x.element}" for i, x in enumerate(inputs)] + [f"%out: {element}"]
        listed = ", ".join(affine_map(rank, each) for each in maps)
        text = f"""linalg.generic {{indexing_maps = [{listed}],
            iterator_types = [{", ".join(kinds)}]}}
            {ins if inputs else ""} outs({start.name} : TYPE) {{
          ^bb0({", ".join(elements)}):
            {body}
            linalg.yield {"%r" if body else "%x0"} : {element}
          }} -> TYPE"""
        return self.add(text, element, values)

    def map(self, op, *inputs, to=None):
        """With NumPy's broadcasting. A number has the type of the last tensor."""
        element = [x for x in inputs if isinstance(x, Value)][-1].element
        inputs = [x if isinstance(x, Value) else self.constant(x, element) for x in inputs]
        arrays = [x.values for x in inputs]
        if op in ("uitofp", "extui", "shrui"):
            values = arrays[0] % 2 ** int(element[1:]) // 2 ** (arrays[1] if op == "shrui" else 0)
        else:
            with np.errstate(all="ignore"):
                values = FUNCTIONS[op](*arrays)
        loops = [f"d{i}" for i in range(np.ndim(values))]
        maps = [
            [
                loop if own == size else "0"
                for loop, own, size in zip(
                    loops[::-1], x.shape[::-1], np.shape(values)[::-1], strict=False
                )
            ][::-1]
            for x in arrays
        ]
        names = ", ".join(f"%x{i}" for i in range(len(inputs)))
        name = op if "." in op else f"arith.{op}"
        body = f"%r = {name} {names} : {element}{f' to {to}' if to else ''}"
        return self.generic(
            inputs, [*maps, loops], body, "i1" if "cmp" in op else to or element, values
        )

    def cast(self, x, element):
        if x.element == element:
            return x
        wider = np.dtype(DTYPES[element]).itemsize > np.dtype(DTYPES[x.element]).itemsize
        return self.map("extf" if wider else "truncf", x, to=element)

    def iota(self, size):
        body = "%i = linalg.index 0 : index\n%r = arith.index_cast %i : index to i32"
        return self.generic([], [["d0"]], body, "i32", np.arange(size))

    def reshape(self, x, shape):
        values = x.values.reshape(shape)
        sizes = self.constant(values.shape, "i64")
        text = f"tensor.reshape {x.name}({sizes.name}) : ({x.type}, {sizes.type}) -> TYPE"
        return self.add(text, x.element, values)

    def transpose(self, x, order):
        maps = [[f"d{i}" for i in each] for each in (np.argsort(order), range(len(order)))]
        return self.generic([x], maps, "", x.element, x.values.transpose(order))

    def repeat(self, x, count, axis):
        """Each entry `count` times, by a broadcast and a reshape."""
        values = np.expand_dims(x.values, axis + 1).repeat(count, axis + 1)
        loops = [f"d{i}" for i in range(values.ndim)]
        spread = self.generic(
            [x], [loops[: axis + 1] + loops[axis + 2 :], loops], "", x.element, values
        )
        return self.reshape(spread, x.values.repeat(count, axis).shape)

    def concat(self, inputs, axis):
        names, types = (", ".join(getattr(x, field) for x in inputs) for field in ("name", "type"))
        values = np.concatenate([x.values for x in inputs], axis)
        return self.add(
            f"tensor.concat dim({axis}) {names} : ({types}) -> TYPE", inputs[0].element, values
        )

    def reduce(self, op, x, init):
        """Along the last axis, which is kept."""
        loops = [f"d{i}" for i in range(x.values.ndim)]
        values = FUNCTIONS[op].reduce(x.values, -1, keepdims=True)
        body = f"%r = arith.{op} %x0, %out : {x.element}"
        return self.generic([x], [loops, [*loops[:-1], "0"]], body, x.element, values, init)

    def contract(self, equation, x, w, element):
        terms = equation.replace("->", ",").split(",")
        labels = sorted(set("".join(terms)))
        maps = [[f"d{labels.index(label)}" for label in term] for term in terms]
        kind, lines = element[0].replace("b", "f"), []
        names = [f"%x{i}" if each.element == element else f"%e{i}" for i, each in enumerate((x, w))]
        for i, each in enumerate((x, w)):
            if each.element != element:
                op = "extf" if kind == "f" else "extsi"
                lines.append(f"%e{i} = arith.{op} %x{i} : {each.element} to {element}")
        lines.append(f"%p = arith.mul{kind} {', '.join(names)} : {element}")
        lines.append(f"%r = arith.add{kind} %out, %p : {element}")
        values = np.einsum(equation, x.values, w.values)
        return self.generic([x, w], maps, "\n".join(lines), element, values, 0)

    def source(self, result):
        parameters = ", ".join(f"{x.name}: {x.type}" for x in self.arguments)
        lines = [*self.lines, f"return {result.name} : {result.type}"]
        return "\n".join([f"func.func @main({parameters}) -> {result.type} {{", *lines, "}\n"])

    @property
    def inputs(self):
        return [x.values for x in self.arguments]


def raise_source(source, options=""):
    """The raised module, and the remarks."""
    command = [BIN / "lowp-opt", f"--lowp-raise={options}"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr
