"""Kernels that spell numbers into a buffer. Each returns where the next character goes.

Python spells a number ten times slower and holds the GIL, so that threads would gain nothing.
"""

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.compiler import inlined

NUMBER_BYTES = 20  # the longest that is spelt

_ZERO, _POINT, _MINUS, _EXPONENT = b"0.-e"
_ONE = 60  # the place of 10 ** 0
_TENS = np.array([float(f"1e{power}") for power in range(-_ONE, _ONE + 1)])
_WHOLE_TENS = 10 ** np.arange(NUMBER_BYTES, dtype=np.uint64)
_LOG10_OF_2 = float(np.log10(2))
_SURE_DIGITS = 9  # so many tell any two float32 apart
_DOUBT = 1e-14  # what float64 arithmetic may have lost


@inlined
def _digit_count(number: int) -> int:
    count = 1
    while np.uint64(number) >= _WHOLE_TENS[count]:
        count += 1
    return count


@inlined
def put_decimal(out: Array, at: int, number: int, decimals: int) -> int:
    """A number that is not negative, with a point before its last ``decimals`` digits."""
    end = at + max(_digit_count(number), decimals + 1) + (decimals > 0)
    rest, ten = np.uint64(number), np.uint64(10)
    for place in range(end - 1, at - 1, -1):
        if decimals and place == end - 1 - decimals:
            out[np.uint64(place)] = _POINT
        else:
            out[np.uint64(place)] = np.uint64(_ZERO) + rest % ten
            rest //= ten
    return end


@inlined
def _few_digits(size: float) -> tuple[int, int]:
    """A whole number and a power of ten whose product reads back as this positive float32."""
    exponent = int(np.floor(((np.float64(size).view(np.int64) >> 52) - 1023) * _LOG10_OF_2))
    exponent += size >= _TENS[_ONE + exponent + 1]
    number, power = 0, 0
    for digits in range(6, _SURE_DIGITS + 1):
        power = exponent + 1 - digits
        number = int(size * _TENS[_ONE - power] + 0.5)
        read = number * _TENS[_ONE + power]
        if np.float32(read * (1 - _DOUBT)) == np.float32(read * (1 + _DOUBT)) == size:
            break
    while number % 10 == 0:
        number, power = number // 10, power + 1
    return number, power


@inlined
def put_float(out: Array, at: int, value: np.float32) -> int:
    """A finite value, which C, JSON and spreadsheets all read back as the same float32."""
    if value == 0:
        return put_decimal(out, at, 0, 1)
    if value < 0:
        out[at] = _MINUS
        at += 1
    number, power = _few_digits(np.float64(abs(value)))
    decimals = _digit_count(number) - 1
    exponent = power + decimals
    if -5 < exponent < _SURE_DIGITS:
        if power < 0:
            return put_decimal(out, at, number, -power)
        return put_decimal(out, at, number * 10 ** (power + 1), 1)
    at = put_decimal(out, at, number, decimals)
    out[at], out[at + 1] = _EXPONENT, _MINUS
    return put_decimal(out, at + 1 + (exponent < 0), abs(exponent), 0)
