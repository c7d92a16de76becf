"""Which images show one scene: copies, the shots of a burst, and the frames of a video.

Two images are linked if their hashes are much nearer to each other than to their k-th nearest
neighbours, as in a ratio test. So digits and products on white, which all resemble each other, stay
apart, while the same distance links two photos of a garden. Distances are Hamming distances, at the
best of a few shifts and flips; those between unrelated images exceed 90.
"""

import numpy as np
import pandas as pd

from pipelines.splits.signatures import FLIPS, HASHED, hashes, moved_hashes

_UNRELATED = 105
_K = 4
"""An image's local scale is the distance to its neighbour of this rank."""
# Interpolated by flatness, from a detailed photo to a drawing on a plain background: the distance
# that always links two images, and the ratio to their local scale that does.
_FLAT, _ALWAYS, _RATIO = (12, 36), (42, 0), (0.72, 0.42)
_WIDER_RATIO = 0.3
_NEXT, _SEQUENCE = 3, 40
"""Files this close in a folder may be consecutive frames, and may belong to one video."""
_COARSE = 10
"""The side of the hash's low-frequency corner, which finds the candidates and their flips."""
_TREES, _LEAF, _PER_TREE, _ALL_PAIRS_UP_TO = 12, 512, 2, 4096


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the connected components of a graph with these edges."""
    # The light runtime imports this module to read tables of boxes, and has no SciPy.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(edges, directed=False)[1]


def near_families(
    signatures: np.ndarray, labels: np.ndarray, positions: np.ndarray, *, flipped: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's family, and whether it comes from a fixed camera.

    Args:
        signatures: The `SIGNATURE` of each distinct image.
        labels: Its class, or -1.
        positions: Its position among the files, with a wide gap between folders.
        flipped: Whether to also find copies that are flipped horizontally or vertically.
    """
    flips = FLIPS if flipped else FLIPS[:1]
    neighbours = _candidates(signatures, positions, flips)
    distances = _distances(signatures, neighbours, flips)
    first, rank = np.nonzero(distances < _UNRELATED)
    edges = np.array([first, neighbours[first, rank], distances[first, rank]], np.int32)
    edges = edges[:, np.argsort(edges[2].astype(np.uint8), kind="stable")]
    families = _linked(edges, signatures["flat"], positions)
    if (fixed := _from_fixed_camera(families, labels, hashes(signatures), positions)).any():
        families = _linked(edges, np.where(fixed, 100, signatures["flat"]), positions)
    return families, fixed


def _linked(edges: np.ndarray, flat: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`edges` holds two images and their distance in each column, the nearest first."""
    (first, second, distance), count = edges, len(flat)
    flatness = np.maximum(flat[first], flat[second])
    always, ratio = (np.interp(flatness, _FLAT, ends) for ends in (_ALWAYS, _RATIO))
    detailed, apart = flatness < _FLAT[1], np.abs(positions[first] - positions[second])
    near, far = (_local_scales(each, count) for each in (edges, edges[:, apart > _SEQUENCE]))
    scale = np.where(
        detailed & (apart <= _NEXT),
        np.minimum(far[first], far[second]),
        np.minimum(near[first], near[second]),
    )
    links = distance < np.maximum(always, ratio * scale)
    # Many copies of one plain image are its own nearest neighbours, so also try a larger k.
    wider = _local_scales(edges, count, 3 * _K)
    links |= distance < _WIDER_RATIO * np.minimum(wider[first], wider[second])
    # A video's frames are each other's neighbours, so repeat with each family as one node.
    for _ in range(3):
        families = components(count, first[links], second[links])
        own, other = families[first], families[second]
        sizes = np.bincount(families)
        scales = _local_scales(np.array([own, other, distance]), count)
        # Unlinked frames shrink a large family's local scale, so use the smaller family's.
        larger = np.where(sizes[own] < sizes[other], _UNRELATED, scales[other])
        scale = np.minimum(larger, np.where(sizes[other] < sizes[own], _UNRELATED, scales[own]))
        if not (new := detailed & (own != other) & (distance < ratio * scale)).any():
            break
        links |= new
    return components(count, first[links], second[links])


def _local_scales(edges: np.ndarray, count: int, rank: int = _K) -> np.ndarray:
    """For each node, the distance to its neighbour of that rank."""
    both = pd.DataFrame({"own": edges[:2].ravel("F"), "other": edges[1::-1].ravel("F")})
    nearest = both[both["own"] != both["other"]].drop_duplicates()
    last = nearest[nearest.groupby("own", sort=False).cumcount() == rank - 1]
    scales = np.full(count, _UNRELATED)
    scales[last["own"]] = edges[2, last.index // 2]
    return scales


def _from_fixed_camera(
    families: np.ndarray, labels: np.ndarray, bits: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """The images of a fixed camera, in which small differences decide the class.

    They form a family that is most of several classes, or nearly all of one. A long video does the
    latter too, but it drifts. And if every class is a family of its own, each is one recording.
    """

    def drifts(family: int) -> bool:
        members = np.flatnonzero(families == family)
        own = bits[members[np.argsort(positions[members])]]
        next_to, afar = (
            np.bitwise_count(own ^ np.roll(own, n, 0)).sum() for n in (1, len(own) // 2)
        )
        return next_to < 0.7 * afar

    known = labels >= 0
    pairs, counts = np.unique(np.c_[families, labels][known], axis=0, return_counts=True)
    sizes = np.bincount(labels[known])
    shares = np.where(counts >= 10, counts / sizes[pairs[:, 1]], 0)
    dominant, classes = np.unique(pairs[shares > 0.5, 0], return_counts=True)
    if len(dominant) == np.count_nonzero(sizes) > 1:
        return np.zeros(len(families), bool)
    still = [family for family in pairs[shares > 0.9, 0] if not drifts(family)]
    return np.isin(families, [*dominant[classes > 1], *still])


def _candidates(signatures: np.ndarray, positions: np.ndarray, flips: np.ndarray) -> np.ndarray:
    """(n, k): the images with the nearest coarse hashes, and the files on either side.

    Large sets are cut into leaves by random projections, and compared only within a leaf.
    """
    count = len(signatures)
    bits = np.unpackbits(hashes(signatures), axis=1).reshape(count, HASHED, HASHED)
    signs = 2 * bits[:, :_COARSE, :_COARSE].reshape(count, -1).astype(np.float32) - 1
    flips = flips[:, :_COARSE, :_COARSE].reshape(len(flips), -1)
    random, everyone = np.random.default_rng(0), np.arange(count)
    if count <= _ALL_PAIRS_UP_TO:
        similarity, wanted = _similarity(signs, flips), _TREES * _PER_TREE // 2
        columns = [_nearest(similarity.copy(), positions, wanted, afar) for afar in (False, True)]
    else:
        columns = [np.empty((count, _PER_TREE), np.int32) for _ in range(_TREES)]
        for tree, column in enumerate(columns):
            # Half of the trees find flipped copies, by splitting on the terms that no flip changes.
            tried = flips[:1] if tree < _TREES // 2 else flips
            for leaf in _leaves(signs[:, (tried > 0).all(0)], everyone, random):
                similarity = _similarity(signs[leaf], tried)
                column[leaf] = leaf[_nearest(similarity, positions[leaf], _PER_TREE, tree % 2 == 1)]
    in_order = np.argsort(positions, kind="stable")
    steps = np.r_[-_NEXT:0, 1 : _NEXT + 1]
    columns.append(in_order[(np.argsort(in_order)[:, None] + steps).clip(0, count - 1)])
    return np.hstack(columns, dtype=np.int32)


def _leaves(signs: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    if len(rows) <= _LEAF:
        return [rows]
    # Split along the difference of two random members. The noise breaks ties.
    direction = np.subtract(*signs[random.choice(rows, 2)]) + 0.01 * random.random(
        signs.shape[1], np.float32
    )
    halves = np.array_split(rows[np.argpartition(signs[rows] @ direction, len(rows) // 2)], 2)
    return [leaf for half in halves for leaf in _leaves(signs, half, random)]


def _similarity(signs: np.ndarray, flips: np.ndarray) -> np.ndarray:
    """(n, n): the coarse hashes' dot products, each pair at its best flip."""
    similarity = signs @ signs.T
    for flip in flips[1:]:
        np.maximum(similarity, (signs * flip) @ signs.T, out=similarity)
    return similarity


def _nearest(similarity: np.ndarray, positions: np.ndarray, wanted: int, afar: bool) -> np.ndarray:
    """(n, wanted) neighbours. With `afar`, skip nearby files, which may be frames of one video."""
    rows, columns = np.arange(len(similarity)), []
    if afar:
        similarity[np.abs(positions[:, None] - positions) <= _SEQUENCE] -= _COARSE**2
    best = rows
    for _ in range(wanted):
        similarity[rows, best] = -np.inf
        columns.append(best := similarity.argmax(1))
    return np.column_stack(columns)


def _distances(signatures: np.ndarray, neighbours: np.ndarray, flips: np.ndarray) -> np.ndarray:
    stored = np.stack([hashes(signatures, flip) for flip in flips]).view(np.uint64)
    best_flips = _best_flips(stored, neighbours)
    everyone, distances = np.arange(len(signatures)), np.full(neighbours.shape, HASHED**2, "u2")
    # A plain image must match more closely, so it is also moved by half steps.
    for chosen, step in ((everyone, 1.0), (everyone[signatures["flat"] > _FLAT[0]], 0.45)):
        for start in range(0, len(chosen), 256):
            rows = chosen[start : start + 256]
            moved = moved_hashes(signatures[rows], step).view(np.uint64)
            theirs = stored[best_flips[rows], neighbours[rows]]
            differing = np.zeros((*theirs.shape[:2], moved.shape[1]), np.uint16)
            for word in range(stored.shape[-1]):
                differing += np.bitwise_count(moved[:, None, :, word] ^ theirs[:, :, None, word])
            distances[rows] = np.minimum(distances[rows], differing.min(-1))
    return np.where(neighbours == everyone[:, None], HASHED**2, distances)


def _best_flips(stored: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """(n, k): the flip that brings each neighbour's coarse hash nearest. `stored` is by flip."""
    is_coarse = np.arange(HASHED) < _COARSE
    mask = np.packbits(np.outer(is_coarse, is_coarse)).view(np.uint64)
    differing = np.zeros((len(stored), *neighbours.shape), np.uint8)
    for word in np.flatnonzero(mask):
        coarse = stored[..., word] & mask[word]
        for flip, theirs in enumerate(coarse):
            differing[flip] += np.bitwise_count(coarse[0, :, None] ^ theirs[neighbours])
    return differing.argmin(0).astype(np.uint8)
