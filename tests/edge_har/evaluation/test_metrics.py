import json

import numpy as np
import pytest
from sklearn import metrics

from edge_har.evaluation import Evaluation, pool_evaluations

LABELS = ("a", "b", "c", "d")


def make_random_evaluation(seed, present=4):
    random = np.random.default_rng(seed)
    truth = random.integers(0, present, 200)
    scores = (random.random((200, 4)) + 0.4 * np.eye(4)[truth]).round(1)  # with many ties
    return Evaluation(LABELS, truth, scores, random.choice(["ann", "bo"], 200))


@pytest.mark.parametrize(("seed", "present"), [(0, 4), (1, 4), (2, 3), (3, 2)])
def test_metrics_equal_scikit_learn(seed, present):
    result = make_random_evaluation(seed, present)
    truth, predictions = result.truth, result.scores.argmax(axis=1)
    assert result.accuracy == pytest.approx(metrics.accuracy_score(truth, predictions))
    expected_f1 = metrics.f1_score(truth, predictions, labels=range(present), average="macro")
    assert result.macro_f1 == pytest.approx(expected_f1)
    assert (result.confusion == metrics.confusion_matrix(truth, predictions)).all()
    for index, label in enumerate(LABELS[:present]):
        true, row = truth == index, result.per_class[label]
        expected = metrics.precision_recall_fscore_support(
            true, predictions == index, average="binary"
        )
        assert (row.precision, row.recall, row.f1) == pytest.approx(expected[:3])
        assert row.false_negative_rate == pytest.approx(1 - row.recall)
        assert row.auc == pytest.approx(metrics.roc_auc_score(true, result.scores[:, index]))
    assert result.per_person["bo"] == pytest.approx(
        (truth == predictions)[result.groups == "bo"].mean()
    )


def test_absent_class_has_no_metrics_and_does_not_lower_macro_f1():
    truth = np.array([0, 1])
    result = Evaluation(LABELS, truth, np.eye(4)[truth], np.array(["ann", "ann"]))
    assert result.macro_f1 == 1
    assert result.per_class["c"] == (0, None, None, None, None, None)
    json.dumps(result.to_dict(), allow_nan=False)


def test_macro_f1_excludes_a_predicted_class_without_windows():
    result = Evaluation(LABELS, np.array([0, 0, 1]), np.eye(4)[[0, 2, 1]], np.array(["ann"] * 3))
    assert result.macro_f1 == pytest.approx((2 / 3 + 1) / 2)
    assert result.per_class["c"].f1 is None


def test_pooled_confusion_is_the_sum_over_folds():
    folds = [make_random_evaluation(0), make_random_evaluation(1)]
    assert (pool_evaluations(folds, "").confusion == folds[0].confusion + folds[1].confusion).all()
