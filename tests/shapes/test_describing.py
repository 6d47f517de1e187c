"""Poses, depth images, descriptors and words, each against a plain computation."""

import numpy as np
import pytest
import trimesh
from scipy import ndimage
from scipy.spatial.distance import cdist, pdist

from dask_rerank.shapes.mesh import Mesh, is_flat, posed
from dask_rerank.shapes.recipe import ShapeRecipe
from dask_rerank.shapes.sift import describe_at
from dask_rerank.shapes.views import PIXELS, check_visible, depth_images, heights_from, viewpoints
from dask_rerank.shapes.vocabulary import Vocabulary
from tests.shapes.models import lopsided, moved

CENTRES = (np.arange(PIXELS) + 0.5) * 2 / PIXELS - 1


def pose(mesh):
    return posed(Mesh(np.array(mesh.vertices), np.array(mesh.faces)))


@pytest.mark.parametrize("scale", [1e-150, 37, 1e150])
def test_the_pose_undoes_rotation_scale_and_position(scale):
    original = pose(lopsided())
    for seed in range(4):
        copy = pose(moved(lopsided(), seed, scale))
        np.testing.assert_allclose(copy.vertices, original.vertices, atol=1e-5)
    assert np.linalg.norm(original.vertices, axis=1).max() == pytest.approx(1)
    assert trimesh.Trimesh(*original).volume > 0  # it is not mirrored


def test_finer_triangles_soups_and_unused_vertices_change_no_picture():
    finer = lopsided().subdivide(face_index=np.arange(9))
    corners = np.vstack([finer.triangles[:, ::-1].reshape(-1, 3), [[1e3, 0, 0]]])
    soup = posed(Mesh(corners, np.arange(len(corners) - 1).reshape(-1, 3)))
    ours, theirs = (depth_images(mesh, 12).astype(int) for mesh in (soup, pose(lopsided())))
    assert np.mean(np.abs(ours - theirs) > 1) < 1e-4


def test_the_z_buffer_agrees_with_casting_rays():
    corners = np.random.default_rng(0).uniform(-1.2, 1.2, (12, 3, 3)).astype(np.float32)
    origins = np.stack(np.meshgrid(CENTRES, -CENTRES, [0]), axis=-1).reshape(-1, 3)
    expected = np.full(len(origins), -np.inf)
    for a, b, c in corners.astype(float):
        u, v, height = np.linalg.solve(np.column_stack([b - a, c - a, [0, 0, -1]]), (origins - a).T)
        expected = np.maximum(
            expected, np.where((u >= 0) & (v >= 0) & (u + v <= 1), height, -np.inf)
        )
    mesh = Mesh(corners.reshape(-1, 3), np.arange(36, dtype=np.int32).reshape(-1, 3))
    assert 0.2 < np.isfinite(expected).mean() < 0.9
    np.testing.assert_allclose(heights_from(mesh, np.eye(3)[2]).ravel(), expected, atol=1e-4)


def test_a_ball_looks_the_same_from_everywhere_and_has_no_cracks():
    squares = CENTRES**2 + CENTRES[:, None] ** 2
    inside, outside = squares < 0.8, squares > 1
    for image in depth_images(pose(trimesh.creation.icosphere(3)), 7):
        assert np.abs(image[inside] - (128 + 127 * np.sqrt(1 - squares[inside]))).max() < 2.5
        assert not image[outside].any()


@pytest.mark.parametrize("count", [6, 12, 42, 100, 162])
def test_viewpoints_are_spread_evenly(count):
    points, spacing = viewpoints(count), np.sqrt(4 * np.pi / count)
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), np.ones(count))
    assert pdist(points).min() > 0.8 * spacing
    assert np.linalg.norm(points.mean(axis=0)) < 0.05


def test_an_open_surface_that_is_edge_on_along_its_thinnest_axis_is_described():
    tube = trimesh.creation.box([3, 2, 0.5])
    tube.update_faces(np.abs(tube.face_normals[:, 2]) < 0.5)
    mesh = pose(tube)
    check_visible(mesh)
    assert not is_flat(mesh)
    assert not depth_images(mesh, 42).any(axis=(1, 2)).all()
    found = ShapeRecipe().descriptors(mesh)
    assert found.shape == (12_600, 128)
    assert found.any(axis=1).all()


@pytest.mark.parametrize("degrees", [30, 90, 200])
def test_a_descriptor_survives_turning_the_image(degrees):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 41, 41)), (0, 2, 2))
    patches, middles = 128 + 40 * noise / noise.std(), np.arange(60) * 41 + 20

    def described(images):
        sheet = images.clip(0, 255).astype(np.uint8).reshape(-1, 41)
        return describe_at(sheet, middles, np.full(60, 20))

    turned = ndimage.rotate(patches, degrees, axes=(1, 2), reshape=False, mode="reflect")
    assert np.mean(cdist(described(turned), described(patches)).argmin(axis=1) == range(60)) > 0.85


def test_a_word_is_the_nearest_leaf_of_the_nearest_branch():
    sample, others = np.random.default_rng(0).integers(0, 256, (2, 2000, 128), np.uint8)
    vocabulary = Vocabulary.learn(sample, 100, seed=0)
    owners = np.repeat(np.arange(10), np.diff(vocabulary.leaf_starts))
    reachable = cdist(others, vocabulary.branches).argmin(axis=1)[:, None] == owners
    expected = np.where(reachable, cdist(others, vocabulary.leaves), np.inf).argmin(axis=1)
    assert len(vocabulary.leaves) == 100
    np.testing.assert_array_equal(vocabulary.words_of(others), expected)
    assert Vocabulary.learn(sample, 100, seed=1).fingerprint != vocabulary.fingerprint


@pytest.mark.parametrize(("distinct", "words"), [(1, 1), (40, 10)])
def test_few_distinct_descriptors_give_few_words(distinct, words):
    sample = np.random.default_rng(0).integers(0, 256, (distinct, 128), np.uint8).repeat(50, axis=0)
    assert len(Vocabulary.learn(sample, 30_000, seed=0).leaves) == words
