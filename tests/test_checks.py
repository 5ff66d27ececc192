from decimal import Decimal

import numpy as np
import pytest
from support import array

from gluon_init import _checks

MASKED = np.ma.masked_equal([1, -999], -999)


def test_a_numpy_array_is_not_copied():
    pixels = np.zeros((3, 2), "uint8")
    assert _checks.numbers("x", pixels) is pixels


@pytest.mark.parametrize(
    "make",
    [
        lambda: array([[1, 2]]),
        lambda: [array([1, 2])],
        lambda: [["1", "2.0"]],
        lambda: ((np.True_, Decimal(2)),),
        lambda: [np.ma.masked_equal([1, 2], -999)],
    ],
)
def test_kinds_of_numbers(make, array_mode):
    found = _checks.numbers("x", make())
    assert type(found) is np.ndarray
    assert found.dtype != object
    assert found.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (MASKED, "x has masked values"),
        ([[[1, 2]], (MASKED,)], "x has masked values"),
        ([1, np.ma.masked], "x has masked values"),
        ([1, "two"], "not an array of numbers.*'two'"),
        ([1, {}], "not an array of numbers.*dict"),
        (np.array([1j]), "dtype is complex"),
        (np.array(["2020-01-01"], "datetime64[ns]"), "dtype is datetime"),
        ([[1, 2], [3]], "x is not an array of numbers"),
    ],
)
def test_what_is_not_numbers(value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        _checks.numbers("x", value)


def test_a_dataframe_names_the_column_at_fault():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"age": [3.5, 4], "ill": [True, False], "town": ["Ayr", "Ely"]})
    assert _checks.numbers("x", table[["age", "ill"]]).tolist() == [[3.5, 1], [4, 0]]
    with pytest.raises(TypeError, match=r"column 'town' of x.*'Ayr'"):
        _checks.numbers("x", table)
    with pytest.raises(TypeError, match=r"column 'age' of x.*NA"):
        _checks.numbers("x", table.assign(age=pandas.array([None, 1], "Int64")))


def test_a_masked_scalar_is_no_number():
    with pytest.raises(TypeError, match="sigma must be a number"):
        _checks.number("sigma", MASKED[1:], at_least=0)
