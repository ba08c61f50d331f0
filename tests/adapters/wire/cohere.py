"""Cohere's Chat, version 2."""

from tests.adapters.wire.chat import Chat
from tests.adapters.wire.dialects import calls_in
from tests.adapters.wire.server import events, halves, is_json_object, require

ENDINGS = {"stop": "COMPLETE", "calls": "TOOL_CALL", "cut_off": "MAX_TOKENS", "failed": "ERROR"}
# The tokens of Cohere's own preamble are used, but not billed.
USAGE = {
    "tokens": {"input_tokens": 100, "output_tokens": 10},
    "billed_units": {"input_tokens": 20, "output_tokens": 8},
    "cached_tokens": 40,
}
KEYS = {"role", "content", "tool_calls", "tool_plan", "tool_call_id", "citations"}


class Cohere(Chat):
    def check(self, body):
        super().check(body)
        for message in body["messages"]:
            require(message.keys() <= KEYS, "unknown field")
            if message["role"] == "assistant" and isinstance(message.get("content"), list):
                said = [block["text"] for block in message["content"] if block["type"] == "text"]
                require(all(said) and (said or "tool_calls" in message), "empty content")
        for call in calls_in(body):
            require(call.keys() <= {"id", "type", "function"}, "unknown field")
            require(is_json_object(call["function"]["arguments"]), "arguments are not JSON")

    def error(self, status, message):
        return {"id": "error", "message": message}

    def message(self, say):
        content = [{"type": "thinking", "thinking": "hmm"}] if say.thinks else []
        content += [{"type": "text", "text": say.text}] if say.text else []
        message = {"role": "assistant", **({"content": content} if content else {})}
        if say.calls:
            message["tool_calls"] = self.calls(say)
        if say.calls and not say.thinks:
            message["tool_plan"] = "I will use a tool."
        return message

    def answer(self, say, body):
        ending = {"finish_reason": ENDINGS[say.ending], "usage": USAGE}
        return {"id": self.fresh("chat"), "message": self.message(say), **ending}

    def stream(self, say, body):
        def event(kind, index=None, **message):
            place = {} if index is None else {"index": index}
            return {"type": kind, **place, **({"delta": {"message": message}} if message else {})}

        message = self.message(say)
        blanks = {"content": [], "tool_plan": "", "tool_calls": [], "citations": []}
        sent = [{**event("message-start", role="assistant", **blanks), "id": self.fresh("chat")}]
        for index, block in enumerate(message.get("content", ())):
            kind = block["type"]
            sent.append(event("content-start", index, content={**block, kind: ""}))
            sent += [event("content-delta", index, content={kind: p}) for p in halves(block[kind])]
            sent.append(event("content-end", index))
        if "tool_plan" in message:
            sent += [event("tool-plan-delta", tool_plan=p) for p in halves(message["tool_plan"])]
        for index, call in enumerate(message.get("tool_calls", ())):
            opening = {**call, "function": {**call["function"], "arguments": ""}}
            sent.append(event("tool-call-start", index, tool_calls=opening))
            for piece in halves(call["function"]["arguments"]):
                part = {"function": {"arguments": piece}}
                sent.append(event("tool-call-delta", index, tool_calls=part))
            sent.append(event("tool-call-end", index))
        if say.drops:
            return events(sent, named=True)
        end = {"error": "internal error"} if say.fails else {"usage": USAGE}
        sent.append({"type": "message-end", "delta": {"finish_reason": ENDINGS[say.ending], **end}})
        return events(sent, named=True) + "data: [DONE]\n\n"
