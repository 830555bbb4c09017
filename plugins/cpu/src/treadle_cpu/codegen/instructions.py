"""The LLVM instructions for each operation, on scalars or whole vectors.

None may trap or give poison, whatever idle lanes hold: one poisoned lane would spoil a whole mask.
"""

from __future__ import annotations

from collections.abc import Sequence

from treadle.compiler import ir
from treadle_cpu.codegen.writer import Scalar, Writer, literal, llvm_type

_INTRINSICS = {
    "popcount": "ctpop",
    "bit_reverse": "bitreverse",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "rint": "rint",
    "copysign": "copysign",
    "fma": "fma",
}
_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}


class Instructions:
    """Operands are registers, or constants that stand in every lane. `lanes` is 0 for scalars."""

    def __init__(self, writer: Writer, lanes: int, fuse: bool) -> None:
        self.w = writer
        self.lanes = lanes
        self.flags = " contract" if fuse else ""

    def apply(self, name: str, result: ir.Type, source: ir.Type, args: Sequence[Scalar]) -> str:
        """`source` is the type of the last operand."""
        if name == "select":
            return self.select(source, *args)
        if name == "cast":
            return self.cast(args[0], source, result)
        if name == "bitcast":
            return self.convert("bitcast", args[0], source, result)
        if name in _INTRINSICS:
            return self.call(_INTRINSICS[name], source, *args)
        if source.is_float:
            return self.float_op(name, source, args[0], args[-1])
        return self.integer_op(name, source, args[0], args[-1])

    def typed(self, type: ir.Type, value: Scalar) -> str:
        return f"{llvm_type(type, self.lanes)} {literal(type, value, self.lanes)}"

    def binary(self, instruction: str, type: ir.Type, a: Scalar, b: Scalar) -> str:
        return self.w.pure(f"{instruction} {self.typed(type, a)}, {literal(type, b, self.lanes)}")

    def call(self, intrinsic: str, type: ir.Type, *args: Scalar, extra: str = "") -> str:
        listed = ", ".join([self.typed(type, arg) for arg in args]) + extra
        return self.w.pure(f"call {llvm_type(type, self.lanes)} @llvm.{intrinsic}({listed})")

    def select(self, type: ir.Type, cond: Scalar, a: Scalar, b: Scalar) -> str:
        return self.w.pure(
            f"select {self.typed(ir.BOOL, cond)}, {self.typed(type, a)}, {self.typed(type, b)}"
        )

    def convert(self, instruction: str, value: Scalar, source: ir.Type, result: ir.Type) -> str:
        to = llvm_type(result, self.lanes)
        if to == llvm_type(source, self.lanes):
            return literal(source, value, self.lanes)
        return self.w.pure(f"{instruction} {self.typed(source, value)} to {to}")

    def float_op(self, name: str, type: ir.Type, a: Scalar, b: Scalar) -> str:
        match name:
            case "add" | "sub" | "mul":
                return self.binary(f"f{name}{self.flags}", type, a, b)
            case "loose_add":
                return self.binary("fadd reassoc contract", type, a, b)
            case "div":
                return self.binary("fdiv", type, a, b)
            case "neg":
                return self.w.pure(f"fneg {self.typed(type, a)}")
            case "abs":
                return self.call("fabs", type, a)
            case "rsqrt":
                return self.rsqrt(a)
            case "isnan":
                return self.binary("fcmp uno", type, a, 0.0)
            case "min" | "max":
                if not isinstance(a, str):  # LLVM drops the NaN test of a constant
                    a, b = b, a
                wins = self.compare("olt" if name == "min" else "ogt", type, a, b)
                b_is_nan = self.binary("fcmp uno", type, b, 0.0)
                return self.select(type, b_is_nan, a, self.select(type, wins, a, b))
        return self.compare(_FLOAT_PREDICATES[name], type, a, b)

    def compare(self, predicate: str, type: ir.Type, a: Scalar, b: Scalar) -> str:
        """For Arm, LLVM turns `x > c ? x : c` into fmaxnm, which gives NaN for a signalling NaN.

        So there it must not see that what is compared is what a select chooses.
        """
        if not self.w.target.is_x86 and predicate not in ("oeq", "une"):
            a, b = (self.opaque(type, a), b) if isinstance(a, str) else (a, self.opaque(type, b))
        return self.binary(f"fcmp {predicate}", type, a, b)

    def opaque(self, type: ir.Type, value: Scalar) -> str:
        """The same float, whose origin LLVM cannot see.

        The fence costs no arithmetic, but a scalar loop that holds one is not vectorised.
        """
        return self.call("arithmetic.fence" if self.lanes else "canonicalize", type, value)

    def rsqrt(self, x: Scalar) -> str:
        """AVX-512's float32 estimate and one Newton step, which gives NaN where that was exact."""
        w, count, f32 = self.w, self.lanes or 1, ir.F32
        whole = literal(f32, x, self.lanes)
        if not self.lanes:
            whole = w.pure(f"insertelement <1 x float> poison, float {whole}, i32 0")
        parts = []
        for first in range(0, count, 16):
            picks = tuple((first + lane) % count for lane in range(16))
            register = w.shuffle(f32, count, whole, "poison", picks)
            parts.append(
                w.pure(
                    f"call <16 x float> @llvm.x86.avx512.rsqrt14.ps.512(<16 x float> {register}, "
                    "<16 x float> zeroinitializer, i16 -1)"
                )
            )
        if count == 64:
            parts = [w.shuffle(f32, 16, parts[n], parts[n + 1], tuple(range(32))) for n in (0, 2)]
        guess = w.shuffle(f32, max(count // 2, 16), parts[0], parts[-1], tuple(range(count)))
        if not self.lanes:
            guess = w.pure(f"extractelement <1 x float> {guess}, i32 0")
        root = self.binary("fmul", f32, self.float_op("neg", f32, x, x), guess)
        error = self.call("fma", f32, root, guess, 1.0)
        better = self.call("fma", f32, self.binary("fmul", f32, guess, 0.5), error, guess)
        return self.select(f32, self.binary("fcmp uno", f32, better, 0.0), guess, better)

    def integer_op(self, name: str, type: ir.Type, a: Scalar, b: Scalar) -> str:
        sign = "s" if type.kind == "int" else "u"
        match name:
            case "add" | "sub" | "mul" | "and" | "or" | "xor":
                return self.binary(name, type, a, b)
            case "neg":
                return self.binary("sub", type, 0, a)
            case "not":
                return self.binary("xor", type, a, -1)
            case "abs" if sign == "u":
                return literal(type, a, self.lanes)
            case "abs" | "clz" | "ctz":
                intrinsic = {"abs": "abs", "clz": "ctlz", "ctz": "cttz"}[name]
                return self.call(intrinsic, type, a, extra=", i1 false")
            case "min" | "max":
                return self.call(sign + name, type, a, b)
            case "eq" | "ne":
                return self.binary(f"icmp {name}", type, a, b)
            case "lt" | "le":
                return self.binary(f"icmp {sign}{name}", type, a, b)
            case "in_range":
                return self.binary("icmp ult", type, a, b)
            case "shl" | "shr":
                shift = "shl" if name == "shl" else "ashr" if sign == "s" else "lshr"
                top = type.bits - 1
                count = self.binary("and", type, b, top) if isinstance(b, str) else int(b) & top
                return self.binary(shift, type, a, count)
            case "mulhi":
                double = ir.Type("double width", type.kind, type.bits * 2)
                product = self.binary("mul", double, *(self.cast(x, type, double) for x in (a, b)))
                return self.cast(self.binary("lshr", double, product, type.bits), double, type)
            case "div" | "rem":
                return self.divide(name, sign, type, a, b)
        raise ir.InvalidIRError(f"the CPU has no {name} of {type}")

    def divide(self, name: str, sign: str, type: ir.Type, a: Scalar, b: Scalar) -> str:
        if not isinstance(b, str) and b not in (0, -1):
            return self.binary(sign + name, type, a, b)
        traps = self.binary("icmp eq", type, b, 0)
        if sign == "s":
            negates = self.binary("icmp eq", type, b, -1)
            traps = self.binary("or", ir.BOOL, traps, negates)
            a = self.select(type, negates, self.binary("sub", type, 0, a), a)
        b = self.select(type, traps, 1, b)
        if type.bits == 64 or not self.lanes:
            return self.binary(sign + name, type, a, b)
        # There is no vector integer division, and float64 holds these quotients well enough.
        ratio = self.binary("fdiv", ir.F64, *(self.cast(x, type, ir.F64) for x in (a, b)))
        quotient = self.convert(f"fpto{sign}i", ratio, ir.F64, type)
        if name == "div":
            return quotient
        return self.binary("sub", type, a, self.binary("mul", type, quotient, b))

    def cast(self, value: Scalar, source: ir.Type, result: ir.Type) -> str:
        if result is ir.BOOL:
            return self.binary("fcmp une" if source.is_float else "icmp ne", source, value, 0)
        signed = source.kind == "int"
        if source.is_float:
            if not result.is_float:
                return self.saturate(value, source, result)
            instruction = "fpext" if result.bits > source.bits else "fptrunc"
            if result.bits < source.bits and self.flags:
                # LLVM would narrow a product instead, and then fuse it with the next sum.
                value = self.opaque(source, value)
        elif result.is_float:
            instruction = "sitofp" if signed else "uitofp"
        elif result.bits < source.bits:
            instruction = "trunc"
        else:
            instruction = "sext" if signed else "zext"
        return self.convert(instruction, value, source, result)

    def saturate(self, value: Scalar, source: ir.Type, result: ir.Type) -> str:
        """Written out for x86, where LLVM takes vectors apart for its own saturating conversion."""
        if not self.w.target.is_x86:
            name = "fptosi" if result.min else "fptoui"
            to = llvm_type(result, self.lanes)
            return self.w.pure(f"call {to} @llvm.{name}.sat({self.typed(source, value)})")
        original, low, high = value, float(result.min), float(result.max)
        value = self.select(source, self.binary("fcmp ogt", source, value, low), value, low)
        if result.is_narrow:
            value = self.select(source, self.binary("fcmp olt", source, value, high), value, high)
            whole = self.cast(self.convert("fptosi", value, source, ir.I32), ir.I32, result)
        else:
            raw = self.convert("fptosi" if result.min else "fptoui", value, source, result)
            too_large = self.binary("fcmp oge", source, value, float(result.max + 1))
            whole = self.select(result, too_large, result.max, raw)
        if not result.min:
            return whole
        return self.select(result, self.binary("fcmp uno", source, original, 0.0), 0, whole)
