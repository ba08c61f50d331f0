"""Needs `google-genai` and GEMINI_API_KEY.

Run: python -m examples.providers.gemini_models MODEL
"""

import sys

from google import genai

from feedback_middleware import with_feedback
from feedback_middleware.validators import length

brief = with_feedback(validators=[length(max=8, unit="words")])

client = genai.Client()
generate = brief(client.models.generate_content)
print(generate(model=sys.argv[1], contents="Describe the sea.").text)
