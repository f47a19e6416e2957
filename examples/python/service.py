"""A web service that runs each request's work in a process, with limits and a clean shutdown.

    pip install starlette uvicorn
    uvicorn service:app --timeout-graceful-shutdown 20
    curl -G localhost:8000/search --data-urlencode 'pattern=q\\w+' -d text=a+quail

It searches a text with the client's regular expression. A bad pattern can take years, and
nothing can interrupt that in a thread.
"""

import asyncio
import contextlib
import multiprocessing
import re
import signal
from collections.abc import AsyncIterator

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import covey

WORKERS = 2
MOST_REQUESTS = 8  # running or queued; further ones are refused
MOST_SECONDS = 60.0


def find_all(pattern: str, text: str) -> list[str]:
    return [match.group() for match in re.finditer(pattern, text)]


def ignore_signals() -> None:
    """Ctrl-C and systemd signal the workers too, which would fail the requests that they run."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


@contextlib.asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[dict[str, object]]:
    """Each server process has a pool of its own, from before its first request to its exit."""
    # Forked workers would inherit the server's sockets and signal handlers.
    spawn = multiprocessing.get_context("spawn")
    async with covey.ProcessPoolExecutor(
        WORKERS, spawn, initializer=ignore_signals, memory_limit="500M"
    ) as pool:
        await asyncio.to_thread(pool.start, timeout=60)  # If a worker cannot start, fail now.
        yield {"pool": pool, "admission": asyncio.Semaphore(MOST_REQUESTS)}


def failure(status: int, cause: object) -> JSONResponse:
    return JSONResponse({"error": str(cause)}, status)


async def search(request: Request) -> JSONResponse:
    query, state = request.query_params, request.state
    if state.admission.locked():
        return failure(503, "the service is busy")
    async with state.admission:
        try:
            seconds = min(float(query.get("seconds", 1)), MOST_SECONDS)
            limited = state.pool.with_options(time_limit=seconds)
            return JSONResponse(await limited.run(find_all, query["pattern"], query["text"]))
        except (KeyError, ValueError, re.error) as error:
            return failure(400, repr(error))
        except (covey.TimeLimitExceeded, covey.MemoryLimitExceeded) as error:
            return failure(422, error)
        except covey.WorkerDied as error:  # Only this request is lost. The worker is replaced.
            return failure(500, error)


async def health(request: Request) -> JSONResponse:
    stats = request.state.pool.stats()
    workers = [worker.pid for worker in stats.workers if not worker.starting]
    return JSONResponse({"pending": stats.queued + stats.running, "workers": workers})


app = Starlette(routes=[Route("/search", search), Route("/health", health)], lifespan=lifespan)
