"""Bedrock's Converse and ConverseStream."""

import io
import json
import re
import struct
import zlib

import httpx

from tests.adapters.wire.anthropic import Anthropic
from tests.adapters.wire.server import Server, halves, require, written

ENDINGS = {
    "stop": "end_turn",
    "calls": "tool_use",
    "cut_off": "max_tokens",
    "filtered": "guardrail_intervened",
}
ERRORS = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}
USAGE = {
    "inputTokens": 50,
    "cacheReadInputTokens": 40,
    "cacheWriteInputTokens": 10,
    "outputTokens": 10,
    "totalTokens": 110,
}


def frames(*events):
    """AWS's binary event stream. An event is `{name: payload}`."""
    stream = b""
    for event in events:
        [(name, payload)] = event.items()
        kind = "exception" if name.endswith("Exception") else "event"
        named = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
        headers = b"".join(
            struct.pack(f"!B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
            for k, v in named.items()
        )
        body = json.dumps({**payload, "p": "abcdef"}).encode()  # AWS pads each event
        prelude = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
        frame = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + body
        stream += frame + struct.pack("!I", zlib.crc32(frame))
    return stream


class Bedrock(Server):
    """The strictest of Bedrock's model families, taken together."""

    stream_type = "application/vnd.amazon.eventstream"

    def send(self, request, **_):
        """For botocore's `before-send` event, whose answer takes the place of the network."""
        from botocore.awsrequest import AWSResponse
        from urllib3 import HTTPResponse

        sent = httpx.Request("POST", request.url, content=request.body)
        response = self.handle(sent, httpx.Response)
        self.body = HTTPResponse(io.BytesIO(response.content), preload_content=False)
        return AWSResponse(request.url, response.status_code, dict(response.headers), self.body)

    def error(self, status, message):
        return {"__type": ERRORS.get(status, "InternalServerException"), "message": message}

    def check(self, body):
        unanswered = []
        for at, message in enumerate(body["messages"]):
            blocks = message["content"]
            require(message["role"] == ("user", "assistant")[at % 2], "roles alternate")
            require(blocks and "reasoningContent" not in blocks[-1], "empty, or ends in thinking")
            results = [block["toolResult"] for block in blocks if "toolResult" in block]
            if message["role"] == "user":
                require([r["toolUseId"] for r in results] == unanswered, "one result a call")
                require(len(results) in (0, len(blocks)), "text beside tool results")
                require(not any("status" in result for result in results), "no status field")
            calls = [block["toolUse"] for block in blocks if "toolUse" in block]
            unanswered = [call["toolUseId"] for call in calls if "type" not in call]
            for call in calls:
                require(isinstance(call["input"], dict), "input must be a JSON object")
                require(re.fullmatch("[a-zA-Z0-9_-]{1,64}", call["name"]), "bad tool name")
            for block in blocks:
                require(block.get("text", "x").strip(), "blank text")
                if thought := block.get("reasoningContent", {}).get("reasoningText"):
                    signature = Anthropic.signature(body["messages"][:at])
                    require(thought.get("signature") == signature, "the signed prefix has changed")
        require(not unanswered, "call without a result")

    def content(self, say, body):
        signed = {"text": "hmm", "signature": Anthropic.signature(body.get("messages"))}
        content = [{"reasoningContent": {"reasoningText": signed}}] if say.thinks else []
        content += [{"text": say.text}] if say.text or say.calls else []  # blank before a call
        for i, (name, given) in enumerate(say.calls):
            call = {"toolUseId": self.fresh(f"tooluse{i}"), "name": name, "input": given}
            content.append({"toolUse": call})
        return content

    def answer(self, say, body):
        return {
            "output": {"message": {"role": "assistant", "content": self.content(say, body)}},
            "stopReason": ENDINGS[say.ending],
            "usage": USAGE,
            "metrics": {"latencyMs": 1},
        }

    def stream(self, say, body):
        sent = [{"messageStart": {"role": "assistant"}}]
        for index, block in enumerate(self.content(say, body)):
            place = {"contentBlockIndex": index}
            if call := block.get("toolUse"):  # only a call has an event that starts it
                deltas = [{"toolUse": {"input": p}} for p in halves(written(call.pop("input")))]
                sent.append({"contentBlockStart": {"start": block, **place}})
            elif "text" in block:
                deltas = [{"text": piece} for piece in halves(block["text"])]
            else:
                thought = block["reasoningContent"]["reasoningText"]
                deltas = [{"reasoningContent": {key: thought[key]}} for key in thought]
            sent += [{"contentBlockDelta": {"delta": delta, **place}} for delta in deltas]
            sent.append({"contentBlockStop": place})
        if say.fails:
            sent.append({"modelStreamErrorException": {"message": "Retry your request."}})
        elif not say.drops:
            sent.append({"messageStop": {"stopReason": ENDINGS[say.ending]}})
            sent.append({"metadata": {"usage": USAGE, "metrics": {"latencyMs": 1}}})
        return frames(*sent)
