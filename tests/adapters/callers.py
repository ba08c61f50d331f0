"""What an ordinary program does between two requests, in each provider's format.

A caller adds the answer that it got to its own history, as the SDK's manual shows, and then the
results of its calls or the user's next words.
"""

from feedback_middleware.adapters import tool_calls_of
from feedback_middleware.adapters._base import as_wire

RESULT = '{"sky": "clear"}'


class Chat:
    takes_system_turns = False

    def user(self, text):
        return {"role": "user", "content": text}

    def system(self, text):
        return {"role": "system", "content": text}

    def answer(self, response):
        message = as_wire(as_wire(response)["choices"][0]["message"])
        for call in message.get("tool_calls", ()):
            call.pop("index", None)
        wanted = ("role", "content", "tool_calls", "thinking_blocks", "reasoning_details")
        kept = {key: message[key] for key in wanted if message.get(key)}
        return [kept | {key: message[key] for key in message.keys() & {"reasoning_content"}}]

    def results(self, response):
        return [self.result(call) for call in tool_calls_of(response)]

    def result(self, call):
        return {"role": "tool", "tool_call_id": call.id, "content": RESULT}


class OpenAI(Chat):
    takes_system_turns = True


class Cohere(Chat):
    def answer(self, response):
        return [response.message]


class Ollama(Cohere):
    def result(self, call):
        return {"role": "tool", "tool_name": call.name, "content": RESULT}


class Responses(OpenAI):
    def answer(self, response):
        return response.output

    def results(self, response):
        return [
            {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
            | ({"caller": call.caller} if call.caller else {})
            for call in response.output
            if call.type == "function_call"
        ]


class Anthropic(OpenAI):
    def answer(self, response):
        return [{"role": "assistant", "content": response.content}]

    def results(self, response):
        return [{"role": "user", "content": super().results(response)}]

    def result(self, call):
        return {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}


class Bedrock(Chat):
    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def answer(self, response):
        blocks = response["output"]["message"]["content"]
        return [{"role": "assistant", "content": [b for b in blocks if b != {"text": ""}]}]

    def results(self, response):
        return [{"role": "user", "content": super().results(response)}]

    def result(self, call):
        return {"toolResult": {"toolUseId": call.id, "content": [{"text": RESULT}]}}


class Gemini(Chat):
    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def answer(self, response):
        return [response.candidates[0].content]

    def results(self, response):
        from google.genai.types import Content

        return [Content(role="user", parts=super().results(response))]

    def result(self, call):
        from google.genai.types import Part

        return Part.from_function_response(name=call.name, response={"sky": "clear"})


class Interactions(Chat):
    def user(self, text):
        return {"type": "user_input", "content": [{"type": "text", "text": text}]}

    def answer(self, response):
        return response.steps

    def result(self, call):
        return {"type": "function_result", "call_id": call.id, "name": call.name, "result": RESULT}


class LangChain(Chat):
    def user(self, text):
        return ("human", text)

    def answer(self, response):
        return [response]

    def result(self, call):
        from langchain_core.messages import ToolMessage

        return ToolMessage(RESULT, tool_call_id=call.id)


class LlamaIndex(Chat):
    def user(self, text, **fields):
        from llama_index.core.llms import ChatMessage

        return ChatMessage(content=text, **fields)

    def answer(self, response):
        return [response.message]

    def result(self, call):
        return self.user(RESULT, role="tool", additional_kwargs={"tool_call_id": call.id})


CALLERS = {
    "openai_chat": OpenAI(),
    "openai_responses": Responses(),
    "anthropic": Anthropic(),
    "bedrock": Bedrock(),
    "gemini": Gemini(),
    "gemini_interactions": Interactions(),
    "mistral": Chat(),
    "cohere": Cohere(),
    "ollama": Ollama(),
    "deepseek": Chat(),
    "vllm": Chat(),
    "litellm_anthropic": Chat(),
    "langchain_openai": LangChain(),
    "langchain_anthropic": LangChain(),
    "llama_index": LlamaIndex(),
}
