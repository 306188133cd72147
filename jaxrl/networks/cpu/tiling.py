"""The constant matrices of Winograd's convolution, and the choice of its tile."""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, kron

# Where the polynomials are evaluated, besides infinity. More points would cost accuracy.
_POINTS = (0, 1, -1, 2, -0.5)
# With more terms than this in a row, an axis at a time beats their square at once.
_MOST_TERMS = 3
# In multiplications: writing a number and reading it back, and a sparse term with and without SIMD.
_MOVE, _VECTOR_TERM, _SCALAR_TERM = 10, 2, 12


class Tiling(NamedTuple):
    """A convolution of [C, H, W] pictures, computed `tile` x `tile` outputs at a time.

    A stride of s is a stride of 1 over cells of s x s pixels. With a tile of 1 the whole kernel is
    one cell, which leaves a plain product of patches and kernel.
    """

    picture: tuple[int, ...]
    channels: int
    side: int
    stride: int
    tile: int = 1

    @property
    def cell(self) -> int:
        """Pixels along a cell."""
        return self.side if self.tile == 1 else self.stride

    @property
    def taps(self) -> int:
        """Cells along the kernel."""
        return -(-self.side // self.cell)

    @property
    def points(self) -> int:
        """Products along a tile."""
        return self.tile + self.taps - 1

    def outputs(self, pixels: int) -> int:
        """Along an axis of this length."""
        return (pixels - self.side) // self.stride + 1


class Matrices(NamedTuple):
    """Bᵀ, G and Aᵀ, for P = points². A list is of factors, the first applied first."""

    to_patches: list[csr_array]
    """From rows (C, H, W) to rows (P, cell², C, tiles)."""
    to_kernels: np.ndarray
    """[P, taps²]."""
    to_outputs: list[csr_array]
    """From rows (P, channels, tiles) to rows (channels, H', W')."""


@functools.cache
def matrices(tiling: Tiling) -> Matrices:
    """Each acts on whole pictures."""
    ins, outs = zip(*(_along(tiling, pixels) for pixels in tiling.picture[1:]), strict=True)
    down, across = (-(-len(matrix) // tiling.tile) for matrix in outs)

    def points_first(channels: int, cell: int) -> np.ndarray:
        shape = (channels, tiling.points, cell, down, tiling.points, cell, across)
        return np.arange(math.prod(shape)).reshape(shape).transpose(1, 4, 2, 5, 0, 3, 6).ravel()

    to_patches = _both_axes(tiling.picture[0], *ins)
    to_patches[-1] = to_patches[-1][points_first(tiling.picture[0], tiling.cell)]
    to_outputs = _both_axes(tiling.channels, *outs)
    to_outputs[0] = to_outputs[0][:, points_first(tiling.channels, 1)]
    to_kernel = _toom_cook(tiling)[1]
    return Matrices(to_patches, np.kron(to_kernel, to_kernel), to_outputs)


@functools.cache
def cheapest(plain: Tiling, vectorised: bool) -> Tiling:
    """The same convolution, with the tile that a rough count of its work prefers."""
    inputs, term = plain.picture[0], _VECTOR_TERM if vectorised else _SCALAR_TERM

    def one_pass(down: np.ndarray, across: np.ndarray) -> int:
        terms = _terms(down) * _terms(across)
        return len(down) * len(across) * (_MOVE + term * (terms if terms > 1 else 0))

    def transform(down: np.ndarray, across: np.ndarray) -> int:
        return sum(one_pass(*each) for each in _passes(down, across))

    def cost(tiling: Tiling) -> int:
        ins, outs = zip(*(_along(tiling, pixels) for pixels in tiling.picture[1:]), strict=True)
        products = outs[0].shape[1] * outs[1].shape[1] * (tiling.cell**2 * inputs + _MOVE)
        return inputs * transform(*ins) + plain.channels * (products + transform(*outs))

    taps = -(-plain.side // plain.stride)
    tiles = (1, *range(2, len(_POINTS) + 3 - taps))
    return min((plain._replace(tile=tile) for tile in tiles), key=cost)


def _toom_cook(tiling: Tiling) -> tuple[np.ndarray, ...]:
    """Bᵀ, G and Aᵀ for one axis of one tile."""

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: tiling.points - 1], count, True), np.eye(count)[-1]])

    # Rounded, so that its zeros are exact.
    inverse = np.linalg.inv(powers(tiling.points)).round(12)
    return inverse.T, powers(tiling.taps), powers(tiling.tile).T


def _along(tiling: Tiling, pixels: int) -> tuple[np.ndarray, np.ndarray]:
    """Bᵀ [points · cell · tiles, pixels] and Aᵀ [outputs, points · tiles] for a whole axis."""
    to_patch, _, to_output = _toom_cook(tiling)
    tile, outputs = tiling.tile, tiling.outputs(pixels)
    tiles = np.arange(-(-outputs // tile))
    point, within, which = np.ix_(np.arange(tiling.points), np.arange(tiling.cell), tiles)
    source = which * tile * tiling.stride + point * tiling.cell + within
    patches = to_patch @ (source[..., None] == np.arange(pixels)).reshape(tiling.points, -1)
    results = np.einsum("op,ab->aopb", to_output, np.eye(len(tiles)))
    return patches.reshape(-1, pixels), results.reshape(len(tiles) * tile, -1)[:outputs]


def _both_axes(channels: int, down: np.ndarray, across: np.ndarray) -> list[csr_array]:
    each = (kron(*map(csr_array, pair), "csr") for pair in _passes(down, across))
    return [kron(eye_array(channels), matrix, "csr") for matrix in each]


def _passes(down: np.ndarray, across: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Both axes at once, or one after the other."""
    if _terms(down) <= _MOST_TERMS:
        return [(down, across)]
    return [(down, np.eye(across.shape[1])), (np.eye(len(down)), across)]


def _terms(matrix: np.ndarray) -> int:
    return int(np.count_nonzero(matrix, axis=1).max())
