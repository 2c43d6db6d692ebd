"""Finds a slice among others by its signature, which resizing, windowing and lossy compression barely change."""

import numpy as np

# A slice's distance from the nearest person, over that from the fourth nearest. Among the people of three real
# cohorts and the phantom it was never under 0.3, and for JPEG copies of real scans it is about 0.1.
COPY, SUSPECT = 0.2, 0.38
# Suspects count as copies once this share of the people, and at least three, have one.
WIDESPREAD = 0.15
# Distances between signatures, which have a length of 1: what stands in for the fourth nearest person where there
# is none, and what different people's slices exceed if they show anatomy in detail.
FEW_PEOPLE, DETAILED = 0.15, 0.3
# Looking for only a few of each person's slices keeps the work small on whole volumes.
SLICES_ASKED = 6


def find_copies(
    signatures: np.ndarray, people: np.ndarray, known: np.ndarray, known_people: np.ndarray, same_people: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Positions of those `signatures` that copy a `known` one, and of what each copies.

    `people` and `known_people` number the owners. With `same_people` they are one numbering, and a person's
    own slices do not count.
    """
    members = np.split(np.argsort(people, kind="stable"), np.cumsum(np.bincount(people))[:-1])
    asked = np.concatenate([own[len(own) // (2 * SLICES_ASKED) :: len(own) // SLICES_ASKED + 1] for own in members])
    order = np.argsort(known_people, kind="stable")
    starts = np.flatnonzero(np.diff(known_people[order], prepend=-1))
    directions, distances, nearest = _directions(known[order]), [], []
    for block in np.array_split(asked, len(asked) * len(known) // 2**23 + 1):
        cosines = _directions(signatures[block]) @ directions.T
        if same_people:
            cosines[people[block, None] == known_people[order]] = -1
        apart = np.sort(np.sqrt(2 - 2 * np.maximum.reduceat(cosines, starts, axis=1).clip(max=1)), axis=1)
        # The second and third nearest people may hold further copies.
        distances.append(
            apart[:, [0, 1, 3]] if len(starts) > 4 else np.insert(apart[:, :1], [1, 1], FEW_PEOPLE, axis=1)
        )
        nearest.append(order[cosines.argmax(axis=1)])
    first, second, fourth = np.concatenate(distances).T
    ratio, owners = first / np.maximum(fourth, 0.01), people[asked]
    widespread = len(set(owners[ratio < SUSPECT])) >= max(3, WIDESPREAD * len(set(people)))
    close = ratio < (SUSPECT if widespread else COPY)
    # Plain images can be alike by chance, so one of those counts only if half of the person's slices are close.
    mostly = (np.bincount(owners, close) >= np.bincount(owners) / 2)[owners]
    found = close & (mostly | (second > DETAILED))
    return asked[found], np.concatenate(nearest)[found]


def _directions(signatures: np.ndarray) -> np.ndarray:
    values = signatures.astype(np.float32)
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1)
