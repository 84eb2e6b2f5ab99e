"""`fit` chooses a penalty that suits the table, without a look at the rows that score it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

import reshuffle as rs
from reshuffle.data.dataset import gather
from reshuffle.data.encode.infer import Roles
from reshuffle.data.read.source import Source
from reshuffle.model import penalty
from reshuffle.solver.path.search import guarded_mean


def short_and_wide(rng, n=300, d=90):
    X = rng.standard_normal((n, d))
    y = np.where(X[:, :5].sum(axis=1) + rng.logistic(size=n) > 0, "yes", "no")
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def test_the_chosen_penalty_beats_a_fixed_one_and_can_be_given_again(rng):
    table = short_and_wide(rng)
    models = rs.fit(table), rs.fit(table, alpha=1e-4)
    chosen, fixed = (model.report for model in models)
    assert (chosen["alpha_chosen"], fixed["alpha_chosen"], fixed["alpha"]) == (True, False, 1e-4)
    fresh = short_and_wide(rng, 2000)
    losses = [log_loss(fresh.y, model.predict_proba(fresh)) for model in models]
    assert losses[0] < np.log(2) < losses[1]
    assert rs.fit(table, alpha=str(chosen["alpha"])).report == chosen | {"alpha_chosen": False}


def test_an_l1_ratio_of_one_finds_the_few_columns_that_matter(rng):
    weights = rs.fit(short_and_wide(rng), l1_ratio=1).layers[0][0][:, 0]
    assert weights[:5].all() and np.count_nonzero(weights) < 55


def test_the_rows_that_score_have_no_part_in_the_choice(rng):
    X = rng.standard_normal((100, 40))
    table = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] + rng.standard_normal(100))
    rows, recipe = rs.data.read(table), penalty.Recipe()
    first = penalty.Examination.of(rows, None, 0)
    held = np.isin(rows.keys, first.unseen.keys)
    rows.y[held] = 1e3 * rng.standard_normal(held.sum())
    second = penalty.Examination.of(rows, None, 0)
    before, after = (penalty.choose(examination, recipe) for examination in (first, second))
    assert held.sum() == 20 and np.allclose(before.losses, after.losses, rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"time": "t"}, {"group": "g"}])
def test_small_ridge_folds_have_the_losses_of_a_path(options, rng, tmp_path):
    table = pd.DataFrame(rng.standard_normal((300, 6))).add_prefix("x")
    table = table.assign(w=rng.random(300), t=np.arange(300), g=rng.choice([*"abcdefghijk"], 300))
    table["y"] = table.x0 + rng.standard_normal(300)
    rows = gather(Source(table), Roles(**options))
    examination = penalty.Examination.of(rows, None, 0)
    direct = penalty.choose(examination, penalty.Recipe())
    on_a_path = penalty.choose(examination, penalty.Recipe(), tmp_path / "checkpoint")
    assert_allclose(direct.alphas, on_a_path.alphas)
    assert_allclose(direct.losses, on_a_path.losses, rtol=1e-8)


def test_one_odd_fold_cannot_outvote_the_others():
    usual = np.array([9.0, 4.0, 1.0, 0.5, 0.6])
    losses = np.array([usual, usual + 0.1, usual * 1.2, usual, [9.0, 5.0, 50.0, 500.0, np.nan]])
    assert guarded_mean(losses, of_classes=False).argmin() == 3
    assert_allclose(np.diff(guarded_mean(losses[:4], False)), np.diff(losses[:4].mean(axis=0)))


@pytest.mark.parametrize("loss", ["tweedie:1.5", "poisson"])
def test_a_few_events_do_not_earn_a_weak_penalty(loss, rng):
    for events in 3, 4, 5, 6, 7:
        X = pd.DataFrame(rng.standard_normal((400, 4))).add_prefix("x")
        X.loc[: events - 1, "x0"] = rng.normal(1.5, 0.3, events)  # as chance may have it
        y = (np.arange(400) < events) * rng.integers(1, 2000 if ":" in loss else 2, 400)
        rates = rs.fit(X.assign(y=y), loss=loss).predict(X) / y.mean()
        assert 0.02 < rates.min() < rates.max() < 20


def test_the_search_goes_past_a_bump(rng):
    level, p, q, noise = rng.normal(size=(4, 2000))
    p[1440:1600] += 3
    q[1440:1600] -= 3
    sensors = {
        "a": level + 0.2 * p + 0.01 * q,
        "b": level + 0.2 * p - 0.01 * q,
        "c": level - 0.2 * p,
    }
    table = {"step": np.arange(2000), **sensors, "y": 3 * level + p + q + 0.2 * noise}
    assert rs.fit(table, time="step").report["held_out"]["rmse"] < 0.23


@pytest.mark.filterwarnings("error::reshuffle.errors.ConvergenceWarning")
@pytest.mark.parametrize(("first_claim", "scored"), [(70, True), (95, False)])
def test_counts_that_are_zero_in_all_earlier_rows_are_fitted(rng, first_claim, scored):
    claims = (np.arange(100) >= first_claim) * rng.integers(1, 4, 100)
    table = {"day": pd.date_range("2020-01-01", periods=100), "claims": claims}
    report = rs.fit(table, loss="poisson").report
    assert report["status"] == "converged"
    assert report["alpha_chosen"] == bool(report["held_out"]) == scored
    assert any("--no-time" in note for note in report["notes"]) != scored


def test_blocks_on_disk_and_a_sample_choose_as_well_as_all_rows(rng, tmp_path, monkeypatch):
    short_and_wide(rng, 3000, 12).round(3).to_csv(tmp_path / "t.csv", index=False)
    fits = [rs.fit(tmp_path / "t.csv"), rs.fit(tmp_path / "t.csv", memory="1MB")]
    monkeypatch.setattr(penalty, "_SAMPLED_EACH", 1)
    monkeypatch.setattr(penalty, "_LEAST_SAMPLE", 1000)
    fits.append(rs.fit(tmp_path / "t.csv"))
    fresh = short_and_wide(rng, 3000, 12)
    truth = (fresh["y"] == "yes").to_numpy(int)
    losses = [-np.log(fit.predict_proba(fresh)[np.arange(3000), truth]).mean() for fit in fits]
    assert all(fit.report["alpha_chosen"] for fit in fits) and max(losses) < 1.01 * min(losses)


def test_a_checkpoint_resumes_the_choice_and_one_of_a_given_alpha_is_kept(rng, tmp_path):
    table = short_and_wide(rng, 60, 6)
    first, again = (
        rs.fit(table, checkpoint=tmp_path / "a", plot=tmp_path / p) for p in ("1.svg", "2.svg")
    )
    assert first.report == again.report and "held-out loss" in (tmp_path / "2.svg").read_text()
    assert {file.name for file in tmp_path.iterdir()} == {"a", "1.svg", "2.svg"}
    with pytest.raises(ValueError, match="different: data"):
        rs.fit(table[1:], checkpoint=tmp_path / "a")
    rs.fit(table, alpha=1e-4, checkpoint=tmp_path / "b")
    saved = (tmp_path / "b").read_bytes()
    with pytest.raises(ValueError, match="--alpha 1e-4"):
        rs.fit(table, checkpoint=tmp_path / "b")
    assert (tmp_path / "b").read_bytes() == saved


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": "best"}, "auto or a finite number"),
        ({"alpha": "nan"}, "auto or a finite number"),
        ({"l1_ratio": 2}, "between 0 and 1"),
        ({"l1_ratio": 1, "model": "mlp"}, "no L1 term"),
    ],
)
def test_bad_penalties_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        rs.fit("diabetes", **options)
