"""Translating a kernel's PTX to LLVM IR for the host CPU, with the semantics that the PTX manual gives.

`resume(point, registers, parameters, state, resolve)` runs one thread from a resume point (0 is the entry) to its next
yield, and returns that yield's point, or 0 at the exit. It translates every address with `resolve`.
"""

import itertools
import re
from typing import NamedTuple

from tests.cuda.ptx import collectives

READ, WRITE, ATOMIC, SHARED = 0, 1, 2, 4
"""An access mode is one of the first three, plus `SHARED` for shared memory."""

_TYPE = re.compile(r"pred|[bsuf](8|16|32|64)")
_FLOATS = {"f32": "float", "f64": "double"}
_OPERATORS = {  # On floats, signed and unsigned integers.
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": (None, "srem", "urem"),
    "and": (None, "and", "and"),
    "or": (None, "or", "or"),
    "xor": (None, "xor", "xor"),
}
_INTRINSICS = {
    "min": ("minimumnum", "smin", "umin"),
    "max": ("maximumnum", "smax", "umax"),
    "abs": ("fabs", None, None),
    "sqrt": ("sqrt", None, None),
    "fma": ("fma", None, None),
    "popc": (None, "ctpop", "ctpop"),
    "brev": (None, "bitreverse", "bitreverse"),
}
_FLOAT_PREDICATES = {"num": "ord", "nan": "uno"} | {
    ptx: llvm
    for test in ("eq", "ne", "lt", "le", "gt", "ge")
    for ptx, llvm in ((test, f"o{test}"), (f"{test}u", f"u{test}"))
}
_ROUNDINGS = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_UNSUPPORTED_MODES = {"ftz", "approx", "full", "rz", "rm", "rp", "cc", "local"}


class Translation(NamedTuple):
    ir: str
    registers: int
    """The number of 8-byte slots for each thread. `collectives` names the first ones."""
    parameters: list[int]
    """The size of each parameter, in bytes."""
    shared: list[tuple[int, int]]
    """The start and end address of each shared array."""
    dynamic_shared_start: int
    max_thread_count: int
    yields: list[int]
    """The yield reason of each resume point."""


def _get_bit_width(ptx_type):
    return 1 if ptx_type == "pred" else int(ptx_type[1:])


def _to_llvm_type(ptx_type):
    return _FLOATS.get(ptx_type) or f"i{_get_bit_width(ptx_type)}"


def _choose_by_type(choices, ptx_type):
    return choices[{"f": 0, "s": 1}.get(ptx_type[0], 2)]


def _split_operand(operand):
    return re.findall(r"[^{}, ]+", operand)


class _Emitter:
    """An LLVM IR emitter. A `value` is the text of an LLVM operand, and a `ptx_type` is a name such as "u32"."""

    def __init__(self, symbols):
        self.lines, self.declared, self.yields = [], set(), [collectives.EXIT]
        fixed = ["%tid.x", "%ctaid.x", "%clock64", *map("%exchange{}".format, range(collectives.EXCHANGE_SLOT_COUNT))]
        self.symbols, self.name_counter = symbols, itertools.count()
        self.slots = {name: index for index, name in enumerate(fixed)}

    def emit_value(self, text):
        name = f"%v{next(self.name_counter)}"
        self.lines.append(f"{name} = {text}")
        return name

    def get_slot(self, name):
        return self.emit_value(f"getelementptr i64, ptr %registers, i32 {self.slots.setdefault(name, len(self.slots))}")

    def load_operand(self, operand, ptx_type):
        if operand[:2] in ("0f", "0d"):
            return self.emit_value(
                f"bitcast i{_get_bit_width(ptx_type)} {int(operand[2:], 16)} to {_to_llvm_type(ptx_type)}"
            )
        if operand in self.symbols or operand.lstrip("-")[0].isdigit():
            return str(int(self.symbols.get(operand, operand).rstrip("U"), 0) % (1 << _get_bit_width(ptx_type)))
        assert operand in self.slots or "." not in operand, f"no special register {operand}"
        return self.emit_value(f"load {_to_llvm_type(ptx_type)}, ptr {self.get_slot(operand)}")

    def store_operand(self, operand, ptx_type, value):
        if ptx_type[0] in "bsu":  # A register may be wider than the instruction's type.
            value, ptx_type = self.emit_resize(value, ptx_type, 64), "b64"
        self.lines.append(f"store {_to_llvm_type(ptx_type)} {value}, ptr {self.get_slot(operand)}")

    def emit_resize(self, value, ptx_type, bits):
        conversion = "trunc" if bits < _get_bit_width(ptx_type) else "sext" if ptx_type[0] == "s" else "zext"
        return (
            value
            if bits == _get_bit_width(ptx_type)
            else self.emit_value(f"{conversion} {_to_llvm_type(ptx_type)} {value} to i{bits}")
        )

    def emit_binary(self, name, ptx_type, a, b):
        return self.emit_value(f"{name} {_to_llvm_type(ptx_type)} {a}, {b}")

    def emit_select(self, condition, ptx_type, a, b):
        return self.emit_value(f"select i1 {condition}, {_to_llvm_type(ptx_type)} {a}, {_to_llvm_type(ptx_type)} {b}")

    def emit_intrinsic(self, name, ptx_type, *values, result=None, flag=False):
        result_type, types = _to_llvm_type(result or ptx_type), [_to_llvm_type(ptx_type)] * len(values) + ["i1"] * flag
        suffixes = (
            type_name if type_name in _FLOATS else _to_llvm_type(type_name)
            for type_name in filter(None, (result, ptx_type))
        )
        function = f"{result_type} @llvm.{name}.{'.'.join(suffixes)}"
        self.declared.add(f"declare {function}({', '.join(types)})")
        return self.emit_value(f"call {function}({', '.join(map(' '.join, zip(types, [*values, '0'], strict=False)))})")

    def resolve_address(self, operand, space, size, access):
        base, _, offset = operand.strip("[]").partition("+")
        if space == "param":
            return self.emit_value(f"getelementptr i64, ptr %parameters, i32 {base.rpartition('_')[2]}")
        ptx_type, access = {"shared": ("u32", access + SHARED), "global": ("u64", access)}[space]
        address = self.emit_resize(
            self.emit_binary("add", ptx_type, self.load_operand(base, ptx_type), offset or 0), ptx_type, 64
        )
        return self.emit_value(f"call ptr %resolve(ptr %state, i64 {address}, i64 {size}, i64 {access})")

    def emit_instruction(self, opcode, operands):
        name, *parts = opcode.split(".")
        ptx_types = [part for part in parts if _TYPE.fullmatch(part)]
        modes = [p for p in parts if not _TYPE.fullmatch(p)]
        if _UNSUPPORTED_MODES & set(modes) or not (
            hasattr(self, f"translate_{name}") or name in _OPERATORS | _INTRINSICS
        ):
            raise NotImplementedError(f"{opcode} has no translation")
        if method := getattr(self, f"translate_{name}", None):
            method(modes, *ptx_types, *operands)
            return
        (ptx_type,), values = ptx_types, [self.load_operand(part, ptx_types[0]) for part in operands[1:]]
        if name in _OPERATORS:
            self.store_operand(
                operands[0], ptx_type, self.emit_binary(_choose_by_type(_OPERATORS[name], ptx_type), ptx_type, *values)
            )
        else:
            self.store_operand(
                operands[0],
                ptx_type,
                self.emit_intrinsic(_choose_by_type(_INTRINSICS[name], ptx_type), ptx_type, *values),
            )

    def translate_mul(self, modes, ptx_type, out, a, b, addend=None):
        a, b, bits = self.load_operand(a, ptx_type), self.load_operand(b, ptx_type), _get_bit_width(ptx_type)
        if {"wide", "hi"} & set(modes):
            a, b, ptx_type = (
                self.emit_resize(a, ptx_type, 2 * bits),
                self.emit_resize(b, ptx_type, 2 * bits),
                f"{ptx_type[0]}{2 * bits}",
            )
        product = self.emit_binary(_choose_by_type(_OPERATORS["mul"], ptx_type), ptx_type, a, b)
        if "hi" in modes:
            product, ptx_type = (
                self.emit_resize(self.emit_binary("lshr", ptx_type, product, bits), ptx_type, bits),
                f"{ptx_type[0]}{bits}",
            )
        self.store_operand(
            out,
            ptx_type,
            product
            if addend is None
            else self.emit_binary("add", ptx_type, product, self.load_operand(addend, ptx_type)),
        )

    translate_mad = translate_mul

    def translate_neg(self, _, ptx_type, out, a):
        self.store_operand(
            out,
            ptx_type,
            self.emit_binary(
                *(("fsub", ptx_type, "-0.0") if ptx_type in _FLOATS else ("sub", ptx_type, 0)),
                self.load_operand(a, ptx_type),
            ),
        )

    def translate_not(self, _, ptx_type, out, a):
        self.store_operand(out, ptx_type, self.emit_binary("xor", ptx_type, self.load_operand(a, ptx_type), -1))

    def translate_rcp(self, _, ptx_type, out, a):
        self.store_operand(out, ptx_type, self.emit_binary("fdiv", ptx_type, "1.0", self.load_operand(a, ptx_type)))

    def translate_clz(self, _, ptx_type, out, a):
        self.store_operand(
            out, ptx_type, self.emit_intrinsic("ctlz", ptx_type, self.load_operand(a, ptx_type), flag=True)
        )

    def emit_shift(self, operation, ptx_type, value, count):
        """Emit a shift. Unlike LLVM's, PTX's shifts are defined for any count."""
        count, wide = (
            self.emit_resize(self.emit_intrinsic("umin", "u32", count, str(_get_bit_width(ptx_type))), "u32", 128),
            f"{ptx_type[0]}128",
        )
        return self.emit_resize(
            self.emit_binary(operation, wide, self.emit_resize(value, ptx_type, 128), count),
            wide,
            _get_bit_width(ptx_type),
        )

    def translate_shl(self, _, ptx_type, out, a, count):
        self.store_operand(
            out,
            ptx_type,
            self.emit_shift("shl", ptx_type, self.load_operand(a, ptx_type), self.load_operand(count, "u32")),
        )

    def translate_shr(self, _, ptx_type, out, a, count):
        self.store_operand(
            out,
            ptx_type,
            self.emit_shift("ashr", ptx_type, self.load_operand(a, ptx_type), self.load_operand(count, "u32")),
        )

    def translate_bfe(self, _, ptx_type, out, a, start, length):
        shifted = self.emit_binary(
            "shl", ptx_type, self.load_operand(a, ptx_type), _get_bit_width(ptx_type) - int(start) - int(length)
        )
        self.store_operand(
            out,
            ptx_type,
            self.emit_binary(
                "ashr" if ptx_type[0] == "s" else "lshr", ptx_type, shifted, _get_bit_width(ptx_type) - int(length)
            ),
        )

    def translate_bfi(self, _, ptx_type, out, field, rest, start, length):
        mask = ((1 << int(length)) - 1 << int(start)) % (1 << _get_bit_width(ptx_type))
        field = self.emit_binary(
            "and", ptx_type, self.emit_binary("shl", ptx_type, self.load_operand(field, ptx_type), start), mask
        )
        self.store_operand(
            out,
            ptx_type,
            self.emit_binary(
                "or", ptx_type, field, self.emit_binary("and", ptx_type, self.load_operand(rest, ptx_type), ~mask)
            ),
        )

    def translate_prmt(self, modes, ptx_type, out, low, high, selectors):
        assert not modes
        total = "0"
        for byte_index in range(4):
            selector = self.emit_binary("lshr", ptx_type, self.load_operand(selectors, ptx_type), 4 * byte_index)
            is_high, is_sign = (
                self.emit_binary("icmp ne", ptx_type, self.emit_binary("and", ptx_type, selector, bit), 0)
                for bit in (4, 8)
            )
            shift_count = self.emit_binary(
                "sub",
                ptx_type,
                24,
                self.emit_binary("shl", ptx_type, self.emit_binary("and", ptx_type, selector, 3), 3),
            )
            shifted = self.emit_binary(
                "shl",
                ptx_type,
                self.emit_select(
                    is_high, ptx_type, self.load_operand(high, ptx_type), self.load_operand(low, ptx_type)
                ),
                shift_count,
            )
            byte = self.emit_binary(
                "and",
                ptx_type,
                self.emit_binary("ashr", ptx_type, shifted, self.emit_select(is_sign, ptx_type, 31, 24)),
                255,
            )
            total = self.emit_binary("or", ptx_type, total, self.emit_binary("shl", ptx_type, byte, 8 * byte_index))
        self.store_operand(out, ptx_type, total)

    def translate_setp(self, modes, ptx_type, out, a, b):
        (test,) = modes
        sign = "" if test in ("eq", "ne") else "s" if ptx_type[0] == "s" else "u"
        name = f"fcmp {_FLOAT_PREDICATES[test]}" if ptx_type in _FLOATS else f"icmp {sign}{test}"
        self.store_operand(
            out,
            "pred",
            self.emit_binary(name, ptx_type, self.load_operand(a, ptx_type), self.load_operand(b, ptx_type)),
        )

    def translate_selp(self, _, ptx_type, out, a, b, condition):
        self.store_operand(
            out,
            ptx_type,
            self.emit_select(
                self.load_operand(condition, "pred"),
                ptx_type,
                self.load_operand(a, ptx_type),
                self.load_operand(b, ptx_type),
            ),
        )

    def translate_mov(self, _, ptx_type, out, source):
        outs, sources, total = _split_operand(out), _split_operand(source), "0"
        if len(outs) == len(sources):
            self.store_operand(out, ptx_type, self.load_operand(source, ptx_type))
            return
        bits = _get_bit_width(ptx_type) // max(len(outs), len(sources))
        for index, name in enumerate(sources):
            part_type = ptx_type if len(sources) == 1 else f"b{bits}"
            extended = self.emit_resize(self.load_operand(name, part_type), part_type, _get_bit_width(ptx_type))
            total = self.emit_binary("or", ptx_type, total, self.emit_binary("shl", ptx_type, extended, index * bits))
        for index, name in enumerate(outs):
            self.store_operand(name, ptx_type, self.emit_binary("lshr", ptx_type, total, index * bits))

    def translate_cvt(self, modes, target_type, ptx_type, out, a):
        value = self.load_operand(a, ptx_type)
        for mode in _ROUNDINGS.keys() & modes:
            value = self.emit_intrinsic(_ROUNDINGS[mode], ptx_type, value)
        if ptx_type not in _FLOATS and target_type not in _FLOATS:
            value = self.emit_resize(value, ptx_type, _get_bit_width(target_type))
        elif target_type not in _FLOATS:
            value = self.emit_intrinsic(f"fpto{target_type[0]}i.sat", ptx_type, value, result=target_type)
        elif target_type != ptx_type:
            conversion = _choose_by_type(("fpext" if target_type == "f64" else "fptrunc", "sitofp", "uitofp"), ptx_type)
            value = self.emit_value(f"{conversion} {_to_llvm_type(ptx_type)} {value} to {_to_llvm_type(target_type)}")
        if "sat" in modes:
            value = self.emit_intrinsic(
                "minimumnum", target_type, self.emit_intrinsic("maximumnum", target_type, value, "0.0"), "1.0"
            )
        self.store_operand(out, target_type, value)

    def get_element_pointers(self, modes, ptx_type, address, registers, access):
        names = _split_operand(registers)
        first = self.resolve_address(address, modes[0], len(names) * _get_bit_width(ptx_type) // 8, access)
        return [
            (name, self.emit_value(f"getelementptr {_to_llvm_type(ptx_type)}, ptr {first}, i32 {i}"))
            for i, name in enumerate(names)
        ]

    def translate_ld(self, modes, ptx_type, out, address):
        for name, pointer in self.get_element_pointers(modes, ptx_type, address, out, READ):
            self.store_operand(name, ptx_type, self.emit_value(f"load {_to_llvm_type(ptx_type)}, ptr {pointer}"))

    def translate_st(self, modes, ptx_type, address, source):
        for name, pointer in self.get_element_pointers(modes, ptx_type, address, source, WRITE):
            self.lines.append(f"store {_to_llvm_type(ptx_type)} {self.load_operand(name, ptx_type)}, ptr {pointer}")

    def translate_atom(self, modes, ptx_type, out, address, a):
        (space,) = {"shared", "global"} & set(modes)
        pointer = self.resolve_address(address, space, _get_bit_width(ptx_type) // 8, ATOMIC)
        operation = {"add": "add", "min": "min" if ptx_type[0] == "s" else "umin"}[modes[-1]]
        operand = f"{_to_llvm_type(ptx_type)} {self.load_operand(a, ptx_type)}"
        self.store_operand(
            out,
            ptx_type,
            self.emit_value(f"atomicrmw {operation} ptr {pointer}, {operand} monotonic"),
        )

    def emit_yield(self, reason, *operands):
        """Yield to the scheduler with some (PTX type, value) operands."""
        for index, operand in enumerate(operands):
            self.store_operand(f"%exchange{index}", *operand)
        self.lines += [f"ret i64 {len(self.yields)}", f"point{len(self.yields)}:"]
        self.yields.append(reason)

    def get_operand(self, operand, ptx_type="u32"):
        """Return a register, a constant or an address without an offset, for `emit_yield`."""
        return ptx_type, self.load_operand(operand.strip("[]"), ptx_type)

    def translate_cp(self, modes, target=None, source=None, size=None, barrier=None):
        """Emit a synchronous copy, so waits are no-ops. The simulator covers copies that complete late."""
        if "bulk" in modes:
            self.emit_yield(
                collectives.COPY_BULK, *map(self.get_operand, (barrier, target, size)), self.get_operand(source, "u64")
            )
        elif size:
            data = self.emit_value(f"load <{size} x i8>, ptr {self.resolve_address(source, 'global', size, READ)}")
            self.lines.append(f"store <{size} x i8> {data}, ptr {self.resolve_address(target, 'shared', size, WRITE)}")

    def translate_bar(self, modes, _):
        self.emit_yield(collectives.WARP_BARRIER if "warp" in modes else collectives.BLOCK_BARRIER)

    def translate_fence(self, modes):
        assert modes[0] == "proxy"

    def translate_shfl(self, modes, ptx_type, out, value, lane, clamp, members):
        assert (modes, clamp, members) == (["sync", "idx"], "31", "-1")
        self.emit_yield(collectives.SHUFFLE, self.get_operand(value), self.get_operand(lane))
        self.store_operand(out, ptx_type, self.load_operand("%exchange0", ptx_type))

    def translate_vote(self, modes, ptx_type, out, condition, _):
        assert modes == ["sync", "any"]
        self.emit_yield(
            collectives.VOTE_ANY, ("u32", self.emit_select(self.load_operand(condition, ptx_type), "u32", 1, 0))
        )
        self.store_operand(out, ptx_type, self.load_operand("%exchange0", ptx_type))

    def add_products(self, outs, addends):
        for index, (out, addend) in enumerate(zip(outs, addends, strict=True)):
            self.store_operand(
                out, "s32", self.emit_binary("add", "s32", self.load_operand(f"%exchange{index}", "s32"), addend)
            )

    def translate_mma(self, modes, *operands):
        assert modes[2:] in (["m16n8k32", "row", "col"], ["m16n8k256", "row", "col", "b1", "b1", "and", "popc"])
        outs, a, b, addends = map(_split_operand, operands[-4:])
        self.emit_yield(
            collectives.MMA_BINARY if "b1" in modes else collectives.MMA_INT8, *map(self.get_operand, a + b)
        )
        self.add_products(outs, [self.load_operand(addend, "s32") for addend in addends])

    def translate_wgmma(self, modes, *operands):
        if modes[0] != "mma_async":  # A product is complete at once, so fences and waits have nothing to do.
            return
        outs, a, b, scale = _split_operand(operands[-4]), *operands[-3:]
        assert modes[3] == f"m64n{2 * len(outs)}k{256 if 'b1' in modes else 32}"
        reason = collectives.WGMMA_BINARY if "b1" in modes else collectives.WGMMA_INT8
        self.emit_yield(reason, self.get_operand(a, "u64"), self.get_operand(b, "u64"), ("u64", 2 * len(outs)))
        accumulates = self.load_operand(scale, "pred")
        self.add_products(
            outs, [self.emit_select(accumulates, "s32", self.load_operand(out, "s32"), 0) for out in outs]
        )

    def translate_mbarrier(self, modes, _, *operands):
        if modes[0] == "init":
            self.emit_yield(collectives.INIT_BARRIER, *map(self.get_operand, operands))
        elif modes[0] == "arrive":
            self.emit_yield(collectives.ARRIVE, *map(self.get_operand, (*operands, "0")[1:3]))
        else:
            assert modes[:2] == ["try_wait", "parity"]
            self.emit_yield(collectives.TEST_BARRIER, *map(self.get_operand, operands[1:]))
            self.store_operand(operands[0], "pred", self.load_operand("%exchange0", "pred"))

    def translate_bra(self, _, label):
        self.lines += [f"br label %{label}", f"after{next(self.name_counter)}:"]

    def translate_ret(self, _):
        self.lines += ["ret i64 0", f"after{next(self.name_counter)}:"]

    def emit_statement(self, text):
        *labels, text = text.split(":")
        for label in labels:
            self.lines += [f"br label %{label.strip('{} ')}", f"{label.strip('{} ')}:"]
        if not (match := re.fullmatch(r"[{} ]*(?:@(!?)(\S+) )?([a-z]\S*) ?(.*)", text)):
            assert re.fullmatch(r"[{} ]*(\.(reg|pragma|shared).*)?", text), text
            return
        negated, guard, opcode, operands = match.groups()
        if guard:
            branch_labels = [f"way{next(self.name_counter)}" for _ in range(2)]
            taken, skipped = reversed(branch_labels) if negated else branch_labels
            self.lines += [
                f"br i1 {self.load_operand(guard, 'pred')}, label %{branch_labels[0]}, label %{branch_labels[1]}",
                f"{taken}:",
            ]
        self.emit_instruction(opcode, re.findall(r"\{.*?\}|[^, ]+", operands))
        if guard:
            self.lines += [f"br label %{skipped}", f"{skipped}:"]


def translate(ptx):
    """Translate a PTX module that has one kernel and no function calls."""
    text = " ".join(re.sub(r"//.*", "", ptx).replace("::", "_").split())
    header, body = re.search(r"\.entry (.*?)\{(.*)\}", text).groups()
    symbols, shared, end = {}, [], 0
    for align, name, size in re.findall(r"\.shared \.align (\d+) \.b8 (\S+)\[(\d+)\]", text):
        start = end + 256 + -end % int(align)  # The gap exposes an access that overruns into the next array.
        symbols[name], end = str(start), start + int(size)
        shared.append((start, end))
    dynamic_shared_start = end + 256 + -end % 16
    for name in re.findall(r"\.extern \.shared \.align 16 \.b8 (\S+)\[\]", text):
        symbols[name] = str(dynamic_shared_start)
    emitter = _Emitter(symbols)
    for statement in body.split(";"):
        emitter.emit_statement(statement)
    points = " ".join(f"i64 {point}, label %point{point}" for point in range(1, len(emitter.yields)))
    lines = [
        *emitter.declared,
        "define i64 @resume(i64 %point, ptr %registers, ptr %parameters, ptr %state, ptr %resolve) {",
        f"switch i64 %point, label %start [{points}]",
        *("start:", *emitter.lines, "unreachable", "}"),
    ]
    parameters = [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", header)]
    max_thread_count = int(re.search(r"\.maxntid (\d+)", header)[1])
    return Translation(
        "\n".join(lines), len(emitter.slots), parameters, shared, dynamic_shared_start, max_thread_count, emitter.yields
    )
