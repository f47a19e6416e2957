"""Factories and flaky tasks, for the tests of per_worker(), start() and retry_on."""

import os
import time
import uuid

from tasks import Box, Gate, state

import covey


class Model:
    """Signs the gate when it is built, and knows which copy it is."""

    def __init__(self, gate=None, *, label=None):
        if gate:
            gate.sign()
        self.label = label
        self.identity = covey.worker_index(), uuid.uuid4()

    def __call__(self, *_):
        return self.identity


def identify(model, *_):
    return type(model), model.identity


def search(*args, **kwargs):
    """The identities of the models in a call, however deep."""
    found, pending = [], [args, kwargs]
    for each in pending:
        if isinstance(each, Model):
            found.append(each.identity)
        elif isinstance(each, dict):
            pending += each.values()
        elif isinstance(each, list | tuple):
            pending += each
        elif isinstance(each, Box):
            found.append(each.value.identity)
    return found


def connection(log, name, *_):
    with open(log, "a") as file:
        print("open", name, file=file)
    yield name
    with open(log, "a") as file:
        print("close", name, covey.worker_index(), file=file)


def never_yields():
    return
    yield


def slow_model(seconds):
    time.sleep(seconds)
    return Model()


def index_at(gate):
    return gate.hold(covey.worker_index())


def remember_index():
    state[os.getpid(), covey.worker_index()] = True


def initializer_saw_index(gate):
    return gate.hold(state.get((os.getpid(), covey.worker_index()))), covey.worker_index()


class Flaky(ConnectionError):
    pass


def fail_at_first(path, failures, error=Flaky):
    """Gives the number of its attempt, once it has failed so often."""
    gate = Gate(path)
    gate.sign()
    attempt = len(gate.pids())
    if attempt <= failures:
        raise error(f"attempt {attempt}")
    return attempt


def hang_at_first(path):
    gate = Gate(path)
    return "in time" if gate.pids() else gate.hold()
