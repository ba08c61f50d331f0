import random
from statistics import fmean

from feedback_middleware import with_feedback
from feedback_middleware.adapters import text_of
from tests.samples import TASK, completion, is_good


class Simulated:
    """Its first answer is bad. Each way of retrying mends it at a rate and a cost of its own."""

    def __init__(self, append, restate, resend=0, *, seed=0, name="test"):
        self.rates = {"append": append, "restate": restate, "resend": resend}
        self.tokens = dict.fromkeys(self.rates, 100)
        self.random = random.Random(seed)
        self.name, self.bad = name, "bad"

    def answer(self, messages, is_retry=False, **settings):
        way = "append" if len(messages) > 1 else "resend" if messages == TASK else "restate"
        is_fixed = is_retry and self.random.random() < self.rates[way]
        return completion("good" if is_fixed else self.bad, self.tokens[way], model=self.name)

    def decorated(self, **options):
        options = {"validators": [is_good], "max_attempts": 2, "extract": text_of, **options}
        return with_feedback(escalate={2: {"is_retry": True}}, **options)(self.answer)


def retries(ask, calls, **settings):
    return [ask.full(TASK, **settings).history[1] for _ in range(calls)]


def ways(ask, calls, **settings):
    return [retry.strategy for retry in retries(ask, calls, **settings)]


def rescue_rate(ask, calls):
    return fmean(retry.failure is None for retry in retries(ask, calls))
