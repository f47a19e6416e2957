"""Between ranks a tensor travels as its bytes, since they need not share a machine."""

import pytest


def test_calls_results_and_exceptions_hold_copies(job):
    pytest.importorskip("torch")
    program = job(
        """
        with covey.ProcessPoolExecutor() as pool:
            mine = torch.zeros(2)
            result = pool.submit(bump, mine).result()
            raised = pool.submit(refuse, mine).exception().args[0]
            for each in mine, result, raised:
                print(each.tolist(), each.is_shared())
        """,
        """
        import torch

        def bump(values):
            return values.add_(1)

        def refuse(values):
            raise ValueError(values.add_(2))
        """,
    )
    assert program.output() == ["[0.0, 0.0] False", "[1.0, 1.0] False", "[2.0, 2.0] False"]
