"""Needs `llama-index-llms-openai` and OPENAI_API_KEY.

Run: python -m examples.providers.llama_index_chat MODEL
"""

import sys

from llama_index.core.llms import ChatMessage
from llama_index.llms.openai import OpenAI

from feedback_middleware import with_feedback
from feedback_middleware.validators import length

brief = with_feedback(validators=[length(max=8, unit="words")])

chat = brief(OpenAI(model=sys.argv[1]).chat)
print(chat([ChatMessage(content="Describe the sea.")]).message.content)
