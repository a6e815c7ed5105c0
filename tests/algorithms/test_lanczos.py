"""The Lanczos iteration, against dense algebra."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hippylib_mud.algorithms.lanczos import Lanczos, gram_svd


@given(st.integers(0, 2**16), st.integers(1, 5), st.integers(1, 30))
def test_lanczos_finds_a_graded_spectrum_of_any_rank(seed, width, rank):
    generator = np.random.default_rng(seed)
    sigma = np.geomspace(1e6, 1, rank)
    root = sigma[:, None] * np.linalg.qr(generator.standard_normal((30, 30)))[0][:rank]
    lanczos = Lanczos(generator.standard_normal((30, width)), lambda a, b: a.T @ b, lambda block: block, 30)
    while lanczos.pending.shape[1]:
        lanczos.advance(root.T @ (root @ lanczos.pending))
    np.testing.assert_allclose(lanczos.basis.T @ lanczos.basis, np.eye(lanczos.size), atol=1e-13)
    np.testing.assert_allclose(lanczos.ritz_pairs()[0][:rank], sigma, rtol=1e-5)


@given(st.integers(0, 2**16))
def test_a_graded_gram_matrix_gives_small_singular_values(seed):
    block = np.random.default_rng(seed).standard_normal((40, 12)) * np.geomspace(1, 1e9, 12)
    np.testing.assert_allclose(gram_svd(block.T @ block, graded=True)[0], np.linalg.svd(block)[1], rtol=1e-5)
