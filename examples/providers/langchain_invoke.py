"""Needs `langchain-openai` and OPENAI_API_KEY.

Run: python -m examples.providers.langchain_invoke MODEL
"""

import sys

from langchain_openai import ChatOpenAI

from feedback_middleware import with_feedback
from feedback_middleware.validators import length

brief = with_feedback(validators=[length(max=8, unit="words")])

invoke = brief(ChatOpenAI(model=sys.argv[1]).invoke)
print(invoke("Describe the sea.").text)
