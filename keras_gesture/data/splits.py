"""Train/validation splits and cross-validation folds that keep people and recordings together."""

import dataclasses
from collections import Counter, defaultdict

import numpy as np

from keras_gesture.utils.validation import check_choice

_CANDIDATE_COUNT = 200


@dataclasses.dataclass(frozen=True)
class Groups:
    """Per-sample ids of the groups that a split must not divide.

    Args:
        people: The person id, or -1 if unknown.
        recordings: The recording id, equal for segments and copies of one recording.
        spans: (start, end) within the recording, in seconds.
    """

    people: np.ndarray
    recordings: np.ndarray
    spans: np.ndarray

    @property
    def has_person(self) -> np.ndarray:
        """A mask of the samples that can be split by person, which needs two or more people."""
        known = self.people >= 0
        return known & (len(set(self.people[known])) > 1)

    def count_held_out(self, is_training: np.ndarray, is_scored: np.ndarray) -> Counter[str]:
        """Counts the scored samples by held-out unit: "person", "recording" or "segment"."""
        people, recordings = self.people[is_scored], self.recordings[is_scored]
        trained_people = self.people[is_training]
        is_new_recording = ~np.isin(recordings, self.recordings[is_training])
        is_new_person = (people >= 0) & ~np.isin(people, trained_people)
        is_new_person &= (trained_people >= 0).any()
        units = np.select([is_new_person, is_new_recording], ["person", "recording"], "segment")
        return Counter(units.tolist())

    def find_overlaps(self, is_training: np.ndarray) -> np.ndarray:
        """Returns a mask of the non-training samples that share frames with a training sample."""
        trained = defaultdict(list)
        for index in np.flatnonzero(is_training):
            trained[self.recordings[index]].append(self.spans[index])
        overlaps = np.zeros(len(is_training), bool)
        for index in np.flatnonzero(~is_training):
            start, end = self.spans[index]
            overlaps[index] = any(a < end and start < b for a, b in trained[self.recordings[index]])
        return overlaps


def check_split_arguments(fraction: float, by: str) -> None:
    check_choice("by", by, ("auto", "person", "random"))
    if not 0 < fraction < 1:
        raise ValueError(f"`fraction` must be between 0 and 1. Received: fraction={fraction}")


def select_held_out(
    labels: np.ndarray, groups: Groups, fraction: float, by: str, seed: int
) -> np.ndarray:
    """Returns a mask of the samples to hold out. Every class keeps a training sample."""
    by_person = groups.has_person & (by != "random")
    if by == "person" and not by_person.all():
        raise ValueError(
            "`by='person'` requires two or more people, and one for every sample: a `person` "
            "column in the CSV file, or a subdirectory per person in each class directory."
        )
    rng, held_out = np.random.default_rng(seed), np.zeros(len(labels), bool)
    if by_person.any():
        classes, people = _renumber(labels[by_person]), _renumber(groups.people[by_person])
        try:
            held_out[by_person] = _select_people(classes, people, fraction, rng)
        except ValueError:
            if by_person.all():
                raise
            by_person[:] = False  # Subdirectories among ungrouped files may not be people.
    recordings = np.arange(len(labels)) if by == "random" else groups.recordings
    # A segment without a person joins the split of one with a person from the same recording.
    rest = ~np.isin(recordings, recordings[by_person])
    held_out |= ~by_person & np.isin(recordings, recordings[held_out])
    held_out[rest] = _select_recordings(_renumber(labels[rest]), recordings[rest], fraction, rng)
    if not held_out.any():
        raise ValueError(
            "Nothing can be held out: no class has more than one recording, and segments or "
            "copies of one recording stay in one split. Add recordings, or call "
            '`Catalog.split(by="random")`.'
        )
    return held_out


def _renumber(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _list_unique(values: np.ndarray) -> list[int]:
    return list(dict.fromkeys(values.tolist()))


def _select_people(
    labels: np.ndarray, people: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Samples random sets of people, and selects the one closest to `fraction` of each class."""
    counts = np.zeros((people.max() + 1, labels.max() + 1))
    np.add.at(counts, (people, labels), 1)
    size = min(max(round(len(counts) * fraction), 1), len(counts) - 1)
    candidates = [rng.choice(len(counts), size, replace=False) for _ in range(_CANDIDATE_COUNT)]
    fractions = np.array([counts[ids].sum(axis=0) for ids in candidates]) / counts.sum(axis=0)
    errors = np.where(fractions < 1, abs(fractions - fraction), np.inf).sum(axis=1)
    if np.isinf(errors.min()):
        raise ValueError(
            "No split by person leaves a training sample in every class. Record each gesture "
            "with more people, or call `Catalog.split(by='random')`."
        )
    return np.isin(people, candidates[errors.argmin()])


def _select_recordings(
    labels: np.ndarray, recordings: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Adds random recordings, class by class, until about `fraction` of each is selected."""
    contents: dict[int, Counter[int]] = defaultdict(Counter)
    for recording, label in zip(recordings.tolist(), labels.tolist(), strict=True):
        contents[recording][label] += 1
    totals = np.bincount(labels).tolist()
    remaining, selected = list(totals), set()
    for label, total in enumerate(totals):
        for recording in rng.permutation(_list_unique(recordings[labels == label])).tolist():
            if total - remaining[label] >= max(round(total * fraction), 1):
                break
            counts = contents[recording].items()
            if recording not in selected and all(remaining[key] > n for key, n in counts):
                selected.add(recording)
                for key, count in counts:
                    remaining[key] -= count
    return np.isin(recordings, list(selected))


def assign_folds(labels: np.ndarray, groups: Groups, fold_count: int) -> np.ndarray:
    """Returns each sample's fold, by the coarsest grouping that spreads its class over two folds.

    The groupings are person, recording and segment. Recordings and segments are divided in listing
    order. Adjacent ones were probably recorded together, so this is stricter than a random split.
    """
    folds = np.where(groups.has_person, groups.people % fold_count, -1)
    segment_keys = np.column_stack([groups.recordings, groups.spans])
    segments = np.unique(segment_keys, axis=0, return_inverse=True)[1].ravel()
    for ids in (groups.recordings, segments):
        assigned: dict[int, int] = {}
        for label in np.unique(labels):
            members = labels == label
            if len(set(folds[members]) - {-1}) > 1:
                members &= folds < 0
            new_ids = [key for key in _list_unique(ids[members]) if key not in assigned]
            assigned |= {key: n * fold_count // len(new_ids) for n, key in enumerate(new_ids)}
            folds[members] = [assigned[key] for key in ids[members].tolist()]
    return folds


def describe_held_out(counts: Counter[str]) -> str:
    """Describes what a validation score measures, given the result of `count_held_out`."""
    total = counts.total()

    def describe_count(count: int) -> str:
        return "These videos" if count == total else f"{count} of these {total} videos"

    if counts["person"] == total:
        return "Held out: whole people. This estimates the accuracy on new people."
    if counts["nothing"]:
        return (
            f"Not held out: {describe_count(counts['nothing']).lower()} are also in the training "
            "set, so their score does not estimate the accuracy on new videos."
        )
    if counts["segment"]:
        unit = "segments, not whole recordings"
        cause = f"{describe_count(counts['segment'])} come from recordings in the training set"
    else:
        unit = "videos, not whole people"
        cause = f"{describe_count(counts['recording'])} may show a person from the training set"
    return (
        f"Held out: {unit}. {cause}, so the accuracy on new people can be far lower. To measure "
        "that, record two or more people, with a subdirectory each or a `person` column."
    )
