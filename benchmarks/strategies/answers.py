"""The model's answers, kept on disk so that a run can resume."""

import asyncio
import hashlib
import json
from pathlib import Path
from typing import Any

from openai import AsyncOpenAI

#: Options of the decorator, for a function that hands its `attempt` to `Answers.complete`.
THREE_ATTEMPTS: dict[str, Any] = {
    "max_attempts": 3,
    "escalate": {2: {"attempt": 2}, 3: {"attempt": 3}},
}


class Answers:
    """Ways that send the same request at the same attempt get the same answer.

    So two ways differ only where they ask differently, and less of their difference is chance.
    """

    def __init__(self, model: str, max_tokens: int, cache: Path, hides_name: bool = False) -> None:
        self._shown = {"model": "model"} if hides_name else {}
        self._model, self._max_tokens, self._cache = model, max_tokens, cache
        self._client = AsyncOpenAI(timeout=7200)
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.touch()
        self._saved = dict(map(json.loads, cache.read_text("utf-8").splitlines()))
        self._asked: dict[str, asyncio.Task[Any]] = {}

    async def complete(self, messages: list[Any], attempt: int, sample: int = 1) -> Any:
        settings = {"model": self._model, "temperature": 0.7, "max_tokens": self._max_tokens}
        request = {**settings, "messages": messages}
        key = f"{hashlib.sha256(json.dumps(request).encode()).hexdigest()}-{sample}-{attempt}"
        if key not in self._saved and key not in self._asked:
            self._asked[key] = asyncio.create_task(self._ask(key, request))
        return (self._saved.get(key) or await self._asked[key]) | self._shown

    async def _ask(self, key: str, request: dict[str, Any]) -> Any:
        answer = self._saved[key] = (
            await self._client.chat.completions.create(**request)
        ).to_dict()
        with self._cache.open("a", encoding="utf-8") as cache:
            print(json.dumps([key, answer]), file=cache)
        return answer
