"""Mock servers for real SDK clients. Each answers 400 to what its provider is known to refuse."""

import json
from typing import NamedTuple

import httpx
import httpx2


class Say(NamedTuple):
    """One answer, which each server writes in its own format."""

    text: str = ""
    calls: tuple = ()
    thinks: bool = False
    is_cut_off: bool = False
    drops: bool = False


class Refused(Exception):
    pass


def require(condition, reason):
    if not condition:
        raise Refused(reason)


def events(payloads, named=False):
    lines = (
        (f"event: {p['type']}\n" if named else "") + f"data: {json.dumps(p)}\n\n" for p in payloads
    )
    return "".join(lines)


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class Server:
    """Every answer uses 100 input tokens (40 cached) and 10 output tokens (4 reasoning)."""

    def __init__(self, *script):
        self.script, self.bodies, self.headers = list(script), [], []

    def client(self, is_async, library=httpx2):
        kind = library.AsyncClient if is_async else library.Client
        return kind(transport=self.transport(library))

    def transport(self, library=httpx):
        return library.MockTransport(lambda request: self.handle(request, library.Response))

    def handle(self, request, response):
        body = json.loads(request.content)
        self.bodies.append(body)
        self.headers.append(request.headers)
        try:
            self.check(body)
        except Refused as reason:
            return response(400, json={"error": {"message": str(reason), "type": "invalid"}})
        say = self.script.pop(0)
        if isinstance(say, Exception):
            raise say
        if not isinstance(say, Say):
            status, payload, *headers = say
            content = {"text": payload} if isinstance(payload, str) else {"json": payload}
            return response(status, **content, headers=dict(*headers))
        if body.get("stream") or "streamGenerate" in request.url.path:
            stream = self.stream(say, body)
            return response(200, text=stream, headers={"content-type": "text/event-stream"})
        return response(200, json=self.answer(say, body))

    def fresh(self, prefix):
        return f"{prefix}_{len(self.bodies)}"


class Chat(Server):
    """The strictest of the OpenAI-compatible servers, taken together."""

    def check(self, body):
        unanswered, before = [], None
        for message in body["messages"]:
            role = message["role"]
            require(role != "system" or before is None, "system turn in mid-conversation")
            require((before, role) not in (("user", "user"), ("tool", "user")), "roles alternate")
            require(not message.keys() & {"refusal", "annotations", "parsed"}, "unknown key")
            if role == "tool":
                require(message["tool_call_id"] in unanswered, "result without a call")
                unanswered.remove(message["tool_call_id"])
            else:
                require(not unanswered, "call without a result")
                require(message.get("tool_calls", True), "empty tool_calls")
                unanswered = [call["id"] for call in message.get("tool_calls", ())]
                require("parsed_arguments" not in str(message), "unknown key")
            require(unanswered or message.get("content"), "empty content")
            before = role
        require(not unanswered and before in ("user", "tool"), "nothing to answer")

    def answer(self, say, body):
        message = {"role": "assistant", "content": say.text or None, "refusal": None}
        if say.thinks:
            message["reasoning_content"] = "hmm"
        if say.calls:
            message["tool_calls"] = [
                {
                    "id": self.fresh(f"call{i}"),
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for i, (name, arguments) in enumerate(say.calls)
            ]
        finish = "length" if say.is_cut_off else "tool_calls" if say.calls else "stop"
        return {
            "id": self.fresh("chatcmpl"),
            "object": "chat.completion",
            "created": 1,
            "model": "test",
            "choices": [
                {"index": 0, "message": {**message, "annotations": []}, "finish_reason": finish}
            ],
            "usage": {
                "prompt_tokens": 100,
                "completion_tokens": 10,
                "total_tokens": 110,
                "prompt_tokens_details": {"cached_tokens": 40},
                "completion_tokens_details": {"reasoning_tokens": 4},
            },
        }

    def stream(self, say, body):
        whole = self.answer(say, body)
        [choice] = whole["choices"]
        deltas = [{"role": "assistant", "content": piece} for piece in halves(say.text)]
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            first, second = halves(call["function"]["arguments"])
            opening = {**call, "function": {**call["function"], "arguments": first}}
            for part in (opening, {"function": {"arguments": second}}):
                deltas.append({"tool_calls": [{**part, "index": index}]})
        base = {**whole, "object": "chat.completion.chunk", "usage": None}
        chunks = [{**base, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if say.drops:
            return events(chunks)
        end = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        chunks += [{**base, "choices": [end]}, {**base, "choices": [], "usage": whole["usage"]}]
        return events(chunks) + "data: [DONE]\n\n"


class Responses(Server):
    def __init__(self, *script):
        super().__init__(*script)
        self.held, self.open_calls, self.follows = [], [], {}

    def check(self, body):
        given = body.get("input", [])
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        unanswered = list(self.open_calls) if "conversation" in body else []
        for item, after in zip(given, [*given[1:], {}], strict=False):
            require(
                "conversation" not in body or item.get("id", item) not in self.held, "duplicate"
            )
            require(None not in item.values() and "parsed" not in str(item), "unknown key")
            require(item.get("role") != "assistant" or "type" in item, "no type")
            require(item.get("content", True) or item["type"] == "reasoning", "empty content")
            if item.get("type") == "reasoning":
                require(self.follows.get(after.get("id")) == item["id"], "reasoning alone")
                require(body.get("store", True) or "encrypted_content" in item, "not stored")
            elif item.get("id") in self.follows:
                require(self.follows[item["id"]] in [i.get("id") for i in given], "no reasoning")
            if item.get("type") == "function_call":
                unanswered.append(item["call_id"])
            elif item.get("type") == "function_call_output":
                require(item["call_id"] in unanswered, "result without a call")
                unanswered.remove(item["call_id"])
        require(not unanswered, "call without a result")
        self.held += given

    def answer(self, say, body):
        output = []
        if say.text:
            content = [{"type": "output_text", "text": say.text, "annotations": []}]
            message = {"type": "message", "role": "assistant", "phase": "final_answer"}
            output.append({**message, "id": self.fresh("msg"), "content": content})
        for i, (name, arguments) in enumerate(say.calls):
            ids = {"id": self.fresh(f"fc{i}"), "call_id": self.fresh(f"call{i}")}
            output.append(
                {**ids, "type": "function_call", "name": name, "arguments": json.dumps(arguments)}
            )
        if say.thinks:
            self.follows.update((item["id"], self.fresh("rs")) for item in output[:1])
            output.insert(0, {"type": "reasoning", "id": self.fresh("rs"), "summary": []})
        self.held += [item["id"] for item in output]
        self.open_calls = [item["call_id"] for item in output if "call_id" in item]
        return {
            "id": self.fresh("resp"),
            "object": "response",
            "model": "test",
            "store": body.get("store", True),
            "status": "incomplete" if say.is_cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if say.is_cut_off else None,
            "output": output,
            "usage": {
                "input_tokens": 100,
                "output_tokens": 10,
                "total_tokens": 110,
                "input_tokens_details": {"cached_tokens": 40},
                "output_tokens_details": {"reasoning_tokens": 4},
            },
        }

    def stream(self, say, body):
        whole = self.answer(say, body)
        deltas = [{"type": "response.output_text.delta", "delta": d} for d in halves(say.text)]
        end = [] if say.drops else [{"type": f"response.{whole['status']}", "response": whole}]
        return events(deltas + end, named=True)


class Anthropic(Server):
    @staticmethod
    def signature(prefix):
        return f"sig{hash(json.dumps(prefix, sort_keys=True))}"

    def check(self, body):
        unanswered = []
        for at, message in enumerate(body["messages"]):
            blocks = message["content"]
            blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
            require(message["role"] in ("user", "assistant") and blocks, "bad role, or empty")
            require(blocks[-1]["type"] != "thinking", "turn ends in thinking")
            results = [block.get("tool_use_id") for block in blocks[: len(unanswered)]]
            require(results == unanswered, "results must come first, one a call")
            unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
            for block in blocks:
                require(block.get("text", "x").strip() and block.get("content", "x"), "empty block")
                require("parsed_output" not in block, "unknown key")
                if block["type"] == "thinking":
                    is_bound = block["signature"] == self.signature(body["messages"][:at])
                    require(is_bound, "the prefix of a signed block has changed")
        require(not unanswered, "call without a result")

    def answer(self, say, body):
        signed = {"thinking": "hmm", "signature": self.signature(body["messages"])}
        content = [{"type": "thinking", **signed}] if say.thinks else []
        content += [{"type": "text", "text": say.text}] if say.text else []
        for i, (name, given) in enumerate(say.calls):
            content.append(
                {"type": "tool_use", "id": self.fresh(f"toolu{i}"), "name": name, "input": given}
            )
        stop = "max_tokens" if say.is_cut_off else "tool_use" if say.calls else "end_turn"
        return {
            "id": self.fresh("msg"),
            "type": "message",
            "role": "assistant",
            "model": "test",
            "content": content,
            "stop_reason": stop,
            "usage": {
                "input_tokens": 50,
                "cache_read_input_tokens": 40,
                "cache_creation_input_tokens": 10,
                "output_tokens": 10,
                "output_tokens_details": {"thinking_tokens": 4},
            },
        }

    def stream(self, say, body):
        whole = self.answer(say, body)
        usage = {**whole["usage"], "output_tokens": 1}
        opening = {**whole, "content": [], "stop_reason": None, "usage": usage}
        sent = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(whole["content"]):
            if block["type"] == "tool_use":
                start, pieces = {**block, "input": {}}, halves(json.dumps(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            else:
                keys = [key for key in block if key != "type"]
                start = {**block, **dict.fromkeys(keys, "")}
                deltas = [{"type": f"{key}_delta", key: block[key]} for key in keys]
            sent.append({"type": "content_block_start", "index": index, "content_block": start})
            sent += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            sent.append({"type": "content_block_stop", "index": index})
        end = {"delta": {"stop_reason": whole["stop_reason"]}, "usage": whole["usage"]}
        sent += [] if say.drops else [{"type": "message_delta", **end}, {"type": "message_stop"}]
        return events(sent, named=True)


class Gemini(Server):
    def check(self, body):
        unanswered = []
        for content in body["contents"]:
            parts = content.get("parts")
            require(content["role"] in ("user", "model") and parts, "bad role, or no parts")
            results = [part.get("functionResponse", {}).get("name") for part in parts]
            require(results == unanswered or not (unanswered or any(results)), "one result a call")
            calls = [part for part in parts if "functionCall" in part]
            require(not calls or calls[0].get("thoughtSignature") == "c2ln", "no signature")
            unanswered = [part["functionCall"]["name"] for part in calls]
        require(not unanswered and content["role"] == "user", "nothing to answer")

    def answer(self, say, body):
        calls = [{"functionCall": {"name": name, "args": given}} for name, given in say.calls]
        for call in calls[:1]:
            call["thoughtSignature"] = "c2ln"
        parts = [{"text": "hmm", "thought": True}] if say.thinks else []
        parts += [{"text": say.text}] if say.text else []
        content = {"role": "model", **({"parts": parts + calls} if parts + calls else {})}
        finish = "MAX_TOKENS" if say.is_cut_off else "STOP"
        return {
            "candidates": [{"content": content, "finishReason": finish}],
            "modelVersion": "test",
            "usageMetadata": {
                "promptTokenCount": 100,
                "cachedContentTokenCount": 40,
                "candidatesTokenCount": 6,
                "thoughtsTokenCount": 4,
            },
        }

    def stream(self, say, body):
        first, second = halves(say.text)
        opening = {"candidates": [{"content": {"role": "model", "parts": [{"text": first}]}}]}
        rest = [] if say.drops else [self.answer(say._replace(text=second), body)]
        return events([opening, *rest])


class Ollama(Server):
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
            **self.answer(say._replace(text=first), body),
            "done": False,
            "done_reason": None,
        }
        rest = [] if say.drops else [self.answer(Say(second, is_cut_off=say.is_cut_off), body)]
        return "".join(json.dumps(chunk) + "\n" for chunk in [opening, *rest])
