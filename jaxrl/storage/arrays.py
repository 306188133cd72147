"""Pytrees of arrays on disk, through Orbax. A huge one goes there and back a slab at a time."""

import contextlib
import functools
import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxrl.devices.placement import place
from jaxrl.errors import JaxrlError

# Part of the format: an array larger than this is stored in slabs of about this size.
SLAB_BYTES = 2**26
_MAPPED_BYTES = 2**20


class Piece(NamedTuple):
    """A file's text, or the arrays of one Orbax checkpoint. No later step can change it."""

    path: str
    contents: str | dict[str, np.ndarray]


def tree_pieces(folder: str, tree: Any) -> Iterator[Piece]:
    """Each array under its dotted name, so that no class or code is stored with it.

    A piece is copied only when it is asked for. Every host must ask for all, to give its part.
    """
    small = {}
    for name, array in _named(tree).items():
        if not (slabs := _slabs(array)):
            small[name] = _fetch(array)
        for index, (axis, start, size) in enumerate(slabs):
            yield Piece(
                f"{folder}/{name}-{index}", {"slab": _fetch(_cut(array, start, size, axis))}
            )
    yield Piece(f"{folder}/arrays", small)


def write_pieces(root: Path, pieces: Iterable[Piece]) -> None:
    """Store them in the folder `root`."""
    from jaxrl.storage import orbax_store  # slow to import, and not needed until now

    for path, contents in pieces:
        (root / path).parent.mkdir(exist_ok=True)
        if isinstance(contents, str):
            (root / path).write_text(contents)
        else:
            orbax_store.save(root / path, contents)
        del contents  # before the next is copied


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays that were stored whole, by name."""
    return _restore(path / "arrays")


def read_tree(path: Path, like: Any) -> Any:
    """A tree on the device, with the structure, shapes, dtypes and shardings of `like`."""
    stored, arrays = read_arrays(path), []
    for name, want in _named(like).items():
        sharding = want.sharding
        if slabs := _slabs(want):
            array = jnp.zeros(want.shape, want.dtype, device=sharding)
            for index, (axis, start, size) in enumerate(slabs):
                part = path / f"{name}-{index}"
                slab = _restore(part)["slab"] if part.is_dir() else None
                shape = (*want.shape[:axis], size, *want.shape[axis + 1 :])
                _check(path, name, slab, jax.ShapeDtypeStruct(shape, want.dtype))
                array = _paste(array, slab, start, axis, sharding).block_until_ready()
        else:
            _check(path, name, stored.get(name), want)
            array = place(stored.pop(name), sharding)
        arrays.append(array)
    if stored:
        raise JaxrlError(f"{path} does not fit these settings: it also holds {min(stored)}")
    return jax.tree.unflatten(jax.tree.structure(like), arrays)


def _check(path: Path, name: str, found: np.ndarray | None, want: Any) -> None:
    if found is None or (found.shape, found.dtype) != (want.shape, want.dtype):
        has = "nothing" if found is None else f"{found.dtype}{list(found.shape)}"
        raise JaxrlError(
            f"{path} does not fit these settings: {name} should be "
            f"{want.dtype}{list(want.shape)}, and it has {has}"
        )


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(keys, simple=True, separator="."): leaf for keys, leaf in leaves}


def _slabs(array: Any) -> list[tuple[int, int, int]]:
    """Each slab's axis, start and size; none for an array that is stored whole."""
    size = array.size * array.dtype.itemsize
    if size <= SLAB_BYTES or isinstance(array, np.ndarray):
        return []
    axis = int(np.argmax(array.shape[:2]))
    length = array.shape[axis]
    width = max(length * SLAB_BYTES // size, 1)
    return [(axis, start, min(width, length - start)) for start in range(0, length, width)]


def _fetch(array: Any) -> np.ndarray:
    """The whole array, in host memory that nothing else writes to."""
    if isinstance(array, jax.Array):
        if not array.is_fully_addressable:
            whole = NamedSharding(array.sharding.mesh, PartitionSpec())  # type: ignore[attr-defined]
            array = jax.jit(_same, out_shardings=whole)(array)
        if all(device.platform != "cpu" for device in array.devices()):
            return np.asarray(array)
    # On a CPU this is a view, and the games change their own arrays in place.
    return _copy(np.asarray(array))


def _copy(array: np.ndarray) -> np.ndarray:
    if array.nbytes < _MAPPED_BYTES:
        return array.copy()
    # Not from malloc, which the command tells never to give memory back.
    pages = mmap.mmap(-1, array.nbytes, access=mmap.ACCESS_COPY)
    with contextlib.suppress(AttributeError, OSError):  # only Linux has these, which fill faster
        pages.madvise(mmap.MADV_HUGEPAGE)
    copy: np.ndarray = np.ndarray(array.shape, array.dtype, pages)
    copy[...] = array
    return copy


def _same(array: jax.Array) -> jax.Array:
    return array


@functools.partial(jax.jit, static_argnums=(2, 3))
def _cut(array: jax.Array, start: int, size: int, axis: int) -> jax.Array:
    return jax.lax.dynamic_slice_in_dim(array, start, size, axis)


@functools.partial(jax.jit, static_argnums=(3, 4), donate_argnums=0)
def _paste(array: jax.Array, slab: jax.Array, start: int, axis: int, sharding: Any) -> jax.Array:
    pasted = jax.lax.dynamic_update_slice_in_dim(array, slab, start, axis)
    return jax.lax.with_sharding_constraint(pasted, sharding)


def _restore(path: Path) -> dict[str, np.ndarray]:
    from jaxrl.storage import orbax_store

    return orbax_store.restore(path)
