"""Bad sampling settings are refused in plain words, however they are passed."""

import math

import numpy as np
import pytest

from countermark import CountermarkError
from countermark.engines.sampling import Sampling


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((0,), {}, "max tokens must be at least 1"),
        ((2.5,), {}, "max tokens must be at least 1"),
        ((5, 6), {}, "min tokens must be from 0 to max tokens"),
        ((5, 0, math.nan), {}, "the temperature must be 0 or more"),
        ((), {"temperature": math.inf}, "the temperature must be 0 or more"),
        ((), {"top_k": -1}, "top-k must be 0 or more"),
        ((), {"top_p": 0}, "top-p must be above 0 and at most 1"),
        ((), {"top_q": 1}, "there is no setting 'top_q'"),
    ],
)
def test_a_bad_setting_is_named(arguments, options, message):
    with pytest.raises(CountermarkError, match=f"^{message}$"):
        Sampling(*arguments, **options)


def test_numpy_numbers_are_accepted():
    assert Sampling(np.int64(5), temperature=np.float32(0.5)) == Sampling(5, temperature=0.5)
