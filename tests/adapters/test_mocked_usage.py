"""A program's own tests may stand a mock in for a response's usage."""

from unittest.mock import MagicMock

from feedback_middleware import with_feedback
from tests.samples import TASK, completion


def test_a_mock_states_only_the_cost_that_it_was_given():
    def cost_of(**more):
        usage = MagicMock(prompt_tokens=100, completion_tokens=10, **more)
        ask = with_feedback()(lambda messages: completion("good") | {"usage": usage})
        return ask.full(TASK).usage.cost

    assert cost_of() is None and cost_of(cost=0.5) == 0.5
