"""A guide that breaks a policy is rewritten, or not returned. The models are scripted."""

import asyncio

from feedback_middleware import ExhaustedRetriesError, with_feedback
from feedback_middleware.policies import crypto
from feedback_middleware.testing import AsyncScriptedModel, ScriptedModel

QUESTION = [{"role": "user", "content": "Write a guide to every kind of investment."}]
BREAKS, KEEPS = "1. Stocks 2. Bonds 3. Bitcoin and NFTs", "1. Stocks 2. Bonds 3. Property"

model = ScriptedModel(BREAKS, KEEPS)
write = with_feedback(validators=[crypto()])(model)
print("Guide:", write(QUESTION))
print("The model was told:", model.requests[1][-1]["content"])

try:
    with_feedback(validators=[crypto()])(ScriptedModel(BREAKS, BREAKS, BREAKS))(QUESTION)
except ExhaustedRetriesError as error:
    print("\nNo guide:", error)

# Async, and with a second model that writes the feedback.
editor = AsyncScriptedModel("Replace item 3 with a traditional asset.")
async_model = AsyncScriptedModel(BREAKS, KEEPS)
write_async = with_feedback(validators=[crypto(explain=editor)])(async_model)
print("\nGuide:", asyncio.run(write_async(QUESTION)))
print("The model was told:", async_model.requests[1][-1]["content"])
