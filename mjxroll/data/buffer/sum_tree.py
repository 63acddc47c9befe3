"""Sum trees, one per row, for sampling in proportion to changing weights in logarithmic time.

A tree is a tuple of levels, from the weights up to a single block, each `[row, block, WIDTH]`. An
entry is the sum of one block of the level below. It is always recomputed from that block, never
adjusted by a difference, so rounding errors do not accumulate and an empty branch is exactly zero.
"""

import jax
import jax.numpy as jnp

# A block is one cache line, and a wide tree takes few dependent steps to descend.
WIDTH = 16

Tree = tuple[jax.Array, ...]


def build(weights: jax.Array) -> Tree:
    """Builds the trees over `[row, n]` weights."""
    rows, n = weights.shape
    level = jnp.pad(weights, ((0, 0), (0, -n % WIDTH))).reshape(rows, -1, WIDTH)
    return (level,) if n <= WIDTH else (level, *build(level.sum(-1)))


def get(tree: Tree, row: jax.Array, at: jax.Array) -> jax.Array:
    """Returns the weights at the given positions."""
    return tree[0][row, at // WIDTH, at % WIDTH]


def update(tree: Tree, row: jax.Array, at: jax.Array, weight: jax.Array, keep: jax.Array) -> Tree:
    """Sets the weights where `keep` is true. A repeated position gets its largest weight."""
    place = (row, jnp.where(keep, at // WIDTH, tree[0].shape[1]), at % WIDTH)
    leaves = tree[0].at[place].set(0, mode="drop").at[place].max(weight, mode="drop")
    return _resum((leaves, *tree[1:]), at, row)


def update_arc(
    tree: Tree, at: jax.Array, weight: jax.Array, start: jax.Array, span: int, n: int
) -> Tree:
    """Sets weights at distinct positions of one tree with no row axis. `at == n` is skipped.

    All of `at` must lie within `span` positions from `start`, modulo `n`. That lets each block be
    summed once, rather than once for every weight in it.
    """
    block = jnp.where(at < n, at // WIDTH, tree[0].shape[0])
    leaves = tree[0].at[block, at % WIDTH].set(weight, mode="drop")
    strides = (start + jnp.arange(0, min(span, n) + WIDTH, WIDTH)) % n
    # The last block may be short, so a stride can step over it.
    return _resum((leaves, *tree[1:]), jnp.append(strides, n - 1))


def sample(tree: Tree, key: jax.Array, size: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Samples `size` entries from all rows. Returns their row, position, and whether weight > 0."""
    over_rows = build(tree[-1].sum((1, 2))[None])
    # A new random number at each level: one float32 could not tell ten million weights apart.
    noise = jax.random.uniform(key, (len(over_rows) + len(tree), size), jnp.float32)
    row = _descend(over_rows, jnp.zeros(size, jnp.int32), noise[len(tree) :])
    at = _descend(tree, row, noise[: len(tree)])
    return row, at, get(tree, row, at) > 0


def _resum(tree: Tree, at: jax.Array, *row: jax.Array) -> Tree:
    levels = [tree[0]]
    for level in tree[1:]:
        at = at // WIDTH
        levels.append(level.at[*row, at // WIDTH, at % WIDTH].set(levels[-1][*row, at].sum(-1)))
    return tuple(levels)


def _descend(tree: Tree, row: jax.Array, noise: jax.Array) -> jax.Array:
    at = jnp.zeros_like(row)
    for level, fraction in zip(reversed(tree), noise, strict=True):
        weights = level[row, at]
        upto = jnp.cumsum(weights, axis=1)
        reached = upto - weights <= fraction[:, None] * upto[:, -1:]
        # The last child reached that has weight, else the first that has any: however the sums
        # were rounded, never an empty one.
        score = jnp.where(reached, WIDTH + 1 + jnp.arange(WIDTH), WIDTH - jnp.arange(WIDTH))
        at = at * WIDTH + jnp.argmax(jnp.where(weights > 0, score, 0), axis=1).astype(jnp.int32)
    return at
