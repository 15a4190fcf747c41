"""A linear classifier on frozen features, selected and calibrated by cross-validation.

Each feature group gets its own ridge regression. Their out-of-fold predictions are then stacked
with non-negative coefficients, which also calibrates the softmax temperature.
"""

import dataclasses

import numpy as np

FOLD_COUNT = 5
_RIDGE_PENALTY = 0.07  # Per view of a video, for features of unit norm.
_INITIAL_COEFFICIENT_SUM = 4.0


class _Ridge:
    """Weighted ridge regression, solved in the primal or the dual form, whichever is smaller."""

    def __init__(self, x: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalty: float):
        self._mean, std = np.average(x, 0, weights), x.std(axis=0)
        self._scale = 1 / (std + 0.3 * np.sqrt(np.mean(std**2)) + 1e-9)
        self._scale /= np.linalg.norm(std * self._scale) + 1e-9
        self._sqrt_weights = np.sqrt(weights).astype("float32")
        self._x = ((x - self._mean) * self._scale * self._sqrt_weights[:, None]).astype("float32")
        self._y, self._penalty = (targets * self._sqrt_weights[:, None]).astype("float32"), penalty
        self._gram = self._x @ self._x.T if len(x) < x.shape[1] else None

    def fit_rows(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the kernel and the bias fitted to the rows that `mask` selects.

        The selected rows are re-centered. Relative to the mean of all rows, their mean points away
        from that of the held-out rows, which would leak information about those.
        """
        sqrt_w, x, y = self._sqrt_weights[mask], self._x[mask], self._y[mask]
        center = (sqrt_w / (sqrt_w @ sqrt_w)) @ x
        if self._gram is None:
            x -= np.outer(sqrt_w, center)
            kernel = self._solve_regularized(x.T @ x, x.T @ y)
        else:
            correction = np.outer(sqrt_w, x @ center - sqrt_w * (center @ center) / 2)
            gram = self._gram[np.ix_(mask, mask)] - correction - correction.T
            x -= np.outer(sqrt_w, center)
            kernel = x.T @ self._solve_regularized(gram, y)
        scaled_kernel = kernel * self._scale[:, None]
        return scaled_kernel, -self._mean @ scaled_kernel - center @ kernel

    def _solve_regularized(self, gram: np.ndarray, right_hand_side: np.ndarray) -> np.ndarray:
        gram[np.diag_indices_from(gram)] += self._penalty
        return np.linalg.solve(gram, right_hand_side)


def softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def smooth_labels(one_hot: np.ndarray, video_count: float) -> np.ndarray:
    """Smooths more for fewer videos, since few videos cannot justify high confidence."""
    smoothing = 1 / (video_count + 2)
    return (1 - smoothing) * one_hot + smoothing / one_hot.shape[1]


def fit_stacking(
    logits: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    prior: np.ndarray | None = None,
    penalty: np.ndarray | float = 0.02,
) -> np.ndarray:
    """Returns the non-negative coefficient of each group that minimizes the cross-entropy.

    Uses a projected Newton method with steps of at most 1.

    Args:
        logits: Shape `(rows, classes, groups)`.
        targets: Class probabilities, with shape `(rows, classes)`.
        weights: Sample weights, with shape `(rows,)`.
        prior: The coefficients to start from and to shrink toward. By default, they start equal
            and shrink toward zero.
        penalty: The L2 penalty on the difference from `prior`, for all groups or for each.
    """
    equal = np.full(logits.shape[2], _INITIAL_COEFFICIENT_SUM / logits.shape[2])
    coefs, center = (equal, 0 * equal) if prior is None else (prior.copy(), prior)
    weights = weights[:, None]
    for _ in range(40 if len(logits) else 0):
        scores = softmax(logits @ coefs)
        centered = logits - np.einsum("nc,nck->nk", scores, logits)[:, None]
        gradient = np.einsum("nc,nck->k", weights * (scores - targets), logits)
        gradient += penalty * (coefs - center)
        hessian = np.einsum("nck,ncj->kj", centered * (weights * scores)[..., None], centered)
        hessian += penalty * np.eye(len(coefs))
        free = (coefs > 0) | (gradient < 0)
        step = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        coefs[free] = (coefs[free] - step / max(np.abs(step).max(initial=0), 1)).clip(0)
    return coefs


@dataclasses.dataclass(frozen=True)
class LinearProbe:
    """A classifier whose logits are `sum(features[group] @ kernels[group]) + bias`.

    Attributes:
        kernels: A `(width, classes)` matrix for each selected feature group. Groups whose stacking
            coefficient is below a tenth of the largest are omitted.
        bias: Shape `(classes,)`.
        out_of_fold_logits: Each row's logits from a classifier fitted without that row's fold.
    """

    kernels: dict[str, np.ndarray]
    bias: np.ndarray
    out_of_fold_logits: np.ndarray

    @classmethod
    def fit(
        cls, features: dict[str, np.ndarray], labels: np.ndarray, folds: np.ndarray, view_count: int
    ) -> "LinearProbe":
        """Fits a probe with class-balanced sample weights and label smoothing.

        Classes that occur in only one fold have no valid out-of-fold prediction, so their rows do
        not influence the stacking coefficients.

        Args:
            features: A `(rows, width)` array for each feature group.
            labels: Each row's class index.
            folds: Each row's fold index. All views of a video must be in the same fold.
            view_count: The approximate number of rows per video.
        """
        counts = np.bincount(labels)
        weights = np.median(counts) / counts[labels]
        one_hot = np.eye(len(counts))[labels]
        group_logits, fits = np.zeros((*one_hot.shape, len(features))), {}
        for index, (name, x) in enumerate(features.items()):
            ridge = _Ridge(x, one_hot - 1 / len(counts), weights, _RIDGE_PENALTY * view_count)
            fits[name] = ridge.fit_rows(np.ones(len(x), bool))
            for fold in set(folds):
                kernel, bias = ridge.fit_rows(folds != fold)
                group_logits[folds == fold, :, index] = x[folds == fold] @ kernel + bias

        is_usable = find_testable_rows(labels, folds)
        targets = smooth_labels(one_hot, len(labels) / view_count)

        def fit_coefficients(mask: np.ndarray) -> np.ndarray:
            return fit_stacking(group_logits[mask], targets[mask], weights[mask] / view_count)

        out_of_fold_logits = np.zeros(one_hot.shape)
        for mask in (folds == fold for fold in set(folds)):
            out_of_fold_logits[mask] = group_logits[mask] @ fit_coefficients(is_usable & ~mask)
        coefs = fit_coefficients(is_usable)
        if not coefs.any():  # No group generalizes across videos, so keep scores near chance.
            coefs += 0.1
        kept = {name: c for name, c in zip(features, coefs, strict=True) if c >= 0.1 * coefs.max()}
        kernels = {name: coef * fits[name][0] for name, coef in kept.items()}
        bias = np.sum([coef * fits[name][1] for name, coef in kept.items()], axis=0)
        return cls(kernels, bias, out_of_fold_logits)


def find_testable_rows(labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Returns a mask of the rows whose class occurs in more than one fold."""
    return np.isin(labels, [label for label in set(labels) if len(set(folds[labels == label])) > 1])
