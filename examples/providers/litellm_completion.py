"""Needs `litellm` and the key of the model's provider.

Run: python -m examples.providers.litellm_completion MODEL
"""

import sys

import litellm

from feedback_middleware import with_feedback
from feedback_middleware.validators import length

brief = with_feedback(validators=[length(max=8, unit="words")])

completion = brief(litellm.completion)
messages = [{"role": "user", "content": "Describe the sea."}]
print(completion(model=sys.argv[1], messages=messages).choices[0].message.content)
