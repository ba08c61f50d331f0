"""Ollama's own API."""

import json

from tests.adapters.wire.server import Say, Server, halves, require


class Ollama(Server):
    def error(self, status, message):
        return {"error": message}

    def check(self, body):
        unanswered = []
        for message in body.get("messages", ()):
            if message["role"] == "tool":
                require(unanswered[:1] == [message["tool_name"]], "results go in order, by name")
                unanswered.pop(0)
            else:
                require(not unanswered, "call without a result")
                unanswered = [call["function"]["name"] for call in message.get("tool_calls", ())]
        require(not unanswered, "call without a result")

    def answer(self, say, body):
        calls = [{"function": {"name": name, "arguments": given}} for name, given in say.calls]
        message = {"role": "assistant", "content": say.text, "tool_calls": calls or None}
        return {
            **({"message": message} if "messages" in body else {"response": say.text}),
            "model": "deepseek-r1:8b",
            "created_at": "2026-01-01T00:00:00Z",
            "done": True,
            "done_reason": "length" if say.is_cut_off else "stop",
            "prompt_eval_count": 100,
            "eval_count": 10,
        }

    def stream(self, say, body):
        first, second = halves(say.text)
        opening = {
            **self.answer(Say(first), body),
            "done": False,
            "done_reason": None,
        }
        rest = [] if say.drops else [self.answer(say._replace(text=second), body)]
        rest = [self.error(500, "The runner has stopped.")] if say.fails else rest
        return "".join(json.dumps(chunk) + "\n" for chunk in [opening, *rest])
