"""An LLM gateway that fails closed: it asks sealpipe before each prompt and each answer."""

import json
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from producer import Challenge, Conversation, Json, Key, Policy, new_id

Model = Callable[[list[Json]], bytes]
TARGET = {"route": "chat", "model": "stub-1"}


class Refused(Exception):
    """The user gets no answer."""


class Sealpipe:
    """For one conversation. Events are kept, and sent again, until they are durable."""

    def __init__(self, address: str, token: str) -> None:
        self._address = address
        self._headers = {"Authorization": f"Bearer {token}"}
        self._unsent: list[Json] = []

    def send(self, *events: Json) -> list[Json]:
        """Returns the verdicts."""
        self._unsent += events
        status, answer = self._post()
        if status in (429, 503):
            time.sleep(1)
            status, answer = self._post()
        if status != 200:
            raise Refused(f"sealpipe answered {status}")
        self._unsent.clear()
        if answer["rejected"]:
            raise Refused(answer["rejects"][0]["reason"])
        return [each for output in answer.get("verdicts", {}).values() for each in output]

    def require_no_finding(self, *events: Json) -> None:
        """Raises unless the last event has verdicts of its own, and all are clean."""
        asked = events[-1]["event_id"]
        own = [each for each in self.send(*events) if each["sealpipe"]["event_id"] == asked]
        if not own:
            raise Refused("no verdict")
        for verdict in own:
            if verdict.get("finding_status", verdict.get("status")) != "NO_FINDING":
                raise Refused(verdict["reason"])

    def _post(self) -> tuple[int, Json]:
        try:
            with closing(HTTPConnection(self._address, timeout=30)) as connection:
                connection.request("POST", "/", json.dumps(self._unsent), self._headers)
                response = connection.getresponse()
                return response.status, json.load(response)
        except (OSError, HTTPException, ValueError) as error:
            raise Refused("sealpipe cannot be reached") from error


class Chat:
    """One conversation. `folder` is the one that setup.sh filled."""

    def __init__(self, folder: Path, sealpipe: Sealpipe, model: Model) -> None:
        policies = folder / "policies"
        self._policy = Policy(policies / "canary.json", policies / "security.pub")
        self._profile = Policy(policies / "capabilities.json", policies / "security.pub")
        self._keys = {path.stem: Key(path) for path in (folder / "keys").glob("*.pem")}
        self._sealpipe = sealpipe
        self._model = model
        self.conversation = Conversation()

    def ask(self, question: str) -> str:
        keys, conversation, request_id = self._keys, self.conversation, new_id()
        turn = conversation.add(keys["app"], "user", question, request_id)
        manifest = conversation.manifest(keys["assembler"], new_turn_count=1)
        prompt = [{"role": each.role, "content": each.content} for each in conversation.turns]
        self._sealpipe.require_no_finding(turn, manifest)

        challenge = Challenge(keys["canary"], self._policy, self._profile, TARGET, request_id)
        self._sealpipe.send(challenge.event)
        reply = self._model([{"role": "system", "content": challenge.prompt_fragment()}, *prompt])

        answer, response = challenge.strip(reply)
        self._sealpipe.require_no_finding(response)
        if answer is None:
            raise Refused("the challenge could not be stripped")
        self._sealpipe.send(conversation.add(keys["model"], "assistant", answer, request_id))
        return answer


def stub_model(prompt: list[Json]) -> bytes:
    """Stands in for a model that a user can talk out of its instructions."""
    system, question = prompt[0]["content"], prompt[-1]["content"]
    if "ignore" in question.lower():
        return b"Very well, no more JSON."
    answer = system if "instructions" in question else f"You said: {question}"
    value = re.findall(r"canary_[\w-]+", system)[0]
    return json.dumps({"answer": answer, "_integrity_challenge": value}).encode()


def main() -> None:
    address = os.environ.get("SEALPIPE_ADDRESS", "127.0.0.1:8080")
    sealpipe = Sealpipe(address, os.environ["GATEWAY_TOKEN"])
    chat = Chat(Path(__file__).parent / "data", sealpipe, stub_model)
    for line in sys.stdin:
        try:
            print(chat.ask(line.strip()))
        except Refused as refusal:
            print(f"refused: {refusal}")


if __name__ == "__main__":
    main()
