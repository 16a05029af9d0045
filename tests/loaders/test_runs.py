"""A cut of the random runs."""

import pytest

from tests import random_runs


@pytest.mark.parametrize("first", [0, 40])
def test_any_run_gives_the_records_of_plain_lists(tmp_path, first):
    random_runs.check(tmp_path, range(first, first + 40))
