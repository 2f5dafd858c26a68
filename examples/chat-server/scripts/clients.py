"""Streams answers from a server on loopback, and counts their tokens."""

import http.client
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

PATIENCE = 120  # seconds without an event, after which a client gives up
TOPICS = ("rivers music bread chess glass trains bees paper clocks ships maps coffee bridges "
          "forests cities numbers storms deserts books medicine farming painting islands "
          "mountains radio money schools law salt iron sleep stars").split()
ASPECTS = "history science future importance beauty study story meaning".split()

Messages = list[dict[str, str]]


@dataclass
class Answer:
    text: str = ""
    tokens: int = 0
    times: list[float] = field(default_factory=list)  # of the events that had text


def ask(port: int, messages: Messages, most: int,
        show: Callable[[str], object] = lambda text: None) -> Answer:
    """Greedily. Raises OSError."""
    body = {"messages": messages, "max_tokens": most, "temperature": 0, "stream": True,
            "stream_options": {"include_usage": True}}
    connection, answer = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE), Answer()
    try:
        connection.request("POST", "/v1/chat/completions", json.dumps(body),
                           {"Content-Type": "application/json"})
        for line in connection.getresponse():
            if line.startswith((b"data: {", b"{")):
                take(answer, line.removeprefix(b"data: "), show)
    finally:
        connection.close()
    if not answer.tokens:
        raise OSError("an answer was cut off")
    return answer


def take(answer: Answer, line: bytes, show: Callable[[str], object]) -> None:
    event = json.loads(line)
    if "error" in event:
        raise OSError(event["error"]["message"])
    if event.get("usage"):
        answer.tokens = event["usage"]["completion_tokens"]
    if event["choices"] and (text := event["choices"][0]["delta"].get("content")):
        answer.text += text
        answer.times.append(time.perf_counter())
        show(text)


def essay(number: int) -> Messages:
    """Of about 30 tokens, with a long answer."""
    aspect, topic = divmod(number, len(TOPICS))
    return [{"role": "system", "content": "You are a writer."},
            {"role": "user",
             "content": f"Write a long essay on the {ASPECTS[aspect % len(ASPECTS)]} of "
                        f"{TOPICS[topic]}."}]


def run(port: int, streams: int, most: int, first: int = 0) -> tuple[float, float]:
    """Starts the streams at once. Gives tokens a second over the whole time, prompts included; and
    from when the last answer began until the middle one ended, which is 0 if that was sooner."""
    with ThreadPoolExecutor(streams) as pool:
        start = time.perf_counter()
        answers = list(pool.map(lambda i: ask(port, essay(first + i), most), range(streams)))
        whole = sum(answer.tokens for answer in answers) / (time.perf_counter() - start)
    times = [answer.times for answer in answers if answer.times]
    begin = max((each[0] for each in times), default=0)
    end = sorted(each[-1] for each in times)[len(times) // 2] if times else 0
    between = sum(begin < moment <= end for each in times for moment in each)
    return whole, between and between / (end - begin)
