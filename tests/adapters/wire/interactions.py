"""Gemini's Interactions."""

import json

from tests.adapters.wire.server import Server, halves, require, written

STATUSES = {
    "stop": "completed",
    "calls": "requires_action",
    "cut_off": "incomplete",
    "failed": "failed",
    "filtered": "failed",
}
CODES = {
    400: "invalid_request",
    401: "authentication",
    429: "rate_limit_exceeded",
    500: "api_error",
    503: "service_unavailable",
}
FAILURES = {
    "failed": {"code": "gateway_timeout", "message": "Deadline expired."},
    "filtered": {"code": "safety", "message": "Output blocked."},
}
USAGE = {
    "total_input_tokens": 100,
    "total_cached_tokens": 40,
    "total_output_tokens": 6,
    "total_thought_tokens": 4,
    "total_tokens": 110,
}


def step_events(*sent):
    return "".join(f"event: {e['event_type']}\ndata: {json.dumps(e)}\n\n" for e in sent)


class Interactions(Server):
    def __init__(self, *script):
        super().__init__(*script)
        self.open_calls = {}

    def error(self, status, message):
        return {"error": {"code": CODES.get(status, "api_error"), "message": message}}

    def check(self, body):
        steps = body.get("input", "a continuation")
        if not isinstance(steps, list) or all(step.get("type") == "text" for step in steps):
            steps = [{"type": "user_input", "content": [steps]}]
        unanswered = list(self.open_calls.get(body.get("previous_interaction_id"), ()))
        is_signed, kind = False, None
        for step in steps:
            before, kind = kind, step.get("type")
            require((before, kind) != ("function_result", "user_input"), "a turn after results")
            require(kind and kind not in ("text", "image") and "role" not in step, "not a step")
            if kind in ("user_input", "model_output"):
                require(step.get("content") and '"text": ""' not in json.dumps(step), "no content")
            if kind == "thought":
                require(step.get("signature") == "c2ln", "bad signature")
                is_signed = True
            elif kind == "function_call":
                require(is_signed and isinstance(step["arguments"], dict), "unsigned, or no object")
                unanswered.append((step["id"], step["name"]))
            elif kind == "function_result":
                require(unanswered[:1] == [(step["call_id"], step.get("name"))], "not its call")
                unanswered.pop(0)
            if kind in ("user_input", "function_result"):
                is_signed = False
            require(kind != "user_input" or not unanswered, "call without a result")
        require(not unanswered and kind in ("user_input", "function_result"), "nothing to answer")

    def steps(self, say):
        summary = {"summary": [{"type": "text", "text": "hmm"}]} if say.thinks else {}
        steps = [{"type": "thought", "signature": "c2ln", **summary}]
        if say.text:
            steps.append({"type": "model_output", "content": [{"type": "text", "text": say.text}]})
        for i, (name, given) in enumerate(say.calls):
            call = {"id": self.fresh(f"call{i}"), "name": name, "arguments": given}
            steps.append({"type": "function_call", **call})
        self.open_calls[self.fresh("v1")] = [(s["id"], s["name"]) for s in steps if "id" in s]
        return steps

    def envelope(self, status):
        return {"id": self.fresh("v1"), "object": "interaction", "model": self.model} | {
            "status": status
        }

    def answer(self, say, body):
        errors = {"errors": [FAILURES[say.ending]]} if say.ending in FAILURES else {}
        said = {"steps": self.steps(say), "usage": USAGE}
        return {**self.envelope(STATUSES[say.ending]), **said, **errors}

    def stream(self, say, body):
        update = {"interaction_id": self.fresh("v1"), "status": "in_progress"}
        sent = [
            {"event_type": "interaction.created", "interaction": self.envelope("in_progress")},
            {"event_type": "interaction.status_update", **update},
        ]
        for index, step in enumerate(self.steps(say)):
            start, deltas = self.pieces(step)
            sent.append({"event_type": "step.start", "index": index, "step": start})
            sent += [{"event_type": "step.delta", "index": index, "delta": d} for d in deltas]
            sent.append({"event_type": "step.stop", "index": index})
        if say.drops:
            return step_events(*sent)
        if say.ending in FAILURES:
            return step_events(*sent, {"event_type": "error", "error": FAILURES[say.ending]})
        ended = {**self.envelope(STATUSES[say.ending]), "usage": USAGE}
        sent.append({"event_type": "interaction.completed", "interaction": ended})
        return step_events(*sent) + "event: done\ndata: [DONE]\n\n"

    def pieces(self, step):
        if step["type"] == "function_call":
            pieces = halves(written(step["arguments"]))
            deltas = [{"type": "arguments_delta", "arguments": piece} for piece in pieces]
            return {**step, "arguments": {}}, deltas
        if step["type"] == "thought":
            deltas = [{"type": "thought_summary", "content": s} for s in step.get("summary", ())]
            deltas.append({"type": "thought_signature", "signature": step["signature"]})
        else:
            deltas = [{"type": "text", "text": p} for p in halves(step["content"][0]["text"])]
        return {"type": step["type"]}, deltas
