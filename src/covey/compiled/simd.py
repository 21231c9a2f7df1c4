"""A Numba value that holds one float64 for each of 16 particles, with its arithmetic.

The loops are written on these explicit vectors, so their speed does not hang on what LLVM's
auto-vectoriser makes of them. LLVM splits a vector into the registers of the machine at hand.
A plain number next to a vector counts for every lane. Nothing here checks bounds.
"""

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

WIDTH = 16

_FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
# Fusing a multiply with an add is the only liberty allowed: NaN and infinity keep their meaning.
_FUSE = ("contract",)


def padded_order(count: int) -> np.ndarray:
    """The numbers of so many particles, with the last repeated to fill a block of WIDTH."""
    return np.minimum(np.arange(count + -count % WIDTH), count - 1)


def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """A vector that straddles two cache lines takes twice as long to load."""
    raw = np.zeros(rows * columns + 8)
    skip = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) // 8 % 8
    return raw[skip : skip + rows * columns].reshape(rows, columns)


class VectorType(types.Type):
    pass


vector_type = VectorType("Vector")
Vector = Any  # For annotations: such values exist only inside compiled code.


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _FLOATS:
        return value
    first = builder.insert_element(_FLOATS(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    vector, number = vector_type, types.float64
    pairs = [(vector, vector), (vector, number), (number, vector)]

    @infer_global(function)
    class Typing(ConcreteTemplate):
        cases = tuple(vector_type(*pair) for pair in pairs)

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        left, right = (_spread(builder, operand) for operand in operands)
        return getattr(builder, instruction)(left, right, flags=_FUSE)

    for pair in pairs:
        lower_builtin(function, *pair)(lower)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _lanewise(emit: Callable[..., Any], *operand_types: Any) -> tuple[Any, Any]:
    """The signature and code of an operation that takes vectors or numbers and gives a vector."""

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return emit(builder, *(_spread(builder, operand) for operand in operands))

    accepted = (kind if kind == vector_type else types.float64 for kind in operand_types)
    return vector_type(*accepted), lower


def _address(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, operands[0]).data
    return builder.gep(data, [operands[1]])


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """`array[start : start + WIDTH]` of a flat float64 array."""

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        address = _address(context, builder, signature, operands)
        return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=8)

    return vector_type(array, types.intp), lower


@intrinsic(prefer_literal=True)
def load_several(typing: Any, array: Any, start: Any, stride: Any, count: Any) -> Any:
    """A tuple of `count` vectors, `stride` apart. The count must be known when compiling."""
    kind = types.Tuple([vector_type] * count.literal_value)

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        address, vectors = _address(context, builder, signature, operands), []
        for _ in kind:
            vectors.append(builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=8))
            address = builder.gep(address, [operands[2]])
        return context.make_tuple(builder, kind, vectors)

    return kind(array, types.intp, types.intp, count), lower


@intrinsic
def load_one(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]` of a flat float64 array, in every lane."""

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return _spread(builder, builder.load(_address(context, builder, signature, operands)))

    return vector_type(array, types.intp), lower


@intrinsic
def store(typing: Any, array: Any, start: Any, value: Any) -> Any:
    """Write to `array[start : start + WIDTH]` of a flat float64 array."""

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        address = _address(context, builder, signature, operands)
        builder.store(operands[2], builder.bitcast(address, _FLOATS.as_pointer()), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, vector_type), lower


@intrinsic
def fill(typing: Any, number: Any) -> Any:
    return _lanewise(lambda builder, value: value, number)


@intrinsic
def if_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` where `left < right`, and `otherwise` elsewhere, NaN included."""

    def emit(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    return _lanewise(emit, left, right, then, otherwise)


@intrinsic
def any_less(typing: Any, left: Any, right: Any) -> Any:
    """Whether `left < right` in some lane."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    signature, lower = _lanewise(emit, left, right)
    return types.boolean(*signature.args), lower


@intrinsic
def append_less(typing: Any, array: Any, start: Any, value: Any, limit: Any) -> Any:
    """Write the lanes that are under a number to a flat array from `start`, and count them."""

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        address = _address(context, builder, signature, operands)
        mask = builder.fcmp_ordered("<", operands[2], _spread(builder, operands[3]))
        kind = ir.FunctionType(ir.VoidType(), [_FLOATS, address.type, mask.type])
        name = f"llvm.masked.compressstore.v{WIDTH}f64"
        write = cgutils.get_or_insert_function(builder.module, kind, name)
        builder.call(write, [operands[2], address, mask])
        count = builder.ctpop(builder.bitcast(mask, ir.IntType(WIDTH)))
        return builder.zext(count, context.get_value_type(types.intp))

    return types.intp(array, types.intp, vector_type, types.float64), lower


def _call(builder: Any, name: str, value: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, [value])


@intrinsic
def negative_size(typing: Any, value: Any) -> Any:
    """`-abs(value)`."""
    return _lanewise(lambda builder, own: builder.fneg(_call(builder, "fabs", own)), value)


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    return _lanewise(lambda builder, own: _call(builder, "sqrt", own), value)


def bitwise(instruction: str, constant: int) -> Any:
    """A compiled function that applies an LLVM integer instruction to each lane's bits."""

    def emit(builder: Any, value: Any) -> Any:
        bits = builder.bitcast(value, _INTEGERS)
        changed = getattr(builder, instruction)(bits, _INTEGERS([constant] * WIDTH))
        return builder.bitcast(changed, _FLOATS)

    return intrinsic(lambda typing, value: _lanewise(emit, value))


def polynomial(coefficients: Sequence[float]) -> Any:
    """A compiled polynomial with the given coefficients, highest power first."""

    def horner(builder: Any, value: Any, terms: Sequence[float]) -> Any:
        total = _FLOATS([terms[0]] * WIDTH)
        for term in terms[1:]:
            scaled = builder.fmul(total, value, flags=_FUSE)
            total = builder.fadd(scaled, _FLOATS([term] * WIDTH), flags=_FUSE)
        return total

    def emit(builder: Any, value: Any) -> Any:
        # Even and odd powers make two chains that the processor works on at once.
        square = builder.fmul(value, value)
        even = horner(builder, square, coefficients[::-2][::-1])
        odd = horner(builder, square, coefficients[-2::-2][::-1])
        return builder.fadd(builder.fmul(odd, value, flags=_FUSE), even, flags=_FUSE)

    return intrinsic(lambda typing, value: _lanewise(emit, value))
