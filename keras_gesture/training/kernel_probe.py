"""Kernel ridge regression with a radial basis function, on a bounded number of centers.

Hand descriptors are short vectors in which classes are not linearly separable: three extended
fingers lie between two and four. Far from every training example, all logits approach zero.
"""

import dataclasses

import numpy as np

_MAX_CENTER_COUNT = 1024
_RIDGE_PENALTY, _JITTER = 0.15, 1e-3
_MIN_BANDWIDTH = 0.5  # A descriptor that barely varies in training must not amplify noise.


def compute_squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T).clip(0)


@dataclasses.dataclass(frozen=True)
class KernelProbe:
    """A classifier whose logits are `exp(-|x - centers|² / bandwidth) @ kernel`.

    Attributes:
        out_of_fold_logits: Each row's logits from a classifier fitted without that row's fold.
    """

    centers: np.ndarray
    bandwidth: float
    kernel: np.ndarray
    out_of_fold_logits: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> "KernelProbe":
        """Fits `(rows, classes)` one-hot `targets`, with equal total weight for each class."""
        x, counts = x.astype("float64"), targets.sum(axis=0)
        weights = np.median(counts[counts > 0]) / (targets @ counts)
        bandwidth = max(2 * float(x.var(axis=0).sum()), _MIN_BANDWIDTH)
        draws = np.random.default_rng(0).exponential(1 / weights)  # Weighted, without replacement.
        rows = np.argsort(draws)[:_MAX_CENTER_COUNT]
        basis = np.exp(-compute_squared_distances(x, x[rows]) / bandwidth)
        held_out = [folds == fold for fold in set(folds)]
        scaled = basis * np.sqrt(weights)[:, None]
        fold_grams = [(part := scaled[mask]).T @ part for mask in held_out]
        gram = sum(fold_grams) + _RIDGE_PENALTY * (basis[rows] + _JITTER * np.eye(len(rows)))
        weighted_targets, logits = targets * weights[:, None], np.zeros(targets.shape)
        for mask, fold_gram in zip(held_out, fold_grams, strict=True):
            is_kept, moments = ~mask[rows], basis.T @ (weighted_targets * ~mask[:, None])
            kernel = np.linalg.solve((gram - fold_gram)[is_kept][:, is_kept], moments[is_kept])
            logits[mask] = basis[mask][:, is_kept] @ kernel
        return cls(x[rows], bandwidth, np.linalg.solve(gram, basis.T @ weighted_targets), logits)
