"""The docs' recipes under the real trainers, on two ranks unless a variant says otherwise."""

import json
from importlib.util import find_spec

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

#: For each variant of a recipe, the steps after which one run is killed. Most epochs have six.
PLANS = {
    "lightning": {
        "plain": [3, 5, 6, 12],
        "workers": [6, 8, 12],
        "persistent drop_last": [5, 8],
        "three mixture": [4, 6],
        "epoch_end persistent": [6, 12],
        "validation persistent": [3, 6, 9],
        "limited workers": [2, 4],
        "limited epoch_end stream": [4],
        "max_steps epoch_end workers": [6, 12],
        "max_steps stopped": [8, 12],
        "stream workers": [6, 9],
        "stateful": [3, 6],
        "stateful workers epoch_end": [6],
        "stateless workers peek": [8, 10, 12],
        "batches": [8],
        "wrapped epoch_end": [],
    },
    "accelerate": {
        "plain": [8, 10, 12],
        "workers": [5, 11],
        "persistent drop_last": [5, 8],
        "three mixture": [4, 6],
        "batches": [8],
        "split": [13],
        "skip": [8, 10, 12],
        "stateful": [8, 10, 12],
        "stateful workers": [8, 10, 12],
        "dispatch": [6, 8],
        "stream": [6, 8, 11],
        "stream workers": [8, 12],
        "one stream": [10, 13],
        "no_dispatch stream drop_last": [8],
    },
    "transformers": {
        "plain": [8, 10, 12],
        "three persistent mixture": [6],
        "accumulate": [8],
        "drop_last": [7],
        "stream": [8, 12],
    },
}
#: An epoch's steps on each rank and its distinct samples, where those are not 6 and 44.
EPOCHS = {"three": (4, 44), "one": (11, 44), "split": (11, 44), "drop_last": (5, 40)}
EPOCHS["limited"] = (4, 32)


def fixture_of(package):
    @pytest.fixture(scope="module")
    def runs(run_script):
        if not find_spec(package):
            pytest.skip(f"{package} is in the dependency group `trainers`")
        return run_script("trainers.py", package, json.dumps(PLANS[package]))[1]

    return runs


lightning, accelerate, transformers = map(fixture_of, PLANS)


@pytest.mark.parametrize(("package", "variant"), [(p, v) for p in PLANS for v in PLANS[p]])
def test_an_epoch_visits_every_sample_and_a_killed_run_resumes(package, variant, request):
    unbroken, resumed = request.getfixturevalue(package)[variant]
    steps, distinct = next((EPOCHS[word] for word in variant.split() if word in EPOCHS), (6, 44))
    assert {len(batches) for batches in unbroken} == {3 * steps}
    epochs = [
        tuple(i for batches in unbroken for batch in batches[k : k + steps] for i in batch)
        for k in range(0, 3 * steps, steps)
    ]
    assert len(set(epochs)) == 3
    assert all(len(set(epoch)) == distinct for epoch in epochs)
    assert resumed == unbroken
