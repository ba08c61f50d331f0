"""Needs `instructor` and OPENAI_API_KEY.

Run: python -m examples.providers.instructor_create MODEL
"""

import sys

import instructor
from openai import OpenAI
from pydantic import BaseModel

from feedback_middleware import with_feedback
from feedback_middleware.validators import check


class Description(BaseModel):
    text: str


is_brief = check(lambda answer: len(answer.text.split()) <= 8, "Use at most 8 words.")
client = instructor.from_openai(OpenAI(), mode=instructor.Mode.JSON)
create = with_feedback(validators=[is_brief])(client.create)
messages = [{"role": "user", "content": "Describe the sea."}]
print(create(model=sys.argv[1], response_model=Description, messages=messages).text)
