"""Errors and ports must survive pickling. An error that does not hangs a `multiprocessing.Pool`."""

import multiprocessing
import pickle

import pytest

from ortperf import errors
from ortperf.runtime.ports import Port

ERROR_CLASSES = [value for value in vars(errors).values() if isinstance(value, type) and issubclass(value, Exception)]
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


def example_of(error_class):
    if error_class is errors.MissingExtra:
        return errors.MissingExtra("A DataFrame", "pandas")
    return error_class("It went wrong.")


def need_an_extra():
    raise example_of(errors.MissingExtra)


@pytest.mark.parametrize("error_class", ERROR_CLASSES)
def test_an_error_survives_pickling(error_class):
    error = example_of(error_class)
    error.add_note("In the second case.")
    for protocol in PROTOCOLS:
        restored = pickle.loads(pickle.dumps(error, protocol))
        assert type(restored) is error_class
        assert str(restored) == str(error)
        assert restored.exit_code == error.exit_code
        assert restored.__notes__ == ["In the second case."]


def test_an_error_in_a_pool_reaches_the_caller():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        call = pool.apply_async(need_an_extra)
        with pytest.raises(errors.MissingExtra, match=r'^A DataFrame needs .*pip install "ortperf\[pandas\]"$'):
            call.get(timeout=30)


def test_a_port_survives_pickling():
    port = Port("scores", "float32", (1, "n", None), kind="sequence of maps", optional=True, key_dtype="int64")
    for protocol in PROTOCOLS:
        restored = pickle.loads(pickle.dumps(port, protocol))
        assert type(restored) is Port
        assert vars(restored) == vars(port)
