"""A parameter sweep that goes on where it stopped: kill it, and give the same command again.

    python sweep.py
    mpiexec -n 3 python -m covey --mpi sweep.py

It simulates outbreaks of a disease, for each rate of contact and share of people vaccinated.
"""

import argparse
import functools
import itertools
import multiprocessing
import random
from typing import NamedTuple

import covey

POPULATION = 1000


class Scenario(NamedTuple):
    contacts: float  # that one case makes before it recovers
    vaccinated: float


SCENARIOS = [
    Scenario(contacts / 4, vaccinated / 10)
    for contacts, vaccinated in itertools.product(range(4, 20), range(8))
]


def outbreak(scenario: Scenario, chance: random.Random) -> int:
    """The number of people whom five first cases infect in the end."""
    susceptible = at_first = round(POPULATION * (1 - scenario.vaccinated))
    infectious = 5
    while infectious:
        rate = scenario.contacts * susceptible / POPULATION
        if chance.random() < rate / (rate + 1):
            susceptible, infectious = susceptible - 1, infectious + 1
        else:
            infectious -= 1
    return at_first - susceptible


def mean_outbreak(scenario: Scenario, trials: int) -> float:
    chance = random.Random(str(scenario))
    return sum(outbreak(scenario, chance) for _ in range(trials)) / trials


def main() -> None:
    parser = argparse.ArgumentParser(description="Sweeps over outbreaks, and resumes if killed.")
    parser.add_argument("--checkpoint", default="sweep.db", help="the file that keeps the results")
    parser.add_argument("--trials", type=int, default=2000, help="outbreaks for each scenario")
    parser.add_argument("--start-method", choices=multiprocessing.get_all_start_methods())
    options = parser.parse_args()

    simulate = functools.partial(mean_outbreak, trials=options.trials)
    context = multiprocessing.get_context(options.start_method)
    with covey.ProcessPoolExecutor(mp_context=context) as executor:
        results = executor.map_completed(simulate, SCENARIOS, checkpoint=options.checkpoint)
        for scenario, infected in results:
            print(f"{scenario}: {infected:.1f} infected", flush=True)
        print(f"simulated {executor.stats().submitted} of {len(SCENARIOS)} scenarios in this run")


if __name__ == "__main__":
    main()
