"""Needs `openai` and OPENAI_API_KEY.

Run: python -m examples.providers.openai_responses MODEL
"""

import sys

from openai import OpenAI

from feedback_middleware import with_feedback
from feedback_middleware.validators import length

brief = with_feedback(validators=[length(max=8, unit="words")])

create = brief(OpenAI().responses.create)
print(create(model=sys.argv[1], input="Describe the sea.").output_text)
