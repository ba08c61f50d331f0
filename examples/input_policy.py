"""A question that breaks a policy gets guidance, and no model call. The models are scripted."""

import asyncio

from feedback_middleware import InputRejected, with_feedback
from feedback_middleware.policies import crypto, pii
from feedback_middleware.testing import AsyncScriptedModel, ScriptedModel

model = ScriptedModel("A bond is a loan that you make.")
ask = with_feedback(input_validators=[crypto(), pii(action="redact")])(model)

for question in ("How do I buy Bitcoin?", "What is a bond? Reply to jo@example.com"):
    try:
        print("Answer:", ask(question))
    except InputRejected as rejection:
        print("Guidance:", rejection.feedback)
print("The model saw:", model.requests)

# Async, and with a second model that writes the guidance.
adviser = AsyncScriptedModel("I cannot help with coins, but I can explain index funds.")
ask_async = with_feedback(input_validators=[crypto(explain=adviser)])(AsyncScriptedModel())
try:
    asyncio.run(ask_async("How do I buy Bitcoin?"))
except InputRejected as rejection:
    print("Guidance:", rejection.feedback)
