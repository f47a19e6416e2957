"""examples/python/service.py under uvicorn, on a port of loopback that the kernel picks."""

import http.client
import json
import os
import re
import signal
import urllib.parse

import pytest
from support import ROOT
from tasks import PATIENCE, eventually

ENDLESS = {"pattern": r"(a+)+$", "text": "a" * 80 + "!"}
QUICK = {"pattern": r"q\w+", "text": "a quail", "seconds": 60}


class Service:
    def __init__(self, python, *flags):
        where = "--app-dir", ROOT / "examples/python", "--host", "127.0.0.1", "--port", "0"
        self.program = python("-m", "uvicorn", "service:app", *where, *flags)
        self.port = int(self.await_log(r"running on http://127.0.0.1:(\d+) ")[1])

    def await_log(self, pattern):
        return eventually(lambda: re.search(pattern, self.program.err.read_text()), 2 * PATIENCE)

    def send(self, path, **query):
        """Gives a function that waits for the status and the body."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request("GET", f"{path}?{urllib.parse.urlencode(query)}")

        def answer():
            try:
                response = connection.getresponse()
                return response.status, json.load(response)
            finally:
                connection.close()

        return answer

    def health(self):
        return self.send("/health")()[1]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
def test_it_refuses_an_overload_and_answers_what_it_has_accepted_before_it_exits(python, ending):
    service = Service(python)
    workers = service.health()["workers"]
    assert len(workers) == 2
    for pid in workers:  # This holds the requests up until the shutdown has begun.
        os.kill(pid, signal.SIGSTOP)
    accepted = [service.send("/search", **QUICK) for _ in range(8)]
    eventually(lambda: service.health()["pending"] == 8)
    assert service.send("/search", **QUICK)()[0] == 503

    os.killpg(service.program.pid, ending)
    service.await_log("Waiting for connections to close")
    os.killpg(service.program.pid, signal.SIGCONT)
    assert [answer() for answer in accepted] == [(200, ["quail"])] * 8
    assert service.program.wait() in (0, -ending)  # uvicorn raises the signal again at its end.
    assert "Application shutdown complete" in service.program.err.read_text()


def test_a_bad_request_costs_only_itself_and_does_not_hold_up_the_exit(python):
    service = Service(python, "--timeout-graceful-shutdown", "0")
    assert service.send("/search", pattern="(", text="", seconds=60)()[0] == 400
    status, body = service.send("/search", **ENDLESS, seconds=0.05)()
    assert (status, "time limit" in body["error"]) == (422, True)
    assert service.send("/search", **QUICK)() == (200, ["quail"])

    abandoned = service.send("/search", **ENDLESS, seconds=60)
    eventually(lambda: service.health()["pending"] == 1)
    os.kill(service.program.pid, signal.SIGTERM)
    assert service.program.wait() in (0, -signal.SIGTERM)
    assert "Application shutdown complete" in service.program.err.read_text()
    with pytest.raises(json.JSONDecodeError):  # The answer is uvicorn's own page for an error.
        abandoned()
