"""Needs `anthropic` and ANTHROPIC_API_KEY.

Run: python -m examples.providers.anthropic_messages MODEL
"""

import sys

from anthropic import Anthropic

from feedback_middleware import with_feedback
from feedback_middleware.validators import length

brief = with_feedback(validators=[length(max=8, unit="words")])

create = brief(Anthropic().messages.create)
messages = [{"role": "user", "content": "Describe the sea."}]
print(create(model=sys.argv[1], max_tokens=500, messages=messages).content[-1].text)
