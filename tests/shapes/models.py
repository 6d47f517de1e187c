"""Generated models, and files of them."""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation
from trimesh import creation

SMALL = {"views": 12, "points": 1500, "words": 200}
KINDS = ("box", "cone", "ring")


def model(kind, seed=0):
    wide, tall = np.random.default_rng(seed).uniform(0.8, 1.2, 2)
    mesh = {
        "box": lambda: creation.box([1, 1.5, 2.5]),
        "cone": lambda: creation.cone(1, 3, sections=12),
        "ring": lambda: creation.torus(1, 0.25, 16, 8),
    }[kind]()
    return mesh.apply_scale([wide, 1, tall])


def lopsided():
    """No symmetry leaves its axes in doubt."""
    arm = creation.box([0.5, 2, 0.3]).apply_translation([0.4, 1, 0.9])
    return trimesh.util.concatenate([model("cone"), arm])


def moved(mesh, seed=0, scale=37.0):
    turned = Rotation.random(rng=seed).apply(np.array(mesh.vertices))
    return trimesh.Trimesh(scale * (turned + np.array([5, -9, 2])), mesh.faces, process=False)


def save(mesh, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    mesh.export(path)
    return path


def save_classes(folder, each=4):
    """The files are m0 and on, in a folder for each kind and in several formats."""
    for number in range(each * len(KINDS)):
        kind, ending = KINDS[number // each], ("off", "obj", "ply", "stl", "glb")[number % 5]
        save(moved(model(kind, number), number), folder / kind / f"m{number}.{ending}")
    return folder
