"""Omniglot's splits by alphabet, as in Perrett et al., who do not publish theirs."""

import numpy as np

import ca_keras as ca

_RESERVED, _VALIDATION = 15, 2


def parts(
    omniglot: ca.Examples, trained: int, tested: int, seed: int, ways: int = 5, tuning: bool = False
) -> np.ndarray:
    """Each example's "train", "val", "test" or "", for so many alphabets to train and test on.

    15 alphabets are reserved, and tuning sees only those. Final splits come from the other 35 for
    as long as they last. Both pick their checkpoints on two reserved alphabets.
    """
    codes = omniglot.contexts[0].codes
    order = np.random.default_rng(0).permutation(codes.max() + 1)
    rng = np.random.default_rng([1, seed])
    reserved, others = rng.permutation(order[:_RESERVED]), rng.permutation(order[_RESERVED:])
    pool = [*([] if tuning else others), *reserved[_VALIDATION:]]
    test = [code for code in pool if len(set(omniglot.labels[codes == code])) >= ways][:tested]
    train = [code for code in pool if code not in test][:trained]
    groups = [np.isin(codes, some) for some in (train, reserved[:_VALIDATION], test)]
    return np.select(groups, ["train", "val", "test"], "")
