"""A function may return a table, whose columns read as attributes."""

import pandas
import pytest

from feedback_middleware import RetryableFailure, with_feedback
from feedback_middleware.validators import has_fields


@pytest.mark.parametrize("column", ["count", "type", "choices"])
def test_has_fields_takes_a_tables_columns_and_not_its_attributes(column):
    table = pandas.DataFrame({column: [1, 2]})
    assert with_feedback(validators=[has_fields(column)])(lambda prompt: table)("Count.") is table
    with pytest.raises(RetryableFailure, match="size: is missing"):
        has_fields("size")(table)
