"""The penalty that `rs.fit` chooses.

A quarter of each table is set aside for the loss: log loss, or the squared error. The pipeline
imputes, scales and encodes the columns, then runs `LogisticRegressionCV` or `RidgeCV`. Our time
includes finding the columns' types, and a second fit for the reported score. Times are CPU seconds.
"""

import warnings

import numpy as np
import pandas as pd
from sklearn import compose, impute, linear_model, metrics, pipeline, preprocessing

import reshuffle as rs
from benchmarks.harness import Row, cpu_times, data_folder, duration

TABLES = {
    "bank": ("bank.csv", {}, "y", True),
    "adult": ("adult.gz", {"sep": " ", "names": list("abcdefghijklmny")}, "y", True),
    "red wine": ("winequality-red.csv", {"sep": ";"}, "quality", True),
    "housing": ("housing.csv.gz", {}, "median_house_value", False),
    "life expectancy": ("life_expectancy.csv", {}, "Life expectancy ", False),
}


def tuned_pipeline(X, classes):
    numbers = X.select_dtypes("number").columns
    filled = impute.SimpleImputer(add_indicator=True), preprocessing.StandardScaler()
    columns = compose.make_column_transformer(
        (pipeline.make_pipeline(*filled), numbers),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), X.columns.difference(numbers)),
    )
    if classes:
        return pipeline.make_pipeline(
            columns, linear_model.LogisticRegressionCV(scoring="neg_log_loss")
        )
    return pipeline.make_pipeline(columns, linear_model.RidgeCV(np.geomspace(1e-3, 1e5, 17)))


def chosen_penalty(name, file, reading, target, classes):
    table = pd.read_csv(data_folder() / file, **reading).dropna(subset=target)
    table = table.sample(frac=1, random_state=0)
    train, test = table[: len(table) * 3 // 4], table[len(table) * 3 // 4 :]
    X, task = train.drop(columns=target), "classification" if classes else "regression"
    fits = (
        lambda: rs.fit(train, target, task=task),
        lambda: tuned_pipeline(X, classes).fit(X, train[target]),
    )

    def loss(model):
        rows, y = test.drop(columns=target), test[target]
        if classes:
            return metrics.log_loss(y, model.predict_proba(rows), labels=np.unique(train[target]))
        return metrics.mean_squared_error(y, model.predict(rows))

    excess = loss(fits[0]()) / loss(fits[1]()) - 1
    ours, theirs = cpu_times(*fits, repeats=2)
    result = f"{theirs / ours:.3g}x, loss {excess:+.1%}"
    return Row(name, duration(ours), f"scikit-learn: {duration(theirs)}", result)


def measure():
    warnings.simplefilter("ignore")
    for name, table in TABLES.items():
        yield chosen_penalty(name, *table)
