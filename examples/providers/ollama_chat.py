"""Needs `ollama` and a running Ollama.

Run: python -m examples.providers.ollama_chat MODEL
"""

import sys

import ollama

from feedback_middleware import with_feedback
from feedback_middleware.validators import length

brief = with_feedback(validators=[length(max=8, unit="words")])

chat = brief(ollama.chat)
messages = [{"role": "user", "content": "Describe the sea."}]
print(chat(model=sys.argv[1], messages=messages).message.content)
