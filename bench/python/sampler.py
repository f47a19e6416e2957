"""sampler.py ROW CONTENDER: answers each line of its input with one sample, as a line of JSON."""

import dataclasses
import json
import os
import signal
import sys
import traceback

from checkpoints import CHECKPOINTS
from jobs import JOBS
from maps import MAPS
from meters import GivenUp
from rows import ROWS

if __name__ == "__main__":
    row, contender = sys.argv[1:]
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        samples = (ROWS | MAPS | JOBS | CHECKPOINTS)[row].samples(contender)
        while os.read(0, 1):
            print(json.dumps(dataclasses.asdict(next(samples))), file=answers, flush=True)
    except GivenUp as reason:
        print(json.dumps({"failed": str(reason)}), file=answers, flush=True)
    except Exception:
        traceback.print_exc()
    # Some rows leave their workers blocked for good.
    if os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
