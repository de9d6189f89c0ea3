"""Weights, neighbours and clusters, each against an answer that is known."""

import numpy as np
import pytest
from sklearn.metrics import pairwise_distances

from sklearn_idiv._stats.arrays import softmax
from sklearn_idiv._stats.best_bin import known_share
from sklearn_idiv._stats.clusters import ClassSpace, class_means, fit_clusters
from sklearn_idiv._stats.neighbours import Normaliser, agreement
from sklearn_idiv._stats.support import Support, link, near_copy_radius, nearest
from sklearn_idiv._stats.weighting import balance, flatten, moments, truncate


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_moments_are_numpys(rng):
    values, weights = rng.normal(size=(50, 3)), rng.random(50)
    np.testing.assert_allclose(moments(values, weights).covariance, np.cov(values.T, aweights=weights, ddof=0))


def test_balancing_a_normal_sample_is_an_exponential_tilt(rng):
    values = rng.normal(size=(20_000, 2))
    slopes = np.linalg.lstsq(np.c_[values, np.ones(20_000)], np.log(balance(values, np.array([0.5, 0]))), rcond=None)[0]
    np.testing.assert_allclose(slopes[:2], [0.5, 0], atol=0.03)


def test_truncating_and_flattening(rng):
    np.testing.assert_array_equal(truncate(np.array([1.0, 1, 1, 97])), [1, 1, 1, 50])
    mild, wild = rng.lognormal(0, 0.2, 10**5), rng.lognormal(0, 2, 10**5)
    np.testing.assert_allclose(flatten(mild, 0.5), mild / mild.mean())
    assert np.log(flatten(wild, 0.5)).var() == pytest.approx(np.log(2), abs=0.02)


def test_nearest_rows_and_support(rng):
    anchors, rows = rng.normal(size=(2, 1000, 3)) / np.sqrt(3)
    index, distance = nearest(rows, anchors)
    np.testing.assert_array_equal(index, pairwise_distances(rows, anchors).argmin(axis=1))
    np.testing.assert_allclose(distance, pairwise_distances(rows, anchors).min(axis=1) ** 2)
    support = Support.learn(anchors, np.arange(1000))
    assert support.compare(rows[rows[:, 0] > 0.3])[1] < 0.04
    assert support.compare(rows + 5)[1] == 1


def test_near_copies_are_linked_and_overlapping_groups_are_not(rng):
    groups = np.arange(300) // 10
    rows = rng.normal(size=(30, 4))[groups] + 0.01 * rng.normal(size=(300, 4))
    np.testing.assert_array_equal(link(rows, near_copy_radius(rows, groups)), groups)
    assert near_copy_radius(rng.normal(size=(300, 4)), groups) == 0


def test_clusters_are_found_after_a_move_and_a_shrinkage(rng):
    labels, moved = np.arange(3000) % 3, rng.choice(3, 3000, p=[0.6, 0.3, 0.1])
    known = 6 * np.eye(5)[labels] + rng.normal(size=(3000, 5))
    np.testing.assert_allclose(class_means(known, labels, 3), 6 * np.eye(5)[:3], atol=0.1)
    space = ClassSpace.learn(known, labels, 3)
    along, across = space.split(np.array([0, 0, 0, 3.0, 0]))
    assert (np.abs(along).max(), across) == pytest.approx((0, 9 / 3 / 1.1), abs=0.25)
    points = (4 * np.eye(5)[moved] + 0.5 * rng.normal(size=(3000, 5)) + [1, 0, 0, 2, 0]) @ space.axes
    shares, separation = fit_clusters(points, space.means, softmax(points @ space.means.T / 10))
    np.testing.assert_allclose(shares, np.bincount(moved) / 3000, atol=0.005)
    assert separation > 0.8


@pytest.mark.parametrize("novel", [0, 0.3, 1])
def test_best_bin_estimation(novel, rng):
    scores = rng.normal(size=10_000) + 4 * (np.arange(10_000) < 10_000 * novel)
    assert known_share(rng.normal(size=10_000), np.ones(10_000), scores, 2e-4) == pytest.approx(1 - novel, abs=0.02)


def test_neighbours_agree_by_direction_and_not_by_length():
    known = np.repeat([[1.0, 0], [0, 1]], 6, axis=0) + np.random.default_rng(0).normal(0, 0.05, (12, 2))
    normaliser, labels = Normaliser.learn(known), np.repeat([0, 1], 6)
    rows = normaliser(np.array([[9.0, -8], [9, -8]]))
    assert agreement(rows, np.array([0, 1]), normaliser(known), labels).tolist() == [1, 0]
