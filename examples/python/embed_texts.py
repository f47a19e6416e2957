"""Semantic search with a model in each worker, while the workers are being killed.

    pip install -r requirements.txt
    python embed_texts.py "how do I wait for a child process?"

It embeds the docstrings of some standard modules with all-MiniLM-L6-v2, which it downloads from
Hugging Face on its first run. Then it prints those that are closest to the question.
"""

import argparse
import importlib
import inspect
import multiprocessing
import os
import signal

import numpy as np
from huggingface_hub import hf_hub_download

import covey

MODEL = "Xenova/all-MiniLM-L6-v2"
MODULES = "os", "math", "shutil", "random", "statistics"
BATCH = 8


class Embedder:
    """Takes texts, and gives a unit vector for each."""

    def __init__(self, weights: str, vocabulary: str) -> None:
        import onnxruntime  # only the workers need these
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_file(vocabulary)
        tokenizer.padding = tokenizers.Padding()
        tokenizer.truncation = tokenizers.Truncation(max_length=64)
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # On GPUs: providers=[("CUDAExecutionProvider", {"device_id": covey.worker_index(True)})]
        self.session = onnxruntime.InferenceSession(weights, options)
        print(f"worker {covey.worker_index()} has loaded the model in process {os.getpid()}")

    def __call__(self, texts: list[str]) -> np.ndarray:
        encodings = self.tokenizer.encode_batch(texts)
        mask = np.array([each.attention_mask for each in encodings])
        inputs = {
            "input_ids": np.array([each.ids for each in encodings]),
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(mask),
        }
        (tokens,) = self.session.run(["last_hidden_state"], inputs)
        sums = (tokens * mask[:, :, None]).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def read_docstrings() -> dict[str, str]:
    """The first line of each public function's."""
    return {
        f"{module}.{name}": text.splitlines()[0]
        for module in MODULES
        for name, value in vars(importlib.import_module(module)).items()
        if inspect.isroutine(value) and not name.startswith("_") and (text := inspect.getdoc(value))
    }


def kill_a_worker(pool: covey.ProcessPoolExecutor, killed: set[int]) -> None:
    """As the kernel does when memory runs out. It picks one that has the model, at work if any."""
    victims = [each for each in pool.stats().workers if each.tasks and each.pid not in killed]
    if victims:
        victim = max(victims, key=lambda each: each.busy)
        print(f"killing worker {victim.index}, which runs {victim.function or 'nothing'}")
        os.kill(victim.pid, signal.SIGKILL)
        killed.add(victim.pid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default="how much space is left on the disk?")
    parser.add_argument("--kills", type=int, default=3, help="how many workers to kill")
    parser.add_argument("--start-method", choices=multiprocessing.get_all_start_methods())
    parser.add_argument("--save", metavar="FILE", help="write the vectors to this .npy file")
    arguments = parser.parse_args()

    files = (hf_hub_download(MODEL, name) for name in ("onnx/model.onnx", "tokenizer.json"))
    embed = covey.per_worker(Embedder, *files)
    docstrings = read_docstrings()
    texts = list(docstrings.values())
    batches = [texts[first : first + BATCH] for first in range(0, len(texts), BATCH)]

    context = multiprocessing.get_context(arguments.start_method)
    with covey.ProcessPoolExecutor(2, context, retries=arguments.kills, time_limit=60) as pool:
        pool.start(timeout=60)
        parts, killed = [], set()
        for part in pool.map(embed, batches, buffersize=4):
            parts.append(part)
            if len(killed) < arguments.kills and len(parts) % 4 == 0:
                kill_a_worker(pool, killed)
        (question,) = pool.submit(embed, [arguments.question]).result()

    vectors = np.concatenate(parts)
    if arguments.save:
        np.save(arguments.save, vectors)
    print(f"{len(vectors)} texts, {len(killed)} kills, {pool.stats().retries} batches repeated")
    ranking = sorted(zip(vectors @ question, docstrings, strict=True), reverse=True)
    for score, name in ranking[:3]:
        print(f"{score:.2f}  {name}: {docstrings[name]}")


if __name__ == "__main__":
    main()
