"""Free text, and categories that are too many to list."""

import csv
import json
import math
import zipfile
import zlib
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import reshuffle as rs
from reshuffle.data.encode import terms
from reshuffle.data.encode.survey import MAX_CATEGORIES
from reshuffle.data.encode.vocabulary import Vocabulary
from reshuffle.data.read.cells import Cells
from reshuffle.model import Model

FILLER = [f"word{k}" for k in range(60)]


@pytest.fixture
def messages(rng):
    """Only the order of two words tells the label."""
    labels = rng.choice(["spam", "ham"], 300)
    telling = {"spam": "act now", "ham": "now act"}
    texts = [" ".join([*rng.choice(FILLER, 6), telling[label]]) for label in labels]
    return {"message": texts, "label": labels.tolist()}


def terms_of(cells):
    found = [[] for _ in cells]
    for some in terms.words_and_pairs(Cells(pa.array(cells, pa.string()))):
        for cell, place in zip(some.cells, some.places, strict=True):
            found[some.rows.start + cell].append(some.distinct[place].as_py())
    return found


def array(X):
    return X.toarray() if sparse.issparse(X) else X


def test_features_are_tf_idf_of_words_and_pairs_in_rows_of_unit_length(messages):
    split = [text.split() for text in messages["message"]]
    counts = [Counter([*words, *map(" ".join, pairwise(words))]) for words in split]
    rows_with = Counter(term for row in counts for term in row)
    kept = sorted((t for t in rows_with if rows_with[t] > 1), key=lambda t: zlib.crc32(t.encode()))
    weights = [(1 + math.log(301 / (1 + rows_with[t]))) * 0.6 ** (" " in t) for t in kept]
    X = np.array([[row[t] and 1 + math.log(row[t]) for t in kept] for row in counts]) * weights
    data = rs.data.read(messages)
    assert data.feature_names == [f"message has '{term}'" for term in kept]
    assert_allclose(array(data.X), X / np.linalg.norm(X, axis=1, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("Win £5, NOW!", ["win", "£", "5", "now", "!"]),
        ("  tab\tand\r\nline\xa0end ", ["tab", "and", "line", "end"]),
        ("Привет, МИР", ["привет", "мир"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("مرحبا بالعالم", ["مرحبا", "بالعالم"]),
        ("免费iPhone奖品", ["免", "费", "iphone", "奖", "品"]),
        ("good👍👍", ["good", "👍", "👍"]),
        ("Caf\xe9 cafe\u0301 \uff21\uff22", ["cafe\u0301", "cafe\u0301", "ab"]),
        ("...", []),
        ("", []),
        (None, []),
    ],
)
def test_words_in_any_script(cell, words):
    assert terms_of([cell, "next"]) == [[*words, *map(" ".join, pairwise(words))], ["next"]]


def test_a_model_of_messages(messages, tmp_path):
    model = rs.fit(messages, alpha=1e-3, out=tmp_path / "model")
    assert model.report["held_out"]["accuracy"] == 1
    assert model.report["gap"] < 1e-6
    strongest = {item["feature"]: item["value"] for item in model.report["coefficients"][:2]}
    assert strongest["message has 'act now'"] > 0 > strongest["message has 'now act'"]

    new = {"Message": ["ACT, now", "now act x " * 100_000, "", None, "unheard of"]}
    chances = rs.load(tmp_path / "model").predict_proba(new)[:, 1]
    assert_allclose(chances, model.predict_proba(new)[:, 1])
    assert chances[0] > 0.9 > 0.5 > chances[1]
    assert_allclose(chances[2:], 1 / (1 + np.exp(-model.layers[0][1][0])))
    assert model.predict({"message": "act now"}).tolist() == ["spam"]
    with zipfile.ZipFile(tmp_path / "model") as archive:
        (column,) = json.loads(archive.read("header.json"))["columns"]
    assert "crc32" in column["hash"]
    assert "Arrow" in column["tokeniser"]


@pytest.mark.parametrize("damage", [("crc32", "md5"), ("NFKD", "NFC"), ("header/2", "header/9")])
def test_a_model_with_another_hash_or_tokeniser_is_refused(damage, messages, tmp_path):
    encoder = rs.data.read(messages).encoder
    Model(encoder, [(np.ones((encoder.width, 1)), np.zeros(1))]).save(tmp_path / "whole")
    with zipfile.ZipFile(tmp_path / "whole") as old, zipfile.ZipFile(tmp_path / "bad", "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, content.decode().replace(*damage) if "json" in name else content)
    with pytest.raises(ValueError, match="damaged"):
        rs.load(tmp_path / "bad")


def test_blocks_and_their_cache_hold_the_same_features(messages, tmp_path):
    path = tmp_path / "messages.csv"
    pd.DataFrame(messages).sample(3000, replace=True, random_state=0).to_csv(path, index=False)
    data = rs.data.read(path)
    for _ in range(2):
        store = rs.data.open(path, memory="2MB", cache=tmp_path / "cache")
        assert store.feature_names == data.feature_names
        stored, held = rs.Linear(store, loss="logistic"), rs.Linear(data.X, data.y, "logistic")
        w = np.cos(np.arange(held.dim))
        assert stored.value(w) == pytest.approx(held.value(w))


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("columns", [["label", "message"], ["message", "label"]])
def test_messages_with_commas_quotes_and_lines_need_no_option(separator, columns, messages, write):
    awkward = ["1{0}000 thanks\nfrom all", 'he said "hi"{0} then\nleft', "see\nthem{0} you soon"]
    messages["message"][50:53] = [text.format(separator) for text in awkward]
    with (path := write("")).open("w", newline="") as file:
        rows = zip(*map(messages.get, columns), strict=True)
        csv.writer(file, delimiter=separator).writerows([columns, *rows])
    data = rs.data.read(path)
    assert data.classes == ["ham", "spam"]
    assert_allclose(array(data.X), array(rs.data.read(messages).X))


ROWS = np.arange(200)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"the {k % 7} of clubs beats card{k}" for k in ROWS], "Text"),
        (["ok"] * 90 + [f"the {k % 7} of clubs beats card{k}" for k in range(110)], "Text"),
        ([f"第{k}个免费奖品在这里" for k in ROWS], "Text"),
        ([f"ነፃ\u1361ሽልማት\u1361ቤት{k}" for k in ROWS], "Text"),
        ([f"the\xa0free\u3000card{k}" for k in ROWS], "Text"),
        ([f"👍🎉🔥{chr(0x1F400 + k)}" for k in ROWS], "Text"),
        ([f"not at all likely to come {k % 5}" for k in ROWS], "Category"),
        ([f"{k:08x}-e29b-41d4-a716" for k in ROWS], None),
        ([f"Ann{k} Lee{k}" for k in ROWS], None),
        ([f"a{k} b{k} c{k}" for k in ROWS], None),
    ],
)
def test_what_is_taken_for_text(cells, kind):
    columns = rs.data.read({"x": ROWS % 3, "cells": cells, "y": ROWS % 2}).encoder.columns
    assert [type(column).__name__ for column in columns[1:]] == [kind] * bool(kind)


def test_labels_before_messages_that_repeat_are_the_target(messages):
    table = {name: messages[name] * 3 for name in ("label", "message")}
    assert rs.data.read(table).classes == ["ham", "spam"]


def test_labels_before_long_texts_are_the_target_under_a_small_budget(write):
    lines = [f"{k % 3}th,{f'word{k} and more ' * 20_000}" for k in range(6)]
    with rs.data.open(write("\n".join(["label,text", *lines])), memory="2MB") as store:
        assert "text has 'and more'" in store.feature_names


def test_text_can_be_named_and_limited():
    table = {"y": ROWS % 2, "tag": [f"red{k % 2} item{k // 4}" for k in ROWS]}
    data = rs.data.read(table, text="tag", max_terms=2)
    assert sorted(data.feature_names) == ["tag has 'red0'", "tag has 'red1'"]
    assert "'tag': kept only its 2 commonest words and pairs" in data.notes
    for options, cause in [
        ({"categorical": "tag"}, "both text and categorical"),
        ({"target": "tag"}, "only a feature can be text"),
        ({"max_terms": 0}, "max_terms"),
    ]:
        with pytest.raises(ValueError, match=cause):
            rs.data.read(table, text="tag", **options)
    with pytest.raises(ValueError, match=r"no usable column.*empty"):
        rs.data.read({"y": [0, 1], "tag": ["", None]}, text="tag")


def test_categories_past_the_limit_are_hashed_and_identifiers_dropped():
    count = MAX_CATEGORIES + 2000
    rows = np.arange(2 * count)
    users = 10**10 + rows % count  # none repeats in the first half
    table = {"user": [f"u{k}" for k in users], "code": users, "visit": [f"v{k}" for k in rows]}
    data = rs.data.read({**table, "y": rows % 2}, categorical="code")
    assert data.X.shape == (2 * count, 2 * count)
    assert (data.X.sum(axis=0) == 2).all()
    assert any("'visit': it is an identifier" in note for note in data.notes)

    model = Model(data.encoder, [(np.ones((2 * count, 1)), np.zeros(1))])
    new = {"user": [" U10000000003", "stranger", None], "code": [1e10 + 3, 1e10, None]}
    with pytest.warns(rs.errors.DataWarning, match="'user': 1 of 3 cells"):
        chances = model.predict_proba(new)[:, 1]
    assert_allclose(np.log(chances / (1 - chances)), [2, 1, 0], atol=1e-12)


def test_a_full_vocabulary_still_takes_in_a_term_that_is_common_only_at_the_end():
    vocabulary = Vocabulary(capacity=50)
    for turn in range(60):
        cells = [f"early{k}" for k in range(50)] if turn < 10 else ["late"] * 3
        cells += [f"once{turn}x{k}" for k in range(60)] if turn % 20 == 0 else []
        for found in terms.categories(Cells(pa.array(cells))):
            vocabulary.add(found)
    counts = vocabulary.counts()
    assert len(counts.hashes) == 50
    assert counts.commonest(1).terms.to_pylist() == ["late"]
