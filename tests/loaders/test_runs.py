"""A cut of the random runs, and of the random changes."""

import pytest

from tests import random_changes, random_runs


@pytest.mark.parametrize("first", [0, 40])
def test_any_run_gives_the_records_of_plain_lists(tmp_path, first):
    random_runs.check(tmp_path, range(first, first + 40))


def test_any_history_of_changes_gives_each_record_once_in_a_pass(tmp_path):
    random_changes.check(tmp_path, range(40))
